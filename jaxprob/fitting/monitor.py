"""What a compiled loop tells the host as it goes: its progress, and the state to resume from."""

import functools
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxprob.fitting.checkpoint import Checkpoint, as_plain_arrays, is_key
from jaxprob.numerics.handles import object_of
from jaxprob.numerics.module import Module

T = TypeVar("T")

_OTHER_OPTIMISER = "The checkpoint comes from another optimiser, or a longer fit. Delete it."
_open_bars: list[Any] = []


class Monitor(Module):
    """`saved` is what the `checkpoint` with that number held when the fit began."""

    progress: bool = eqx.field(static=True, default=False)
    checkpoint: Any = None
    saved: dict[str, list[Array]] | None = None

    @classmethod
    def of(cls, progress: bool, checkpoint: Checkpoint | None) -> "Monitor":
        if checkpoint is None:
            return LOUD if progress else QUIET
        return cls(bool(progress), np.int32(checkpoint.number), dict(checkpoint.states))  # pyright: ignore[reportArgumentType]

    def show(self, steps: Array, objective: Array, finished: bool) -> None:
        if self.progress:
            jax.debug.callback(_update_bar, steps, objective, finished)

    def keep(self, name: str, state: Any) -> None:
        if self.checkpoint is not None:
            arrays = jax.tree.leaves(as_plain_arrays(state))
            jax.debug.callback(functools.partial(_keep, name), self.checkpoint, arrays)

    def resumed(self, name: str, state: T) -> T:
        """Return the state that was last kept under this name, or else the given one.

        A history may have grown since, with the limit on the steps.
        """
        if not self.saved or name not in self.saved:
            return state
        leaves, structure = jax.tree.flatten(state)
        if len(leaves) != len(self.saved[name]):
            raise ValueError(_OTHER_OPTIMISER)
        return structure.unflatten(map(_in_place_of, leaves, self.saved[name]))


def _in_place_of(leaf: Any, saved: Array) -> Array:
    if is_key(leaf):
        return jax.random.wrap_key_data(saved, impl=jax.random.key_impl(leaf))
    if saved.ndim == np.ndim(leaf) == 1 and len(saved) < len(leaf):
        saved = jnp.pad(saved, (0, len(leaf) - len(saved)), "edge")
    if saved.shape != np.shape(leaf):
        raise ValueError(_OTHER_OPTIMISER)
    return saved.astype(jnp.result_type(leaf))


QUIET, LOUD = Monitor(), Monitor(progress=True)


def _keep(name: str, number: Array, arrays: list[Array]) -> None:
    object_of(number).keep(name, arrays)


def _update_bar(steps: Array, objective: Array, finished: Array) -> None:
    from tqdm.auto import tqdm  # only users of the bar pay for the import

    if not _open_bars:
        _open_bars.append(tqdm(desc="fit", unit=" steps"))
    bar = _open_bars[0]
    bar.set_postfix(objective=f"{float(objective):.7g}", refresh=False)
    bar.update(max(int(steps) - bar.n, 0))
    if finished:
        _open_bars.pop().close()
