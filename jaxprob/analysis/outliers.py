"""Flagging rows that a generative model finds unlikely."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxprob.data.batches import streaming
from jaxprob.generative.kernels import leaving_out
from jaxprob.generative.mixture import Mixture
from jaxprob.numerics.safe import log_total

# So many of a model's own draws fall beyond the threshold, which leaves the rate about 5% off.
_TAIL_DRAWS = 400
_MAX_DRAWN_CELLS = 2**26


@streaming
def outlier_scores(model: Mixture, x: Any) -> Float[Array, " n"]:
    """Return -log p(x) for each row: the higher, the more unusual."""
    return -_generative(model).log_prob(x)


def outlier_threshold(
    model: Mixture,
    x: Any = None,
    false_alarm_rate: float = 0.01,
    *,
    key: PRNGKeyArray | None = None,
) -> Float[Array, ""]:
    """Return the score that a new ordinary row exceeds with at most this probability.

    `x` holds ordinary rows, best held out from the fit. Without it, the model draws its own.

    >>> model, _ = jp.fit(jp.gmm(2), x)
    >>> threshold = jp.outlier_threshold(model, x, 0.05)
    >>> int((jp.outlier_scores(model, x) > threshold).sum())
    6
    """
    _generative(model)
    if not 0 < false_alarm_rate < 1:
        raise ValueError(f"false_alarm_rate must lie between 0 and 1, not {false_alarm_rate}.")
    if x is None:
        count = math.ceil(_TAIL_DRAWS / false_alarm_rate)
        if count * model.schema.columns > _MAX_DRAWN_CELLS:
            raise ValueError(
                f"A false_alarm_rate of {false_alarm_rate} takes {count:,} draws, over the limit "
                f"of {_MAX_DRAWN_CELLS:,} cells. Raise it, or give x."
            )
        x = model.sample(jax.random.key(0) if key is None else key, count, frame=False)
        model = model.on_codes()
    # A kernel estimate flatters the rows that it is made of, so each is scored without itself.
    scores = -model.query(log_total, leaving_out(model.joint()), x)
    # The conformal quantile: a new row is as likely to take any of the n + 1 ranks.
    above = math.floor(false_alarm_rate * (len(scores) + 1) * (1 + 1e-12))
    if above < 1:
        raise ValueError(
            f"x has {len(scores)} rows, but a false_alarm_rate of {false_alarm_rate} needs at "
            f"least {math.ceil(1 / false_alarm_rate) - 1}. Give more, or leave x out."
        )
    return jnp.sort(scores)[-above]


def _generative(model: Any) -> Mixture:
    if not isinstance(model, Mixture):
        raise TypeError(f"Outliers need a fitted generative model, not {type(model).__name__}.")
    return model
