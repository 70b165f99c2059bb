"""What a compiled loop tells the host as it goes: its progress, and the state to resume from."""

import functools
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxprob.fitting.checkpoint import OPEN, Checkpoint, as_plain_arrays, is_key
from jaxprob.numerics.module import Module

T = TypeVar("T")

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
        """Return the state that was last kept under this name, or else the given one."""
        if not self.saved or name not in self.saved:
            return state
        leaves, structure = jax.tree.flatten(state)
        if [np.shape(leaf) for leaf in as_plain_arrays(leaves)] != [
            own.shape for own in self.saved[name]
        ]:
            raise ValueError("The checkpoint comes from another model or optimiser. Delete it.")
        return structure.unflatten(
            jax.random.wrap_key_data(own, impl=jax.random.key_impl(leaf))
            if is_key(leaf)
            else own.astype(jnp.result_type(leaf))
            for leaf, own in zip(leaves, self.saved[name], strict=True)
        )


QUIET, LOUD = Monitor(), Monitor(progress=True)


def _keep(name: str, number: Array, arrays: list[Array]) -> None:
    OPEN[np.asarray(number).item()].keep(name, arrays)


def _update_bar(steps: Array, objective: Array, finished: Array) -> None:
    from tqdm.auto import tqdm  # only users of the bar pay for the import

    if not _open_bars:
        _open_bars.append(tqdm(desc="fit", unit=" steps"))
    bar = _open_bars[0]
    bar.set_postfix(objective=f"{float(objective):.7g}", refresh=False)
    bar.update(max(int(steps) - bar.n, 0))
    if finished:
        _open_bars.pop().close()
