"""Fitting kernel estimates: storing the rows, and choosing the bandwidths."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxprob.classifier import Scorer
from jaxprob.data.blocks import Block
from jaxprob.data.rows import DeviceRows, by_weight
from jaxprob.fitting.method import Info
from jaxprob.generative.kernels import Kernels, leaving_out
from jaxprob.generative.mixture import Mixture
from jaxprob.numerics.kernels import UNIT_BANDWIDTH
from jaxprob.numerics.module import replace_all
from jaxprob.numerics.safe import divide, finite_or_zero, log_total
from jaxprob.numerics.status import Status, worst
from jaxprob.numerics.sums import Sum
from jaxprob.numerics.tracing import epsilon

# Scoring every row against every other takes n² work, so more rows than this are sampled.
_ALL_PAIRS_ROWS, _OBJECTIVE_ROWS = 4096, 1024
# The precision of a weak pull toward Scott's rule, which keeps a useless column's bandwidth finite.
_PULL = 0.01
_MAX_STEPS = 200


def finish_kernels(model: Mixture, rows: DeviceRows, weights: Array, status: Array) -> tuple:
    """Tune a model whose bandwidths follow a rule of thumb, if it asks for that, and score it."""
    thinned = functools.partial(rows.thinned, limit=_ALL_PAIRS_ROWS, block=rows.capacity)
    if _kernels(model).smoothing.rule in ("loo", "classify"):
        model, converged = _tune(model, thinned(_favouring_rare, weights, count=_ALL_PAIRS_ROWS))
        status = worst(status, Status.NOT_CONVERGED.when(~converged))
    scored = thinned(by_weight, count=_OBJECTIVE_ROWS)
    value = scored.fold(_own_class, model.joint(), block=model.scoring_block).total
    return model, Info.of_one_step(status, value + model.log_prior(weights))


def _tune(model: Mixture, rows: DeviceRows) -> tuple[Mixture, Bool[Array, ""]]:
    """Maximise the leave-one-out likelihood. A kernel with an edge borrows the Gaussian's width."""
    family, whole = _kernels(model), rows.whole()
    rows = DeviceRows(whole.x, whole.y, whole.weights)  # a gradient needs a fixed count of blocks
    unit = math.log(UNIT_BANDWIDTH[family.smoothing.kernel])
    first = family.log_bandwidths - unit
    (group,) = (group for group in model.schema.groups if "kde" in group.kind)
    resolution = jax.lax.stop_gradient(_resolution(group.take(whole.x), whole.weights))
    smoothing = family.smoothing._replace(kernel="gaussian")
    classify = family.smoothing.rule == "classify"

    def logs_at(offsets: Array) -> Array:
        # Rounded values say nothing finer than their rounding, however well they would score.
        least = finite_or_zero(jnp.log(resolution))
        floored = jnp.logaddexp(2 * (first + offsets.clip(-12, 12)), 2 * least) / 2
        return jnp.where(resolution < jnp.inf, floored, first)

    def loss(offsets: Array) -> Array:
        trial = replace_all(model, Kernels, log_bandwidths=logs_at(offsets), smoothing=smoothing)
        scorer = trial.scorer() if classify else trial.joint()
        term = _against_others if classify else _own_class
        value = rows.fold(term, leaving_out(scorer), block=model.scoring_block)
        return (_PULL * (offsets**2).sum() / 2 - value.total) / whole.weights.sum()

    def solve_linear(multiply: Callable, target: Array) -> Array:
        hessian = jax.jacfwd(multiply)(target).reshape(target.size, -1)
        return jnp.linalg.solve(hessian, target.ravel()).reshape(target.shape)

    offsets, slope = jax.lax.custom_root(
        jax.grad(loss),
        jnp.zeros_like(first),
        lambda _, start: _minimise(loss, start),
        solve_linear,
        has_aux=True,
    )
    return replace_all(model, Kernels, log_bandwidths=logs_at(offsets) + unit), slope < 3e-3


def _minimise(loss: Callable[[Array], Array], start: Array) -> tuple[Array, Float[Array, ""]]:
    """Return the minimum, and the largest slope that is left there."""
    import optax  # only users of these rules pay for the import

    optimizer = optax.lbfgs(
        linesearch=optax.scale_by_zoom_linesearch(10, initial_guess_strategy="one")
    )

    def step(state: tuple) -> tuple:
        count, point, memory, _ = state
        value, slope = (optax.tree.get(memory, name) for name in ("value", "grad"))
        change, memory = optimizer.update(
            slope, memory, point, value=value, grad=slope, value_fn=loss
        )
        return count + 1, point + change, memory, value

    def steepest(state: tuple) -> Array:
        return jnp.abs(optax.tree.get(state[2], "grad")).max()

    def unfinished(state: tuple) -> Array:
        falling = optax.tree.get(state[2], "value") < state[3]
        return (state[0] < _MAX_STEPS) & falling & (steepest(state) > epsilon() ** 0.6)

    value, slope = jax.value_and_grad(loss)(start)
    memory = optax.tree.set(optimizer.init(start), value=value, grad=slope)
    state = jax.lax.while_loop(unfinished, step, (0, start, memory, value + 1))
    return state[1], steepest(state)


def _favouring_rare(class_weights: Array, block: Block) -> tuple[Array, None]:
    return divide(block.weights, jnp.sqrt(class_weights)[block.y]), None


def _own_class(scorer: Scorer, block: Block) -> Sum:
    return _sum_of_own(scorer(block.x), block)


def _against_others(scorer: Scorer, block: Block) -> Sum:
    scores = scorer(block.x)
    return _sum_of_own(scores - finite_or_zero(log_total(scores)), block)


def _sum_of_own(logs: Float[Array, "K rows"], block: Block) -> Sum:
    """A row that is alone in its class has no score, at any bandwidth."""
    own = jnp.take_along_axis(logs, block.y[None], 0)[0]
    return Sum.of((block.weights * jnp.where(block.weights == 0, 0, finite_or_zero(own))).sum())


def _resolution(x: Float[Array, "n d"], weights: Float[Array, " n"]) -> Float[Array, " d"]:
    """Return the standard deviation of each column's rounding; inf for a constant column."""
    steps = jnp.diff(jnp.sort(jnp.where(weights[:, None] > 0, x, jnp.nan), 0), axis=0)
    return steps.min(0, where=steps > 0, initial=jnp.inf) / math.sqrt(12)


def _kernels(model: Mixture) -> Kernels:
    parts = jax.tree.leaves(model.components, lambda node: isinstance(node, Kernels))
    return next(part for part in parts if isinstance(part, Kernels))
