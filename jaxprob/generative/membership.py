"""Which components make up each class, and the scores of classes and rows that follow."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxprob.classifier import Scorer, Scores
from jaxprob.data.blocks import Block
from jaxprob.data.labels import Labels
from jaxprob.numerics.reductions import largest, total
from jaxprob.numerics.safe import log_total

# A smaller share changes no sum, and its products are denormal numbers, which are slow.
_NEGLIGIBLE_LOG = -57.0


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Members:
    """Each class has `sizes[k]` components, which follow those of the class before."""

    sizes: tuple[int, ...]

    @classmethod
    def read(cls, per_class: Any, labels: Labels) -> "Members":
        """Read one count, a count for each class, or pairs of a label and its count."""
        if not isinstance(per_class, tuple):
            return cls((per_class or 1,) * len(labels))
        sizes = per_class
        if any(isinstance(each, tuple) for each in per_class):
            sizes = tuple(dict(per_class).get(label, 0) for label in labels.values)
        if len(per_class) != len(labels) or 0 in sizes:
            raise ValueError(f"per_class must give a count for each of the classes {labels}.")
        return cls(sizes)

    @property
    def count(self) -> int:
        return sum(self.sizes)

    @property
    def owners(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.sizes), dtype=np.int32), self.sizes)

    @property
    def filled(self) -> np.ndarray:
        """Which places of a (K, most components) table hold a component."""
        return np.arange(max(self.sizes)) < np.array(self.sizes)[:, None]

    def table(self, values: Float[Array, "C ..."], spare: float) -> Float[Array, "K most ..."]:
        table = jnp.full(self.filled.shape + values.shape[1:], spare, values.dtype)
        return (
            values.reshape(table.shape) if self.filled.all() else table.at[self.filled].set(values)
        )

    def class_logs(self, logs: Float[Array, "C ..."]) -> Float[Array, "K ..."]:
        return log_total(self.table(logs, -jnp.inf).swapaxes(0, 1))

    def allowed(self, block: Block) -> Bool[Array, "C rows"]:
        """Tell which components each row's label leaves open."""
        return block.hidden | (block.y == self.owners[:, None])

    def assign(
        self, scores: Scores, levels: Float[Array, " C"], block: Block
    ) -> tuple[Array, Scores]:
        """Return the rows' weighted log probability, and each component's share of each row.

        A row that no component could give is shared out by `levels` alone.
        """
        allowed, weights = self.allowed(block), block.lenient_weights
        scores = jnp.where(allowed, scores + levels[:, None], -jnp.inf)
        top = largest(jax.lax.stop_gradient(scores))
        lost = ~jnp.isfinite(top)
        fallback = jnp.where(
            allowed, (levels - levels.max()).clip(min=_NEGLIGIBLE_LOG / 2)[:, None], -jnp.inf
        )
        logs = jnp.where(lost, fallback, scores - top)
        odds = jnp.exp(jnp.where(logs > _NEGLIGIBLE_LOG, logs, -jnp.inf))
        sums = total(odds)
        top = jnp.where(lost & (weights == 0), 0, top)
        return (weights * top).sum() + (weights * jnp.log(sums)).sum(), odds / sums


class Joint(Scorer):
    """Scores of the components, plus a level for each."""

    components: Scorer
    levels: Float[Array, " C"]

    def __call__(self, x: Float[Array, "rows d"]) -> Scores:
        return self.components(x) + self.levels[:, None]


class Posterior(Joint):
    """Like `Joint`, but a row that every component rules out gets the proportions.

    With `members`, it scores their classes.
    """

    members: Members | None = eqx.field(static=True, default=None)

    def __call__(self, x: Float[Array, "rows d"]) -> Scores:
        return self.with_fallback(x)[0]

    def with_fallback(self, x: Float[Array, "rows d"]) -> tuple[Scores, Bool[Array, " rows"]]:
        scores = self.components(x)
        lost = largest(scores) == -jnp.inf
        scores = jnp.where(lost, 0, scores) + self.levels[:, None]
        return scores if self.members is None else self.members.class_logs(scores), lost
