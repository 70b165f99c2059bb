"""A new family of components, in one file: von Mises distributions, for directions and clock times.

Three short methods make a classifier and a mixture, with weights, EM, missing labels and batches.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import i0e, i1e

import jaxprob as jp


class VonMises(jp.Components):
    """Independent angles. A pull points at the mean, and its length is the concentration."""

    pulls: jax.Array  # (components, 2, columns)

    @staticmethod
    def sufficient(x):
        return jnp.hstack([jnp.cos(x), jnp.sin(x)])

    @classmethod
    def from_means(cls, means):
        means = means.reshape(len(means), 2, -1)
        length = jnp.linalg.norm(means, axis=1, keepdims=True).clip(1e-6, 0.999)
        concentration = length * (2 - length**2) / (1 - length**2)
        for _ in range(3):  # Newton's method on the mean length
            ratio = i1e(concentration) / i0e(concentration)
            concentration -= (ratio - length) / (1 - ratio**2 - ratio / concentration)
        return cls(means / length * concentration)

    def natural(self):
        concentration = jnp.linalg.norm(self.pulls, axis=1)
        normalisers = jnp.log(2 * np.pi * i0e(concentration)) + concentration
        return self.pulls.reshape(len(self.pulls), -1), normalisers.sum(1)


def hours_of(model):
    cosines, sines = model.components.pulls[:, :, 0].T
    return np.asarray(np.arctan2(sines, cosines) % (2 * np.pi) * 24 / (2 * np.pi), float)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    shift = rng.choice(["day", "night"], 3000, p=[0.7, 0.3])
    angles = rng.vonmises(2 * np.pi * np.where(shift == "day", 13, 23.5) / 24, 5)[:, None]

    classifier, _ = jp.fit(jp.custom(VonMises), angles, shift)
    print("with labels, the shifts centre on", hours_of(classifier).round(1), "o'clock")
    mixture, found = jp.select([jp.custom(VonMises, k) for k in (1, 2)], angles, by="bic")
    print(f"without, BIC picks {found.best + 1} shifts, at", np.sort(hours_of(mixture)).round(1))
