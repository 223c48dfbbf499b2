"""The sources of X. One that has to be converted is converted a slab of rows at a time."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from ...jit import (
    INT32,
    Pointer,
    Value,
    branch,
    ceil_div,
    lift,
    loop,
    minimum,
    parallel,
    round_up,
    select,
    vectors,
    when,
)
from ...ops.packing import BLOCK, PANEL
from ..flags import RowList, window
from ..resources import THREADED_ELEMENTS, Resources
from .block import Lines, Rows
from .micro import MicroKernel
from .operands import Left
from .panels import copy_transposed
from .rounded import RoundedRows, Rounding, RowAt

SLAB_BYTES = 8 << 20
SLAB_ROWS = 384  # but at least this many rows, so that W is not read too often
CHUNK = 16  # rows that a thread converts at a time


class Slab(NamedTuple):
    first: Value
    height: Value
    rows: Rows
    """They count from `first`."""

    def block(self, row: Value, k: Value) -> Left:
        return self.rows.block(row - self.first, k)


class _Listed(NamedTuple):
    lines: Lines
    numbers: Pointer
    """As in `RowList`."""

    def block(self, row: Value, k: Value) -> Left:
        origin, places = window(self.numbers, row)
        return self.lines.block(origin, k)._replace(places=places)


def float_slabs(
    resources: Resources, x: Pointer, wanted: RowList, depth: Value, transposed: Value | None = None
) -> Iterator[Slab]:
    """Rows of X, or all those of its transpose, in its arithmetic type: in place if they lie so already."""
    rows = wanted.size
    copied = lift(False if transposed is None else transposed) | (x.dtype != x.arithmetic)
    stride = round_up(depth, PANEL) | PANEL  # an odd number of lines spreads the rows over the cache
    height = select(copied, _slab_height(rows, stride * x.arithmetic.size), rows)
    scratch = resources.allocate(x.arithmetic, select(copied, height * stride, 0))
    for first in loop(0, rows, height):
        count = minimum(rows - first, height)
        with when(copied):
            for start, chunk in _chunks(resources, count, depth):
                out = scratch + start * stride
                for turned in [False] if transposed is None else branch(transposed):
                    if turned:
                        copy_transposed(out, stride, x + first + start, rows, depth, chunk)
                    else:
                        for row in loop(chunk):
                            _copy(out + row * stride, _row(x, depth, wanted, first + start, row), depth)
        lines = Lines(scratch.where(copied, x), select(copied, stride, depth))
        yield Slab(first, count, _Listed(lines, wanted.numbers.where(~copied, Pointer(None))))


def rounded_slabs(
    resources: Resources,
    kernel: MicroKernel,
    rounding: Rounding,
    x: Pointer,
    wanted: RowList,
    depth: Value,
    factors: Pointer | None,
    ready: Pointer,
) -> Iterator[Slab]:
    """X rounded here, unless it is `ready`: all of it, by `round_all`."""
    rows, ready = wanted.size, ready.where(~wanted.numbers.present, Pointer(None))
    height = select(ready.present, rows, _slab_height(rows, 4 * (depth + BLOCK)))
    scratch = resources.allocate(INT32, select(ready.present, 0, RoundedRows.size(kernel, height, depth)))
    rounded = RoundedRows.at(kernel, ready.where(ready.present, scratch), height, depth)
    for first in loop(0, rows, height):
        count = minimum(rows - first, height)
        with when(~ready.present):
            round_all(resources, rounded, rounding, partial(_row, x, depth, wanted, first), count, factors)
        yield Slab(first, count, rounded)


def round_all(
    resources: Resources,
    rounded: RoundedRows,
    rounding: Rounding,
    x: RowAt,
    rows: Value,
    factors: Pointer | None,
) -> None:
    for start, count in _chunks(resources, rows, rounded.depth):
        rounded.fill(start, count, x, rounding, factors)


def _row(x: Pointer, depth: Value, wanted: RowList, first: Value, index: Value) -> Pointer:
    return x + wanted.at(first + index) * depth


def _slab_height(rows: Value, row_bytes: Value) -> Value:
    return minimum(round_up(SLAB_BYTES // row_bytes + 1, SLAB_ROWS), round_up(rows, CHUNK))


def _chunks(resources: Resources, rows: Value, depth: Value) -> Iterator[tuple[Value, Value]]:
    for chunk in parallel(resources.pool, ceil_div(rows, CHUNK), rows * depth >= THREADED_ELEMENTS):
        yield chunk * CHUNK, minimum(rows - chunk * CHUNK, CHUNK)


def _copy(out: Pointer, source: Pointer, count: Value) -> None:
    for lanes in vectors(count, out.dtype):
        out[lanes] = source[lanes]
