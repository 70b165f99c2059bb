"""EM as a map on a vector of parameters, and the derivative of its fixed point."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxprob.data.parted_rows import Resident
from jaxprob.generative.em_pass import Step, take_step
from jaxprob.generative.mixture import Mixture
from jaxprob.numerics.module import Module
from jaxprob.numerics.tracing import epsilon

Point = Float[Array, " parameters"]
_KRYLOV_SIZE, _KRYLOV_ROUNDS = 40, 10


class EMMap(Module):
    """A step of EM from `model` with its parameters replaced by a point's."""

    model: Mixture
    rows: Resident
    gaps: int = eqx.field(static=True)

    @jax.jit  # so that it is traced once
    def __call__(self, point: Point, trust: ArrayLike = 1.0) -> tuple[Point, Step]:
        step = take_step(self.model_at(point), self.rows, self.gaps, trust)
        return point_of(step.found.fitted), step

    def model_at(self, point: Point) -> Mixture:
        return self.model.replace(**ravel_pytree(_parameters(self.model))[1](point))

    def sensitivity(self, point: Point) -> Point:
        """Scale each parameter so that a change's squared length is twice its KL divergence."""
        model = self.model_at(point)
        roots = jnp.exp(model.component_logs() / 2)

        def weigh(own: Array, leaf: Array) -> Array:
            by_component = leaf.ndim > 1 and len(leaf) == len(roots)
            weighed = own * roots.reshape(-1, *[1] * (leaf.ndim - 1)) if by_component else own
            return jnp.broadcast_to(weighed, leaf.shape)

        components = jax.tree.map(weigh, model.components.sensitivity(), model.components)
        shares = None if model.sizes is None else model.members.table(roots, 0)
        logits = jnp.sqrt(model.proportions)
        return point_of(model.replace(logits=logits, share_logits=shares, components=components))

    def logit_mask(self) -> Bool[Array, " parameters"]:
        def mark(path: Any, leaf: Array) -> Array:
            return jnp.full(leaf.shape, "logits" in str(path[-1]))

        return ravel_pytree(jax.tree.map_with_path(mark, _parameters(self.model)))[0]


def point_of(model: Mixture) -> Point:
    return ravel_pytree(_parameters(model))[0]


@eqx.filter_custom_jvp
def with_derivative(em: EMMap, point: Point, objective: Array) -> tuple[Point, Array]:
    """Return a fixed point and its objective, so that they move with the rows and the prior."""
    return point, objective


@with_derivative.def_jvp
def _with_derivative_jvp(primals: Any, tangents: Any) -> Any:
    em = primals[0]
    point, objective = with_derivative(*primals)

    def step(em: EMMap, point: Point) -> tuple[Point, Array]:
        moved, found = em(point)
        return moved, found.objective

    _, (push, gain) = eqx.filter_jvp(lambda em: step(em, point), (em,), (tangents[0],))
    if push is None:
        return (point, objective), (None, None)
    sizes = jax.lax.stop_gradient(em.sensitivity(point))
    sizes = jnp.maximum(sizes, 1e-6 * sizes.min(where=sizes > 1e-3, initial=1))

    def along(change: Point) -> tuple[Point, Array]:
        return jax.jvp(lambda point: step(em, point), (point,), (change / sizes,))[1]

    change = jax.lax.custom_linear_solve(
        lambda change: change - along(change)[0] * sizes, push * sizes, _solve, _solve
    )
    return (point, objective), (change / sizes, gain + along(change)[1])


def _solve(multiply: Callable[[Point], Point], target: Point) -> Point:
    size = jnp.maximum(jnp.abs(target).max(), jnp.finfo(target.dtype).tiny)
    found, _ = jax.scipy.sparse.linalg.gmres(
        multiply,
        target / size,
        tol=epsilon() ** 0.7,
        restart=_KRYLOV_SIZE,
        maxiter=_KRYLOV_ROUNDS,
        solve_method="incremental",
    )
    return size * found


def _parameters(model: Mixture) -> dict[str, Any]:
    own = {"share_logits": model.share_logits, "components": model.components}
    return own if model.given_proportions else own | {"logits": model.logits}
