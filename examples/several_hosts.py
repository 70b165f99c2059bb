"""Fit across two processes, each of which holds its own rows.

Run with no argument, this starts both on this machine. On a cluster, run one on each host, and
let `jax.distributed.initialize()` find the others.
"""

import subprocess
import sys

import jax
import numpy as np
import pandas as pd

import jaxprob as jp

COORDINATOR = "127.0.0.1:29517"


def orders(rank):
    """Each host knows its own regions, and has never seen one of the outcomes."""
    rng = np.random.default_rng(rank)
    rows = 3000 + 501 * rank
    outcome = rng.choice(["kept", ["returned", "exchanged"][rank]], rows)
    region = rng.choice([["north", "east"], ["south", "east", "west"]][rank], rows)
    price = rng.normal(50 + 20 * (outcome != "kept"), 10)
    return pd.DataFrame({"price": price, "region": region, "outcome": outcome})


def work(rank):
    jax.distributed.initialize(
        COORDINATOR,
        2,
        rank,
        coordinator_bind_address=COORDINATOR,
        cluster_detection_method="deactivate",
    )
    own, everything = orders(rank), pd.concat([orders(0), orders(1)])
    for recipe, columns in [
        (jp.naive_bayes(), ["price", "region"]),
        (jp.logistic(), ["price", "region"]),
        (jp.conditional_table(), ["region"]),
        (jp.mda(1), ["price"]),
    ]:
        x, y, weights = jp.shard(own[columns], own.outcome)
        model, _ = jp.fit(recipe, x, y, weights=weights)

        alone, _ = jp.fit(recipe, everything[columns], everything.outcome)
        difference = abs(model.predict_proba(own) - alone.predict_proba(own)).max()
        print(
            f"host {rank}: {recipe} differs from a fit in one place by {difference:.1e}", flush=True
        )


if __name__ == "__main__":
    if len(sys.argv) > 1:
        work(int(sys.argv[1]))
    else:
        hosts = [subprocess.Popen([sys.executable, __file__, rank]) for rank in "01"]
        sys.exit(any([host.wait() for host in hosts]))  # noqa: C419
