"""The EM method: runs from several starts, and the best sound one of them."""

import dataclasses
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from jaxprob.classifier import Classifier
from jaxprob.data.blocks import lanes_for
from jaxprob.data.labels import MISSING
from jaxprob.data.parted_rows import Resident
from jaxprob.data.rows import DeviceRows, Rows
from jaxprob.distributions.base import not_negative, positive_count
from jaxprob.fitting.em_loop import Run, Settings, climb, default_tol
from jaxprob.fitting.em_map import EMMap, Point, point_of, with_derivative
from jaxprob.fitting.em_start import Outline
from jaxprob.fitting.method import Info, Method
from jaxprob.fitting.monitor import Monitor
from jaxprob.fitting.recipe import Recipe, Start
from jaxprob.generative.gaussian_gaps import by_gaps
from jaxprob.generative.mixture import Mixture
from jaxprob.generative.tallies import Tally
from jaxprob.numerics.status import Status, worst
from jaxprob.numerics.tracing import choose, is_traced
from jaxprob.priors import Floor, select

# If no run is sound, at least this many are tried.
_MOST_UNSOUND_RUNS = 4
# With no floor, a variance has collapsed once it is this small beside the default floor.
_UNFLOORED = 1e-4
_EMPTY_ROWS = 0.01


class EM(Method):
    """Expectation-maximisation, from `restarts` starts, for rows whose component is hidden.

    A run ends when the gain that is left is estimated below `tol` nats a row: by default 1e-9,
    or 1e-14 in float64. With `accelerate=False` every step is a plain one. `unlabelled_weight`
    multiplies the weight of each row with no label.

    >>> model, info = jp.fit(jp.gmm(3), x, method=jp.EM(restarts=4), key=jax.random.key(1))
    >>> bool(info.converged), model.responsibilities(x).shape
    (True, (150, 3))
    """

    restarts: Any
    max_steps: int = eqx.field(static=True)
    tol: Any
    accelerate: ArrayLike
    unlabelled_weight: Float[ArrayLike, ""] | None

    def __init__(
        self,
        restarts: int = 1,
        max_steps: int = 2000,
        tol: ArrayLike | None = None,
        *,
        accelerate: bool = True,
        unlabelled_weight: ArrayLike = 1,
    ) -> None:
        self.restarts = np.int32(positive_count(restarts, "restarts"))
        self.max_steps = positive_count(max_steps, "max_steps")
        self.tol = None if tol is None else not_negative(tol, "tol")
        self.accelerate = np.bool_(accelerate)
        weight = not_negative(unlabelled_weight, "unlabelled_weight")
        if np.ndim(self.tol) or weight.ndim:
            raise ValueError("tol and unlabelled_weight must each be one number.")
        self.unlabelled_weight = weight if is_traced(weight) or weight != 1 else None

    def fits(self, model: Classifier) -> bool:
        return isinstance(model, Mixture) and not model.schema.has_kernels

    def run(self, rows: Rows, start: Start, monitor: Monitor) -> tuple[Mixture, Info]:
        resident = rows.resident()
        several = is_traced(self.restarts) or bool(self.restarts > 1)
        seeded = isinstance(start.source, Recipe) or several
        lanes = 1
        if (
            isinstance(resident, DeviceRows)
            and not is_traced(self.restarts)
            and monitor.checkpoint is None
        ):
            lanes = lanes_for(int(self.restarts), resident.x.size)
        return _fit(self, resident, start, seeded, lanes, monitor)


class _Outcome(NamedTuple):
    """`flaw` ranks a run before its objective does: 0 if it is sound."""

    flaw: Int[Array, ""]
    point: Point
    info: Info
    tally: Tally


