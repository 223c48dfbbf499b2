"""X as int8, turned and rounded as `ops.rotation` has W.

Each sum has one order and no product is fused with one, so every CPU gets the same integers.
"""

from operator import add, sub

from ...jit import (
    ADDRESS,
    FLOAT32,
    INT8,
    INT32,
    UINT32,
    Lanes,
    Pointer,
    Value,
    Variable,
    as_bytes,
    byte_offset,
    clamp,
    constant_table,
    lane_numbers,
    lanes_of,
    lift,
    loop,
    maximum,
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
from ...ops.packing import BLOCK
from ...ops.rotation import PEAK, RUN, X_LENGTH
from .micro import MicroKernel
from .operands import Left
from .rounded import EXPONENT, GROUP, Group, reciprocal_of_power

_SAFE = (127 - 90 << 23, 127 + 90 << 23)  # the bits of squares that neither overflow nor lose digits
_MEASURES = 4  # lanes
_IN_FLIGHT = 8  # vectors, since each stage waits for the last


@subroutine
def rotate_group(kernel: MicroKernel, out: Left, group: Group) -> None:
    assert group.factors is not None and out.steps is not None
    count, values, spare = round_up(group.size, RUN), stack(FLOAT32, GROUP * BLOCK), stack(FLOAT32, BLOCK)
    measures, units, sources = stack(UINT32, GROUP * _MEASURES), stack(FLOAT32, GROUP), stack(ADDRESS, GROUP)
    for index, source in enumerate(group.sources):
        sources[index] = source.address
    units.store(1.0, GROUP)

    def largest() -> Value:
        return totals([(measures + row * _MEASURES).load(_MEASURES) for row in range(GROUP)], maximum).view(
            INT32
        )

    measures.store(0, GROUP * _MEASURES)
    with when(count == group.size):
        for row in loop(GROUP):
            _between_runs(
                values + row * BLOCK, Pointer(sources[row], FLOAT32), group.factors, count, group.ahead
            )
        _within_runs(values, measures, count)
    first = largest()
    with when(((first < _SAFE[0]) | (first > _SAFE[1])).any(), rarely=True):
        for row in loop(GROUP):
            units[row] = _normalise(spare, Pointer(sources[row], FLOAT32), group.factors, group.size)
            _between_runs(values + row * BLOCK, spare, constant_table([1] * BLOCK, FLOAT32), count, lift(0))
        _within_runs(values, measures, count)
    step = maximum(largest().view(FLOAT32), 2.0**-100).sqrt() * (1 / X_LENGTH)
    out.steps.store(step * units.load(GROUP))

    per_step, width = 1 / step, kernel.lanes
    for start in loop(0, count, RUN):
        for index in range(GROUP):
            factor, run = per_step.shuffle([index] * width), values + index * BLOCK + start
            integers = as_bytes(
                [nearest_integers(run[Lanes(at, width)] * factor) for at in range(0, RUN, width)]
            )
            (out.words + index * out.stride).view(INT8)[Lanes(start, RUN)] = integers + byte_offset()


def _normalise(out: Pointer, source: Pointer, factors: Pointer, count: Value) -> Value:
    """Pads a row, and divides it by a power of two that it gives: NaN unless the row is finite."""
    highest = Variable(lift(0, INT32, lanes_of(INT32)))
    out.clear(BLOCK)
    for lanes in vectors(count, FLOAT32):
        out[lanes._replace(mask=None)] = value = source[lanes] * factors[lanes]
        highest.value = maximum(highest.value, abs(value).view(INT32))
    peak = highest.value.fold(maximum)
    unit = clamp(peak & EXPONENT, 1 << 23, 253 << 23)
    for lanes in whole_vectors(count, FLOAT32):
        out[lanes] *= reciprocal_of_power(unit)
    return select(peak < EXPONENT, unit.view(FLOAT32), float("nan"))


@subroutine
def _between_runs(out: Pointer, source: Pointer, factors: Pointer, count: Value, ahead: Value) -> None:
    """The first stages of the transform."""
    width = lanes_of(FLOAT32)
    for size in [BLOCK >> shift for shift in range((BLOCK // RUN).bit_length())]:
        first = count & -2 * size
        with when((count & size) != 0):
            for column in loop(first, first + RUN, width):
                places = [Lanes(column + offset, width) for offset in range(0, size, RUN)]
                for place in places:
                    (source + ahead + place.start).prefetch(level=1)
                results = _across([source[place].times(factors[place]) for place in places])
                for place, result in zip(places, results, strict=True):
                    out[place] = result


@subroutine
def _within_runs(values: Pointer, measures: Pointer, count: Value) -> None:
    """The last stages. Each row's measures are the bits of squares, of which the largest sets its step."""
    width = lanes_of(FLOAT32)
    together = min(GROUP, _IN_FLIGHT * width // RUN)
    for top in loop(0, GROUP, together):
        rows = [values + (top + row) * BLOCK for row in range(together)]
        peaks, lengths = ([Variable(lift(0, UINT32, lanes)) for _ in rows] for lanes in (width, _MEASURES))
        for start in loop(0, count, RUN):
            places = [Lanes(start + offset, width) for offset in range(0, RUN, width)]
            results = iter(_within([it for row in rows for it in _across([row[place] for place in places])]))
            for row, peak, length in zip(rows, peaks, lengths, strict=True):
                squares = []
                for place, result in zip(places, results, strict=False):
                    row[place] = result
                    squares.append(result.times(result))
                    peak.value = maximum(peak.value, squares[-1].view(UINT32))
                length.value = maximum(length.value, _of_half_runs(squares).view(UINT32))
        for index, (peak, length) in enumerate(zip(peaks, lengths, strict=True)):
            by_peak = peak.value.fold(maximum, _MEASURES).view(FLOAT32) * (X_LENGTH / PEAK) ** 2
            (measures + (top + index) * _MEASURES).store(maximum(length.value, by_peak.view(UINT32)))


def _of_half_runs(squares: list[Value]) -> Value:
    while len(squares) > 1:
        squares = list(map(add, squares, squares[len(squares) // 2 :]))
    quarters = squares[0].fold(lanes=_MEASURES)
    return quarters + quarters.shuffle([1, 0, 3, 2])


def _across(values: list[Value]) -> list[Value]:
    """The transform between vectors, from the farthest apart to the nearest."""
    if len(values) == 1:
        return values
    low, high = values[: len(values) // 2], values[len(values) // 2 :]
    return _across(list(map(add, low, high))) + _across(list(map(sub, low, high)))


def _within(values: list[Value]) -> list[Value]:
    """And on, between the lanes of each."""
    width = values[0].lanes
    for distance in (width >> shift for shift in range(1, width.bit_length())):
        signs = select((lane_numbers(width) & distance) == 0, lift(1, FLOAT32), -1.0)
        values = [it * signs + it.shuffle([lane ^ distance for lane in range(width)]) for it in values]
    return values
