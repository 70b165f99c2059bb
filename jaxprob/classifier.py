"""What every classifier answers, given its scores."""

import abc
import dataclasses
import functools
import math
import textwrap
import warnings
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from jaxprob.data.batches import streaming
from jaxprob.data.blocks import Block, block_rows
from jaxprob.data.boundary import Data
from jaxprob.data.patterns import Patterns
from jaxprob.data.rows import Rows
from jaxprob.data.schema import Schema
from jaxprob.data.sources import read
from jaxprob.data.units import Units
from jaxprob.distributions.categorical import Categorical
from jaxprob.numerics.display import as_html, as_text, listing, values_of
from jaxprob.numerics.module import Module, cached
from jaxprob.numerics.reductions import total
from jaxprob.numerics.safe import log_normalise, normalise
from jaxprob.numerics.status import FitWarning
from jaxprob.numerics.tracing import is_traced, under_transformation
from jaxprob.priors import Priors, as_tuple, describe

Scores = Float[Array, "K rows"]


class Scorer(Module):
    """A model, prepared to score blocks. Classes come first, which makes sums over them fast."""

    takes_sparse: ClassVar[bool] = True

    @abc.abstractmethod
    def __call__(self, x: Float[Array, "rows d"]) -> Scores:
        """Score each class; NaN for a row that is not finite."""

    def with_fallback(self, x: Float[Array, "rows d"]) -> tuple[Scores, Bool[Array, " rows"]]:
        """Score each class, and tell which rows had to do without their cells."""
        return self(x), jnp.zeros(len(x), bool)

    def log_prob(self, block: Block) -> Float[Array, " rows"]:
        """Return log p(y | x), if these are the scores of classes."""
        logs = log_normalise(self(block.x))
        return jnp.where(block.y == jnp.arange(len(logs))[:, None], logs, 0).sum(0)


class Estimate(NamedTuple):
    """A model or a part of one, fitted in closed form.

    `rounding` is the relative error left in covariances that a second pass could refine.
    """

    fitted: Any
    log_likelihood: Float[Array, ""]
    status: Int[Array, ""]
    singular: ArrayLike = False
    rounding: Float[Array, ""] | None = None


