"""The sources of X. One that has to be converted is converted a slab of rows at a time."""

from collections.abc import Iterator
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
from ..resources import THREADED_ELEMENTS, Resources
from .block import Lines, Rows
from .micro import MicroKernel
from .panels import copy_transposed
from .rounded import RoundedRows

SLAB_BYTES = 8 << 20
SLAB_ROWS = 384  # but at least this many rows, so that W is not read too often
CHUNK = 16  # rows that a thread converts at a time


class Slab(NamedTuple):
    first: Value
    height: Value
    rows: Rows
    """They count from `first`."""


def float_slabs(
    resources: Resources, x: Pointer, rows: Value, depth: Value, transposed: Value | None = None
) -> Iterator[Slab]:
    """X `[rows, depth]`, or its transpose, as rows of its arithmetic type: in place if it is that already."""
    if transposed is None and x.dtype == x.arithmetic:
        yield Slab(lift(0), rows, Lines(x, depth))
        return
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
                        _copy(out, stride, x + (first + start) * depth, chunk, depth)
        yield Slab(first, count, Lines(scratch.where(copied, x), select(copied, stride, depth)))


def rounded_slabs(
    resources: Resources,
    kernel: MicroKernel,
    limit: int,
    x: Pointer,
    rows: Value,
    depth: Value,
    factors: Pointer | None,
    ready: Pointer,
) -> Iterator[Slab]:
    """X rounded here, unless it is `ready`: all of it, by `round_all`."""
    height = select(ready.present, rows, _slab_height(rows, 4 * (depth + BLOCK)))
    scratch = resources.allocate(INT32, select(ready.present, 0, RoundedRows.size(kernel, height, depth)))
    rounded = RoundedRows.at(kernel, ready.where(ready.present, scratch), height, depth)
    for first in loop(0, rows, height):
        count = minimum(rows - first, height)
        with when(~ready.present):
            round_all(resources, rounded, limit, x + first * depth, count, factors)
        yield Slab(first, count, rounded)


def round_all(
    resources: Resources, rounded: RoundedRows, limit: int, x: Pointer, rows: Value, factors: Pointer | None
) -> None:
    for start, count in _chunks(resources, rows, rounded.depth):
        rounded.fill(start, count, x + start * rounded.depth, rounded.depth, limit, factors)


def _slab_height(rows: Value, row_bytes: Value) -> Value:
    return minimum(round_up(SLAB_BYTES // row_bytes + 1, SLAB_ROWS), round_up(rows, CHUNK))


def _chunks(resources: Resources, rows: Value, depth: Value) -> Iterator[tuple[Value, Value]]:
    for chunk in parallel(resources.pool, ceil_div(rows, CHUNK), rows * depth >= THREADED_ELEMENTS):
        yield chunk * CHUNK, minimum(rows - chunk * CHUNK, CHUNK)


def _copy(out: Pointer, stride: Value, source: Pointer, rows: Value, columns: Value) -> None:
    for row in loop(rows):
        for lanes in vectors(columns, out.dtype):
            (out + row * stride)[lanes] = (source + row * columns)[lanes]
