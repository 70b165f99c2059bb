"""Choosing the action of least expected cost."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxprob.classifier import Classifier
from jaxprob.data.batches import Answers, Batches
from jaxprob.data.labels import Labels
from jaxprob.distributions.base import checked, finite, floats
from jaxprob.distributions.categorical import Categorical
from jaxprob.numerics.linalg import matmul
from jaxprob.numerics.tracing import is_traced

ABSTAIN = -1


def decide(
    source: Classifier | Categorical,
    x: Any = None,
    *,
    threshold: ArrayLike | None = None,
    costs: Any = None,
    abstain: ArrayLike | None = None,
) -> Any:
    """Decide each row's class: as labels from a model and x, or as positions from a predictive.

    `threshold` picks the second of two classes where its probability is greater. `costs[true,
    decided]` picks the least expected cost; by default every mistake costs 1. Where `abstain`
    costs less still, the label is None and the position is -1.

    >>> belief = jp.Categorical.from_probs([[0.95, 0.05], [0.7, 0.3], [0.1, 0.9]])
    >>> jp.decide(belief, costs=[[0, 1], [4, 0]], abstain=0.5).tolist()
    [0, -1, 1]
    """
    if isinstance(x, Batches):
        rule = {"threshold": threshold, "costs": costs, "abstain": abstain}
        return Answers(lambda batch: decide(source, batch, **rule), x)
    if isinstance(source, Classifier) and x is not None:
        belief, labels = source.predictive(x), source.schema.labels
    elif isinstance(source, Categorical) and x is None:
        belief, labels = source, source.names
    else:
        raise TypeError("Call decide(model, x, ...), or decide(model.predictive(x), ...).")
    if threshold is None:
        positions = _cheapest(belief.probs, costs, abstain)
    elif costs is None and abstain is None:
        positions = _beyond(belief.logits, threshold)
    else:
        raise ValueError(
            "threshold stands alone. With abstain, give costs, such as [[0, t], [1 - t, 0]]."
        )
    return positions if labels is None else _labelled(positions, labels, abstain is not None)


def _beyond(logits: Float[Array, "... 2"], threshold: Any) -> Array:
    if logits.shape[-1] != 2:
        raise ValueError(
            f"threshold needs two classes, not {logits.shape[-1]}. Give costs instead."
        )
    threshold = checked(threshold, "threshold", lambda t: (t >= 0) & (t <= 1), "from 0 to 1")
    log_odds = jnp.log(floats(threshold)) - jnp.log(floats(1 - threshold))
    return (logits[..., 1] - logits[..., 0] > log_odds).astype(int)


def _cheapest(probs: Float[Array, "... K"], costs: Any, abstain: Any) -> Array:
    count = probs.shape[-1]
    if costs is None:
        expected = 1 - probs
    else:
        costs = floats(finite(costs, "costs"))
        if costs.shape != (count, count):
            raise ValueError(
                f"costs has shape {costs.shape}, but needs ({count}, {count}): a row for each true "
                "class and a column for each decision."
            )
        expected = matmul(probs, costs)
    if abstain is None:
        return expected.argmin(-1)
    return jnp.where(finite(abstain, "abstain") < expected.min(-1), ABSTAIN, expected.argmin(-1))


def _labelled(positions: Array, labels: Labels, may_abstain: bool) -> Any:
    if not may_abstain:
        return labels.decode(positions)
    if is_traced(positions):
        raise TypeError("A traced label cannot be None. Use decide(model.predictive(x), ...).")
    return np.array([*labels.values, None], object)[np.asarray(positions)]