class Classifier(Module):
    """A model of p(y | x). Each query takes an array or a data frame of shape (n, d)."""

    prior: Priors
    units: Units
    schema: Schema = eqx.field(static=True)

    @property
    def classes(self) -> tuple[Any, ...]:
        """The labels, in the order of the columns of `predict_proba`."""
        return self.schema.labels.values

    @streaming
    def predict(self, x: Any) -> Any:
        """Return each row's most probable label: a NumPy array, unless the call is traced."""
        return self.schema.labels.decode(self.query_anywhere(best_class, self.posterior(), x))

    @streaming
    def predict_proba(self, x: Any) -> Float[Array, "n K"]:
        """Return p(y | x)."""
        self.need_probabilities()
        return self.query(probabilities, self.posterior(), x)

    @streaming
    def predict_log_proba(self, x: Any) -> Float[Array, "n K"]:
        """Return log p(y | x), which stays finite far into the tails."""
        self.need_probabilities()
        return self.query(log_probabilities, self.posterior(), x)

    @streaming
    def predictive(self, x: Any) -> Categorical:
        """Return p(y | x) as a batch of distributions over positions in `classes`."""
        return Categorical(self.predict_log_proba(x))

    @abc.abstractmethod
    def scorer(self) -> Scorer:
        """Prepare to compute log p(y | x), up to a constant for each row."""

    @abc.abstractmethod
    def collect(self, rows: Rows) -> Any:
        """Summarise rows, as far as the default prior and a closed form need."""

    @abc.abstractmethod
    def with_default_prior(self, summary: Any) -> Self:
        """Complete the prior with the default, scaled to the data, wherever none reaches."""

    @abc.abstractmethod
    def estimate(self, summary: Any) -> tuple[Estimate, Float[Array, " K"]]:
        """Return the most probable model, if it has a closed form, and each class's weight."""

    @abc.abstractmethod
    def with_patterns(self, patterns: Patterns) -> Self:
        """Return a blank table over these patterns."""

    @abc.abstractmethod
    def neutral(self, summary: Any, key: PRNGKeyArray) -> Self:
        """Return a new model placed on the data, with nothing yet that tells classes apart."""

    @abc.abstractmethod
    def log_prior(self, class_weights: Float[Array, " K"]) -> Float[Array, ""]:
        """Return the prior's term in the objective."""

    @abc.abstractmethod
    def in_units(self, units: Units) -> Self:
        """Return the same model, stored in other units."""

    @abc.abstractmethod
    def check(self) -> None:
        """Refuse a prior that does not suit the model."""

    @abc.abstractmethod
    def count_parameters(self) -> Any:
        """Return how many parameters are free."""

    def need_probabilities(self) -> None:
        """Raise an error if the model gives its classes none."""

    @property
    def takes_sparse(self) -> bool:
        return self.schema.counts_tokens

    @property
    def keeps_units(self) -> bool:
        """Whether a warm start must stay in the units that it was made in."""
        return False

    def movable(self) -> Self:
        """Mark the leaves that an optimiser may move."""
        return jax.tree.map(lambda _: True, self).replace(units=False, prior=False)

    @property
    def scoring_block(self) -> int:
        return block_rows(max(self.schema.columns, 4 * len(self.schema.labels)))

    def posterior(self) -> Scorer:
        """Return `scorer()`, which is prepared only once for a concrete model."""
        return self.scorer() if under_transformation() else self._cached_scorer()

    @cached
    def _cached_scorer(self) -> Scorer:
        self.refuse_batch()
        return self.scorer()

    def allowing_gaps(self, scorer: Scorer, data: Data) -> Scorer:
        """Extend one of the model's scorers to the data's missing cells, if it can take them."""
        return scorer

    @abc.abstractmethod
    def title(self) -> str:
        """Say in a few words what kind of model this is."""

    @abc.abstractmethod
    def highlights(self) -> dict[str, Any]:
        """Return the parameters that a display shows."""

    def __repr__(self) -> str:
        if not self._is_showable:
            return super().__repr__()
        return f"{self.title()}\n{textwrap.indent(as_text(self._facts()), '  ')}"

    def _repr_html_(self) -> str | None:
        return as_html(self._facts(), self.title()) if self._is_showable else None

    @property
    def _is_showable(self) -> bool:
        """A tracer has no values, a batch of models too many, and half of a partition too few."""
        arrays = jax.Array | np.ndarray
        known = all(
            isinstance(leaf, arrays) and not is_traced(leaf) for leaf in jax.tree.leaves(self)
        )
        single = known and np.ndim(self.units.scale) == 1 and not under_transformation()
        return single and bool(jax.tree.leaves(eqx.filter(self, self.movable())))

    def _facts(self) -> list[tuple[str, str]]:
        facts = [] if self.schema.labels.real else [("classes", listing(self.classes))]
        facts.append(("columns", listing(self.schema.column_names)))
        facts += [(name, values_of(value)) for name, value in self.highlights().items()]
        return [*facts, ("prior", ", ".join(map(describe, as_tuple(self.prior))) or "default")]

    def on_codes(self) -> Self:
        """Return the model that takes the numbers which stand for its levels."""
        return self.replace(schema=dataclasses.replace(self.schema, names=None, factors=()))

    def refuse_batch(self) -> None:
        if self.units.scale.ndim > 1:
            raise ValueError(
                f"This is a batch of models, of shape {self.units.scale.shape[:-1]}. "
                "Query it under jax.vmap, or pick one with jax.tree.map."
            )

    def query(self, answer: Callable[[Scores], Array], scorer: Scorer, x: Any) -> Array:
        """Return `answer(scores)` for the rows of a user's x, or name what is wrong with them."""
        answers = self.query_anywhere(answer, scorer, x)
        return jax.device_put(answers) if isinstance(answers, np.ndarray) else answers

    def query_anywhere(self, answer: Callable[[Scores], Array], scorer: Scorer, x: Any) -> Any:
        """Like `query`, but leave answers on the host if that is where they are."""
        data = read(x, None, None, self.schema, self.takes_sparse and scorer.takes_sparse)

        def ask(scorer: Scorer) -> tuple[Array, Array]:
            return data.rows(self.units).map(_answering(answer), scorer, block=self.scoring_block)

        # Missing cells are rare, so they are looked for only once a plain call has failed.
        answers, lost = ask(self.allowing_gaps(scorer, data) if under_transformation() else scorer)
        count = _known_count(lost)
        if math.isnan(count):
            answers, lost = ask(self.allowing_gaps(scorer, data))
            count = _known_count(lost)
        if math.isnan(count):
            raise data.blame()
        if count:
            message = f"The model gives zero density to {count:.0f} of the rows of x in every class"
            warnings.warn(
                f"{message}, so they get the class proportions.", FitWarning, stacklevel=5
            )
        return answers


def _known_count(lost: Array) -> float:
    return 0.0 if is_traced(lost) else np.asarray(lost).item()


@functools.cache
def _answering(answer: Callable[[Scores], Array]) -> Callable[[Scorer, Block], tuple[Array, Array]]:
    def answer_block(scorer: Scorer, block: Block) -> tuple[Array, Array]:
        """Answer each row, and count those that fell back; the count is NaN if any failed."""
        scores, lost = scorer.with_fallback(block.x)
        failed = jnp.isnan(total(scores.reshape(-1, len(block.x))))
        return answer(scores), (block.weights * jnp.where(failed, jnp.nan, lost)).sum()

    return answer_block


def best_class(scores: Scores) -> Array:
    return scores.argmax(0)


def probabilities(scores: Scores) -> Array:
    return normalise(scores).T


def log_probabilities(scores: Scores) -> Array:
    return log_normalise(scores).T
