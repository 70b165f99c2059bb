"""The one boundary between users' data and arrays."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxprob.data import checks
from jaxprob.data.blocks import power_of_two
from jaxprob.data.columns import CUSTOM, SPHERICAL, Declaration, recode
from jaxprob.data.compressed import Compressed
from jaxprob.data.host_rows import HostRows
from jaxprob.data.labels import MISSING, Labels, as_label_array
from jaxprob.data.matching import Dropping, find_factors, match
from jaxprob.data.matrix import as_numbers, read_table
from jaxprob.data.rows import DeviceRows, Rows
from jaxprob.data.schema import Schema
from jaxprob.data.sparse_rows import SparseRows
from jaxprob.data.table import Table
from jaxprob.data.units import Units, has_large_offset, refuse_lost_digits
from jaxprob.numerics.tracing import float_type, is_traced, under_transformation

_CHEAP_TO_SCAN = 2**15


@dataclasses.dataclass(slots=True)
class Data:
    """Arrays of consistent shapes. Labels and weights are in NumPy unless they are traced.

    The flags say what the data are for, and so what is a fault in them.
    """

    x: Any
    y: Any
    weights: Any
    schema: Schema
    fitting: bool = False
    allows_gaps: bool = False
    allows_hidden: bool = False

    @property
    def known_weights(self) -> np.ndarray | None:
        return None if is_traced(self.weights) else self.weights

    @property
    def sparse(self) -> bool:
        return isinstance(self.x, Compressed)

    @property
    def labelled(self) -> bool:
        return self.y is not None

    @property
    def knows_labels(self) -> bool:
        return not is_traced(self.y)

    @property
    def count(self) -> int:
        return len(self.x)

    @property
    def is_small(self) -> bool:
        """Whether a look at every cell costs next to nothing."""
        return self.x.size < _CHEAP_TO_SCAN

    def weighted_count(self) -> int:
        """Return how many rows may have weight."""
        return self.count if self.known_weights is None else int(np.count_nonzero(self.weights))

    def total_weight(self) -> Any:
        return self.count if self.weights is None else self.weights.astype(float).sum()

    def blank_columns(self) -> np.ndarray:
        if not isinstance(self.x, np.ndarray):
            return np.zeros(self.schema.columns, bool)
        return checks.blank_columns(self.x, self.known_weights)

    def parts(self) -> Iterable["Data"]:
        """Return the pieces that this process holds."""
        return [self]

    def pooled(self, value: Any) -> list[Any]:
        """Return this value from each process that holds some of the rows."""
        return [value]

    def checksum(self) -> int:
        """Return a number that changes with any cell, label or weight."""
        own = sum(checks.checksum(part.x, part.y, part.weights) for part in self.parts())
        return sum(self.pooled(own))

    def is_sound(self) -> bool:
        """Tell whether every pass so far has had all the rows."""
        return True

    def check_source(self) -> None:
        """Raise any error that reading met inside compiled code."""

    def most_missing(self) -> int | None:
        """Return the most cells that a row lacks, unless x is traced."""
        if is_traced(self.x):
            return None if jnp.issubdtype(self.x.dtype, np.floating) else 0
        if self.sparse:
            return int(self.x.has_gaps)
        return checks.most_missing(np.asarray(self.x), self.known_weights)

    def gaps(self) -> int:
        """Bound the cells that a row lacks by one of a few numbers, each compiled once.

        If nothing is known, the bound exceeds the count of columns.
        """
        most, columns = self.most_missing(), self.schema.columns
        if most is None:
            return columns + 1
        step = max(power_of_two(most) // 2, 2)
        return min(-(-most // step) * step, columns)

    def lacks_labels(self) -> bool | None:
        """Tell whether a row with weight has no label, unless y is traced and might."""
        if self.y is None or self.y.dtype.kind in "biuUS":
            return self.y is None
        return None if is_traced(self.y) else bool(self.label_counts()[-1])

    def label_counts(self) -> np.ndarray:
        """Count the rows that may have weight in each class, and then those with no label."""
        y = self.y if self.known_weights is None else self.y[self.weights > 0]
        codes, classes = self.schema.labels.encode(y).astype(int), len(self.schema.labels)
        return np.append(
            np.bincount(codes[codes >= 0], minlength=classes), (codes == MISSING).sum()
        )

    def choose_units(self) -> Units:
        if (group := self.schema.continuous) is None:
            return Units.plain(self.schema.columns)
        units = self.x.units() if self.sparse else Units.choose(self.x, self.weights)
        if self.schema.labels.real:
            return units.replace(target=Units.standardising(self.y, self.weights))
        if group.kind == SPHERICAL:
            return units.alike()
        return units if len(self.schema.groups) < 2 else units.only(group.columns)

    def rows(self, units: Units) -> Rows:
        """Return the rows, converted to `units` as they are read."""
        if under_transformation():
            self.check_values()  # the result cannot be inspected afterwards
        return self.unchecked_rows(units)

    def unchecked_rows(self, units: Units) -> Rows:
        if self.sparse:
            return SparseRows.of(
                self.x, self.encoded(units), self.weights, self.schema, units, self.fitting
            )
        if isinstance(self.x, np.ndarray) and not under_transformation():
            return HostRows(self.x, self.y, self.weights, self.schema, units)
        x, dtype = self.x, float_type()
        residue: Any = None
        if isinstance(x, np.ndarray):
            with np.errstate(all="ignore"):
                x = x.astype(dtype, copy=False)
                if not np.can_cast(self.x.dtype, dtype) and has_large_offset(self.x):
                    for index, column in enumerate(self.x.T):
                        refuse_lost_digits(
                            column, checks.name_column(index, self.schema.shown_names), 48
                        )
                    residue = (self.x - x).astype(dtype)
        elif not np.can_cast(x.dtype, dtype) and x.dtype == jnp.int32:
            x, residue = x & ~255, (x & 255).astype(dtype)  # two parts that float32 holds exactly
        x = jnp.asarray(x)
        for column, levels in self.schema.recoded:
            codes = recode(np if isinstance(self.x, np.ndarray) else jnp, self.x[:, column], levels)
            x = x.astype(dtype).at[:, column].set(codes.astype(dtype))
            residue = None if residue is None else jnp.asarray(residue).at[:, column].set(0)
        y = None if self.y is None else jnp.asarray(self.encoded(units))
        return DeviceRows(x, y, self.weights, None, units, residue)

    def encoded(self, units: Units) -> Any:
        """Return the labels' positions, or a standardised real y."""
        y, labels = self.y, self.schema.labels
        if y is None or units.target is not None:
            return None if y is None or units.target is None else units.target.standardise(y)
        return labels.encode_on_device(y) if is_traced(y) else labels.encode(y).astype(np.int32)

    def check_values(self) -> None:
        """Raise an error for the first bad cell or label among those that are concrete."""
        if is_traced(self.weights):
            return
        if self.y is not None and not is_traced(self.y):
            checks.check_labels(self.y, self.weights, self.schema.labels, self.allows_hidden)
        if not is_traced(self.x):
            with jax.ensure_compile_time_eval():
                checks.check_cells(
                    self.x, self.weights, self.schema, self.fitting, self.allows_gaps
                )

    def blame(self) -> ValueError:
        """Return or raise the error that explains a NaN result."""
        self.check_values()
        if CUSTOM in self.schema.kinds:
            return ValueError("x has a row outside the components' support, or they gave NaN.")
        return ValueError(checks.describe_overflow(self.x, self.weights, self.schema.shown_names))


