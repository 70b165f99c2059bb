"""The objectives that fits maximise, as differentiable functions of a model."""

import functools
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxprob import lone_objectives
from jaxprob.classifier import Classifier, Scorer
from jaxprob.data.blocks import Block
from jaxprob.data.boundary import Data, read
from jaxprob.distributions.base import Distribution
from jaxprob.generative.mixture import Mixture, log_marginal
from jaxprob.numerics.groups import group_sums
from jaxprob.numerics.safe import log_normalise
from jaxprob.numerics.sums import Sum
from jaxprob.numerics.tracing import is_traced
from jaxprob.priors import Priors, as_tuple, combine

Model = TypeVar("Model", bound=Classifier)


def log_likelihood(
    model: Classifier | Distribution,
    x: Any,
    y: Any = None,
    *,
    weights: Any = None,
    conditional: bool = False,
) -> Float[Array, ""]:
    """Return the weighted sum over rows of the model's log probability.

    For a `Conditional` that is log p(y | x). For a `Mixture` it is log p(x, y); or log p(y | x)
    if `conditional`; or log p(x) without `y`.

    >>> model, _ = jp.fit(jp.lda(), x, y)
    >>> bool(jp.log_likelihood(model, x, y) < jp.log_likelihood(model, x))
    True
    """
    if isinstance(model, Distribution):
        return _lone_likelihood(model, x, y, weights)
    data = _read(model, x, y, weights, needs_labels=conditional)
    return _checked(_total(_fold(model, data, conditional)), data)


def log_posterior(
    model: Classifier | Distribution,
    x: Any,
    y: Any = None,
    *,
    weights: Any = None,
    prior: Priors | None = None,
    conditional: bool = False,
) -> Float[Array, ""]:
    """Return `log_likelihood` plus the log prior, without the prior's normalising constant.

    The prior is the model's own, unless another is given.

    >>> model, info = jp.fit(jp.logistic(), x, y)
    >>> bool(jnp.isclose(jp.log_posterior(model, x, y), info.objective))
    True
    """
    if isinstance(model, Distribution):
        own = lone_objectives.log_prior(model, lone_objectives.resolve_prior(model, prior))
        return _lone_likelihood(model, x, y, weights) + own
    data = _read(model, x, y, weights, needs_labels=True)
    sums = _fold(model, data, conditional)
    if prior is not None:
        model = model.replace(prior=combine(*as_tuple(prior)))
        model.check()
        model = model.with_default_prior(model.collect(data.rows(model.units)))
    return _checked(_posterior(model, sums, own_prior=prior is None), data)


def partition(model: Model) -> tuple[Model, Model]:
    """Split a model into what an optimiser may move and the rest; `eqx.combine` joins them.

    The rest is its units, its prior, given class proportions, and the patterns and levels seen.

    >>> parameters, rest = jp.partition(jp.initialize(jp.logistic(), x, y))
    >>> [leaf.shape for leaf in jax.tree.leaves(parameters)]
    [(3, 4), (3,)]
    """
    return eqx.partition(model, model.movable())


def _lone_likelihood(model: Distribution, x: Any, y: Any, weights: Any) -> Float[Array, ""]:
    if y is not None:
        raise ValueError("y is given, but a distribution scores x alone.")
    sample = lone_objectives.Sample.read(model, x, weights)
    value = sample.log_likelihood()
    sample.refuse_unsupported(x, failed=jnp.isnan(value))
    return value


def _read(model: Classifier, x: Any, y: Any, weights: Any, needs_labels: bool) -> Data:
    if not isinstance(model, Classifier):
        raise TypeError(
            f"model must be a model, not {type(model).__name__}. "
            "jp.fit returns (model, info), and jp.initialize turns a recipe into a model."
        )
    if y is None and (needs_labels or not isinstance(model, Mixture)):
        raise ValueError("y is missing: this objective needs a label for each row of x.")
    return read(x, y, weights, model.schema)


def _fold(model: Classifier, data: Data, conditional: bool) -> tuple[Sum, Sum]:
    if isinstance(model, Mixture) and not conditional:
        scorer, term = model.joint(), _marginal if data.y is None else _joint
    else:
        scorer, term = model.posterior(), _conditional
    return data.rows(model.units).fold(term, scorer, block=model.scoring_block)


def _marginal(scorer: Scorer, block: Block) -> tuple[Sum, Sum]:
    scores = scorer(block.x)
    return _sums(jnp.broadcast_to(log_marginal(scores), scores.shape), block)


def _joint(scorer: Scorer, block: Block) -> tuple[Sum, Sum]:
    return _sums(scorer(block.x), block)


def _conditional(scorer: Scorer, block: Block) -> tuple[Sum, Sum]:
    return _sums(log_normalise(scorer(block.x)), block)


def _sums(logs: Float[Array, "K rows"], block: Block) -> tuple[Sum, Sum]:
    """Return the weighted sum of each row's own class's entry, and each class's weight."""
    own = jnp.where(block.y == jnp.arange(len(logs))[:, None], logs, 0).sum(0)
    own = jnp.where((block.weights == 0) & ~jnp.isfinite(own), 0, own)
    return Sum.of((block.weights * own).sum()), Sum.of(
        group_sums(block.weights, block.y, len(logs))
    )


@jax.jit
def _total(sums: tuple[Sum, Sum]) -> Float[Array, ""]:
    return sums[0].total


@functools.partial(jax.jit, static_argnames="own_prior")
def _posterior(model: Classifier, sums: tuple[Sum, Sum], own_prior: bool) -> Float[Array, ""]:
    if own_prior:
        model = model.replace(prior=jax.lax.stop_gradient(model.prior))
    return sums[0].total + model.log_prior(sums[1].total)


def _checked(value: Float[Array, ""], data: Data) -> Float[Array, ""]:
    if not is_traced(value) and np.isnan(np.asarray(value)):
        raise data.blame()
    return value
