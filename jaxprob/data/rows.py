"""The fold over row blocks: the one way to pass over data."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike, Float, Int

from jaxprob.data.blocks import Block, block_rows, padded_block_rows
from jaxprob.data.labels import MISSING, UNKNOWN
from jaxprob.data.units import Units
from jaxprob.numerics.module import Module
from jaxprob.numerics.safe import divide
from jaxprob.numerics.sparse import Sparse
from jaxprob.numerics.sums import merge_trees
from jaxprob.numerics.tracing import float_type

T = TypeVar("T")
Importance = Callable[..., tuple[Float[Array, " rows"], None]]

# Zero times a square of anything smaller is still zero.
_HARMLESS = 2.0**30
_STORED_FEATURES = 2**26
_merge = jax.jit(merge_trees)


class Rows(Protocol):
    """A source of rows. Functions given to it are cached by identity, so use no closures."""

    def fold(self, summarise: Callable[..., T], *args: Any, block: int) -> T:
        """Merge `summarise(*args, block)` over blocks of about `block` rows."""
        ...

    def map(
        self, answer: Callable[..., tuple[Array, T]], *args: Any, block: int
    ) -> tuple[Array, T]:
        """Like `fold`, for a function that gives an answer for each row and then a summary.

        Rows on the host may give their answers in NumPy.
        """
        ...

    def run(self, program: Callable[..., T], *args: Any) -> T:
        """Call `program(rows, *args)`, as one compiled program if the rows fit in one."""
        ...

    def resident(self, snug: bool = False) -> Any:
        """Return all the rows on the device, for a loop that passes over them often.

        If `snug`, they get less padding, at the price of compiling for more sizes.
        """
        ...


class Window(Module):
    """A matrix that starts `offset` numbers into a flat array."""

    flat: Float[Array, " numbers"]
    offset: Int[Array, ""]
    shape: tuple[int, int] = eqx.field(static=True)

    def __len__(self) -> int:
        return self.shape[0]

    def rows(self, start: Any, count: int) -> Float[Array, "count d"]:
        width = self.shape[1]
        part = jax.lax.dynamic_slice(self.flat, (self.offset + start * width,), (count * width,))
        return part.reshape(count, width)


class DeviceRows(NamedTuple):
    """Rows in device or traced arrays.

    Only the first `size` rows count, if it is given; the rest are padding. `units` are still to
    be applied, if given, and then `features`. A `y` of floats is a real target. A sparse `x` is
    in a model's units already, and makes one block.
    """

    x: Float[Array, "n d"] | Window | Sparse
    y: Int[Array, " n"] | None = None
    weights: Float[Array, " n"] | None = None
    size: Int[Array, ""] | None = None
    units: Units | None = None
    residue: Float[Array, "n d"] | None = None
    features: Callable[[Array], Array] | None = None

    def fold(self, summarise: Callable[..., T], *args: Any, block: int) -> T:
        return _fold(summarise, block, self, args)

    def map(
        self, answer: Callable[..., tuple[Array, T]], *args: Any, block: int
    ) -> tuple[Array, T]:
        return _map(answer, block, self, args)

    def run(self, program: Callable[..., T], *args: Any) -> T:
        return run_compiled(program, self, args)

    def resident(self, snug: bool = False) -> "DeviceRows":
        return self

    @property
    def sparse(self) -> bool:
        return isinstance(self.x, Sparse)

    @property
    def capacity(self) -> int:
        """A static bound on the count of rows."""
        return len(self.x)

    @property
    def total(self) -> Any:
        """The count of rows."""
        return len(self.x) if self.size is None else self.size

    @property
    def spread(self) -> int:
        return 1

    def each(self, step: Callable[..., "DeviceRows"], *args: Any) -> "DeviceRows":
        """Return `step(*args, rows)`. Rows that lie in parts apply it to each."""
        return step(*args, self)

    def scan(self, step: Callable[[T, Any], T], state: T) -> T:
        return step(state, self)

    def take(self, rows: Int[Array, " m"], factors: ArrayLike = 1) -> "DeviceRows":
        """Return some of the rows, with their weights multiplied by `factors`."""
        own = self._replace(x=self.x.take(rows)) if isinstance(self.x, Sparse) else self
        block = own._block(lambda column: column[rows], rows < self.total)
        y = jnp.where(block.hidden, MISSING, block.y) if block.target is None else block.target
        return DeviceRows(block.x, y, block.lenient_weights * factors)

    def through(self, features: Callable[[Array], Array], width: int) -> "DeviceRows":
        """Return the rows with x replaced by its features, which are stored if they are few."""
        mapped = with_features(features, self)
        if len(self.x) * width > max(_STORED_FEATURES, math.prod(self.x.shape)):
            return mapped
        x, _ = mapped.map(_cells, block=block_rows(width))
        return DeviceRows(x, self.y, self.weights, self.size)

    def whole(self) -> Block:
        """Return all the rows as one block."""
        return self._block(jnp.asarray, jnp.arange(len(self.x)) < self.total)

    def thinned(
        self, importance: Importance, *args: Any, limit: int, count: int, block: int
    ) -> "DeviceRows":
        """Return all the rows if there are at most `limit`, or else `count` that stand for them.

        Those are drawn in proportion to what `importance(*args, block)` answers for each row.
        """
        if len(self.x) <= limit:
            return self
        own = jax.lax.stop_gradient(self.map(importance, *args, block=block)[0])
        chosen, mass = stratified(own, count)
        drawn = self.take(chosen, divide(mass / count, own[chosen]))
        if self.size is None or self.sparse or limit == 0:
            return drawn
        few = self.size <= limit

        def either(first: Array, drawn: Array) -> Array:
            return jnp.where(few, first, jnp.zeros_like(first).at[:count].set(drawn))

        rows = jax.tree.map(either, self.take(jnp.arange(limit)), drawn)
        return rows._replace(size=jnp.where(few, self.size, count))

    def _block(self, pick: Callable[[Any], Array], live: Array) -> Block:
        weights = live.astype(float_type())
        if self.weights is not None:
            weights = jnp.where(live, pick(self.weights).astype(weights.dtype), 0)
            weights = jnp.where(weights < 0, jnp.nan, weights)
        x: Any = self.x if self.sparse else self._cells(pick, live, weights)
        y = jnp.zeros(len(x), jnp.int32) if self.y is None else jnp.where(live, pick(self.y), 0)
        target = None
        if jnp.issubdtype(y.dtype, jnp.floating):
            target = jnp.where((weights != 0) | (jnp.abs(y) < _HARMLESS), y, 0)
            y = jnp.where(jnp.isfinite(y), 0, UNKNOWN).astype(jnp.int32)
        hidden = jnp.ones(len(x), bool) if self.y is None else y == MISSING
        strict, lenient = (
            jnp.where(bad & (weights != 0), jnp.nan, weights) for bad in (y < 0, y == UNKNOWN)
        )
        return Block(x, jnp.maximum(y, 0), strict, hidden, lenient, target=target)

    def _cells(self, pick: Callable[[Any], Array], live: Array, weights: Array) -> Array:
        x, kept = pick(self.x).astype(float_type()), live[:, None]
        if self.units is not None:
            x = self.units.apply(x, None if self.residue is None else pick(self.residue))
        if self.weights is not None:
            # Ordinary cells stay, so that the derivative in a weight is right at zero too.
            kept = (weights != 0)[:, None] | (kept & (jnp.abs(x) < _HARMLESS))
        x = jnp.where(kept, x, 0)
        return x if self.features is None else self.features(x)

    def _blocks(self, block: int) -> tuple[Any, Callable[[Any], Block]]:
        """Return the count of blocks, and a function that gives each."""
        capacity = len(self.x)
        if self.sparse:
            return 1, lambda _: self.whole()
        if self.size is None:
            count: Any = max(-(-capacity // block), 1)
            rows = -(-capacity // count)
        else:
            rows = padded_block_rows(capacity, block, self.x.shape[1])
            count = 1 if rows == capacity else (self.size + rows - 1) // rows

        def get(index: Any) -> Block:
            # The last block steps back to fit, and does not count the rows that it repeats.
            start = jnp.minimum(index * rows, capacity - rows) if rows < capacity else 0
            positions = start + jnp.arange(rows)
            live = positions >= index * rows
            if self.size is not None:
                live &= positions < self.size

            def pick(values: Any) -> Array:
                if isinstance(values, Window):
                    return values.rows(start, rows)
                return jax.lax.dynamic_slice_in_dim(values, start, rows)

            return self._block(pick, live)._replace(start=start)

        return count, get


def with_features(features: Callable[[Array], Array], rows: DeviceRows) -> DeviceRows:
    """Apply a map to the rows' cells, after any that they have already."""
    both = features if rows.features is None else Partial(_in_turn, rows.features, features)
    return rows._replace(features=both)


