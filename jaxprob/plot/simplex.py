"""A Dirichlet over three outcomes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxprob.distributions.dirichlet import Dirichlet
from jaxprob.plot import style

_CORNERS = np.array([[0, 0], [1, 0], [0.5, 3**0.5 / 2]])
_STEPS = 160


def simplex(
    dirichlet: Dirichlet, labels: Sequence[Any] = (0, 1, 2), *, ax: Axes | None = None
) -> Axes:
    """Shade the triangle of three shares by their density. A corner is all of one outcome."""
    if dirichlet.batch_shape + dirichlet.event_shape != (3,) or len(labels) != 3:
        raise ValueError("The simplex shows one Dirichlet over three outcomes, with three labels.")
    first, second = np.tril_indices(_STEPS + 1)
    shares = (np.column_stack([_STEPS - first, first - second, second]) + 0.1) / (_STEPS + 0.3)
    logs, ax = np.asarray(dirichlet.log_prob(shares), float), style.axes(ax)
    # Below 1, a concentration gives spikes at the edges, which would leave the rest blank.
    top = np.quantile(logs, 0.95 if (dirichlet.concentration < 1).any() else 1)
    heights = np.exp(np.minimum(logs - top, 0))
    across, up = (shares @ _CORNERS).T
    ax.tripcolor(
        across,
        up,
        heights,
        cmap="Blues",
        vmin=0,
        vmax=1.1,
        shading="gouraud",
        rasterized=True,
    )
    ax.fill(*_CORNERS.T, fill=False, color="0.3", linewidth=0.8)
    for label, corner, side in zip(labels, _CORNERS, (-1, -1, 1), strict=True):
        ax.text(corner[0], corner[1] + 0.07 * side, style.text(label), ha="center", va="center")
    ax.set(aspect="equal", xlim=(-0.15, 1.15), ylim=(-0.14, 1))
    ax.set_axis_off()
    return ax
