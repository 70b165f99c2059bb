"""How a fit reached its end."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.axes import Axes

from jaxprob.conditional.model import Conditional
from jaxprob.fitting.method import Info
from jaxprob.objectives import log_posterior
from jaxprob.plot import style
from jaxprob.priors import Priors

_STEPS = 48


def convergence(info: Info | Mapping[Any, Info], *, ax: Axes | None = None) -> Axes:
    """Draw how far each step's objective lies below the best, for one fit or several by name."""
    infos, ax = info if isinstance(info, Mapping) else {"": info}, style.axes(ax)
    histories = [
        np.asarray(each.history, float)[: max(int(each.steps), 1)] for each in infos.values()
    ]
    best = max(float(each.objective) for each in infos.values())
    rounding = max(abs(best), 1) * np.finfo(next(iter(infos.values())).history.dtype).eps
    handles = []
    for index, (history, colour) in enumerate(
        zip(histories, style.colours(len(infos)), strict=True)
    ):
        steps, gaps = np.arange(1, len(history) + 1), np.maximum(best - history, rounding)
        looks: dict[str, Any] = {"marker": style.marker(index), "markersize": 4, "markevery": 0.1}
        handles += ax.plot(steps, gaps, color=colour, **looks)
    long = max(map(len, histories)) > 100
    ax.set(
        xlabel="step",
        ylabel="nats below the best objective",
        yscale="log",
        xscale="log" if long else "linear",
    )
    style.legend(ax, handles, infos, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def ascent(
    path: Sequence[Conditional],
    x: Any,
    y: Any,
    *,
    prior: Priors | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a sequence of linear models with two coefficients on the contours of their objective.

    The surface keeps the last model's intercept, and its prior unless another is given.
    """
    last, ax = path[-1], style.axes(ax)
    points = np.array([model.coefficients for model in path], float)
    if points.shape[1:] != (2,):
        raise ValueError(f"ascent needs models with two coefficients, not {points.shape[1:]}.")
    margins = 0.4 * np.ptp(points, axis=0).max() or 1
    ticks = np.linspace(points.min(0) - margins, points.max(0) + margins, _STEPS).T
    # One stored weight is worth so much in the user's units.
    unit = last.replace(function=last.linear.replace(weights=jnp.ones((1, 2)))).coefficients

    def objective(coefficients: jax.Array) -> jax.Array:
        trial = last.replace(function=last.linear.replace(weights=(coefficients / unit)[None]))
        return log_posterior(trial, x, y, prior=prior)

    grid = np.stack(np.meshgrid(*ticks), -1).reshape(-1, 2)
    heights = np.asarray(jax.lax.map(objective, grid)).reshape(_STEPS, _STEPS)
    levels = np.unique(np.quantile(heights, 1 - np.linspace(0.1, 0.95, 8) ** 2))
    ax.clabel(
        ax.contour(*ticks, heights, levels, colors="0.5", linewidths=0.7, linestyles="solid"),
        fontsize="x-small",
        fmt="%.4g",
    )
    ax.plot(*points.T, color=style.BLUE, marker="o", markersize=3)
    ax.plot(*points[-1], color=style.ORANGE, marker="*", markersize=13)
    first, second = (f"coefficient of {style.text(name)}" for name in last.column_names)
    ax.set(xlabel=first, ylabel=second)
    return ax