def _in_turn(first: Callable, second: Callable, x: Array) -> Array:
    return second(first(x))


def stratified(importance: Float[Array, " n"], count: int) -> tuple[Int[Array, " count"], Array]:
    """Draw positions in proportion to their importance, and return its total too."""
    running = jnp.cumsum(importance)
    # One draw from each stratum, at golden-ratio offsets that no period in the rows can match.
    places = (np.arange(count) + np.arange(1, count + 1) * (np.sqrt(5) - 1) / 2 % 1) / count
    chosen = jnp.searchsorted(running, places * running[-1])
    return jnp.minimum(chosen, len(running) - 1), running[-1]


def by_weight(block: Block) -> tuple[Array, None]:
    """The importance of a plain sample."""
    return block.lenient_weights, None


def one_ahead(items: Iterator[T]) -> Iterator[T]:
    """Start on each item before handing over the one before, so that the two overlap."""
    previous = next(items)
    for item in items:
        yield previous
        previous = item
    yield previous


def merge_parts(parts: Iterable[T]) -> T:
    """Merge the summaries of chunks as they come."""
    total: Any = None
    for part in parts:
        # Waiting for the chunk before last bounds the memory, yet keeps the device busy.
        total = part if total is None else _merge(jax.block_until_ready(total), part)
    return total


