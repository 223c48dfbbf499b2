"""The products at each point, for one block of tiles and one strip of filters."""

from collections.abc import Callable
from functools import partial
from itertools import chain, product
from typing import NamedTuple

from ...jit import (
    FLOAT32,
    INT64,
    Pointer,
    Value,
    Variable,
    cases,
    ceil_div,
    lanes_of,
    lift,
    loop,
    minimum,
    select,
    subroutine,
    whole_vectors,
)
from ...ops.formats import Products
from ...ops.packing import PANEL
from ..products.block import Lines, Patch, Rows, multiply
from ..products.micro import micro_kernel
from ..products.operands import Outlet
from ..products.panels import Panels
from ..products.weights import Packed
from .geometry import MOST_TILES
from .integers import RoundedSpectra, rounded_weights
from .schemes import IN_SQUARES, PLANS, SQUARE, Scheme
from .taps import Run, Taps
from .transforms import Spectra, transform_taps

SHALLOW = 32  # features in a layer of few tiles, whose weights then stay in the first-level cache
TOGETHER = 4  # tiles, whose sums are kept in registers
_FEW_TILES = 8
_LEAST_BREADTH = 32
_STREAMED_TILES = 32  # fewer go by faster than memory brings their weights


def breadth() -> int:
    """Of a strip, in filters."""
    return max(micro_kernel("floats").width, _LEAST_BREADTH)


def are_few(plan: Value, tiles: Value) -> Value:
    """Then storing the transformed weights would cost more than transforming them for each few tiles."""
    return (plan == IN_SQUARES) & (tiles <= _FEW_TILES) & _has_registers()


def _has_registers() -> bool:
    kernel = micro_kernel("floats")
    return kernel.rows * kernel.vectors >= SQUARE.points * TOGETHER


def multiply_strip(
    plan: Value,
    sums: Lines,
    spectra: Spectra,
    rounded: RoundedSpectra | None,
    taps: Taps,
    area: Patch,
    room: Pointer,
) -> None:
    """`sums` has a line for each point. The area's rows are features. `room` is for a layer's weights."""

    def in_floats(layer: Patch) -> Packed:
        turned = Panels(room, spectra.depth + 1, spectra.points * breadth())
        for chosen in cases(plan, range(len(PLANS))):
            transform_taps(PLANS[chosen], turned, lift(breadth()), taps, layer)
        return Packed(turned, layer.rows)

    ways = {0: partial(_in_layers, "floats", in_floats, lambda layer, point: spectra.rows(layer.row, point))}
    choice = are_few(plan, spectra.tiles).to(INT64)
    if _has_registers():
        ways[1] = partial(_in_registers, PLANS[IN_SQUARES])
    if rounded is not None:
        weights = partial(rounded_weights, plan, room, spectra, breadth(), taps)
        ways[2] = partial(
            _in_layers, "int15", weights, lambda layer, point: rounded.rows(layer.row, layer.rows, point)
        )
        choice = select(rounded.start.present, 2, choice)
    for chosen in cases(choice, ways):
        ways[chosen](sums, spectra, taps, area)


def _in_layers(
    products: Products,
    weights: Callable[[Patch], Packed],
    windows: Callable[[Patch, Value], Rows],
    sums: Lines,
    spectra: Spectra,
    taps: Taps,
    area: Patch,
) -> None:
    w, steps = taps.filters.w, ceil_div(area.rows, spectra.depth) * spectra.points
    # The next strip's weights are fetched between the products, while memory would be idle.
    coming, pace = Variable(0), ceil_div(w.height * (breadth() // PANEL), steps) * PANEL
    for feature in loop(0, area.rows, spectra.depth):
        layer = area._replace(row=feature, rows=minimum(area.rows - feature, spectra.depth))
        turned = weights(layer)
        for point in loop(spectra.points):
            for offset in loop(select(spectra.tiles < _STREAMED_TILES, pace, 0) // PANEL):
                (w.at(0, area.column + breadth()) + coming.value + offset * PANEL).prefetch()
            coming.value += pace
            out = _Sums(Lines(sums.at(point), lift(breadth())), point * breadth(), feature > 0)
            own = Patch(lift(0), spectra.tiles, point * breadth(), area.columns)
            multiply(micro_kernel(products), windows(layer, point), turned, out, own, MOST_TILES)


class _Sums(NamedTuple):
    """The epilogue that writes, or `adds` to, one point's sums. Its columns count from `origin`."""

    out: Lines
    origin: Value
    adds: Value

    def outlet(self, patch: Patch) -> Outlet:
        y = self.out.start + (patch.column - self.origin)
        return Outlet(y, self.out.stride, lift(True), residual=y.where(self.adds, Pointer(None)))

    def write(self, patch: Patch, sums: Lines) -> None:
        out = Lines(self.outlet(patch).y, self.out.stride)
        for row in loop(patch.rows):
            for lanes in whole_vectors(patch.columns, FLOAT32):
                out.at(row)[lanes] = sums.at(row)[lanes] + select(self.adds, out.at(row)[lanes], 0)


@subroutine
def _in_registers(
    schemes: tuple[Scheme, Scheme], sums: Lines, spectra: Spectra, taps: Taps, area: Patch
) -> None:
    """It runs over to whole groups of tiles."""
    sums.start.clear(spectra.points * sums.stride)
    for column in loop(0, area.columns, lanes_of(FLOAT32)):
        for feature in loop(0, area.rows, SHALLOW):
            for run in taps.runs(
                schemes, feature, minimum(area.rows - feature, SHALLOW), area.column + column
            ):
                windows = spectra.at(feature) + run.first
                for tile in loop(0, spectra.tiles, TOGETHER):
                    out = sums._replace(start=sums.start + tile * breadth() + column)
                    for row in range(schemes[0].points):
                        own = Lines(windows + tile * (SHALLOW | PANEL), spectra.apart)
                        _row_of_points(schemes, row, out, own, run)


def _row_of_points(schemes: tuple[Scheme, Scheme], row: int, sums: Lines, windows: Lines, run: Run) -> None:
    (down, across), lanes = schemes, lanes_of(FLOAT32)
    points = range(row * across.points, (row + 1) * across.points)
    places = {
        (point, tile): sums.at(point) + tile * breadth() for point, tile in product(points, range(TOGETHER))
    }
    totals = {cell: Variable(place.load(lanes)) for cell, place in places.items()}
    starts = [windows.at(point).opaque() for point in points]
    for channel in loop(run.size):
        for start in list(chain.from_iterable(run.starts))[row :: down.points]:
            (start + (channel + SHALLOW) * PANEL).prefetch()
        weights = across.of_taps([down.of_taps(column)[row] for column in zip(*run.at(channel), strict=True)])
        for point, start, weight in zip(points, starts, weights, strict=True):
            for tile in range(TOGETHER):
                totals[point, tile].value += weight * start[channel + tile * (SHALLOW | PANEL)]
    for cell, place in places.items():
        place.store(totals[cell].value)
