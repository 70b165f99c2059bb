"""Synthetic data for the workloads."""

import numpy as np
from scipy.sparse import csr_array


def blobs(rows, columns, classes):
    """Overlapping Gaussian classes."""
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=rows)
    x = rng.standard_normal((rows, columns), np.float32)
    x += (2 * rng.standard_normal((classes, columns)) / columns**0.5).astype(np.float32)[y]
    return x, y


def correlated(rows, columns, classes, seed=0):
    """Columns that correlate by 0.9^|i-j|, with scales from 0.1 to 10 and offsets of one scale."""
    rng = np.random.default_rng(seed)
    z = rng.standard_normal((columns, rows), np.float32)
    for column in range(1, columns):
        z[column] = 0.9 * z[column - 1] + 0.19**0.5 * z[column]
    logits = z.T @ rng.standard_normal((columns, classes)) / columns**0.5
    y = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    return np.ascontiguousarray((z.T + 1) * 10 ** rng.uniform(-1, 1, columns), np.float32), y


def discrete(kind, rows, columns, classes):
    """Zeros and ones or small counts in float32, or codes of ten levels in int64."""
    x, y = blobs(rows, columns, classes)
    if kind == "categorical":
        x[:10] = np.arange(10)[:, None] / 2 - 2.5  # peers would count a level that never occurs
        return (2 * x + 5).clip(0, 9).astype(int), y
    return (x > 0.8).astype(np.float32) if kind == "bernoulli" else np.floor(x.clip(0)), y


def clusters(rows, columns, classes):
    """Clusters of different shapes that overlap a little, about five deviations apart."""
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=rows)
    x = rng.standard_normal((rows, columns), np.float32)
    for label in range(classes):
        shape = np.eye(columns) + 0.5 * rng.standard_normal((columns, columns)) / columns**0.5
        x[y == label] = x[y == label] @ shape + 3.5 * rng.standard_normal(columns) / columns**0.5
    return x, y


def graded(rows, columns, classes):
    """Ordered levels, about equally common, of a linear score with logistic noise."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, columns), np.float32)
    latent = x @ rng.standard_normal(columns) / columns**0.5 + rng.logistic(size=rows)
    return x, np.digitize(latent, np.quantile(latent, np.arange(1, classes) / classes))


def documents(rows, columns, classes, tokens=65):
    """Sparse counts of words with Zipf's frequencies, in rows of very uneven length."""
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=rows)
    owners = np.arange(rows).repeat(np.ceil(tokens * rng.lognormal(-0.5, 1, rows)).astype(int))
    ranks = (columns ** rng.random(len(owners))).astype(int)
    topical = rng.random(len(owners)) < 0.05
    words = rng.permutation(columns)[(ranks + 37 * topical * y[owners]) % columns]
    places = owners.astype(np.int32), words.astype(np.int32)
    return csr_array((np.ones(len(owners), np.float32), places), (rows, columns)), y
