"""Ridge regression, from the moments of x and y together.

With the penalty added to their covariance, the last row of its whitening is (-w, 1) / σ.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxprob.conditional.linear import Linear
from jaxprob.conditional.model import Conditional
from jaxprob.data.blocks import Block, scatter_rows
from jaxprob.data.rows import Rows
from jaxprob.fitting.method import Info
from jaxprob.fitting.recipe import Start
from jaxprob.generative.covariances import TOLERABLE_ROUNDING, Covariances
from jaxprob.generative.gaussians import MAX_COVARIANCE_ENTRIES
from jaxprob.numerics.linalg import einsum, matmul
from jaxprob.numerics.moments import Moments, on_diagonal
from jaxprob.numerics.safe import divide, first_positive
from jaxprob.numerics.status import Status, data_status, worst
from jaxprob.numerics.sums import Sum, all_finite
from jaxprob.numerics.tracing import any_in_batch, branch, epsilon


class _Solved(NamedTuple):
    model: Conditional
    info: Info
    moments: Moments
    whitening: Float[Array, "1 D D"]
    rough: Array
    rounding: Array


def fit_least_squares(rows: Rows, start: Start) -> tuple[Conditional, Info]:
    """Take one pass; and a second, on whitened rows, if the columns are nearly collinear."""
    rows = rows.resident(snug=True) if start.has_features else rows
    first = rows.run(_first_pass, start)
    return branch(first.rough, lambda: rows.run(_second_pass, first), lambda: first[:2])


def collect(model: Conditional, rows: Rows) -> Moments:
    return model.feature_rows(rows).fold(
        _moments, None, block=scatter_rows(1, model.inner.schema.columns)
    )


def estimate(model: Conditional, moments: Moments) -> tuple[Conditional, Info]:
    """Solve with no second pass to fall back on."""
    model, info, *_, rounding = _solve(model, moments, None)
    status = worst(info.status, Status.IMPRECISE.when(rounding > TOLERABLE_ROUNDING))
    return model, Info.of_one_step(status, info.objective).keeping(model, moments)


def _first_pass(rows: Rows, start: Start) -> _Solved:
    model, rows = start.with_features(rows)
    if (columns := model.inner.schema.columns) ** 2 > MAX_COVARIANCE_ENTRIES:
        raise ValueError(
            f"The closed form for {columns:,} columns exceeds the limit of "
            f"{MAX_COVARIANCE_ENTRIES:,} entries. Use method=jp.FullBatch()."
        )
    return _solve(model, rows.fold(_moments, None, block=scatter_rows(1, columns)), None)


def _second_pass(rows: Rows, first: _Solved) -> tuple[Conditional, Info]:
    frame = jax.lax.stop_gradient((first.moments.mean.total, first.whitening))
    block = scatter_rows(1, first.model.inner.schema.columns)
    whitened = first.model.feature_rows(rows).fold(_moments, frame, block=block)
    return _solve(first.model, first.moments, Covariances(whitened.scatter.total, frame[1]))[:2]


@jax.jit
def _solve(model: Conditional, moments: Moments, scatter: Covariances | None) -> _Solved:
    weight, means = moments.weight.total.sum(), moments.mean.total[0]
    columns = jax.tree.map(
        lambda part: part[:, :-1], (moments.mean, Sum.of(on_diagonal(moments.scatter.total)))
    )
    columns = Moments(moments.weight, *columns)
    model = model.with_default_prior(columns)
    precisions = model.precisions()
    # A penalised intercept acts as one more row, at the user's origin.
    share = divide(precisions[-1], precisions[-1] + weight)
    reach = jnp.where(share > 0, means + jnp.append(model.inner.units.offset, 0), 0)
    scatter = scatter or Covariances(moments.scatter.total)
    pull = reach if scatter.frame is None else matmul(scatter.frame[0], reach)
    covariance = scatter._replace(
        values=divide(scatter.values, weight) + share * pull[:, None] * pull
    )
    added = jnp.append(divide(precisions[:-1], weight), 0)
    variances = moments.total_variance() + added + share * reach**2
    guard = (16 * epsilon()) ** 2 * first_positive(variances, variances)
    whitening, failed = covariance.plus_variances((added + guard)[None]).whitening()

    last = whitening[0, -1]
    slopes = -last[:-1] / last[-1]
    bias = ((means - share * reach) * last).sum() / last[-1]
    link, objective = model.link.profiled(None, weight / (2 * last[-1] ** 2), weight)
    status = worst(
        Status.IMPRECISE.when(columns.blurred() | (failed & (scatter.frame is not None))),
        data_status(weight[None], all_finite((moments, precisions))),
    )
    rounding = epsilon() * (variances * (whitening[0] ** 2).sum(0)).max()
    model = model.replace(function=Linear(slopes[None], bias[None]), link=link)
    rough = any_in_batch(failed[0] | (rounding > epsilon() ** 0.7))
    return _Solved(
        model,
        Info.of_one_step(status, objective).keeping(model, moments),
        moments,
        whitening,
        rough,
        jnp.where(failed[0], 1, rounding),
    )


def _moments(frame: Any, block: Block) -> Moments:
    both = jnp.column_stack([block.x, jnp.asarray(block.target)])
    both = both if frame is None else einsum("ij,nj->ni", frame[1][0], both - frame[0])
    return Moments.collect(both, block.y, block.weights, 1, "full")
