"""From a generative classifier to the logistic regression that it implies."""

import dataclasses

import jax
import jax.numpy as jnp

from jaxprob.conditional.linear import Linear
from jaxprob.conditional.links import default_link
from jaxprob.conditional.model import Conditional
from jaxprob.generative.mixture import Mixture
from jaxprob.numerics.safe import LOGIT_FLOOR


def to_linear(model: Mixture) -> Conditional:
    """Return the `Conditional` with the same p(y | x) for complete rows.

    It takes LDA, and naive Bayes with Bernoulli, multinomial or Poisson columns. The result has
    no prior, so as a warm start it gets logistic regression's default.

    >>> start = jp.to_linear(jp.fit(jp.lda(), x, y)[0])
    >>> bool(jp.fit(start, x, y)[1].converged)
    True
    """
    if not isinstance(model, Mixture):
        raise TypeError(f"to_linear takes a fitted generative model, not {type(model).__name__}.")
    model.refuse_batch()
    if model.sizes is not None:
        raise ValueError("The log odds of mda() are not linear in x. Fit lda() instead.")
    return _convert(model)


@jax.jit
def _convert(model: Mixture) -> Conditional:
    link = default_link(len(model.classes))
    slopes, levels = model.components.linear()
    levels += jnp.maximum(jax.nn.log_softmax(model.logits), LOGIT_FLOOR)
    function = Linear(*(link.outputs(part - part.mean(0)) for part in (slopes, levels)))
    schema = dataclasses.replace(model.schema, groups=())
    return Conditional((), model.units, schema, function, link)
