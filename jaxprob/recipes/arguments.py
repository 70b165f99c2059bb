"""Reading the arguments that recipes share."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxprob.data.columns import KINDS, Declaration
from jaxprob.data.labels import Labels
from jaxprob.distributions.base import positive_count
from jaxprob.numerics.safe import safe_log
from jaxprob.numerics.tracing import is_traced

Classes = int | Iterable[Any] | None
Columns = str | Mapping[Any, str] | None
Proportions = ArrayLike | Iterable[float] | Mapping[Any, float] | None
MAX_COMPONENTS = 2**14


def class_logits(proportions: Float[Array, " K"], keys: Any, labels: Labels) -> Float[Array, " K"]:
    if len(proportions) != len(labels) or (keys is not None and set(keys) != set(labels.values)):
        raise ValueError(
            f"proportions has {f'the labels {list(keys)}' if keys else len(proportions)}, but the "
            f"{len(labels)} classes are {labels}. Give one for each."
        )
    if keys is not None:
        proportions = proportions[np.array([keys.index(label) for label in labels.values])]
    return jax.nn.log_softmax(safe_log(proportions))


def read_proportions(proportions: Any) -> Any:
    if proportions is None:
        return None
    traced = any(map(is_traced, jax.tree.leaves(proportions)))
    values = (jnp if traced else np).asarray(proportions, float)
    if values.ndim != 1 or not (traced or (values.min() >= 0 and 0 < values.sum() < np.inf)):
        raise ValueError(
            "proportions must be one finite number for each class, none negative and not all "
            f"zero; got {proportions}."
        )
    return values


def read_classes(classes: Classes) -> Labels | None:
    return None if classes is None else Labels.declare(classes)


def read_flag(value: Any, name: str) -> bool:
    if value not in (True, False):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def read_count(value: Any, name: str) -> int:
    if positive_count(value, name) > MAX_COMPONENTS:
        raise ValueError(f"{name} is {value:,}, over the limit of {MAX_COMPONENTS:,} components.")
    return int(value)


def read_columns(columns: Columns, levels: Any) -> Declaration:
    columns = columns or {}
    for kind in columns.values() if isinstance(columns, Mapping) else [columns]:
        if kind not in KINDS:
            raise ValueError(f"columns must be one of {KINDS}, or a mapping to them; not {kind!r}.")
    return Declaration.read(columns, levels)