@jax.jit(static_argnums=(3, 4))
def _fit(method: EM, rows: Resident, start: Start, seeded: bool, lanes: int, monitor: Monitor):
    model, gaps = start.model(), start.shape.gaps
    if method.unlabelled_weight is not None:
        rows = rows.each(_reweighed, method.unlabelled_weight)
    if gaps and not model.schema.groups:
        rows = rows.each(_ByGaps(gaps))
    fixed_method, fixed_model, fixed_rows = jax.lax.stop_gradient((method, model, rows))
    outline, warm = Outline.of(fixed_model, fixed_rows), not isinstance(start.source, Recipe)
    own_clusters = outline.clusters_of_model(gaps) if warm else None

    def partition(index: Array) -> Any:
        if not seeded:
            return own_clusters
        found = outline.partition(start.key, index)
        return found if own_clusters is None else jnp.where(index == 0, own_clusters, found)

    def run(index: Array, clusters: Array, floor: Floor | None) -> _Outcome:
        given = warm & (index == 0)
        point = point_of(outline.start(clusters) if seeded else fixed_model)
        point = jnp.where(given, point_of(fixed_model), point)
        em = EMMap(fixed_model.replace(prior=outline.prior(floor)), fixed_rows, gaps)
        return _run(fixed_method, em, outline, point, given, floor, monitor, index)

    def one_round(state: tuple) -> tuple:
        monitor.keep("runs", state)
        done, floor, best = state
        indices = done + jnp.arange(lanes, dtype=done.dtype)
        clusters = _in_lanes(partition, indices)
        floor = choose(done == 0, outline.floor(clusters[0]), floor)
        found = _in_lanes(lambda index, own: run(index, own, floor), indices, clusters)
        for lane in range(lanes):
            own = jax.tree.map(lambda leaf, lane=lane: leaf[lane], found)
            best = choose(
                (indices[lane] == 0) | (wants(indices[lane], best) & _beats(own, best)), own, best
            )
        return done + lanes, floor, best

    def wants(index: Array, best: _Outcome) -> Array:
        retry = seeded & (best.flaw > 0) & outline.free.any() & (index < _MOST_UNSOUND_RUNS)
        return (index == 0) | ((outline.status == 0) & ((index < fixed_method.restarts) | retry))

    first, clusters = jnp.int32(0), jnp.zeros_like(outline.sample.y)
    floor = outline.floor(clusters)
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(run, first, clusters, floor))
    state = jax.lax.while_loop(
        lambda state: wants(state[0], state[2]),
        one_round,
        monitor.resumed("runs", (first, floor, blank)),
    )
    _, floor, best = state

    em = EMMap(model.replace(prior=outline._replace(model=model).prior(floor)), rows, gaps)
    point, objective = with_derivative(em, best.point, best.info.objective)
    model, info = em.model_at(point), best.info._replace(objective=objective)
    own = jax.lax.stop_gradient(model.components).unframed(best.tally.components)
    return model, info.keeping(model, best.tally._replace(components=own))


@jax.jit
def first_start(rows: Resident, start: Start) -> tuple[Mixture, Int[Array, ""]]:
    """Return the model from which the first run starts, and what the data's status is."""
    outline = Outline.of(start.model(), rows)
    if isinstance(start.source, Recipe):
        clusters = outline.partition(start.key, jnp.int32(0))
        model = outline.start(clusters)
    else:
        model, clusters = outline.model, outline.clusters_of_model(start.shape.gaps)
    return model.replace(prior=outline.prior(outline.floor(clusters))), outline.status


def _run(
    method: EM,
    em: EMMap,
    outline: Outline,
    start: Point,
    given: Array,
    floor: Floor | None,
    monitor: Monitor,
    index: Array,
) -> _Outcome:
    own = select(em.model.prior, Floor)
    notional = (
        None if own or floor is None else floor.replace(variances=_UNFLOORED * floor.variances)
    )
    tol = jnp.asarray(default_tol() if method.tol is None else method.tol)
    settings = Settings(
        tol, jnp.asarray(method.accelerate), jnp.where(given, 1, outline.trust), notional
    )
    run, steps, history = climb(em, start, settings, method.max_steps, monitor, index)
    flaw, status = _judge(em, run, outline, notional or em.model.prior)
    return _Outcome(flaw, run.point, Info.of(status, steps, history), run.tally)


def _judge(em: EMMap, run: Run, outline: Outline, floor: Any) -> tuple[Array, Array]:
    """Return a run's rank among flaws, and its status."""
    model, weights = em.model_at(run.point), run.tally.weights.total
    empty = outline.free & (
        weights < _EMPTY_ROWS * jnp.minimum(weights.sum() / (1.0 * em.rows.total), 1)
    )
    excess = model.components.excess_floor(floor, model.scale, model.component_proportions)
    collapsed = (outline.free & ~empty & (excess > 0.5)).any()
    general = worst(
        Status.NOT_CONVERGED.when(~run.converged),
        Status.SINGULAR.when(run.singular),
        Status.BAD_INPUT.when(jnp.isnan(run.objective)),
        run.status,
    )
    grave = general > Status.SINGULAR.value
    flaw = jnp.select([grave, collapsed | run.singular, empty.any()], [3, 2, 1])
    status = jnp.select(
        [outline.status > 0, grave, collapsed, empty.any() & ~run.singular],
        [outline.status, general, Status.COLLAPSED.value, Status.EMPTY.value],
        general,
    )
    return flaw, status


def _beats(own: _Outcome, best: _Outcome) -> Array:
    higher = own.info.objective > best.info.objective
    return (own.flaw < best.flaw) | ((own.flaw == best.flaw) & higher)


def _in_lanes(function: Any, *arguments: Array) -> Any:
    if len(arguments[0]) > 1:
        return jax.vmap(function)(*arguments)
    return jax.tree.map(lambda leaf: leaf[None], function(*(each[0] for each in arguments)))


def _reweighed(unlabelled_weight: Array, rows: DeviceRows) -> DeviceRows:
    hidden = jnp.ones(len(rows.x), bool) if rows.y is None else rows.y == MISSING
    factors = jnp.where(hidden, unlabelled_weight, 1)
    return rows._replace(weights=factors if rows.weights is None else factors * rows.weights)


@dataclasses.dataclass(frozen=True)
class _ByGaps:
    """Put together the rows that lack as many cells."""

    gaps: int

    def __call__(self, rows: DeviceRows) -> DeviceRows:
        return rows.take(by_gaps(rows.whole().x, self.gaps))._replace(size=rows.size)
