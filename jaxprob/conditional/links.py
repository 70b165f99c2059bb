"""Links: from a function's outputs to the probabilities of classes."""

import abc
import math
from typing import Any, ClassVar, Self, cast

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from jaxprob.numerics.module import Module
from jaxprob.numerics.reductions import total
from jaxprob.numerics.safe import floored_log, log_normalise, normalise
from jaxprob.numerics.tracing import epsilon


class Link(Module):
    """A map from M outputs for each row to K logits. Its float arrays are fitted too.

    A link of your own needs `logits`, and `width` unless M is 1 for two classes and K for more.
    """

    # The class whose logit is 0; whether the log-likelihood is concave in the outputs, and has a
    # gradient everywhere; and why there are no probabilities, if there are none.
    reference = cast(int | None, None)
    convex: ClassVar[bool] = False
    smooth: ClassVar[bool] = True
    lacks_probabilities: ClassVar[str | None] = None

    @abc.abstractmethod
    def logits(self, outputs: Float[Array, "M ..."]) -> Float[Array, "K ..."]:
        """Return log p(y | outputs), up to a constant."""

    def width(self, classes: int) -> int:
        """Return the count of outputs."""
        return 1 if classes == 2 else classes

    def log_prob(self, outputs: Float[Array, "M n"], y: Array) -> Float[Array, " n"]:
        """Return log p(y | outputs). Its gradient stays accurate for rows that are certain."""
        logits = self.logits(outputs)
        return _log_share(logits, y == jnp.arange(len(logits))[:, None])

    def outputs(self, logits: Float[Array, "K ..."]) -> Float[Array, "M ..."]:
        """Invert the `logits` of a sigmoid or a softmax."""
        if self.reference is None:
            return logits
        others = jnp.concatenate([logits[: self.reference], logits[self.reference + 1 :]])
        return others - logits[self.reference]

    def neutral(self, class_weights: Float[Array, " K"]) -> tuple[Self, Float[Array, " M"]]:
        """Return the link and the outputs of a model that ignores x."""
        return self, jnp.zeros(self.width(len(class_weights)))

    def for_classes(self, class_weights: Float[Array, " K"]) -> Self:
        """Take note of the classes that have no rows."""
        return self

    def for_fitting(self) -> "Link":
        """Return a link with the same best outputs, without what `profiled` can solve for."""
        return self

    def profiled(self, fitted: Any, loss: Array, weight: Array) -> tuple[Self, Array]:
        """Return the whole link and the objective, given `for_fitting`'s and its loss."""
        return fitted, -loss

    def prior_factor(self) -> ArrayLike:
        """Return what multiplies the function's log prior."""
        return 1.0

    def movable(self) -> Self:
        return jax.tree.map(eqx.is_inexact_array, self)

    def count_parameters(self) -> ArrayLike:
        return sum(leaf.size for leaf in jax.tree.leaves(eqx.filter(self, self.movable())))


class LogitLink(Link):
    """Outputs that are log odds."""

    convex: ClassVar[bool] = True

    def neutral(self, class_weights: Float[Array, " K"]) -> tuple[Self, Float[Array, " M"]]:
        return self, self.outputs(floored_log(class_weights / class_weights.max()))


class BernoulliLink(LogitLink):
    """P(second class) = sigmoid(output)."""

    reference = 0

    def logits(self, outputs: Float[Array, "1 ..."]) -> Float[Array, "2 ..."]:
        return jnp.concatenate([jnp.zeros_like(outputs), outputs])

    def log_prob(self, outputs: Float[Array, "1 n"], y: Int[Array, " n"]) -> Float[Array, " n"]:
        return log_sigmoid(jnp.where(y == 1, outputs[0], -outputs[0]))


class SoftmaxLink(LogitLink):
    """One output for each class, except that the one at position `reference` has logit 0."""

    reference: int | None = eqx.field(static=True, default=None)

    def logits(self, outputs: Float[Array, "M ..."]) -> Float[Array, "K ..."]:
        if self.reference is None:
            return outputs
        before, after = outputs[: self.reference], outputs[self.reference :]
        return jnp.concatenate([before, jnp.zeros_like(outputs[:1]), after])

    def width(self, classes: int) -> int:
        return classes - (self.reference is not None)


