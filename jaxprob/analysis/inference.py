"""Standard errors of linear models, from the observed information."""

import itertools
import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxprob.analysis.summary import Summary
from jaxprob.conditional.linear import Linear
from jaxprob.conditional.model import Conditional
from jaxprob.conditional.ordinal import OrdinalLink
from jaxprob.data.blocks import Block, block_rows
from jaxprob.data.parted_rows import Resident
from jaxprob.data.sources import read
from jaxprob.fitting.iterative import problem_of
from jaxprob.fitting.newton import MAX_PARAMETERS
from jaxprob.numerics.linalg import diagonal, matmul
from jaxprob.numerics.moments import Moments
from jaxprob.numerics.safe import inverse_root
from jaxprob.numerics.status import FitWarning
from jaxprob.numerics.tracing import epsilon, is_traced

# A model whose objective could rise by more nats than this was not fitted to these rows.
_FAR_FROM_OPTIMUM = 0.05


class _Found(NamedTuple):
    estimates: Float[Array, " R"]
    errors: Float[Array, " R"]
    collinear: Bool[Array, " d"]
    penalised: Bool[Array, ""]
    gap: Float[Array, ""]


def summary(
    model: Any, x: Any, y: Any = None, *, weights: Any = None, level: float = 0.95
) -> Summary:
    """Return the estimates of a logistic, ordinal or ridge model, with their standard errors.

    x, y and weights are those that it was fitted to. `level` is that of the intervals.

    >>> model, _ = jp.fit(jp.logistic(), x[:, :2], y == 1, prior=jp.Flat())
    >>> table = jp.summary(model, x[:, :2], y == 1)
    >>> table.names, table.standard_errors.round(1)
    (('intercept', 'x0', 'x1'), Array([2.4, 0.2, 0.6], dtype=float32))
    """
    if not isinstance(model, Conditional) or not isinstance(model.function, Linear):
        raise TypeError("summary takes a fitted logistic(), ordinal() or ridge() model.")
    if not model.schema.labels.real:
        model.need_probabilities()
    model.refuse_batch()
    if model.function.weights.size > MAX_PARAMETERS:
        raise ValueError(
            f"summary takes at most {MAX_PARAMETERS:,} coefficients. Use fewer columns."
        )
    data = read(x, y, weights, model.schema)
    if not data.labelled or not 0 < level < 1:
        raise ValueError(f"summary needs y, and a level between 0 and 1; the level is {level}.")
    found = _infer(model, data.rows(model.units).resident())
    result = Summary(
        found.estimates,
        found.errors,
        found.collinear,
        found.penalised,
        _names(model),
        tuple(model.column_names),
        level,
        bool(_references(model).any()),
    )
    if is_traced(found.gap):
        return result
    if np.isnan(found.gap):
        raise data.blame()
    if found.gap > _FAR_FROM_OPTIMUM:
        message = (
            f"The model is about {found.gap:.2g} nats from its optimum for these rows, so the "
            "errors do not hold. Give the x, y and weights that it was fitted to."
        )
        warnings.warn(message, FitWarning, stacklevel=2)
    if result.collinear and not np.isfinite(found.errors).all():
        warnings.warn(result.notes[0], FitWarning, stacklevel=2)
    return result


@jax.jit
def _infer(model: Conditional, rows: Resident) -> _Found:
    rows = model.feature_rows(rows)
    inner = model.inner.replace(link=model.link.for_fitting())
    problem = problem_of(inner, rows, inner.collect(rows))
    position = problem.locate(inner)
    precision = model.link.prior_factor()

    def reported(position: Array) -> Array:
        return _estimates(problem.fitted(inner, position))

    values, vectors, scales = _spectrum(problem.hessian(rows, position) * precision)
    flat = values < _flatness()
    roots = jnp.where(flat, 0, inverse_root(values))
    slopes = jax.jacfwd(reported)(position).reshape(-1, position.size) * scales
    sizes = jnp.maximum(jnp.abs(slopes).max(1, keepdims=True), jnp.finfo(slopes.dtype).tiny)
    loadings = matmul(slopes / sizes, vectors)
    errors = sizes[:, 0] * jnp.linalg.norm(loadings * roots, axis=1)
    estimates = _estimates(model)
    unknown = (jnp.abs(loadings * flat).max(1) > 0.01) | (errors == 0) | jnp.isinf(estimates)
    pull = matmul(precision * problem.evaluate(position)[1].ravel() * scales, vectors) * roots
    return _Found(
        estimates,
        jnp.where(unknown, jnp.inf, errors),
        _collinear(inner, rows, _references(model)),
        (inner.precisions() > 0).any(),
        (pull**2).sum() / 2,
    )


def _references(model: Conditional) -> np.ndarray:
    """Mark the first indicator of each factor that has them all, and so adds up to a constant."""
    marks, start = np.zeros(model.inner.schema.columns, bool), 0
    for factor in model.schema.factors if model.features is None else ():
        marks[factor.column + start] = factor.dropped == 0 and factor.width > 1
        start += factor.width - 1
    return marks


def _collinear(model: Conditional, rows: Resident, ignored: np.ndarray) -> Bool[Array, " d"]:
    """Tell which columns are combinations of others and, if there is one, of the intercept."""
    moments = rows.fold(_moments, block=block_rows(model.schema.columns))
    products = moments.scatter.total[0]
    if model.linear.bias is None:
        means = moments.mean.total[0] + model.units.offset
        products += moments.weight.total.sum() * means[:, None] * means
    values, vectors, scales = _spectrum(products * ~(ignored | ignored[:, None]))
    return ((scales == 0) | (jnp.abs(vectors * (values < _flatness())).max(1) > 0.01)) & ~ignored


def _spectrum(matrix: Float[Array, "P P"]) -> tuple[Array, Array, Array]:
    """Return the eigenvalues and vectors of a matrix scaled to a unit diagonal, and the scales."""
    scales = inverse_root(diagonal(matrix))
    scaled = jnp.where(jnp.eye(len(matrix), dtype=bool), 1, matrix * scales[:, None] * scales)
    return *jnp.linalg.eigh(scaled), scales


def _flatness() -> float:
    """Rounding would move the error along an eigenvalue below this by over a percent."""
    return 100 * epsilon()


def _estimates(model: Conditional) -> Float[Array, " R"]:
    if isinstance(model.link, OrdinalLink):
        return jnp.concatenate([model.coefficients, model.cutpoints])
    table = jnp.column_stack([jnp.atleast_1d(model.intercept), jnp.atleast_2d(model.coefficients)])
    return table[np.array(_shown_classes(model)), int(model.linear.bias is None) :].ravel()


def _shown_classes(model: Conditional) -> list[int]:
    if len(model.linear.weights) == 1:
        return [0]
    return [index for index in range(len(model.classes)) if index != model.link.reference]


def _names(model: Conditional) -> tuple[str, ...]:
    columns, classes = model.column_names, model.classes
    if isinstance(model.link, OrdinalLink):
        return *columns, *(f"{low}|{high}" for low, high in itertools.pairwise(classes))
    names = ["intercept"] * (model.linear.bias is not None) + columns
    if len(model.linear.weights) == 1:
        return tuple(names)
    return tuple(f"{classes[index]}: {name}" for index in _shown_classes(model) for name in names)


def _moments(block: Block) -> Moments:
    return Moments.collect(block.x, jnp.zeros_like(block.y), block.weights, 1, "full")
