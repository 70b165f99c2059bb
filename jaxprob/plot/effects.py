"""What each column does to a prediction."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxprob.analysis.summary import Summary
from jaxprob.generative.mixture import Mixture
from jaxprob.plot import style
from jaxprob.plot.view import View

_MOST_COLUMNS = 25


def contributions(
    model: Mixture, x: Any, *, label: Any = None, column: Any = None, ax: Axes | None = None
) -> Axes:
    """Draw naive Bayes' terms in the log odds of a class, by default the last, against the first.

    Each column gets a strip of its rows' terms, the 25 widest first. One `column` gets its curve.
    """
    index = len(model.classes) - 1 if label is None else model.schema.labels.position(label)
    reference, ax = model.classes[int(index == 0)], style.axes(ax)
    terms = np.asarray(model.contributions(x, reference))
    terms = terms if terms.ndim == 2 else terms[:, index]
    title = f"log odds of {style.text(model.classes[index])} against {style.text(reference)}"
    if column is not None:
        view = View.of(model, x, [column], 1)
        ax.axhline(0, color="0.7", linewidth=0.8)
        ax.scatter(view.values[:, 0], terms[:, view.columns[0]], s=10, color=style.BLUE)
        if found := view.table.categories.get(view.columns[0]):
            ax.set_xticks(range(len(found.values)), map(style.text, found.values))
        ax.set(xlabel=view.names[0], ylabel=title)
        return ax
    order = np.argsort(-np.abs(terms).mean(0))[:_MOST_COLUMNS]
    terms = terms[:: len(terms) // 1000 + 1, order]
    heights = np.arange(len(order)) + np.random.default_rng(0).uniform(-0.25, 0.25, terms.shape)
    ax.scatter(terms, heights, s=6, color=style.BLUE, alpha=0.4, linewidths=0)
    names = model.schema.column_names
    return _by_name(ax, [names[j] for j in order], title)


def coefficients(summary: Summary, *, intercept: bool = False, ax: Axes | None = None) -> Axes:
    """Draw the estimates of a `jp.summary` with their intervals; with cut-points if `intercept`."""
    shown = [
        row
        for row, name in enumerate(summary.names)
        if intercept or any(name == own or name.endswith(f": {own}") for own in summary.columns)
    ]
    estimates = np.asarray(summary.estimates)[shown]
    intervals = np.asarray(summary.intervals)[shown]
    ax, heights, known = style.axes(ax), np.arange(len(shown)), np.isfinite(intervals[:, 0])
    ax.hlines(heights[known], *intervals[known].T, color=style.BLUE)
    ax.scatter(estimates, heights, color=style.BLUE, zorder=3, s=22)
    names = [
        summary.names[row] + " (not identified)" * (not ok)
        for row, ok in zip(shown, known, strict=True)
    ]
    return _by_name(ax, names, f"estimate, with its {100 * summary.level:g}% interval")


def _by_name(ax: Axes, names: list[Any], quantity: str) -> Axes:
    ax.axvline(0, color="0.7", linewidth=0.8, zorder=0)
    ax.set_yticks(range(len(names)), map(style.text, names))
    ax.set(xlabel=quantity, ylim=(len(names) - 0.4, -0.6))
    return ax
