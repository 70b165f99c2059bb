"""A recipe's request for a link, and the link that it gets once the classes are known."""

from typing import Any, NamedTuple

import jax.numpy as jnp

from jaxprob.conditional.links import (
    GaussianLink,
    HingeLink,
    Link,
    SoftmaxLink,
    SquaredHingeLink,
    default_link,
)
from jaxprob.conditional.ordinal import NOISES, OrdinalLink
from jaxprob.data.labels import Labels
from jaxprob.data.units import Units

MAX_CLASSES = 8192
_NAMES = (*NOISES, "gaussian", "hinge", "squared_hinge")


class Logits(NamedTuple):
    """True equals 1, so `kind` tells such references apart in the cache of compiled fits."""

    kind: type
    reference: Any


def read_link(link: Any) -> Any:
    if link is None:
        return Logits(type(None), None)
    if not isinstance(link, str) or link not in _NAMES:
        raise ValueError(f"link must be one of {_NAMES}, or a jp.Link; not {link!r}.")
    return link


def build_link(request: Any, labels: Labels, units: Units) -> Link:
    if len(labels) > MAX_CLASSES:
        raise ValueError(
            f"y has {len(labels):,} classes, over the limit of {MAX_CLASSES:,} for this model. "
            "Merge rare classes, or use naive_bayes() or lda()."
        )
    if isinstance(request, Logits):
        return _logits(labels, request.reference)
    if request in NOISES:
        return OrdinalLink.even(len(labels), request)
    if units.target is not None:
        return GaussianLink(jnp.zeros(()), units.target.scale[0])
    return HingeLink() if request == "hinge" else SquaredHingeLink()


def _logits(labels: Labels, reference: Any) -> Link:
    if isinstance(reference, bool) and not isinstance(labels.values[0], bool):
        reference = labels.values[-1] if reference else None
    if reference is None:
        return default_link(len(labels))
    if reference not in labels.values:
        raise ValueError(
            f"reference is {reference!r}, which is not one of the classes {labels}. "
            "Give a label, or True for the last class."
        )
    return SoftmaxLink(labels.position(reference))
