"""What every fitting method takes and gives."""

import abc
import textwrap
from collections import Counter
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxprob.classifier import Classifier
from jaxprob.data.rows import DeviceRows, Rows
from jaxprob.data.schema import Schema
from jaxprob.data.units import Units
from jaxprob.fitting.monitor import Monitor
from jaxprob.fitting.recipe import Start
from jaxprob.generative.mixture import Mixture
from jaxprob.numerics.display import as_html, as_text, values_of
from jaxprob.numerics.module import Module
from jaxprob.numerics.status import Status
from jaxprob.numerics.tracing import is_traced


class Statistics(Module):
    """Each class's weight, with its counts or its mean and centred scatter, before any prior."""

    tally: Any
    units: Units
    schema: Schema = eqx.field(static=True)

    @classmethod
    def of(cls, model: Classifier, tally: Any) -> "Statistics":
        if isinstance(model, Mixture):  # each column gets its own weight, as if there were gaps
            rows, logs = DeviceRows(jnp.zeros((1, model.schema.columns))), model.component_logs()
            shapes = jax.eval_shape(model.replace(logits=logs).collect, rows)
            tally = jax.tree.map(lambda own, like: jnp.broadcast_to(own, like.shape), tally, shapes)
        return cls(tally, model.units, model.schema)

    @property
    def weights(self) -> Float[Array, " K"]:
        """The total weight of each class or component."""
        return (
            self.tally.weight.total[:, 0] if self.schema.labels.real else self.tally.weights.total
        )


class Info(NamedTuple):
    """How a fit ended.

    `objective` is the returned model's log posterior, and `status` a value of `Status`. `history`
    holds the objective after each of the `steps`, and then repeats the last. `gap` is a proven
    bound on how far the objective is below its maximum, or inf where there is no such proof.
    `statistics` are what `Online` needs to go on from a closed form or from EM.
    """

    converged: Bool[Array, ""]
    status: Int[Array, ""]
    objective: Float[Array, ""]
    steps: Int[Array, ""]
    history: Float[Array, " max_steps"]
    gap: Float[Array, ""]
    statistics: Statistics | None = None

    def keeping(self, model: Classifier, tally: Any) -> "Info":
        return self._replace(statistics=Statistics.of(model, tally))

    def __repr__(self) -> str:
        return f"Info\n{textwrap.indent(as_text(self._facts()), '  ')}"

    def _repr_html_(self) -> str:
        return as_html(self._facts(), "Info")

    def _facts(self) -> list[tuple[str, str]]:
        if not all(
            isinstance(each, Array | np.ndarray) and not is_traced(each) for each in self[:-1]
        ):
            return [(name, repr(value)) for name, value in self._asdict().items()]
        names = [Status(code).name for code in np.ravel(self.status)]
        counts = ", ".join(f"{count} {name}" for name, count in Counter(names).items())
        shown = {"converged": self.converged, "steps": self.steps, "objective": self.objective}
        shown |= {"gap": self.gap} if np.isfinite(self.gap).any() else {}
        facts = [(name, values_of(value)) for name, value in shown.items()]
        return [("status", counts if self.status.ndim else names[0]), *facts]

    @classmethod
    def of(cls, status: Array, steps: Array, history: Array) -> "Info":
        return cls(
            status == Status.OK.value,
            status,
            history[-1],
            steps,
            history,
            jnp.full_like(history[-1], jnp.inf),
        )

    @classmethod
    def of_one_step(cls, status: Array, objective: Array) -> "Info":
        return cls.of(status, jnp.int32(1), objective[None])


class Method(Module):
    """A way to maximise the objective of some models."""

    @abc.abstractmethod
    def fits(self, model: Classifier) -> bool:
        """Tell whether it suits a model, of which only the structure is known."""

    @abc.abstractmethod
    def run(self, rows: Rows, start: Start, monitor: Monitor) -> tuple[Any, Info]:
        """Return the fitted model."""
