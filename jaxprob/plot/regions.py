"""A classifier over the plane of two columns. Others stay at their median or commonest level."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxprob.plot import style
from jaxprob.plot.view import View

_STEPS = 240


def decision_regions(
    model: Any, x: Any, y: Any = None, *, columns: Any = None, ax: Axes | None = None
) -> Axes:
    """Shade each point of the plane by its predicted class, under the rows of x."""
    if model.schema.labels.real:
        raise TypeError("Decision regions need a classifier, and this model predicts a number.")
    view, ax = View.of(model, x, columns, 2), style.axes(ax)
    ticks, rows = view.grid(_STEPS)
    best = model.schema.labels.encode(model.predict(rows)).astype(int).reshape(_STEPS, _STEPS)
    ax.pcolormesh(*ticks, 0.78 + 0.22 * style.colours(len(model.classes))[best], rasterized=True)
    style.legend(ax, view.scatter(ax, model, y), model.classes)
    view.label(ax)
    return ax


def probability_contours(
    model: Any,
    x: Any,
    y: Any = None,
    *,
    label: Any = None,
    columns: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw lines of equal probability of one class, by default the last, over the rows of x."""
    view, ax = View.of(model, x, columns, 2), style.axes(ax)
    index = len(model.classes) - 1 if label is None else model.schema.labels.position(label)
    ticks, rows = view.grid(_STEPS)
    shares = np.asarray(model.predict_proba(rows))[:, index].reshape(_STEPS, _STEPS)
    colour = style.colours(index + 1)[index]
    ax.pcolormesh(*ticks, 1 - 0.35 * shares[..., None].clip(0, 1) * (1 - colour), rasterized=True)
    style.legend(ax, view.scatter(ax, model, y), model.classes)
    lines = ax.contour(*ticks, shares, [0.1, 0.5, 0.9], colors="0.15", linewidths=[0.7, 1.5, 0.7])
    ax.clabel(lines, fontsize="small")
    ax.set_title(f"P({style.text(model.classes[index])})")
    view.label(ax)
    return ax
