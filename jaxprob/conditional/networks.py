"""Networks: a multilayer perceptron, and any Equinox module."""

import abc
import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxprob.classifier import Scorer
from jaxprob.conditional.function import Function, Linked
from jaxprob.conditional.linear import summarise
from jaxprob.conditional.links import Link
from jaxprob.data.blocks import Block, block_rows
from jaxprob.data.rows import Rows
from jaxprob.data.units import Units
from jaxprob.numerics.linalg import einsum
from jaxprob.numerics.moments import Moments
from jaxprob.priors import L2, Priors, refuse_unreached, select


def _identity(values: Array) -> Array:
    return values


SMOOTH_ACTIVATIONS = {
    "tanh": jnp.tanh,
    "sigmoid": jax.nn.sigmoid,
    "gelu": jax.nn.gelu,
    "silu": jax.nn.silu,
    "softplus": jax.nn.softplus,
    "identity": _identity,
}
ACTIVATIONS = {"relu": jax.nn.relu, **SMOOTH_ACTIVATIONS}


class Network(Function):
    """A function whose matrices are weights, and whose other arrays are biases."""

    @abc.abstractmethod
    def __call__(self, x: Float[Array, "rows d"]) -> Float[Array, "M rows"]: ...

    @property
    def smooth(self) -> bool:
        """Whether it is known to have a gradient everywhere."""
        return False

    @property
    def widest(self) -> int:
        return max((max(leaf.shape, default=1) for leaf in self._parameters), default=1)

    def scorer(self, link: Link, prior: Priors, units: Units) -> Scorer:
        return Linked(self, link)

    def collect(self, rows: Rows, classes: int) -> Moments:
        return rows.fold(_weigh_classes, np.arange(classes), block=block_rows(self.widest))

    def with_default(self, prior: Priors, summary: Moments, units: Units) -> Priors:
        return L2(1.0) if prior == () else prior

    def log_prior(
        self, link: Link, prior: Priors, units: Units, class_weights: Array
    ) -> Float[Array, ""]:
        terms = (
            (penalty.precision if leaf.ndim > 1 else penalty.intercept) * (leaf**2).sum()
            for penalty in select(prior, L2)
            for leaf in self._parameters
        )
        return -sum(terms, jnp.zeros(())) / 2

    def check(self, prior: Priors, classes: int) -> None:
        def reaches(each: Any) -> bool:
            return isinstance(each, L2) and each.precision.ndim == 0

        refuse_unreached(prior, reaches, "A network takes L2 with one precision, or Flat.")

    def count_parameters(self, classes: int) -> int:
        return self.size

    @property
    def size(self) -> int:
        return sum(leaf.size for leaf in self._parameters)

    @property
    def _parameters(self) -> list[Array]:
        return jax.tree.leaves(eqx.filter(self, self.movable()))


class Perceptron(Network):
    """Layers of `weights` (outputs, inputs) and `biases`, of which the last is linear."""

    weights: tuple[Float[Array, "out in"], ...]
    biases: tuple[Float[Array, " out"] | None, ...]
    activation: str | Callable[[Array], Array] = eqx.field(static=True)
    frozen: frozenset[int] = eqx.field(static=True)

    @classmethod
    def blank(cls, sizes: list[int], biased: list[bool], activation: Any, frozen: Any) -> Self:
        weights = tuple(jnp.zeros((after, before)) for before, after in itertools.pairwise(sizes))
        pairs = zip(sizes[1:], biased, strict=True)
        biases = tuple(jnp.zeros(size) if wanted else None for size, wanted in pairs)
        return cls(weights, biases, activation, frozen)

    def __call__(self, x: Float[Array, "rows d"]) -> Float[Array, "M rows"]:
        own = self.activation
        activation = own if callable(own) else ACTIVATIONS[own]
        for layer, (weights, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            x = einsum("ni,oi->no", activation(x) if layer else x, weights)
            x = x if bias is None else x + bias
        return x.T

    @property
    def smooth(self) -> bool:
        return len(self.weights) == 1 or self.activation in SMOOTH_ACTIVATIONS

    @property
    def widest(self) -> int:
        return max(max(weights.shape) for weights in self.weights)

    def started(self, outputs: Float[Array, " M"], key: PRNGKeyArray) -> Self:
        """Draw weights that keep the variance from layer to layer, and spread the units' kinks."""
        sizes = [len(each) * (each.shape[1] + 1) for each in self.weights]
        draws = jax.random.uniform(key, (sum(sizes),), minval=-1)
        layers = [
            part.reshape(len(each), -1) * (3 / each.shape[1]) ** 0.5
            for part, each in zip(
                jnp.split(draws, np.cumsum(sizes)[:-1]), self.weights, strict=True
            )
        ]
        starts = [layer[:, -1] / 2 for layer in layers[:-1]] + [outputs]
        biases = (
            bias if bias is None else own for bias, own in zip(self.biases, starts, strict=True)
        )
        return self.replace(weights=tuple(layer[:, :-1] for layer in layers), biases=tuple(biases))

    def movable(self) -> Self:
        free = tuple(layer not in self.frozen for layer in range(len(self.weights)))
        biases = (
            bias if bias is None else own for bias, own in zip(self.biases, free, strict=True)
        )
        return self.replace(weights=free, biases=tuple(biases))


class Wrapped(Network):
    """A user's module, from one row to its outputs. Its float arrays are kept apart as leaves."""

    arrays: tuple[Array, ...]
    rebuild: "_Rest" = eqx.field(static=True)
    free: tuple[bool, ...] = eqx.field(static=True)

    @classmethod
    def of(cls, module: Any, frozen: Callable[[Any], Any] | None) -> Self:
        leaves, structure = jax.tree.flatten(module)
        free = jax.tree.map(eqx.is_inexact_array, module)
        if frozen is not None:
            free = eqx.tree_at(
                frozen, free, replace_fn=functools.partial(jax.tree.map, lambda _: False)
            )
        marks = zip(leaves, jax.tree.leaves(free), strict=True)
        arrays = [(leaf, mark) for leaf, mark in marks if eqx.is_array(leaf)]
        rest = _Rest(structure, tuple(None if eqx.is_array(leaf) else leaf for leaf in leaves))
        return cls(tuple(leaf for leaf, _ in arrays), rest, tuple(mark for _, mark in arrays))

    @property
    def module(self) -> Any:
        return self.rebuild(self.arrays)

    def __call__(self, x: Float[Array, "rows d"]) -> Float[Array, "M rows"]:
        with jax.default_matmul_precision("highest"):
            return jax.vmap(self.module)(x).reshape(len(x), -1).T

    def movable(self) -> Self:
        return self.replace(arrays=self.free)


@dataclasses.dataclass(frozen=True)
class _Rest:
    structure: Any
    leaves: tuple[Any, ...]

    def __call__(self, arrays: tuple[Array, ...]) -> Any:
        remaining = iter(arrays)
        return self.structure.unflatten(
            next(remaining) if leaf is None else leaf for leaf in self.leaves
        )


def _weigh_classes(classes: Array, block: Block) -> Moments:
    """One column of row sums is enough to show a cell that is not finite."""
    return summarise(classes, block._replace(x=0 * block.x.sum(1, keepdims=True)))
