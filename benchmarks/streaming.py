"""Time and peak memory of fits to streams of 32 columns, each in a fresh process."""

import itertools
import resource
import subprocess
import sys
import time
import warnings

import jax
import numpy as np
from problems import blobs

import jaxprob as jp

BATCH, DISTINCT_BATCHES, CLASSES = 250_000, 4, 10
FITS = {
    "naive Bayes": (jp.naive_bayes(), None),
    "LDA": (jp.lda(), None),
    "QDA": (jp.qda(), None),
    "2 EM steps": (jp.gmm(2, "diag"), jp.EM(max_steps=2)),
    "2 Newton steps": (jp.logistic(), jp.Newton(max_steps=2)),
}
_LINE = "{:<16}{:>9}{:>10}{:>9}{:>13}{:>15}"


def seconds(call, repeats=3):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        jax.block_until_ready(call())
        times.append(time.perf_counter() - start)
    return min(times)


def measure(name):
    """The stream cycles through a few batches in memory, so that no disk is timed."""
    recipe, method = FITS[name]
    x, y = blobs(BATCH * DISTINCT_BATCHES, 32, 2 if method else CLASSES)
    batches = list(zip(np.split(x, DISTINCT_BATCHES), np.split(y, DISTINCT_BATCHES), strict=True))

    def stream(rows):
        return itertools.islice(itertools.cycle(batches), rows // BATCH)

    def fit(rows):
        return jp.fit(recipe, jp.Batches(lambda: stream(rows)), method=method)

    fit(10**7)
    short, long = seconds(lambda: fit(10**7)), seconds(lambda: fit(10**8), 1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    whole = np.tile(x, (10, 1)), np.tile(y, 10)
    throughput, peer = seconds(lambda: jp.fit(recipe, *whole, method=method), 4) / short, ""
    if name == "naive Bayes":
        from sklearn.naive_bayes import GaussianNB

        def partial_fits():
            model = GaussianNB()
            return [model.partial_fit(*batch, classes=range(CLASSES)) for batch in stream(10**7)]

        peer = f"{seconds(partial_fits) / short:.1f}×"
    print(
        _LINE.format(name, f"{short:.2f}", f"{long:.1f}", f"{peak:.0f}", f"{throughput:.0%}", peer)
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", jp.FitWarning)  # two steps stop short on purpose
    if sys.argv[1:]:
        measure(sys.argv[1])
    else:
        print(
            _LINE.format("fit", "10M, s", "100M, s", "peak MB", "of in-memory", "× partial_fit"),
            flush=True,
        )
        for name in FITS:
            subprocess.run([sys.executable, __file__, name], check=True)
