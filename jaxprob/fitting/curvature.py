"""The Hessian of a linear model's loss, and a cheap stand-in for it."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxprob.conditional.links import Link
from jaxprob.data.blocks import Block, block_rows
from jaxprob.data.parted_rows import Resident
from jaxprob.fitting.coordinates import Columns, Coordinates
from jaxprob.fitting.problem import Position, Problem
from jaxprob.numerics.groups import lookup
from jaxprob.numerics.linalg import einsum, from_diagonal, matmul, whiten
from jaxprob.numerics.safe import divide, inverse_root, log_normalise
from jaxprob.numerics.tracing import epsilon

if TYPE_CHECKING:
    from jaxprob.fitting.logistic_problem import LogisticProblem


def sample_rows(problem: Problem, columns: Columns, count: int) -> Resident:
    """Draw weighted rows that stand for all, favouring those of rare classes or values."""
    if count == problem.size.rows:
        return problem.rows
    weights = problem.class_weights
    rarity = divide(weights.mean(), weights)
    return problem.rows.thinned(
        _importance, columns, rarity, limit=0, count=count, block=problem.block
    )


def hessian(problem: "LogisticProblem", rows: Resident, position: Position) -> Float[Array, "P P"]:
    (others, columns), coordinates = position.shape, problem.coordinates
    block = products_block(others, columns)
    products = rows.fold(_pair_products, coordinates, problem.link, position, block=block)
    own, shared = coordinates.columns.penalty(problem.precisions)
    penalty = from_diagonal(own) + shared[:, None] * shared
    blocks = as_blocks(products, others) + _class_penalty(problem)[:, :, None, None] * penalty
    return blocks.transpose(0, 2, 1, 3).reshape(position.size, position.size)


def products_block(outputs: int, columns: int) -> int:
    pairs = math.comb(outputs + 1, 2)
    return block_rows(pairs + columns * min(pairs, columns))


def as_blocks(products: Float[Array, "pairs D D"], outputs: int) -> Float[Array, "M M D D"]:
    """Spread the products of an upper triangle's pairs of outputs over both triangles."""
    pair = np.zeros((outputs, outputs), int)
    pair[np.triu_indices(outputs)] = np.arange(len(products))
    return products[np.maximum(pair, pair.T)]


class Kronecker(NamedTuple):
    """Whitening for the classes and for the columns, under which the Hessian is near I.

    The columns' is a matrix, or its diagonal where a matrix is too large.
    """

    classes: Float[Array, "K-1 K-1"]
    columns: Array

    def step(self, whitened: Position) -> Position:
        moved = matmul(self.classes.T, whitened)
        return moved * self.columns if self.columns.ndim == 1 else matmul(moved, self.columns)

    def slope(self, gradient: Position) -> Position:
        return Kronecker(self.classes.T, self.columns.T).step(gradient)


def frame(
    problem: "LogisticProblem", rows: Resident, position: Position, dense: Bool[Array, ""] | bool
) -> Kronecker:
    """Whiten the Kronecker product that has the Hessian's partial traces."""
    arguments = problem.coordinates, problem.link, position
    classes, variances = rows.fold(_traces, *arguments, block=problem.block)
    own, shared = problem.coordinates.columns.penalty(problem.precisions)
    class_penalty = _class_penalty(problem)
    strength = jnp.trace(class_penalty)
    classes = divide(variances.sum(), jnp.trace(classes)) * classes
    classes += (own + shared**2).sum() * class_penalty
    classes = divide(classes, jnp.trace(classes))

    def products() -> Array:
        return rows.fold(_column_products, *arguments, block=problem.block)

    columns = whiten_columns(variances, products, (own, shared), strength, dense)
    return Kronecker(whiten(classes, 8 * epsilon())[0], columns)


def whiten_columns(
    variances: Array, products: Callable[[], Array], penalty: tuple, strength: Any, dense: Any
) -> Array:
    """Whiten the columns' weighted `products` or, unless `dense`, their diagonal."""
    own, shared = penalty
    scales = inverse_root(variances + strength * (own + shared**2))

    def whitening() -> Array:
        total = products() + strength * (from_diagonal(own) + shared[:, None] * shared)
        return whiten(total, 8 * epsilon())[0]

    if isinstance(dense, bool):
        return whitening() if dense else scales
    return jax.lax.cond(dense, whitening, lambda: from_diagonal(scales))


def _class_penalty(problem: "LogisticProblem") -> Float[Array, "K-1 K-1"]:
    gauge = problem.coordinates.classes.gauge
    return matmul(gauge.T, gauge)


def _importance(columns: Columns, rarity: Array, block: Block) -> tuple[Array, None]:
    extremity = (((block.x - columns.centre) * columns.scales[:-1]) ** 2).mean(1)
    importance = block.weights * (0.5 + extremity + 0.5 * lookup(rarity, block.y))
    return jnp.where(block.weights == 0, 0, importance), None


def _shares(coordinates: Coordinates, link: Link, position: Position, block: Block) -> tuple:
    """Return p and the weighted p (1 - p) of each class that has coordinates."""
    columns, classes = coordinates
    function, _ = coordinates.centred(position)
    logs = log_normalise(link.logits(function(block.x - columns.centre)))[classes.others]
    shares = jnp.exp(logs) * classes.live[classes.others, None]
    return shares, -block.weights * shares * jnp.expm1(logs)


def _pair_products(coordinates: Coordinates, link: Link, position: Position, block: Block) -> Array:
    shares, spreads = _shares(coordinates, link, position, block)
    first, second = np.triu_indices(len(shares))
    crossed = -block.weights * shares[first] * shares[second]
    weights = jnp.where((first == second)[:, None], spreads[first], crossed)
    return weighted_products(weights, coordinates.columns.design(block.x))


def _column_products(
    coordinates: Coordinates, link: Link, position: Position, block: Block
) -> Array:
    _, spreads = _shares(coordinates, link, position, block)
    return weighted_products(spreads.sum(0)[None], coordinates.columns.design(block.x))[0]


def _traces(coordinates: Coordinates, link: Link, position: Position, block: Block) -> tuple:
    shares, spreads = _shares(coordinates, link, position, block)
    crossed = -einsum("kn,ln->kl", block.weights * shares, shares)
    classes = jnp.where(jnp.eye(len(shares), dtype=bool), spreads.sum(1), crossed)
    return classes, coordinates.columns.squares(block.x, spreads.sum(0))


def weighted_products(weights: Float[Array, "pairs n"], design: Float[Array, "n D"]) -> Array:
    """Return Σ weights · a aᵀ over rows a, by way of the smaller intermediate."""
    if len(weights) > design.shape[1]:
        design = jnp.where((weights != 0).any(0)[:, None], design, 0)  # or a square may overflow
        return einsum("pn,nij->pij", weights, design[:, :, None] * design[:, None, :])
    return einsum("pin,nj->pij", weights[:, None, :] * design.T, design)
