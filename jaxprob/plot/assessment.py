"""How well a model does on rows that it has not seen."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxprob.analysis.selection import Selection
from jaxprob.data.labels import as_label_array
from jaxprob.plot import style
from jaxprob.priors import as_tuple, describe


def calibration(
    model: Any, x: Any, y: Any, *, label: Any = None, bins: int = 10, ax: Axes | None = None
) -> Axes:
    """Draw how often a class, by default the last, occurs against its predicted probability.

    The bins hold equally many rows, and the bars are Wilson's 95% intervals.
    """
    index = len(model.classes) - 1 if label is None else model.schema.labels.position(label)
    predicted = np.asarray(model.predict_proba(x), float)[:, index]
    codes = model.schema.labels.encode(as_label_array(y)).astype(int)
    if codes.shape != predicted.shape or (codes < 0).any():
        raise ValueError(f"y must hold one of the classes {model.schema.labels} for each row of x.")
    edges = np.quantile(predicted, np.linspace(0, 1, bins + 1)[1:-1])
    _, places, counts = np.unique(
        np.searchsorted(edges, predicted), return_inverse=True, return_counts=True
    )
    claimed, seen = (np.bincount(places, each) / counts for each in (predicted, codes == index))
    square = 1.96**2 / counts
    centre = (seen + square / 2) / (1 + square)
    reach = np.sqrt(square * seen * (1 - seen) + square**2 / 4) / (1 + square)
    ax, name = style.axes(ax), style.text(model.classes[index])
    ax.plot([0, 1], [0, 1], color="0.7", linewidth=0.8)
    ax.vlines(claimed, centre - reach, centre + reach, color=style.BLUE, linewidth=1)
    ax.plot(claimed, seen, color=style.BLUE, marker="o", markersize=4)
    ax.set(xlabel=f"predicted P({name})", ylabel=f"observed share of {name}")
    return ax


def validation_curve(
    selection: Selection, values: Any = None, *, name: str = "", ax: Axes | None = None
) -> Axes:
    """Draw the scores of a `jp.select`, and mark its choice.

    They stand against the given `values` of a setting with this `name`, or else each by its own.
    """
    scores, ax, candidates = selection.scores, style.axes(ax), selection.candidates
    if values is None and isinstance(candidates[0], dict):  # a search by gradient
        name = name or next(iter(candidates[0]))
        values = [np.mean(each[name]) for each in candidates]
    places = np.arange(len(scores)) if values is None else np.asarray(values, float)
    order = np.argsort(places)
    ax.plot(places[order], scores[order], color=style.BLUE, marker="o", markersize=4)
    ax.plot(places[selection.best], scores[selection.best], "*", color=style.ORANGE, markersize=14)
    if values is None:
        ax.set_xticks(places, map(style.text, _what_differs(candidates)), rotation=30, ha="right")
    elif places.min() > 0 and places.max() > 30 * places.min():
        ax.set_xscale("log")
    ax.set(xlabel=style.text(name), ylabel=selection.criterion)
    return ax


def _what_differs(candidates: list[Any]) -> list[str]:
    names = [
        (repr(recipe), " ".join(map(describe, as_tuple(prior))) or "default")
        for recipe, prior in candidates
    ]
    varies = [len(set(column)) > 1 for column in zip(*names, strict=True)]
    return [
        ", ".join(part for part, own in zip(pair, varies, strict=True) if own) for pair in names
    ]
