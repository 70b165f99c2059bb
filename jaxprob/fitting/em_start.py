"""Where EM starts, and the covariance floor that it keeps: both from a rough partition."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxprob.classifier import Estimate
from jaxprob.data.blocks import Block, power_of_two
from jaxprob.data.labels import MISSING
from jaxprob.data.parted_rows import Resident
from jaxprob.data.rows import DeviceRows
from jaxprob.fitting.kmeans import KMeans
from jaxprob.generative.family import Expectation
from jaxprob.generative.membership import Members
from jaxprob.generative.mixture import Mixture
from jaxprob.generative.tallies import Tally
from jaxprob.numerics.groups import group_sums
from jaxprob.numerics.safe import divide
from jaxprob.numerics.status import Status, data_status
from jaxprob.numerics.sums import all_finite
from jaxprob.priors import Flat, Floor, Priors, as_tuple, combine, select

_SAMPLE_ROWS, _SAMPLE_CELLS, _ROWS_PER_COMPONENT = 4096, 2**22, 32
# While a start is found, unlabelled rows together weigh at most this much beside labelled ones.
_UNLABELLED_SHARE = 0.1
# Clusters that are further apart than this, in variance, set the floor by their own spread.
_FAR_APART = 100
_FIRST_TRIES = 4


class Outline(NamedTuple):
    """A model that is yet to be fitted, with a survey of all the rows and a sample of them."""

    model: Mixture
    survey: Tally
    sample: Block

    @classmethod
    def of(cls, model: Mixture, rows: Resident) -> "Outline":
        survey = model.survey(rows, by_class=False)
        count = min(_SAMPLE_ROWS, _SAMPLE_CELLS // (1 if rows.sparse else model.schema.columns))
        count = power_of_two(max(count, _ROWS_PER_COMPONENT * model.members.count))
        sizes = {"limit": count, "count": count, "block": model.scoring_block}
        sample = rows.thinned(_evenly_by_class, survey.weights.total, **sizes).whole()
        outline = cls(model, survey, sample)
        weights = sample.lenient_weights * jnp.where(sample.hidden, outline.trust, 1)
        return outline._replace(sample=sample._replace(weights=weights, lenient_weights=weights))

    @property
    def labelled(self) -> Float[Array, " K"]:
        return self.survey.weights.total[:-1]

    @property
    def unlabelled(self) -> Float[Array, ""]:
        return self.survey.weights.total[-1]

    @property
    def trust(self) -> Float[Array, ""]:
        """The factor on the weight of unlabelled rows while labels place the components."""
        most = _UNLABELLED_SHARE * self.labelled.sum()
        placed = (self.labelled > 0).all() & (self.unlabelled > most)
        return jnp.where(placed, divide(most, self.unlabelled), 1)

    @property
    def free(self) -> Bool[Array, " C"]:
        """Which components must find their own rows."""
        members = self.model.members
        shared = (self.labelled > 0) & (np.array(members.sizes) > 1)
        free = shared | ((self.labelled == 0) & (self.unlabelled > 0))
        return free[members.owners] & (members.count > 1)

    @property
    def status(self) -> Int[Array, ""]:
        return data_status(self.labelled + self.unlabelled, all_finite(self.survey))

    def partition(self, key: PRNGKeyArray | None, run: Int[Array, ""]) -> Int[Array, " n"]:
        """Cluster the sample by k-means. The first run gets the tightest of a few partitions."""
        members, sample = self.model.members, self.sample
        labelled = (self.labelled > 0)[members.owners]
        allowed = members.allowed(sample)
        leads = labelled & (np.diff(members.owners, prepend=-1) > 0)
        points = self.model.components.embed(sample.x, sample.weights).T
        pool = allowed & ~(leads[:, None] & sample.hidden)
        weights = divide(sample.weights, sample.weights.sum())
        key = jax.random.fold_in(jax.random.key(0) if key is None else key, run)
        kmeans = KMeans(points, weights, allowed, pool, jnp.argsort(~leads))
        return kmeans.best_of(key, jnp.where(run == 0, _FIRST_TRIES, 1))

    def clusters_of_model(self, gaps: int) -> Int[Array, " n"]:
        way = self.model.components.expectations(self.model.scale, gaps, 0)[-1]
        rows = DeviceRows(self.sample.x, jnp.where(self.sample.hidden, MISSING, self.sample.y))
        return rows.map(
            _likeliest, way, self.model.members, self.model.component_logs(), block=way.block
        )[0]

    def floor(self, clusters: Int[Array, " n"]) -> Floor | None:
        """Return the default floor, if the model has Gaussian columns."""
        family, scale = self.model.components, self.model.scale
        within = family.survey(self.sample._replace(y=clusters))
        floors = [
            select(family.with_default((), each, scale), Floor)
            for each in (self.survey.components, within)
        ]
        if not floors[0]:
            return None
        (overall,), (own,) = floors
        allowance = jnp.where(self.free.any(), _FAR_APART, 1)
        return overall.replace(variances=jnp.minimum(overall.variances, allowance * own.variances))

    def prior(self, floor: Floor | None) -> Priors:
        """Complete the model's prior."""
        model = self.model
        if floor is not None and not select(model.prior, Flat) and not select(model.prior, Floor):
            model = model.replace(prior=combine(*as_tuple(model.prior), floor))
        return model.with_default_prior(self.survey).prior

    def start(self, clusters: Int[Array, " n"]) -> Mixture:
        model, block = self.model, self.sample._replace(y=clusters)
        family = model.components.started(block, model.prior, model.scale)
        weights = group_sums(block.weights, clusters, model.members.count)
        blank = Estimate(family, jnp.zeros(()), Status.OK.when(False))
        return model.with_estimate(blank, weights).fitted


def _evenly_by_class(totals: Float[Array, " K+1"], block: Block) -> tuple[Array, None]:
    """Each class gets as many rows as any other, however few of them have a label."""
    return divide(block.lenient_weights, totals[jnp.where(block.hidden, -1, block.y)]), None


def _likeliest(
    way: Expectation, members: Members, levels: Array, block: Block
) -> tuple[Array, None]:
    return members.assign(way(block.x)[0], levels, block)[1].argmax(0), None
