"""Data that come a batch at a time."""

import concurrent.futures
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")
F = TypeVar("F", bound=Callable)
Batch = tuple[Any, Any, Any]

_SLICE_CELLS = 2**24


class Batches:
    """A source of `x`, `(x, y)` or `(x, y, weights)`, to give in place of all three.

    It is an iterable of batches, or a function that returns one. A pair or triple of whole arrays,
    such as memory maps, is read in slices.

    >>> halves = [(x[:75], y[:75]), (x[75:], y[75:])]
    >>> jp.fit(jp.lda(), jp.Batches(halves))[0].classes
    (0, 1, 2)
    """

    def __init__(self, source: Any) -> None:
        if not (callable(source) or isinstance(source, Iterable) or _is_whole(source)):
            raise TypeError(f"Batches takes an iterable of batches, or a function; not {source!r}.")
        self.source: Any = source
        self._started = False

    @property
    def once(self) -> bool:
        """Whether it is known to run out after one pass."""
        return isinstance(self.source, Iterator)

    def need_more_passes(self) -> None:
        if self.once:
            raise ValueError(
                "This call needs several passes over the batches, but a generator or an iterator "
                "gives only one. Pass Batches the generator's function, or a list."
            )

    def __iter__(self) -> Iterator[Batch]:
        if self._started:
            self.need_more_passes()
        self._started, source = True, self.source
        if _is_whole(source):
            return _slices(_as_triple(source))
        batches: Any = source if isinstance(source, Iterable) else self.source()
        return map(_as_triple, batches)


@dataclasses.dataclass(frozen=True)
class Answers:
    """A query's answer for each batch in turn. `np.asarray` joins them all."""

    query: Callable[[Any], Any]
    batches: Batches

    def __iter__(self) -> Iterator[Any]:
        return (self.query(x) for x, _, _ in read_ahead(iter(self.batches)))

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.concatenate(list(self), dtype=dtype)


def streaming(query: F) -> F:
    """Let a model's query take `Batches`."""

    @functools.wraps(query)
    def ask(model: Any, x: Any, *args: Any, **options: Any) -> Any:
        if isinstance(x, Batches):
            return Answers(lambda own: query(model, own, *args, **options), x)
        return query(model, x, *args, **options)

    return ask  # pyright: ignore[reportReturnType]


def read_ahead(items: Iterator[T]) -> Iterator[T]:
    """Fetch each item in another thread, while the one before is in use."""
    with concurrent.futures.ThreadPoolExecutor(1, "jaxprob-reader") as reader:
        coming = reader.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = reader.submit(next, items, None)
            yield item


def _is_whole(source: Any) -> bool:
    """Tell a table, or a table with its labels, from a sequence of batches."""
    x, y = (*source, None, None)[:2] if isinstance(source, tuple) else (source, None)
    return len(getattr(x, "shape", ())) == 2 and (y is None or np.ndim(y) == 1)


def _as_triple(batch: Any) -> Batch:
    listed = isinstance(batch, list) and batch and len(getattr(batch[0], "shape", ())) == 2
    if not (isinstance(batch, tuple) or listed):
        return batch, None, None
    if not 1 <= len(batch) <= 3:
        raise ValueError(f"A batch is x, (x, y) or (x, y, weights), not {len(batch)} things.")
    x, y, weights, *_ = *batch, None, None
    return x, y, weights


def _slices(whole: Batch) -> Iterator[Batch]:
    rows, columns = whole[0].shape
    for name, part in zip(("y", "weights"), whole[1:], strict=True):
        if part is not None and len(part) != rows:
            raise ValueError(f"x has {rows} rows, but {name} has {len(part)}. They must match.")
    step = max(_SLICE_CELLS * rows // max(getattr(whole[0], "nnz", rows * columns), 1), 1)
    for start in range(0, rows, step):
        x, y, weights = (part if part is None else part[start : start + step] for part in whole)
        yield x, y, weights
