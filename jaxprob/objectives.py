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
from jaxprob.data.boundary import Data
from jaxprob.data.sources import read
from jaxprob.distributions.base import Distribution
from jaxprob.generative.membership import Joint, Members
from jaxprob.generative.mixture import Mixture
from jaxprob.numerics.groups import group_sums
from jaxprob.numerics.sums import Sum, rounded_once
from jaxprob.numerics.tracing import is_traced, under_transformation
from jaxprob.priors import Flat, Floor, Priors, as_tuple, combine, select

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

    For a `Conditional` that is log p(y | x), or minus an SVM's loss. For a `Mixture` it is
    log p(x, y); or log p(y | x) if `conditional`; or log p(x) for a row with no label.

    >>> model, _ = jp.fit(jp.lda(), x, y)
    >>> bool(jp.log_likelihood(model, x, y) < jp.log_likelihood(model, x))
    True
    """
    if isinstance(model, Distribution):
        return _lone_likelihood(model, x, y, weights)
    return likelihood_of(model, read_scored(model, x, y, weights, conditional))


def likelihood_of(model: Classifier, data: Data) -> Float[Array, ""]:
    return _checked(_total(_fold(model, data, with_row_prior=False)), data)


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
    data = read_scored(model, x, y, weights, conditional)
    if prior is not None:
        model = with_prior(model, prior, data)
    elif under_transformation():
        model = model.replace(prior=jax.lax.stop_gradient(model.prior))
    sums = _fold(model, data, with_row_prior=True)
    return _checked(_posterior(model, sums, data.allows_hidden), data)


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


def read_scored(model: Classifier, x: Any, y: Any, weights: Any, conditional: bool) -> Data:
    if not isinstance(model, Classifier):
        raise TypeError(
            f"model must be a model, not {type(model).__name__}. "
            "jp.fit returns (model, info), and jp.initialize turns a recipe into a model."
        )
    joint = isinstance(model, Mixture) and not conditional
    data = read(x, y, weights, model.schema, model.takes_sparse)
    if not data.labelled and not joint:
        raise ValueError("y is missing: this objective needs a label for each row of x.")
    data.allows_hidden, data.allows_gaps = joint, isinstance(model, Mixture)
    return data


def with_prior(model: Model, prior: Priors, data: Data) -> Model:
    """Replace the model's prior, and complete the new one as a fit would."""
    own = model.prior
    model = model.replace(prior=combine(*as_tuple(prior)))
    model.check()
    if not isinstance(model, Mixture):
        return model.with_default_prior(model.collect(data.rows(model.units)))
    hidden = model.sizes is not None or data.lacks_labels() is not False
    if hidden and not select(model.prior, Flat):  # the floor came from the fit's own clusters
        model = model.replace(prior=combine(*as_tuple(model.prior), *select(own, Floor)))
    return model.with_default_prior(model.survey(data.rows(model.units), by_class=not hidden))


def _fold(model: Classifier, data: Data, with_row_prior: bool) -> tuple[Sum, Sum]:
    """Return the log-likelihood, and the weight of each class or, if it is joint, component."""
    fold = functools.partial(data.rows(model.units).fold, block=model.scoring_block)
    if isinstance(model, Mixture) and data.allows_hidden:
        scorer = model.allowing_gaps(model.joint(), data)
        return fold(_joint, scorer, model if with_row_prior else None, model.members)
    return fold(
        _conditional, model.allowing_gaps(model.posterior(), data), np.arange(len(model.classes))
    )


def _joint(scorer: Joint, model: Mixture | None, members: Members, block: Block) -> tuple[Sum, Sum]:
    levels = scorer.levels if model is None else scorer.levels + model.row_prior()
    value, shares = members.assign(scorer.components(block.x), levels, block)
    return Sum.of(value), Sum.of((shares * block.lenient_weights).sum(1))


def _conditional(scorer: Scorer, classes: Array, block: Block) -> tuple[Sum, Sum]:
    weights = group_sums(block.weights, block.y, len(classes))
    return Sum.of(weighted_log_prob(scorer, block)), Sum.of(weights)


def weighted_log_prob(scorer: Scorer, block: Block) -> Float[Array, ""]:
    own = scorer.log_prob(block)
    own = jnp.where((block.weights == 0) & ~jnp.isfinite(own), 0, own)
    return rounded_once(block.weights * own)


@jax.jit
def _total(sums: tuple[Sum, Sum]) -> Float[Array, ""]:
    return sums[0].total


@jax.jit(static_argnums=2)
def _posterior(model: Any, sums: tuple[Sum, Sum], joint: bool) -> Float[Array, ""]:
    return sums[0].total + (model.fixed_prior if joint else model.log_prior)(sums[1].total)


def _checked(value: Float[Array, ""], data: Data) -> Float[Array, ""]:
    if not is_traced(value) and np.isnan(np.asarray(value)):
        raise data.blame()
    return value
