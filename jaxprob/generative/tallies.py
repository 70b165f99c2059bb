"""A block's summary for a mixture: the weight of each class, and what its components collect."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxprob.data.blocks import Block
from jaxprob.generative.family import Family
from jaxprob.numerics.groups import group_sums
from jaxprob.numerics.sums import Sum


class Tally(NamedTuple):
    """Each component's weight, and the components' own summary."""

    weights: Sum
    components: Any


def tally(family: Family, logits: Float[Array, " K"], block: Block) -> Tally:
    return Tally(Sum.of(group_sums(block.weights, block.y, len(logits))), family.collect(block))


def tally_complete(family: Family, logits: Float[Array, " K"], block: Block) -> Tally:
    return tally(family, logits, block._replace(complete=True))


def _label_weights(block: Block, classes: int) -> Sum:
    """Return the weight of each class, and then that of the rows with no label."""
    labels = jnp.where(block.hidden, classes, block.y)
    return Sum.of(group_sums(block.lenient_weights, labels, classes + 1))


def survey(family: Family, logits: Float[Array, " K"], block: Block) -> Tally:
    return Tally(_label_weights(block, len(logits)), family.survey(block))


def survey_all(family: Family, logits: Float[Array, " K"], block: Block) -> Tally:
    block = block._replace(weights=block.lenient_weights)
    together = family.survey(block._replace(y=jnp.zeros_like(block.y)))
    return Tally(_label_weights(block, len(logits)), together)
