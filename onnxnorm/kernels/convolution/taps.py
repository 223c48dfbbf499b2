"""Finds the stored weights of each feature: one channel of one part of the filter."""

from collections.abc import Iterator
from typing import NamedTuple

from ...jit import (
    FLOAT32,
    Pointer,
    Value,
    ceil_div,
    constant_table,
    lanes_of,
    loop,
    maximum,
    minimum,
    round_up,
    subroutine,
)
from ...ops.packing import PANEL
from ..products.panels import Panels
from .geometry import Cut
from .schemes import Grid, Scheme

BAND = 2
"""Rows of points whose weights are transformed together. They share arithmetic, and stay in cache."""
DEEPEST = 128
"""The most features that are asked for at once."""


class Filters(NamedTuple):
    w: Panels
    """Its rows are the channels of each tap."""
    channels: Value

    @property
    def padded(self) -> Value:
        """Each part has so many features."""
        return round_up(self.channels, lanes_of(FLOAT32))


class Run(NamedTuple):
    """Some consecutive channels of one part, for a panel of filters."""

    first: Value
    """Among the features that were asked for."""
    size: Value
    padded: Value
    starts: list[list[Pointer]]
    """Of each tap. One past the filter's end has zeros."""

    def at(self, offset: Value) -> Grid:
        return [[(start + offset).load(lanes_of(FLOAT32)) for start in row] for row in self.starts]


class Taps(NamedTuple):
    filters: Filters
    down: Cut
    across: Cut
    turn: tuple[Value, Value]
    """Which of a transposed convolution's plain ones it is."""

    def runs(
        self, schemes: tuple[Scheme, Scheme], first: Value, count: Value, column: Value
    ) -> Iterator[Run]:
        padded, channels, stop = self.filters.padded, self.filters.channels, first + count
        for part in loop(first // padded, ceil_div(stop, padded)):
            begin, end = maximum(first - part * padded, 0), minimum(stop - part * padded, padded)
            top, left = (
                part // self.across.parts * schemes[0].taps,
                part % self.across.parts * schemes[1].taps,
            )
            starts = [
                [self._start(top + y, left + x, begin, column) for x in range(schemes[1].taps)]
                for y in range(schemes[0].taps)
            ]
            yield Run(part * padded + begin - first, minimum(end, channels) - begin, end - begin, starts)

    def band(self, row: Value) -> Value:
        """The points of the one that starts there."""
        return minimum(self.down.points - row, BAND) * self.across.points

    def of_tap(self, tap: Value, feature: Value, column: Value) -> Pointer:
        """Where a feature's weights are, for one of its part's taps."""
        part, wide = feature // self.filters.padded, self.across.per_part
        top, left = part // self.across.parts * self.down.per_part, part % self.across.parts * wide
        return self._start(top + tap // wide, left + tap % wide, feature % self.filters.padded, column)

    def _start(self, row: Value, beside: Value, channel: Value, column: Value) -> Pointer:
        y, has_y = self.down.axis.stored_tap(row, self.turn[0])
        x, has_x = self.across.axis.stored_tap(beside, self.turn[1])
        start = self.filters.w.at(
            (y * self.across.axis.stored_taps + x) * self.filters.channels + channel, column
        )
        return start.where(has_y & has_x, Pointer(_zeros(), FLOAT32))


@subroutine
def _zeros() -> Value:
    return constant_table([0] * DEEPEST * PANEL, FLOAT32).address
