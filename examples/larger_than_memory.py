"""Fit to a folder of Parquet files, of which only one is in memory at a time."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import jaxprob as jp


def write_month(path, seed, rows=50_000):
    rng = np.random.default_rng(seed)
    plan, calls = rng.choice(["basic", "family", "business"], rows), rng.poisson(2, rows)
    left = rng.logistic(size=rows) < 0.6 * calls - 1.0 * (plan == "business") - 2
    pd.DataFrame({"plan": plan, "calls": calls, "left": left}).to_parquet(path)


with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    for month in range(12):
        write_month(folder / f"{month:02}.parquet", month)

    def months():
        for path in sorted(folder.glob("*.parquet")):
            frame = pd.read_parquet(path)
            yield frame.drop(columns="left"), frame.left

    batches = jp.Batches(months)  # the function, so that each pass can start afresh
    model, info = jp.fit(jp.logistic(), batches, prior=jp.Flat(), checkpoint=folder / "checkpoint")
    print(jp.summary(model, batches))
    print("at risk, by month:", [int(labels.sum()) for labels in model.predict(batches)])
