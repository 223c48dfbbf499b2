"""X as integers, with a step for each block of each row, and its rounding to int16 as `ops.packing` has W."""

from collections.abc import Callable
from functools import partial, reduce
from operator import add
from typing import NamedTuple

from ...jit import (
    FLOAT32,
    INT32,
    Lanes,
    Pointer,
    Value,
    Variable,
    ceil_div,
    clamp,
    constant_table,
    dot_pairs,
    groups,
    lane_numbers,
    lanes_of,
    lift,
    loop,
    maximum,
    minimum,
    narrowed,
    nearest_integers,
    round_up,
    select,
    stack,
    subroutine,
    totals,
    vectors,
    when,
    whole_vectors,
)
from ...ops.formats import LIMITS
from ...ops.packing import BLOCK, LENGTH, PANEL
from .micro import MicroKernel
from .operands import Left

GROUP = 4  # rows that are rounded together
EVEN_LIMIT = sum(LIMITS["int15"]) // 2
"""For both sides, where neither is stored."""
EXPONENT = 0xFF << 23
SAFE = (127 - 40 << 23, 127 + 40 << 23)  # the bits of the magnitudes whose squares can be summed as they are

RowAt = Callable[[Value], Pointer]


class Group(NamedTuple):
    """One block of a few rows of X."""

    sources: tuple[Pointer, ...]
    size: Value
    factors: Pointer | None
    ahead: Value
    """How far on the next group probably lies."""


Rounding = Callable[[MicroKernel, Left, Group], None]
"""A row's step is NaN unless the row is finite."""


class RoundedRows(NamedTuple):
    kernel: MicroKernel
    depth: Value
    words: Pointer
    steps: Pointer
    terms: Pointer
    height: Value
    """How many rows each block has room for."""

    @staticmethod
    def size(kernel: MicroKernel, rows: Value, depth: Value) -> Value:
        """In words. It depends on the target."""
        return _height(kernel, rows) * _blocks(depth) * (_stride(kernel) + 2)

    @staticmethod
    def at(kernel: MicroKernel, memory: Pointer, rows: Value, depth: Value) -> "RoundedRows":
        words, height = memory.view(INT32), _height(kernel, rows)
        slots = height * _blocks(depth)
        steps = words + slots * _stride(kernel)
        return RoundedRows(kernel, depth, words, steps.view(FLOAT32), steps + slots, height)

    def block(self, row: Value, k: Value) -> Left:
        slot = k // BLOCK * self.height + row
        terms = self.terms + slot if self.kernel.pairs else None
        return Left(self.words + slot * _stride(self.kernel), _stride(self.kernel), self.steps + slot, terms)

    def fill(self, first: Value, rows: Value, x: RowAt, rounding: Rounding, factors: Pointer | None) -> None:
        """The rows from `first` on, which starts a group. Each feature is first multiplied by its factor."""
        for top in loop(first, first + rows, GROUP):
            starts = [x(minimum(top + row, first + rows - 1)) for row in range(GROUP)]
            for k in loop(0, maximum(self.depth, 1), BLOCK):
                sources, own = tuple(start + k for start in starts), None if factors is None else factors + k
                group = Group(
                    sources, minimum(self.depth - k, BLOCK), own, GROUP * starts[1].since(starts[0])
                )
                rounding(self.kernel, self.block(top, k), group)


def to_int16(limit: int) -> Rounding:
    return partial(_round_group, limit)


def _stride(kernel: MicroKernel) -> int:
    """Constant, so that one register addresses a tile. The odd line spreads the rows over the cache."""
    return kernel.block // kernel.per_word + PANEL


def _height(kernel: MicroKernel, rows: Value) -> Value:
    return round_up(rows + kernel.tallest, PANEL)


def _blocks(depth: Value) -> Value:
    return maximum(ceil_div(depth, BLOCK), 1)


