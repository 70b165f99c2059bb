"""Charts: ways to lay a model's parameters out as one well-scaled vector."""

import abc
import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from jaxprob.classifier import Classifier
from jaxprob.conditional.function import Linked
from jaxprob.conditional.linear import Linear
from jaxprob.conditional.links import Link
from jaxprob.conditional.model import Conditional
from jaxprob.data.blocks import Block
from jaxprob.data.parted_rows import Resident
from jaxprob.fitting.coordinates import Columns
from jaxprob.fitting.curvature import as_blocks, weighted_products, whiten_columns
from jaxprob.fitting.problem import Frame, Position, Scalar
from jaxprob.generative.mixture import Mixture
from jaxprob.numerics.linalg import einsum, matmul
from jaxprob.numerics.module import Module
from jaxprob.objectives import partition, weighted_log_prob
from jaxprob.priors import Priors


class Chart(Module):
    @abc.abstractmethod
    def row_loss(self, position: Position, block: Block) -> Scalar: ...

    def row_hessian(self, position: Position, block: Block) -> Float[Array, "P P"]:
        return jax.hessian(self.row_loss)(position, block)

    @abc.abstractmethod
    def penalty(self, position: Position, class_weights: Array) -> Scalar: ...

    @abc.abstractmethod
    def logits(self, position: Position, x: Float[Array, "n d"]) -> Float[Array, "K n"]: ...

    @abc.abstractmethod
    def locate(self, model: Any) -> Position: ...

    @abc.abstractmethod
    def fitted(self, model: Any, position: Position) -> Any: ...


class LinearChart(Chart):
    """A linear function in standardised columns, (M, D), and then the link's parameters."""

    columns: Columns
    link: Link
    precisions: Float[Array, " D"]
    outputs: int = eqx.field(static=True)

    def row_loss(self, position: Position, block: Block) -> Scalar:
        centred = block._replace(x=block.x - self.columns.centre)
        return -weighted_log_prob(self._linked(position), centred)

    def row_hessian(self, position: Position, block: Block) -> Float[Array, "P P"]:
        """Differentiate the link alone, and carry its curvature to the columns by products."""
        count, size = self.outputs, self.matrix(position).size
        y = block.y if block.target is None else block.target
        outputs = self._split(position)[0](block.x - self.columns.centre)

        def loss(outputs: Array, own: Array) -> Scalar:
            link = self._split(jnp.concatenate([position[:size], own]))[1]
            return -(block.weights * link.log_prob(outputs, y)).sum()

        def slopes(change: Array) -> tuple[Array, Array]:
            moved = outputs + change[:count, None], position[size:] + change[count:]
            return jax.grad(loss, (0, 1))(*moved)

        def along(change: Array) -> tuple[Array, Array]:
            return jax.jvp(slopes, (0 * change,), (change,))[1]

        by_row, own = jax.vmap(along)(jnp.eye(count + position.size - size))
        design = self.columns.design(block.x)
        first, second = np.triu_indices(count)
        main = as_blocks(weighted_products(by_row[first, second], design), count)
        main = main.transpose(0, 2, 1, 3).reshape(size, size)
        crossed = einsum("lmn,nj->lmj", by_row[count:], design).reshape(len(own) - count, size)
        return jnp.block([[main, crossed.T], [crossed, own[count:]]])

    def penalty(self, position: Position, class_weights: Array) -> Scalar:
        coefficients, _ = self.columns.coefficients(self.matrix(position))
        return (self.precisions * coefficients * coefficients).sum() / 2

    def logits(self, position: Position, x: Float[Array, "n d"]) -> Float[Array, "K n"]:
        return self._linked(position)(x - self.columns.centre)

    def locate(self, model: Conditional) -> Position:
        return self.join(self.columns.locate(*self.columns.parts(model)), model.link)

    def fitted(self, model: Conditional, position: Position) -> Conditional:
        function, link = self._split(position)
        return model.replace(function=self.columns.uncentred(function, model.linear), link=link)

    def join(self, matrix: Float[Array, "M D"], link: Link) -> Position:
        return ravel_pytree((matrix, eqx.filter(link, link.movable())))[0]

    def matrix(self, position: Position) -> Float[Array, "M D"]:
        return position[: self.outputs * len(self.precisions)].reshape(self.outputs, -1)

    def frame(
        self, rows: Resident, position: Position, dense: Any, weight: Array, block: int
    ) -> Frame:
        """Take each row's squared slope as its curvature, which any link has."""

        def products() -> Array:
            return rows.fold(_products, self, position, block=block)

        variances = rows.fold(_variances, self, position, block=block)
        columns = whiten_columns(
            variances, products, self.columns.penalty(self.precisions), 1, dense
        )
        return _ColumnFrame(columns, jax.lax.rsqrt(weight / 4), jnp.zeros((self.outputs, 0)))

    def curvatures(self, position: Position, block: Block) -> Float[Array, " rows"]:
        function, link = self._split(position)
        y = block.y if block.target is None else block.target
        outputs = function(block.x - self.columns.centre)
        slopes = jax.grad(lambda outputs: link.log_prob(outputs, y).sum())(outputs)
        return block.weights * (slopes**2).mean(0).clip(1e-3, 4)

    def _split(self, position: Position) -> tuple[Linear, Link]:
        matrix = self.matrix(position)
        coefficients, at_centre = self.columns.coefficients(matrix)
        movable, rest = eqx.partition(self.link, self.link.movable())
        own = (
            ravel_pytree(movable)[1](position[matrix.size :])
            if position.size > matrix.size
            else movable
        )
        return Linear(coefficients[:, :-1], at_centre), eqx.combine(own, rest)

    def _linked(self, position: Position) -> Linked:
        return Linked(*self._split(position))


