"""What the figures share: their axes, colours and text."""

from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array

# Okabe and Ito's colours, which stay apart under every common colour blindness.
_COLOURS = "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#000000"
_MARKERS = "os^Dv<>PX"
BLUE, ORANGE = _COLOURS[:2]
_MOST_LETTERS, _MOST_ENTRIES = 40, 24


def axes(ax: Axes | None) -> Axes:
    return plt.figure(layout="constrained").add_subplot() if ax is None else ax


def colours(count: int) -> np.ndarray:
    """Return RGB rows. Beyond eight, the colours repeat and the markers tell classes apart."""
    return to_rgba_array(_COLOURS)[np.arange(count) % len(_COLOURS), :3]


def marker(index: int) -> str:
    return _MARKERS[index % len(_MARKERS)]


def text(name: Any) -> str:
    """Keep matplotlib from reading a user's name as mathematics."""
    name = str(name)
    name = name if len(name) <= _MOST_LETTERS else name[: _MOST_LETTERS - 3] + "..."
    return name.replace("$", r"\$")


def legend(ax: Axes, handles: Sequence[Any], names: Iterable[Any], **options: Any) -> None:
    if 1 < len(handles) <= _MOST_ENTRIES:
        options = {"fontsize": "small", "ncols": 1 + len(handles) // 9} | options
        ax.legend(handles, list(map(text, names)), **options)
