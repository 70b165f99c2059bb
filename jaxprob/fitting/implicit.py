"""The derivative of an optimum, by the implicit function theorem."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from jaxprob.fitting.problem import Position, Problem, Scalar
from jaxprob.numerics.tracing import epsilon

_MAX_WHITENED_COLUMNS = 1024


@eqx.filter_custom_jvp
def with_derivative(problem: Problem, position: Position, loss: Scalar) -> tuple[Position, Scalar]:
    """Return a problem's optimum and its loss, so that they move with the problem."""
    return position, loss


@with_derivative.def_jvp
def _with_derivative_jvp(primals: Any, tangents: Any) -> Any:
    problem = primals[0]
    position, loss = with_derivative(*primals)
    _, (loss_change, gradient_change) = eqx.filter_jvp(
        lambda problem: problem.evaluate(position), (problem,), (tangents[0],)
    )
    if gradient_change is None:
        return (position, loss), (None, None)

    fixed, at = jax.lax.stop_gradient((problem, position))
    dense = problem.size.can_whiten(_MAX_WHITENED_COLUMNS)
    whitening = fixed.frame(fixed.rows, at, dense)

    def curve(whitened: Position) -> Position:
        _, (_, change) = jax.jvp(problem.evaluate, (position,), (whitening.step(whitened),))
        return whitening.slope(change) + 8 * epsilon() * whitened  # collinear columns have none

    def solve(multiply: Any, target: Position) -> Position:
        size = jnp.maximum(jnp.abs(target).max(), jnp.finfo(target.dtype).tiny)
        return size * jax.scipy.sparse.linalg.cg(multiply, target / size, tol=16 * epsilon())[0]

    target = -whitening.slope(gradient_change)
    change = jax.lax.custom_linear_solve(curve, target, solve, symmetric=True)
    return (position, loss), (whitening.step(change), loss_change)


@eqx.filter_custom_jvp
def without_derivative(problem: Problem, position: Position, loss: Scalar) -> tuple:
    """Return a position that is no optimum, and refuse to differentiate it."""
    return position, loss


@without_derivative.def_jvp
def _refuse(primals: Any, tangents: Any) -> Any:
    raise TypeError(
        "This fit stops short of an optimum or at a kink, so it has no implicit derivative. "
        "Use a smooth model with method=jp.FullBatch(), or scan jp.gradient_step."
    )
