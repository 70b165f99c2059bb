"""Errors and warnings for fits to concrete data."""

import warnings
from typing import Any

import numpy as np
from jaxtyping import Array, Int

from jaxprob.data.boundary import Data
from jaxprob.data.table import name_column
from jaxprob.generative.membership import Members
from jaxprob.numerics.status import FitWarning, Status
from jaxprob.numerics.tracing import is_traced

_WARNINGS = {
    Status.NOT_CONVERGED: (
        "The fit did not converge. Raise the method's max_steps or epochs, use a stronger prior "
        "or, for a linear model, try method=jp.Newton()."
    ),
    Status.IMPRECISE: (
        "The fit is imprecise: columns of x are so nearly collinear or constant, or their values "
        "so extreme, that rounding may change its probabilities. Turn on jax_enable_x64, or use a "
        "stronger prior."
    ),
    Status.SEPARATED: (
        "The classes are separable (complete or quasi-complete separation), so the likelihood has "
        "no maximum and the coefficients are arbitrary. Add a penalty: the default prior, or jp.L2."
    ),
    Status.SINGULAR: (
        "A covariance is singular, so the likelihood has no maximum: within a class, a column is "
        "constant or collinear with others, or the rows are too few. Use the default prior or "
        "jp.Shrinkage."
    ),
    Status.ONE_CLASS: "Only one class has any rows, so the model always predicts it.",
    Status.EMPTY: (
        "A component is empty: no row belongs to it{}. Use fewer components, or another start."
    ),
    Status.COLLAPSED: (
        "A component has collapsed onto rows that are equal, or too few, in some direction, so its "
        "density is a spike{}. Use fewer components, a simpler covariance, jp.Shrinkage, more "
        "restarts, or a discrete family for columns with few values."
    ),
}
# Measurements given as labels by mistake would make a class of nearly every row.
_FEW_CLASSES = 20
_CELLS_TO_COUNT = 2**20


def refuse_unfit(data: Data, declared: bool) -> None:
    """Raise an error if there is nothing to learn from."""
    labels = data.schema.labels
    if data.count == 0:
        raise ValueError("x has no rows. A fit needs at least one row of each class.")
    if isinstance(data.weights, np.ndarray) and not data.weights.any():
        raise ValueError("weights are all zero, which leaves no rows. Give some rows a weight.")
    if declared:
        return
    if len(labels) == 0:
        raise ValueError("y has no labels: all are missing (NaN or None). Fill them in.")
    if len(labels) < 2:
        data.check_values()
        raise ValueError(
            f"y holds only one class, {labels}. A classifier needs rows of two or more."
        )
    if labels.dtype.kind == "f" and len(labels) > max(_FEW_CLASSES, data.count // 2):
        if any(label % 1 for label in labels.values):
            raise ValueError(
                f"y holds {len(labels)} different numbers, so it looks continuous. Bin it into "
                "classes, or list them in classes= if each is one."
            )


def refuse_blank_columns(data: Data) -> None:
    for column in np.flatnonzero(data.blank_columns()):
        raise ValueError(
            f"x has no value in {name_column(column, data.schema.names)}: all are missing (NaN or "
            "None). Drop that column."
        )


def refuse_unfit_for_em(data: Data, members: Members | None) -> None:
    """Raise an error if there are fewer rows than components to place among them."""
    labels, rows = data.schema.labels, data.weighted_count()
    count = len(labels) if members is None else members.count
    if data.labelled and data.knows_labels:
        *own, unlabelled = data.label_counts()
        if unlabelled == rows:
            raise ValueError(
                "y has no labels: all are missing (NaN or None). Leave y out, for jp.gmm."
            )
        if members is not None and not unlabelled:
            for label, found, size in zip(labels.values, own, members.sizes, strict=True):
                if 0 < found < size:
                    raise ValueError(
                        f"Class {label!r} has {found} rows, too few for its {size} components. "
                        "Lower per_class."
                    )
    if rows < count and (data.y is None or members is not None):
        raise ValueError(
            f"x has {rows} rows, too few for {count} components. Use fewer components."
        )


def report(code: Int[Array, ""], data: Data | None, model: Any = None, depth: int = 3) -> None:
    """Raise or warn as a status demands, unless it is traced."""
    if is_traced(code):
        return
    status = np.asarray(code).item()
    if data is not None:
        data.check_source()
    if status == Status.OK:
        return
    if status == Status.BAD_INPUT:
        raise data.blame() if data else ValueError("The data hold NaN, or overflow. Check x.")
    if status == Status.NO_MODE:
        raise ValueError(
            "The posterior has no mode: an outcome that never occurs has a concentration below 1, "
            "or a value lies on the boundary. Use jp.Pseudocount, or the posterior's mean."
        )
    if status == Status.TOO_FEW_ROWS:
        if data is None:
            raise ValueError("There are too few rows with weight for this fit. Add rows.")
        raise ValueError(
            f"A class has too few rows{_lightest_class(data)}. With unbiased=True "
            "each covariance needs more weight than it has means, and a class with a given "
            "proportion needs rows. Add rows, or leave that option out."
        )
    message = _WARNINGS[Status(status)]
    if status in (Status.EMPTY, Status.COLLAPSED) and data is not None:
        message = message.format(_distinct_rows(data, model.members.count))
    warnings.warn(message, FitWarning, stacklevel=depth)


def _distinct_rows(data: Data, components: int) -> str:
    if type(data) is not Data or data.sparse or data.x.size > _CELLS_TO_COUNT:
        return ""
    x = np.asarray(data.x) if data.weights is None else np.asarray(data.x)[data.weights > 0]
    distinct = len(np.unique(np.nan_to_num(x), axis=0))
    return f" (x has {distinct} distinct rows, for {components} components)"


def _lightest_class(data: Data) -> str:
    labels = data.schema.labels
    if data.y is None or type(data) is not Data:
        return ""
    positions = np.maximum(labels.encode(data.y).astype(int), 0)
    totals = np.bincount(positions, data.weights, len(labels))
    return f": class {labels.values[totals.argmin()]!r} has {totals.min():g}"