class HingeLink(Link):
    """A support vector machine: each output is a class's margin against the rest."""

    convex: ClassVar[bool] = True
    smooth: ClassVar[bool] = False
    lacks_probabilities: ClassVar[str | None] = (
        "An SVM has no probabilities or likelihood. Use predict or margins, or fit jp.logistic()."
    )

    def logits(self, outputs: Float[Array, "M ..."]) -> Float[Array, "K ..."]:
        return jnp.concatenate([jnp.zeros_like(outputs), outputs]) if len(outputs) == 1 else outputs

    def log_prob(self, outputs: Float[Array, "M n"], y: Array) -> Float[Array, " n"]:
        """Return minus the loss."""
        return -total(self._shortfalls(outputs, y))

    def neutral(self, class_weights: Float[Array, " K"]) -> tuple[Self, Float[Array, " M"]]:
        margins = 2 * class_weights / class_weights.sum() - 1
        return self, margins[-self.width(len(class_weights)) :]

    def _shortfalls(self, outputs: Float[Array, "M n"], y: Array) -> Float[Array, "M n"]:
        own = y == (1 if len(outputs) == 1 else jnp.arange(len(outputs))[:, None])
        shortfalls = 1 - jnp.where(own, outputs, -outputs)
        return jnp.where(shortfalls <= 0, 0, shortfalls)


class SquaredHingeLink(HingeLink):
    smooth: ClassVar[bool] = True

    def log_prob(self, outputs: Float[Array, "M n"], y: Array) -> Float[Array, " n"]:
        return -total(self._shortfalls(outputs, y) ** 2)


class SquaresLink(Link):
    """Half the squared error of a real y."""

    convex: ClassVar[bool] = True
    lacks_probabilities: ClassVar[str | None] = (
        "This model's y is a number, not a class. Use predict, or predictive for its distribution."
    )

    def logits(self, outputs: Float[Array, "1 ..."]) -> Float[Array, "1 ..."]:
        return outputs

    def log_prob(self, outputs: Float[Array, "1 n"], y: Array) -> Float[Array, " n"]:
        return (y - outputs[0]) ** 2 / -2


class GaussianLink(SquaresLink):
    """y ~ N(output, exp(log_scale)²), where y is in units of size `unit`."""

    log_scale: Float[Array, ""]
    unit: Float[Array, ""]

    def log_prob(self, outputs: Float[Array, "1 n"], y: Array) -> Float[Array, " n"]:
        return super().log_prob(outputs, y) * self.prior_factor() + self._log_peak(self.log_scale)

    def for_fitting(self) -> Link:
        return SquaresLink()

    def profiled(self, fitted: Any, loss: Array, weight: Array) -> tuple[Self, Array]:
        log_scale = jnp.log(jnp.maximum(2 * loss / weight, epsilon() ** 2)) / 2
        objective = weight * self._log_peak(log_scale) - loss * jnp.exp(-2 * log_scale)
        return self.replace(log_scale=log_scale), objective

    def prior_factor(self) -> Array:
        return jnp.exp(-2 * self.log_scale)

    def movable(self) -> Self:
        return self.replace(log_scale=True, unit=False)

    def _log_peak(self, log_scale: Array) -> Array:
        return -log_scale - jnp.log(jax.lax.stop_gradient(self.unit)) - math.log(2 * math.pi) / 2


def default_link(classes: int) -> Link:
    return BernoulliLink() if classes == 2 else SoftmaxLink()


@jax.custom_jvp
def log_sigmoid(margin: Array) -> Array:
    return jnp.minimum(margin, 0) - jnp.log1p(jnp.exp(-jnp.abs(margin)))


log_sigmoid.defjvps(lambda change, _, margin: change * jax.nn.sigmoid(-margin))


@jax.custom_jvp
def _log_share(logits: Float[Array, "K n"], own: Array) -> Float[Array, " n"]:
    return total(jnp.where(own, log_normalise(logits), 0))


@_log_share.defjvp
def _log_share_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple:
    logits, own = primals
    others = jnp.where(own, 0, normalise(logits))
    # Summing the other classes' shares keeps the digits that 1 - p would lose.
    residuals = jnp.where(own, total(others), -others)
    return _log_share(logits, own), (residuals * tangents[0]).sum(0)
