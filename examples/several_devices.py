"""Fit to rows that are split over four devices. Here they are CPU devices; GPUs work alike."""

import jax
import numpy as np

import jaxprob as jp

jax.config.update("jax_num_cpu_devices", 4)

rng = np.random.default_rng(0)
y = rng.integers(3, size=100_003)
x = rng.normal(size=(len(y), 8)) + y[:, None]

xs, ys, weights = jp.shard(x, y)  # the padding has zero weight
model, info = jp.fit(jp.qda(), xs, ys, weights=weights)
print(model, info, sep="\n")
print("the answers stay split:", model.predict_proba(xs).sharding.spec)
