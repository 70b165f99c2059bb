"""Links: from a function's outputs to the probabilities of classes."""

import abc

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxprob.numerics.module import Module
from jaxprob.numerics.reductions import total
from jaxprob.numerics.safe import log_normalise, normalise


class Link(Module):
    """A map from M outputs for each row to K logits."""

    reference: eqx.AbstractVar[int | None]

    @abc.abstractmethod
    def logits(self, outputs: Float[Array, "M ..."]) -> Float[Array, "K ..."]:
        """Return log p(y | outputs), up to a constant."""

    def outputs(self, logits: Float[Array, "K ..."]) -> Float[Array, "M ..."]:
        """Invert `logits`."""
        if self.reference is None:
            return logits
        others = jnp.concatenate([logits[: self.reference], logits[self.reference + 1 :]])
        return others - logits[self.reference]

    @abc.abstractmethod
    def log_prob(self, outputs: Float[Array, "M n"], y: Int[Array, " n"]) -> Float[Array, " n"]:
        """Return log p(y | outputs). Its gradient stays accurate for rows that are certain."""


class BernoulliLink(Link):
    """P(second class) = sigmoid(output)."""

    reference: int | None = eqx.field(static=True, default=0, init=False, repr=False)

    def logits(self, outputs: Float[Array, "1 ..."]) -> Float[Array, "2 ..."]:
        return jnp.concatenate([jnp.zeros_like(outputs), outputs])

    def log_prob(self, outputs: Float[Array, "1 n"], y: Int[Array, " n"]) -> Float[Array, " n"]:
        return _log_sigmoid(jnp.where(y == 1, outputs[0], -outputs[0]))


class SoftmaxLink(Link):
    """One output for each class, except that the one at position `reference` has logit 0."""

    reference: int | None = eqx.field(static=True, default=None)

    def logits(self, outputs: Float[Array, "M ..."]) -> Float[Array, "K ..."]:
        if self.reference is None:
            return outputs
        before, after = outputs[: self.reference], outputs[self.reference :]
        return jnp.concatenate([before, jnp.zeros_like(outputs[:1]), after])

    def log_prob(self, outputs: Float[Array, "M n"], y: Int[Array, " n"]) -> Float[Array, " n"]:
        logits = self.logits(outputs)
        return _log_share(logits, y == jnp.arange(len(logits))[:, None])


def default_link(classes: int) -> Link:
    return BernoulliLink() if classes == 2 else SoftmaxLink()


@jax.custom_jvp
def _log_sigmoid(margin: Array) -> Array:
    return jnp.minimum(margin, 0) - jnp.log1p(jnp.exp(-jnp.abs(margin)))


_log_sigmoid.defjvps(lambda change, _, margin: change * jax.nn.sigmoid(-margin))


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
