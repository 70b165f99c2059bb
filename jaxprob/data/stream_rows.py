"""A stream as a source for the fold: compiled code asks the host for one chunk after another."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import io_callback
from jaxtyping import Array, Int

from jaxprob.data.batches import read_ahead
from jaxprob.data.parted_rows import PartedRows
from jaxprob.data.rows import DeviceRows, Importance
from jaxprob.numerics.handles import new_handle, object_of
from jaxprob.numerics.sums import merge_trees

T = TypeVar("T")

_ENDED = -1
_PASSES = itertools.count()


class Feed:
    """The host's end of a stream, whose `chunks()` are all shaped like `blank`.

    An error cannot cross compiled code, so it is kept in `failure` and turns all sums into NaN.
    """

    def __init__(self, chunks: Callable[[], Iterator[DeviceRows]], blank: DeviceRows) -> None:
        self.chunks, self.blank = chunks, blank
        self.passes: dict[int, Iterator[DeviceRows]] = {}
        self.failure: BaseException | None = None
        self.number = new_handle(self)

    def begin(self) -> int:
        number = next(_PASSES)
        self.passes[number] = read_ahead(self.chunks())
        return number

    def fetch(self, number: int) -> DeviceRows:
        try:
            if number in self.passes and self.failure is None:
                return next(self.passes[number])
        except StopIteration:
            pass
        except BaseException as error:  # an interruption too
            self.failure = error
        if self.passes.pop(number, None) is None or self.failure is None:
            return self.blank._replace(size=np.int32(_ENDED))  # pyright: ignore[reportArgumentType]
        weights: Any = np.full_like(self.blank.weights, np.nan)
        return self.blank._replace(weights=weights, size=np.int32(1))  # pyright: ignore[reportArgumentType]


class StreamRows(PartedRows):
    """`rows` rows from the feed with this `number`. Sparse ones bring a `sample` of themselves."""

    number: Int[Array, ""]
    rows: Array
    sample: DeviceRows | None
    layout: Any = eqx.field(static=True)

    @classmethod
    def of(cls, feed: Feed, rows: int, sample: DeviceRows | None) -> "StreamRows":
        leaves, structure = jax.tree.flatten(feed.blank)
        shapes = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
        numbers: Any = np.int32(feed.number), np.float32(rows)
        return cls(numbers[0], numbers[1], sample, (structure, shapes))

    @property
    def capacity(self) -> int:
        return 2**30  # a pass is so dear that every method should take it for a long one

    @property
    def total(self) -> Array:
        return self.rows

    @property
    def sparse(self) -> bool:
        return self.sample is not None

    def thinned(
        self, importance: Importance, *args: Any, limit: int, count: int, block: int
    ) -> DeviceRows:
        if self.sample is None:
            return super().thinned(importance, *args, limit=limit, count=count, block=block)
        return self._prepared(self.sample)

    def scan(self, step: Callable[[T, Any], T], state: T) -> T:
        number = io_callback(_begin, jax.ShapeDtypeStruct((), np.int32), self.number)
        fetch = functools.partial(io_callback, _fetch, self._shapes, self.number, number)

        def turn(carried: tuple[Any, T]) -> tuple[Any, T]:
            chunk, state = fetch(), carried[1]
            more = chunk.size != _ENDED
            return more, jax.lax.cond(
                more, lambda: step(state, self._prepared(chunk)), lambda: state
            )

        return jax.lax.while_loop(lambda carried: carried[0], turn, (jnp.array(True), state))[1]

    def _fold(self, summarise: Callable[..., T], block: int, args: tuple) -> T:
        def visit(chunk: DeviceRows) -> T:
            return chunk.fold(summarise, *args, block=block)

        shapes = jax.eval_shape(lambda chunk: visit(self._prepared(chunk)), self._shapes)
        nothing = jax.tree.map(jnp.zeros_like, shapes)
        return self.scan(lambda total, chunk: merge_trees(total, visit(chunk)), nothing)

    @property
    def _shapes(self) -> Any:
        return self.layout[0].unflatten(self.layout[1])


def _begin(feed: Array) -> np.int32:
    return np.int32(object_of(feed).begin())


def _fetch(feed: Array, number: Array) -> DeviceRows:
    return object_of(feed).fetch(np.asarray(number).item())
