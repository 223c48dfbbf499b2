"""Which rows of a tensor anyone will read. The others are not computed, and become 0."""

from typing import NamedTuple

from ..jit import (
    INT64,
    Number,
    Pointer,
    Value,
    Variable,
    ceil_div,
    choose,
    constant_table,
    lift,
    loop,
    loop_while,
    minimum,
    parallel,
    select,
    subroutine,
    vectors,
    when,
)
from .resources import THREADED_ELEMENTS, Resources

WINDOW = 256
_WORTH_LISTING = 32  # with a smaller share of dead rows, picking the others out would cost more


class Flags(NamedTuple):
    """`[samples, length]` bytes. They start at null if none is 0."""

    start: Pointer
    samples: Value
    length: Value

    @property
    def size(self) -> Value:
        return self.samples * self.length

    def has(self, row: Value, rows: Value) -> Value:
        """For a tensor of so many `rows`, of which each flag stands for an equal run."""
        return choose(
            self.start.present, lambda: self.start[row // (rows // self.size)] != 0, lambda: lift(True)
        )

    def listed(self, resources: Resources, rows: Value) -> "RowList":
        live = choose(
            self.start.present, lambda: count_set(self.start, self.size) * (rows // self.size), lambda: rows
        )
        is_worthwhile = (rows - live) * _WORTH_LISTING > rows
        numbers = resources.allocate(INT64, select(is_worthwhile, rows, 0))
        with when(is_worthwhile):
            done = Variable(0)
            for row in loop(rows):
                numbers[done.value] = row
                done.value += self.has(row, rows).to(INT64)
        return RowList(numbers, select(is_worthwhile, live, rows))

    def span(self, plane: Value, planes: Value, length: Value) -> tuple[Value, Value]:
        """From the first flagged row to past the last, in one of the planes that the samples share out."""
        first, stop = Variable(0), Variable(length)
        with when(self.start.present):
            own = self.start + plane // (planes // self.samples) * length
            with loop_while(
                lambda: choose(stop.value > 0, lambda: own[stop.value - 1] == 0, lambda: lift(False))
            ):
                stop.value -= 1
            with loop_while(lambda: (own[first.value] == 0) & (first.value < stop.value)):
                first.value += 1
        return first.value, stop.value

    def clear_others(self, resources: Resources, y: Pointer, elements: Value, planes: Number = 1) -> None:
        """In `[samples, planes, length, ...]`."""
        with when(self.start.present & y.present):
            rows = self.size * planes
            width = elements // rows
            share = ceil_div(THREADED_ELEMENTS, width)
            for task in parallel(resources.pool, ceil_div(rows, share), lift(True)):
                for row in loop(task * share, minimum((task + 1) * share, rows)):
                    with when(
                        self.start[row // (planes * self.length) * self.length + row % self.length] == 0
                    ):
                        for lanes in vectors(width, y.arithmetic):
                            if lanes.mask is None:
                                (y + row * width + lanes.start).stream(
                                    lift(0, y.arithmetic, lanes.width), lift(True)
                                )
                            else:
                                (y + row * width)[lanes] = 0


class RowList(NamedTuple):
    """The rows to compute. If `numbers` is null, they are the first `size`."""

    numbers: Pointer
    size: Value

    @staticmethod
    def first(count: Value) -> "RowList":
        return RowList(Pointer(None, INT64), count)

    def at(self, index: Value) -> Value:
        return choose(self.numbers.present, lambda: self.numbers[index], lambda: index)


def window(numbers: Pointer, first: Value) -> tuple[Value, Pointer]:
    """A row, and from there the distances to the listed rows from the `first` on: up to `WINDOW` of them."""
    places = (numbers + first).where(numbers.present, constant_table(range(WINDOW), INT64))
    return select(numbers.present, 0, first), places


@subroutine
def count_set(flags: Pointer, size: Value) -> Value:
    count = Variable(0)
    for index in loop(size):
        count.value += (flags[index] != 0).to(INT64)
    return count.value
