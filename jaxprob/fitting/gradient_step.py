"""The step of any optax optimiser, for a user's own loop or an endless stream."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxprob.classifier import Classifier
from jaxprob.data.boundary import read
from jaxprob.data.rows import DeviceRows
from jaxprob.fitting.charted_problems import TreeProblem, Uniform
from jaxprob.fitting.charts import TreeChart
from jaxprob.fitting.descent import Descent, check_optimizer
from jaxprob.generative.mixture import Mixture
from jaxprob.numerics.tracing import choose, is_traced
from jaxprob.priors import L2, Flat


def gradient_step(
    model: Any,
    optimizer: Any,
    state: Any,
    x: Any,
    y: Any = None,
    *,
    weights: Any = None,
    penalty: ArrayLike | None = None,
    conditional: bool = False,
) -> tuple[Any, Any, Float[Array, ""]]:
    """Take one step up the mean log-likelihood of these rows, less (penalty / 2) ‖w‖².

    Return the model, the optimiser's state and that objective before the step. The first `state`
    is None, or `optimizer.init(jp.partition(model)[0])`. `penalty` is per row, since a stream has
    no n: λ / n matches `L2(λ)`.

    >>> import optax
    >>> model, state, optimizer = jp.initialize(jp.logistic(), x, y), None, optax.adam(0.1)
    >>> for _ in range(50):
    ...     model, state, objective = jp.gradient_step(model, optimizer, state, x, y, penalty=0.01)
    >>> bool(objective > -0.5)
    True
    """
    if not isinstance(model, Classifier) or model.schema.has_kernels:
        raise TypeError(
            f"gradient_step takes a parametric model, not this {type(model).__name__}. "
            "jp.initialize turns a recipe into one."
        )
    check_optimizer(optimizer)
    model.refuse_batch()
    generative = isinstance(model, Mixture)
    if y is None and (conditional or not generative):
        raise ValueError("y is missing: this objective needs a label for each row of x.")
    data = read(x, y, weights, model.schema, model.takes_sparse)
    data.allows_gaps, data.allows_hidden = generative, generative and not conditional
    chart = TreeChart.of(model, bool(conditional), data.gaps() if generative else 0, scaled=False)
    chart = chart.replace(prior=Flat() if penalty is None else L2(penalty))
    stepped, state, objective = _step(chart, optimizer, state, data.rows(model.units).resident())
    if not is_traced(objective) and np.isnan(np.asarray(objective)):
        raise data.blame()
    return stepped, state, objective


@jax.jit(static_argnums=1)
def _step(chart: TreeChart, optimizer: Any, state: Any, rows: DeviceRows) -> tuple:
    chart.model.replace(prior=chart.prior).check()
    block, classes = rows.whole(), len(chart.model.classes)
    weight = block.lenient_weights.sum()
    shares = block.lenient_weights / jnp.where(weight == 0, 1, weight)
    # With weights that sum to 1, the summed objective is the mean, and the penalty is per row.
    problem = TreeProblem.of(chart, rows._replace(weights=shares), jnp.full(classes, 1 / classes))
    position = chart.locate(chart.model)
    descent = Descent(problem, optimizer, Uniform(jnp.ones(())), jnp.zeros_like(position))
    state = descent.initial_state(position) if state is None else state
    value, gradient = descent.evaluate(position)
    move, moved = descent.update(state, position, value, gradient)
    position, state = choose(weight == 0, (position, state), (position + move, moved))
    return chart.fitted(chart.model, position), state, -value
