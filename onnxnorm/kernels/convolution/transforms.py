"""Applies a plan's transforms to a block's windows, to the weights and to the products."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from ...jit import (
    FLOAT32,
    Pointer,
    Value,
    cases,
    lanes_of,
    lift,
    loop,
    subroutine,
)
from ...ops.formats import Products
from ...ops.packing import PANEL
from ..products.block import Lines, Patch
from ..products.micro import MicroKernel, micro_kernel
from ..products.operands import Left
from ..products.panels import Panels
from .geometry import Span
from .schemes import Grid, Scheme, both_ways
from .taps import BAND, DEEPEST, Taps

_AHEAD = 2  # lines of each of the many streams that are written

STRIDE = DEEPEST + PANEL
"""Constant, so that one register addresses a tile. The odd line spreads the rows over the cache."""


def tile_of(products: Products) -> MicroKernel:
    """Two vectors wide, since a constant stride lets it have many rows."""
    kernel = micro_kernel(products)
    return kernel._replace(rows=kernel.rows * kernel.vectors // 2, vectors=2, deepest=DEEPEST)


class Sums(NamedTuple):
    """`[point, strip of a tile's width, tile, filter]`."""

    start: Pointer
    tiles: Value
    width: Value
    apart: Value

    def of(self, point: Value, column: Value) -> Lines:
        within = column & self.width - 1
        return Lines(self.start + point * self.apart + (column - within) * self.tiles + within, self.width)


class Spectra(NamedTuple):
    """`[layer of features, point, tile, feature]`. A feature is one channel of one part of the filter."""

    start: Pointer
    points: Value
    tiles: Value
    depth: Value
    """Of a layer."""

    @property
    def apart(self) -> Value:
        return self.tiles * STRIDE | PANEL

    def rows(self, feature: Value, point: Value) -> Left:
        return Left(self.at(feature) + point * self.apart, STRIDE)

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
            window = _load_grid(corner, below, beside, schemes[0].inputs, schemes[1].inputs)
            _store_each(
                out + tile * STRIDE,
                apart,
                both_ways(schemes[0].of_inputs, schemes[1].of_inputs, window),
            )


@subroutine
def transform_taps(
    schemes: tuple[Scheme, Scheme], row: Value, out: Panels, breadth: Value, taps: Taps, patch: Patch
) -> None:
    """For a band of points, from a `row` on. The patch has features for rows, and filters for columns."""
    (down, across), apart, lanes = schemes, breadth * lift(out.height), lanes_of(FLOAT32)
    for column in loop(0, patch.columns, PANEL):
        for run in taps.runs(schemes, patch.row, patch.rows, patch.column + column):
            own = out.at(run.first, column)
            for first in cases(row, range(0, down.points, BAND)):
                for place in loop(0, run.size * PANEL, lanes):
                    grid = both_ways(down.of_taps, across.of_taps, run.at(place))
                    _store_each(own + place, apart, grid[first : first + BAND], _AHEAD * PANEL)
            for place in loop(run.size * PANEL, run.padded * PANEL, lanes):
                for point in loop(taps.band(row)):
                    (own + place + point * apart).store(0, lanes)


@subroutine
def transform_products(
    schemes: tuple[Scheme, Scheme],
    pixels: Lines,
    sums: Lines,
    apart: Value,
    down: Span,
    across: Span,
) -> None:
    """`sums` has a line for each tile, and the points are so far `apart`."""
    lanes, height, width = lanes_of(FLOAT32), schemes[0].points, schemes[1].points
    beside = across.cut.axis.spread * lanes
    for tile, top, left in _tiles(down, across):
        products = _load_grid(sums.at(tile), width * apart, apart, height, width)
        for index, row in enumerate(both_ways(schemes[0].of_products, schemes[1].of_products, products)):
            start = pixels.at((top + index * down.cut.phases) * down.cut.axis.spread) + left * beside
            _store_each(start, across.cut.phases * beside, [row])


def _load_grid(corner: Pointer, below: Value, beside: Value, height: int, width: int) -> Grid:
    rows = [(corner + row * below).opaque() for row in range(height)]
    return [[(row + column * beside).load(lanes_of(FLOAT32)) for column in range(width)] for row in rows]


def _store_each(start: Pointer, step: Value, grid: Grid, ahead: int = 0) -> None:
    for value in chain.from_iterable(grid):
        start.store(value)
        if ahead:
            (start + ahead).prefetch(level=1)
        start = (start + step).opaque()  # or each place would get a counter of its own, and spill