@subroutine
def _round_group(limit: int, kernel: MicroKernel, out: Left, group: Group) -> None:
    sources, count, factors, ahead = group
    width = kernel.lanes
    values = [stack(FLOAT32, BLOCK + 2 * width) for _ in sources]
    peaks, squares = ([Variable(lift(0, dtype, width)) for _ in sources] for dtype in (INT32, FLOAT32))
    for lanes in vectors(count, FLOAT32):
        factor = None if factors is None else factors[lanes]
        for source, copy, peak, total in zip(sources, values, peaks, squares, strict=True):
            (source + ahead + lanes.start).prefetch(level=1)
            copy[lanes._replace(mask=None)] = value = (
                source[lanes] if factor is None else source[lanes] * factor
            )
            peak.value, total.value = maximum(peak.value, abs(value).view(INT32)), total.value + value * value
    for copy in values:
        copy[Lanes(round_up(count, width), width)] = 0

    highest = totals([peak.value for peak in peaks], maximum)
    exponents = stack(INT32, GROUP)
    exponents.store(127 << 23, GROUP)
    with when(((highest != 0) & ((highest < SAFE[0]) | (highest > SAFE[1]))).any(), rarely=True):
        exponents.store(clamp(highest & EXPONENT, 1 << 23, 253 << 23))
        for row, (copy, total) in enumerate(zip(values, squares, strict=True)):
            total.value = 0
            for lanes in whole_vectors(count, FLOAT32):
                copy[lanes] = value = copy[lanes] * reciprocal_of_power(exponents[row])
                total.value += value * value
    unit = exponents.load(GROUP)
    by_length = totals([total.value for total in squares]).sqrt() * (1 / LENGTH)
    by_peak = maximum(highest.view(FLOAT32) * reciprocal_of_power(unit), 2.0**-64) * (1 / limit)
    step = maximum(by_length, by_peak)
    assert out.steps is not None
    out.steps.store(select(highest < EXPONENT, step * unit.view(FLOAT32), float("nan")))

    per_step = 1 / step
    for start in loop(0, count, 2 * width):
        for row, copy in enumerate(values):
            factor = per_step.shuffle([row] * width)
            halves = (nearest_integers(copy[Lanes(start + offset, width)] * factor) for offset in (0, width))
            place = out.words + row * out.stride + start // 2
            (place + GROUP * out.stride).prefetch(level=1)
            place.store(narrowed(*halves).view(INT32))
    if out.terms is not None:
        out.terms.store(_row_terms(kernel, out, ceil_div(count, 2)))


def round_columns(
    words: Pointer, steps: Pointer, row: Callable[[Value], Value], first: Value, stop: Value
) -> None:
    """One block of a vector of columns, as `ops.packing` rounds W, to `EVEN_LIMIT`. The rows are moderate."""
    highest, squares = (
        [Variable(lift(0, FLOAT32, lanes_of(FLOAT32))) for _ in range(GROUP)] for _ in range(2)
    )
    for group in groups(stop - first, GROUP):
        for index, peak, total in zip(group, highest, squares, strict=False):
            value = row(first + index)
            peak.value, total.value = maximum(peak.value, abs(value)), total.value + value * value
    length, largest = (
        reduce(add, (it.value for it in squares)).sqrt(),
        reduce(maximum, (it.value for it in highest)),
    )
    steps.store(step := maximum(length * (1 / LENGTH), maximum(largest, 2.0**-40) * (1 / EVEN_LIMIT)))
    per_step = 1 / step
    for index in loop(first, stop, 2):
        low, high = (nearest_integers(row(minimum(index + i, stop - 1)) * per_step) for i in (0, 1))
        (words + (index - first) // 2 * PANEL).store(low & 0xFFFF | high << 16)


def reciprocal_of_power(bits: Value) -> Value:
    """Of a power of two."""
    return ((254 << 23) - bits).view(FLOAT32)


def _row_terms(kernel: MicroKernel, out: Left, words: Value) -> Value:
    """The sum of x0·x1 over the paired steps."""
    dealt = words // kernel.period * kernel.period
    firsts = constant_table([-(k % kernel.period in kernel.pairs) for k in range(BLOCK)], INT32)
    sums = [Variable(lift(0, INT32, kernel.lanes)) for _ in range(GROUP)]
    for lanes in whole_vectors(dealt, INT32):
        is_first = select(lane_numbers(lanes.width) < (dealt - lanes.start).to(INT32), firsts[lanes], 0)
        for index, total in enumerate(sums):
            row = out.words + index * out.stride
            # The words were just stored, and a load across two stores would have to wait for both.
            seconds = row[lanes].shuffle(range(1, lanes.width + 1), (row + lanes.width)[lanes])
            total.value = dot_pairs(total.value, row[lanes] & is_first, seconds)
    return totals([total.value for total in sums])