def read(
    x: Any, y: Any, weights: Any, schema: Schema, sparse: bool = False, fitting: bool = False
) -> Data:
    """Read data for a model that already has a schema, and that may take a `sparse` x."""
    table = read_table(x, schema.names)
    rows = len(table.cells)
    y, weights = read_labels(y, rows, schema.labels), read_weights(weights, rows)
    return Data(_cells(table, weights, schema, sparse, fitting), y, weights, schema, fitting)


def read_new(
    x: Any,
    y: Any,
    weights: Any,
    labels: Labels | None,
    columns: Declaration | None = None,
    dropping: Dropping | None = None,
    sparse: bool = False,
) -> Data:
    """Read data for a new model, whose classes are `labels` or else those in `y`.

    With `dropping`, it takes categories as indicators.
    """
    table = read_table(x)
    rows, count = table.cells.shape
    y, weights = read_labels(y, rows, labels), read_weights(weights, rows)
    known = None if is_traced(weights) else weights
    if labels is None:
        if is_traced(y):
            raise ValueError(
                "The classes cannot be read from a traced y. Declare them in the recipe, "
                "as a count or as the labels in order: for example, classes=3."
            )
        labels = Labels.find(y, known)
    columns = columns and columns.for_table(table)
    factors = find_factors(table, known, columns, dropping)
    count += sum(factor.width - 1 for factor in factors)
    groups = () if columns is None else columns.layout(table)
    schema = Schema(labels, count, table.names, groups, factors, table.library)
    x = _cells(table, weights, schema, sparse or schema.counts_tokens, True)
    if columns is not None:
        groups = columns.with_levels(groups, x, weights, table.names)
        schema = dataclasses.replace(schema, groups=groups)
    return Data(x, y, weights, schema, True)


def _cells(table: Table, weights: Any, schema: Schema, sparse: bool, fitting: bool) -> Any:
    traced = is_traced(weights)
    strict = (fitting or not schema.groups) and not traced
    if isinstance(table.cells, jax.Array) and table.categories and not is_traced(table.cells):
        table = dataclasses.replace(table, cells=np.asarray(table.cells))
    x = match(table, schema, None if traced else weights, strict)
    if not isinstance(x, Compressed):
        return x
    if not (sparse and x.is_worth_keeping):
        return x.dense()
    return x.prepared(None if traced else weights, "multinomial" not in schema.kinds)


def read_labels(y: Any, rows: int, labels: Labels | None) -> Any:
    if y is None:
        return None
    y = one_per_row(y if is_traced(y) else as_label_array(y), rows, "y")
    return as_numbers(y, "y") if labels is not None and labels.real else y


def read_weights(weights: Any, rows: int) -> Any:
    if weights is None:
        return None
    if is_traced(weights):
        return one_per_row(weights, rows, "weights")
    weights = as_numbers(one_per_row(np.asarray(weights), rows, "weights"), "weights")
    checks.check_weights(weights)
    return weights


def one_per_row(values: Any, rows: int, argument: str) -> Any:
    if values.ndim != 1:
        raise ValueError(
            f"{argument} must be 1-D, with one value for each row of x, but its shape is "
            f"{values.shape}. Use {argument}.ravel() if it is one column."
        )
    if len(values) != rows:
        raise ValueError(f"x has {rows} rows, but {argument} has {len(values)}. They must match.")
    return values
