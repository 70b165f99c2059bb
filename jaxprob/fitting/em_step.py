"""The step of EM, for a user's own loop."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxprob.data.parted_rows import Resident
from jaxprob.data.sources import read
from jaxprob.generative.em_pass import take_step
from jaxprob.generative.mixture import Mixture
from jaxprob.numerics.sums import all_finite
from jaxprob.numerics.tracing import is_traced
from jaxprob.objectives import with_prior
from jaxprob.priors import Priors


def em_step(
    model: Mixture, x: Any, y: Any = None, *, weights: Any = None, prior: Priors | None = None
) -> tuple[Mixture, Float[Array, ""]]:
    """Return the model after one plain step of EM, and the log posterior of the model before it.

    The prior is the model's own, unless another is given. The pair is what `lax.scan` expects.

    >>> start = jp.initialize(jp.gmm(3), x)
    >>> model, history = jax.lax.scan(lambda model, _: jp.em_step(model, x), start, length=10)
    >>> bool(history[0] < history[-1] < jp.log_posterior(model, x))
    True
    """
    if not isinstance(model, Mixture) or model.schema.has_kernels:
        raise TypeError(
            f"em_step takes a parametric generative model, not this {type(model).__name__}. "
            "jp.initialize turns a recipe such as jp.gmm(3) into one."
        )
    model.refuse_batch()
    data = read(x, y, weights, model.schema, model.takes_sparse, fitting=True)
    data.allows_gaps = data.allows_hidden = True
    stepped = model if prior is None else with_prior(model, prior, data)
    stepped, objective = _step(stepped, data.rows(model.units).resident(), data.gaps())
    if not is_traced(objective) and np.isnan(np.asarray(objective)):
        raise data.blame()
    return stepped.replace(prior=model.prior), objective


@jax.jit(static_argnums=2)
def _step(model: Mixture, rows: Resident, gaps: int) -> tuple[Mixture, Float[Array, ""]]:
    step = take_step(model, rows, gaps)
    fitted = step.found.fitted
    return fitted, jnp.where(all_finite(fitted.components), step.objective, jnp.nan)
