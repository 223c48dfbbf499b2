"""Applies a plan's transforms to a block's windows, to the weights and to the products."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from ...jit import (
    FLOAT32,
    Pointer,
    Value,
    lanes_of,
    lift,
    loop,
    subroutine,
)
from ...ops.packing import PANEL
from ..products.block import Lines, Patch
from ..products.panels import Panels
from .geometry import Span
from .schemes import Grid, Scheme, both_ways
from .taps import Taps


class Spectra(NamedTuple):
    """`[layer of features, point, tile, feature]`. A feature is one channel of one part of the filter."""

    start: Pointer
    points: Value
    tiles: Value
    depth: Value
    """Of a layer."""

    @property
    def stride(self) -> Value:
        return self.depth | PANEL  # an odd number of lines spreads the rows over the cache

    @property
    def apart(self) -> Value:
        return self.tiles * self.stride | PANEL

    def rows(self, feature: Value, point: Value) -> Lines:
        return Lines(self.at(feature) + point * self.apart, self.stride)

    def at(self, feature: Value) -> Pointer:
        return self.start + feature // self.depth * self.points * self.apart + feature % self.depth


def _tiles(down: Span, across: Span) -> Iterator[tuple[Value, Value, Value]]:
    """Each one's number, and the row and column of its first output."""
    for row in loop(down.tiles):
        top = down.cut.first_output(row)
        for column in loop(across.tiles):
            yield row * across.tiles + column, top, across.cut.first_output(column)


@subroutine
def transform_inputs(
    schemes: tuple[Scheme, Scheme],
    spectra: Spectra,
    first: Value,
    padded: Value,
    pixels: Lines,
    down: Span,
    across: Span,
) -> None:
    lanes, rows, columns = lanes_of(FLOAT32), down.cut.axis, across.cut.axis
    below, beside, apart = rows.dilation * pixels.stride, columns.dilation * lanes, spectra.apart
    for part in loop(down.cut.parts * across.cut.parts):
        origin = (
            pixels.start
            + part // across.cut.parts * schemes[0].taps * below
            + part % across.cut.parts * schemes[1].taps * beside
        )
        out = spectra.at(part * padded + first)
        for tile, top, left in _tiles(down, across):
            corner = origin + top * rows.stride * pixels.stride + left * columns.stride * lanes
            window = _load_grid(corner, below, beside, schemes[0].points, schemes[1].points)
            _store_each(
                out + tile * spectra.stride,
                apart,
                both_ways(schemes[0].of_inputs, schemes[1].of_inputs, window),
            )


@subroutine
def transform_taps(
    schemes: tuple[Scheme, Scheme], out: Panels, breadth: Value, taps: Taps, patch: Patch
) -> None:
    """The patch has features for rows, and filters for columns."""
    apart = breadth * lift(out.height)
    for column in loop(0, patch.columns, lanes_of(FLOAT32)):
        for run in taps.runs(schemes, patch.row, patch.rows, patch.column + column):
            own = out.at(run.first, column)
            for channel in loop(run.size):
                for start in chain.from_iterable(run.starts):
                    (start + (channel + patch.rows) * PANEL).prefetch()
                _store_each(
                    own + channel * PANEL,
                    apart,
                    both_ways(schemes[0].of_taps, schemes[1].of_taps, run.at(channel)),
                )
            for channel in loop(run.size, run.padded):
                for point in loop(schemes[0].points * schemes[1].points):
                    (own + channel * PANEL + point * apart).store(0, lanes_of(FLOAT32))


@subroutine
def transform_products(
    schemes: tuple[Scheme, Scheme],
    pixels: Lines,
    sums: Lines,
    breadth: int,
    bias: Pointer,
    down: Span,
    across: Span,
) -> None:
    """`sums` has a line for each point."""
    lanes, height, width = lanes_of(FLOAT32), schemes[0].points, schemes[1].points
    beside = across.cut.axis.spread * lanes
    for tile, top, left in _tiles(down, across):
        products = _load_grid(sums.start + tile * breadth, width * sums.stride, sums.stride, height, width)
        for index, row in enumerate(both_ways(schemes[0].of_products, schemes[1].of_products, products)):
            start = pixels.at((top + index * down.cut.phases) * down.cut.axis.spread) + left * beside
            _store_each(start, across.cut.phases * beside, [[value + bias.load(lanes) for value in row]])


def _load_grid(corner: Pointer, below: Value, beside: Value, height: int, width: int) -> Grid:
    rows = [(corner + row * below).opaque() for row in range(height)]
    return [[(row + column * beside).load(lanes_of(FLOAT32)) for column in range(width)] for row in rows]


def _store_each(start: Pointer, step: Value, grid: Grid) -> None:
    for value in chain.from_iterable(grid):
        start.store(value)
        start = (start + step).opaque()  # or each place would get a counter of its own, and spill
