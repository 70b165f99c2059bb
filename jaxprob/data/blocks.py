"""A block of rows, and how many rows go into one."""

import functools
from typing import NamedTuple

import jax
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxprob.numerics.groups import Membership

_SIZES = 1, 32, 256, 2048, 16384, 65536


class Block(NamedTuple):
    """Rows in a model's units, with their classes' positions and their weights.

    A row of zero weight holds harmless values. A bad weight, or a bad or missing label, shows as
    a NaN weight. `lenient_weights` are kept for a missing label too, which `hidden` marks.
    `complete` lets a summary skip the search for missing cells, and be NaN if there is one.
    In EM, `y` holds each component's share of each row instead.
    `start` is the position of the first row. `target` is a real y, standardised.
    """

    x: Float[Array, "rows d"]
    y: Membership
    weights: Float[Array, " rows"]
    hidden: Bool[Array, " rows"]
    lenient_weights: Float[Array, " rows"]
    complete: bool = False
    start: ArrayLike = 0
    target: Float[Array, " rows"] | None = None


@functools.cache
def block_rows(width: int) -> int:
    """Return the rows in a block whose work takes `width` numbers of memory for each row."""
    # A CPU is fastest on a block that stays in cache; an accelerator, on one that fills it.
    numbers, most = (2**20, 2**15) if jax.default_backend() == "cpu" else (2**26, 2**22)
    # Matrix products are slow on very few rows, so wide work overruns the cache.
    fewest = min(128, max(2**24 // width, 1))
    return power_of_two(min(max(numbers // width, fewest), most))


def chunk_rows(width: int) -> int:
    """Return the most rows that go to the device at once."""
    return 4 * block_rows(width)


def scatter_rows(matrices: int, columns: int) -> int:
    """Return the rows in a block for scatter matrices, which are dear to merge if many or large."""
    large = matrices * columns > block_rows(columns) // 4
    return chunk_rows(columns) if large else block_rows(columns)


def kernel_tile() -> int:
    """Return how many of a kernel estimate's points meet a block of rows at once."""
    return block_rows(4096)


def lanes_for(runs: int, cells: int) -> int:
    """Return how many independent runs over so many cells to take side by side."""
    # A CPU would gain nothing, and make every run wait for the slowest.
    return 1 if jax.default_backend() == "cpu" else min(runs, max(2**22 // cells, 1), 32)


def padded_rows(rows: int, chunk: int) -> int:
    """Round a row count up to one of a few sizes, each of which is compiled once."""
    if rows > chunk:
        step = min(power_of_two(rows), 8 * chunk)
        return -(-rows // step) * step
    return next((size for size in _SIZES if rows <= size < chunk), chunk)


def padded_block_rows(capacity: int, block: int, width: int) -> int:
    """Return a block size that lets a fold skip most of the padding."""
    # A block as large as a chunk is asked for only where merging is dear.
    parts = 2 if block >= chunk_rows(width) else 8
    return min(capacity, block, max(1024, power_of_two(capacity) // parts))


def rounded_up(count: int, steps: int) -> int:
    """Round up to one of `steps` sizes between each power of two and the next."""
    step = max(power_of_two(count) // steps, 1)
    return -(-count // step) * step


def power_of_two(count: int) -> int:
    """Round down to a power of two."""
    return 1 << (max(count, 1).bit_length() - 1)
