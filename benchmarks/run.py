"""Time each workload beside its fastest peer, and check that the answers agree."""

import argparse
import statistics
import sys
import time
import warnings

import jax
from chart import Result, draw
from workloads import WORKLOADS, variations

_LINE = "{:<27}{:<28}{:>9}{:>10}{:>8}{:>8}{:>9}  {}"
# Idle BLAS and OpenMP threads spin for a while, and would slow whoever runs next.
_PAUSE = 0.3


def timed(call):
    start = time.perf_counter()
    result = jax.block_until_ready(call())
    return time.perf_counter() - start, result


def best_time(call):
    """Return the least time of at least three calls that last half a second, and a result."""
    time.sleep(_PAUSE)
    times, result = [], None
    while sum(times) < 0.5 or (len(times) < 3 and sum(times) < 10):
        seconds, result = timed(call)
        times.append(seconds)
    return min(times), result


def measure(workload):
    """Print one line, and return its result."""
    contest = workload.contest(workload)
    first, _ = timed(contest.ours)
    ours, answer = best_time(contest.ours)
    peers = contest.peers(answer) if callable(contest.peers) else contest.peers
    results = []
    for name, call in peers.items():
        seconds, theirs = best_time(call)
        results.append((not contest.shortfall(answer, theirs) <= 1, seconds, name))
    differs, theirs, peer = min(results)
    shape = f"{workload.rows}×{workload.columns} K={workload.classes} {workload.form}"
    times = f"{ours * 1e3:.4g}", f"{theirs * 1e3:.4g}", f"{theirs / ours:.1f}×"
    note = f"{peer}: ANSWERS DIFFER" if differs else peer
    line = _LINE.format(workload.name, shape, *times, f"{workload.target}×", f"{first:.2f}", note)
    print(line, flush=True)
    return Result(f"{workload.name}, {shape}", theirs / ours, workload.target, not differs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run only workloads whose name holds one of these")
    parser.add_argument("--vary", action="store_true", help="add other shapes and forms of data")
    parser.add_argument("--chart", help="draw the ratios in this image file")
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # peers, and a single epoch, stop short on purpose
    print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}")
    print(_LINE.format("workload", "data", "ms", "peer ms", "ratio", "target", "first s", "peer"))
    results = []
    for workload in WORKLOADS:
        if not options.names or any(name in workload.name for name in options.names):
            for case in (workload, *(variations(workload) if options.vary else ())):
                with jax.enable_x64(case.form == "x64"):
                    results.append(measure(case))
    print(f"geometric mean: {statistics.geometric_mean(each.ratio for each in results):.1f}×")
    if options.chart:
        draw(results, options.chart)
    sys.exit(not all(each.agreed for each in results))


if __name__ == "__main__":
    main()
