"""The components of a generative model."""

import dataclasses
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from jaxprob.data.table import Table
from jaxprob.generative.mixture import Mixture
from jaxprob.plot import style
from jaxprob.plot.view import View

_STEPS = 256


def densities(model: Mixture, x: Any, *, column: Any = None, ax: Axes | None = None) -> Axes:
    """Draw each class's density in one column, times its proportion, and dash its posterior."""
    view = View.of(_generative(model), x, None if column is None else [column], 1)
    ax = style.axes(ax)
    (values,) = view.ticks(_STEPS)
    own = model if model.schema.columns == 1 else _marginal(model, view)
    rows = Table(values[:, None])
    shares = np.asarray(own.predict_proba(rows))
    joint = shares * np.exp(np.asarray(own.log_prob(rows), float))[:, None]
    right, handles = ax.twinx(), []
    for k, colour in enumerate(style.colours(len(model.classes))):
        ax.fill_between(values, joint[:, k], color=colour, alpha=0.2, linewidth=0)
        handles += ax.plot(values, joint[:, k], color=colour)
        if k or len(model.classes) > 2:  # of two, one says it all
            right.plot(values, shares[:, k], color=colour, linestyle="--")
    view.label(ax)
    ax.set(ylabel="density × proportion", ylim=(0, 1.3 * joint.max()), xlim=values[[0, -1]])
    right.set(ylabel="posterior (dashed)", ylim=(0, 1.3), yticks=[0, 0.25, 0.5, 0.75, 1])
    style.legend(ax, handles, model.classes, loc="upper center", frameon=False, ncols=4)
    return ax


def ellipses(
    model: Mixture, x: Any, y: Any = None, *, columns: Any = None, ax: Axes | None = None
) -> Axes:
    """Draw each Gaussian at one and two standard deviations, over the rows of x."""
    view, ax = View.of(_generative(model), x, columns, 2), style.axes(ax)
    handles = view.scatter(ax, model, y)
    _draw_ellipses(model, view, style.colours(len(model.classes))[model.members.owners], ax)
    style.legend(ax, handles, model.classes)
    view.label(ax)
    return ax


def responsibilities(
    model: Mixture, x: Any, *, columns: Any = None, ax: Axes | None = None
) -> Axes:
    """Colour each row by its blend of components, under the ellipses of any Gaussian ones."""
    view, ax = View.of(_generative(model), x, columns, 2), style.axes(ax)
    shown = dataclasses.replace(view.table, cells=view.table.cells[view.shown_rows])
    palette = style.colours(model.members.count)
    blends = (np.asarray(model.responsibilities(shown)) @ palette).clip(0, 1)
    ax.scatter(*view.values[view.shown_rows].T, color=blends, s=12, linewidths=0)
    groups = [group for group in model.schema.groups if set(view.columns) & set(group.columns)]
    if all(group.kind in ("gaussian", "spherical") for group in groups):
        _draw_ellipses(model, view, palette, ax)
    handles = [Line2D([], [], color=colour, marker="o", linestyle="") for colour in palette]
    style.legend(ax, handles, model.component_classes)
    view.label(ax)
    return ax


def _draw_ellipses(model: Mixture, view: View, palette: np.ndarray, ax: Axes) -> None:
    own = _marginal(model, view)
    means, spreads = np.asarray(own.means, float), np.asarray(own.covariances, float)
    if own.schema.groups:  # these have only variances
        spreads = spreads.reshape(len(means), -1, 1) * np.eye(2)
    angles = np.linspace(0, 2 * np.pi, 100)
    for mean, spread, colour in zip(
        means, np.broadcast_to(spreads, (len(means), 2, 2)), palette, strict=True
    ):
        values, vectors = np.linalg.eigh(spread)
        ring = vectors * np.sqrt(values.clip(0)) @ [np.cos(angles), np.sin(angles)]
        for reach, width in ((1, 1.8), (2, 0.9)):
            ax.plot(*(mean[:, None] + reach * ring), color=0.8 * colour, linewidth=width)


def _marginal(model: Mixture, view: View) -> Mixture:
    names = model.schema.names
    return model.marginal([j if names is None else names[j] for j in view.columns])


def _generative(model: Any) -> Mixture:
    if not isinstance(model, Mixture):
        raise TypeError(f"This figure needs a generative model, not {type(model).__name__}.")
    return model