class TreeChart(Chart):
    """The leaves that an optimiser may move, each in multiples of its entry in `sizes`.

    The rows of a generative model lack up to `gaps` cells. `prior` stands in for the model's.
    """

    model: Classifier
    prior: Priors
    sizes: Any
    conditional: bool = eqx.field(static=True)
    gaps: int = eqx.field(static=True)

    @classmethod
    def of(
        cls, model: Classifier, conditional: bool, gaps: int, scaled: bool = True
    ) -> "TreeChart":
        """A mean is the only parameter that has units. If `scaled`, it goes by its spread."""
        if not (scaled and isinstance(model, Mixture)):
            return cls(model, model.prior, 1.0, conditional, gaps)

        def size(path: Any, leaf: Array, sensitivity: Array) -> Array:
            return jnp.ones_like(leaf) / (sensitivity if path[-1].name == "means" else 1)

        family = jax.lax.stop_gradient(model.components)
        sizes = jax.tree.map(jnp.ones_like, model)
        sizes = sizes.replace(components=jax.tree.map_with_path(size, family, family.sensitivity()))
        return cls(model, model.prior, ravel_pytree(partition(sizes)[0])[0], conditional, gaps)

    def row_loss(self, position: Position, block: Block) -> Scalar:
        model = self._at(position)
        if not isinstance(model, Mixture):
            return -weighted_log_prob(model.scorer(), block)
        if self.conditional:
            return -weighted_log_prob(model.with_gaps(model.scorer(), self.gaps), block)
        joint = model.with_gaps(model.joint(), self.gaps)
        levels = joint.levels + model.row_prior()
        return -model.members.assign(joint.components(block.x), levels, block)[0]

    def penalty(self, position: Position, class_weights: Array) -> Scalar:
        model = self._at(position)
        if isinstance(model, Mixture) and not self.conditional:
            return -model.fixed_prior(class_weights[model.members.owners])
        return -model.log_prior(class_weights)

    def logits(self, position: Position, x: Float[Array, "n d"]) -> Float[Array, "K n"]:
        return self._at(position).scorer()(x)

    def locate(self, model: Classifier) -> Position:
        return ravel_pytree(partition(model)[0])[0] / self.sizes

    def fitted(self, model: Any, position: Position) -> Any:
        return eqx.combine(self.arranged(position * self.sizes), partition(model)[1])

    def arranged(self, position: Position) -> Any:
        return ravel_pytree(partition(self.model)[0])[1](position)

    def _at(self, position: Position) -> Any:
        return self.fitted(self.model, position).replace(prior=self.prior)


class _ColumnFrame(NamedTuple):
    """A whitening of each output's columns, and one size for the link's parameters."""

    columns: Array
    rest: Scalar
    outputs: Float[Array, "M 0"]

    def step(self, whitened: Position) -> Position:
        shape = len(self.outputs), len(self.columns)
        matrix, rest = whitened[: math.prod(shape)].reshape(shape), whitened[math.prod(shape) :]
        matrix = matrix * self.columns if self.columns.ndim == 1 else matmul(matrix, self.columns)
        return jnp.concatenate([matrix.ravel(), rest * self.rest])

    def slope(self, gradient: Position) -> Position:
        return self._replace(columns=self.columns.T).step(gradient)


def _variances(chart: LinearChart, position: Position, block: Block) -> Array:
    return chart.columns.squares(block.x, chart.curvatures(position, block))


def _products(chart: LinearChart, position: Position, block: Block) -> Array:
    weights = chart.curvatures(position, block)[None]
    return weighted_products(weights, chart.columns.design(block.x))[0]
