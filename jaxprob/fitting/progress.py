"""A progress bar, fed from inside compiled code."""

from typing import Any

import jax
from jaxtyping import Array

_open_bars: list[Any] = []


def show_progress(steps: Array, objective: Array, finished: bool) -> None:
    jax.debug.callback(_update, steps, objective, finished)


def _update(steps: Array, objective: Array, finished: Array) -> None:
    from tqdm.auto import tqdm  # only users of the bar pay for the import

    if not _open_bars:
        _open_bars.append(tqdm(desc="fit", unit=" steps"))
    bar = _open_bars[0]
    bar.set_postfix(objective=f"{float(objective):.7g}", refresh=False)
    bar.update(max(int(steps) - bar.n, 0))
    if finished:
        _open_bars.pop().close()
