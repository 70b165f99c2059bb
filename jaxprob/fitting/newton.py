"""Newton's method."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxprob.data.parted_rows import Resident
from jaxprob.fitting.iterative import Converging, read_gap
from jaxprob.fitting.loop import Iterate, Stepper
from jaxprob.fitting.problem import Position, Problem, Scalar
from jaxprob.numerics.linalg import whiten
from jaxprob.numerics.safe import divide
from jaxprob.numerics.tracing import any_in_batch, choose, epsilon

MAX_PARAMETERS = 8192
# A fit that takes longer than this has been misled by its sample, or by rounding.
_USUAL_STEPS = 16


class Newton(Converging):
    """Damped Newton steps, until the Newton decrement shows that the optimum is reached.

    The gradient is always exact. A large problem takes its Hessian from a sample of the rows for
    as long as that works, and each Hessian serves several steps, with BFGS corrections.
    With `gap`, it stops as soon as the objective is proven to be that near its maximum.

    >>> model, info = jp.fit(jp.logistic(), x, y, method=jp.Newton(max_steps=50))
    """

    max_steps: int = eqx.field(static=True, default=200)
    gap: Any = eqx.field(default=None, kw_only=True, converter=read_gap)

    def stepper(self, problem: Problem) -> Stepper:
        if not problem.smooth:
            raise ValueError(
                "Newton's method needs a loss with no kinks. Use method=jp.FullBatch()."
            )
        if problem.size.parameters > MAX_PARAMETERS:
            raise ValueError(
                f"Newton's method takes at most {MAX_PARAMETERS:,} parameters, and this model has "
                f"{problem.size.parameters:,}. Use method=jp.FullBatch()."
            )
        return _Newton(problem, problem.sample(problem.size.sampled().rows))


class _Memory(NamedTuple):
    """The inverse Hessian is rootᵀ root. The next step goes `length` of the way that it says.

    `refusal` is the length and the slope of a longer step that failed, or zeros.
    """

    gradient: Float[Array, " P"]
    root: Float[Array, "P P"]
    length: Scalar
    due: Int[Array, ""]
    refusal: Float[Array, " 2"]

    @property
    def whitened(self) -> Float[Array, " P"]:
        return (self.root * self.gradient).sum(1)

    @property
    def step(self) -> Float[Array, " P"]:
        return -self.length * (self.whitened[:, None] * self.root).sum(0)

    @property
    def gap(self) -> Scalar:
        return (self.whitened**2).sum() / 2

    def corrected(self, gradient: Float[Array, " P"]) -> Float[Array, "P P"]:
        """Return the root after a BFGS update, in a product form that rounding cannot spoil."""
        step, change = -self.length * self.whitened, (self.root * (gradient - self.gradient)).sum(1)
        inverse = jnp.maximum(divide(1, (step * change).sum()), 0)
        update = jnp.sqrt(divide(inverse, (step**2).sum())) * step - inverse * change
        return self.root + update[:, None] * self.step

    def retreated(self, before: Scalar, after: Scalar) -> "_Memory":
        """Shorten a step that failed, given the slopes at its two ends.

        The loss may run straight and then meet a wall, as where a wild row enters a margin. Two
        slopes from beyond the wall tell where it stands.
        """
        (longer, steeper), slope = self.refusal, after / self.length
        secant = jnp.clip(jnp.nan_to_num(before / (before - after)), 0.02, 0.5)
        beyond = 1 - slope * (longer / self.length - 1) / (steeper - slope)
        beyond = jnp.where(steeper > slope, jnp.nan_to_num(beyond), 0).clip(secant, 0.999)
        share = jnp.where(longer > 0, beyond, jnp.where(after > -3 * before, 0.5, secant))
        return self._replace(length=share * self.length, refusal=jnp.stack([self.length, slope]))


class _Newton(Stepper):
    problem: Problem
    sample: Resident

    def start(self, position: Position) -> Iterate:
        """Make the first step a null one, so that the loss is compiled in only one place."""
        count, unknown = position.size, jnp.full((), jnp.inf, position.dtype)
        memory = _Memory(
            jnp.zeros(count), jnp.zeros((count, count)), jnp.ones(()), jnp.int32(0), jnp.zeros(2)
        )
        return Iterate(position, unknown, unknown, jnp.int32(-1), jnp.array(False), memory)

    def step(self, now: Iterate) -> Iterate:
        old, steps = now.memory, now.steps + 1
        position = now.position + old.step.reshape(now.position.shape)
        loss, gradient = self.problem.evaluate(position)
        gradient = gradient.ravel()
        before, after = -2 * old.length * old.gap, (gradient * old.step).sum()
        # Near the optimum rounding hides the fall in the loss, but the slopes still show it.
        noise = 16 * epsilon() * self.problem.scale(loss)
        fell = (loss < now.loss - noise) | ((loss < now.loss + noise) & (after < -0.9 * before))
        accept = fell | (jnp.isfinite(loss) & (after <= 0)) | (steps == 0)

        new = _Memory(gradient, old.corrected(gradient), jnp.ones(()), old.due, jnp.zeros(2))
        stale = (steps >= old.due) | (new.gap <= self.problem.tolerances(loss)[0])
        taken = Iterate(position, loss, jnp.where(stale, now.gap, new.gap), steps, stale, new)
        refused = now._replace(steps=steps, memory=old.retreated(before, after))
        return choose(accept, taken, refused)

    def refresh(self, now: Iterate) -> Iterate:
        def using(rows: Resident) -> tuple[Array, Array]:
            patience = jnp.int32(self._patience(rows.capacity))
            return self.problem.hessian(rows, now.position), patience

        if self.sample.capacity == self.problem.size.rows:
            curvature, patience = using(self.sample)
        else:
            curvature, patience = jax.lax.cond(
                any_in_batch(now.steps >= _USUAL_STEPS),
                lambda: using(self.problem.rows),
                lambda: using(self.sample),
            )
        root, _ = whiten(curvature, 4 * epsilon())
        # Corrections find the flat directions that rounding hides from the Hessian, given time.
        patience = jnp.where(now.steps < _USUAL_STEPS, patience, now.steps // 2)
        memory = now.memory._replace(root=root, due=now.steps + patience)
        return now._replace(gap=memory.gap, stale=jnp.array(False), memory=memory)

    def gradient(self, now: Iterate) -> Position:
        return now.memory.gradient.reshape(now.position.shape)

    def finish(self, now: Iterate, converged: Bool[Array, ""]) -> Iterate:
        """Take the last step too, if it is so short that it needs no check."""
        short = converged & (now.gap <= self.problem.tolerances(now.loss)[0])
        memory = now.memory._replace(length=jnp.where(short, now.memory.length, 0))
        position = now.position + memory.step.reshape(now.position.shape)
        return now._replace(position=position, loss=now.loss - memory.length * now.gap)

    def _patience(self, rows: int) -> int:
        """Return the count of steps that cost as much as a Hessian from so many rows, or a few."""
        size = self.problem.size

        return min(max(round(size._replace(rows=rows).hessian / size.gradient), 3), 10)