def _cells(block: Block) -> tuple[Array, None]:
    return block.x, None


@functools.partial(jax.jit, static_argnums=(0, 1))
def _fold(summarise: Callable[..., T], block: int, rows: DeviceRows, args: tuple) -> T:
    count, get = rows._blocks(block)
    if isinstance(count, int) and count == 1:
        return summarise(*args, get(0))

    @jax.checkpoint  # or a gradient would store every block's intermediate values
    def visit(index: Array) -> T:
        return summarise(*args, get(index))

    nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(visit, 0))
    return jax.lax.fori_loop(0, count, lambda i, total: merge_trees(total, visit(i)), nothing)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _map(answer: Callable[..., Any], block: int, rows: DeviceRows, args: tuple) -> Any:
    count, get = rows._blocks(block)
    if isinstance(count, int) and count == 1:
        return answer(*args, get(0))

    @jax.checkpoint
    def visit(index: Array) -> Any:
        one = get(index)
        return *answer(*args, one), one.start

    def step(index: Array, state: Any) -> Any:
        # Going backwards lets each block overwrite the rows that the last one repeats.
        part, summary, start = visit(count - 1 - index)
        answers = jax.lax.dynamic_update_slice_in_dim(state[0], part, start, 0)
        return answers, merge_trees(state[1], summary)

    part, summary, _ = jax.eval_shape(visit, 0)
    answers = jnp.zeros((len(rows.x), *part.shape[1:]), part.dtype)
    return jax.lax.fori_loop(0, count, step, (answers, jax.tree.map(jnp.zeros_like, summary)))


@functools.partial(jax.jit, static_argnums=0)
def run_compiled(program: Callable[..., T], rows: Any, args: tuple) -> T:
    return program(rows, *args)
