"""The products at each point, for one block of tiles and one strip of filters."""

from collections.abc import Callable
from functools import partial
from itertools import chain, product

from ...jit import (
    CACHE_LINE,
    FLOAT32,
    INT8,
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
)
from ...ops.packing import PANEL
from ..products.block import Lines, Patch
from ..products.micro import MicroKernel, micro_kernel
from ..products.operands import Left, Prefetch
from ..products.panels import Panels
from ..products.sweep import sweep
from ..products.weights import Packed
from .integers import RoundedSpectra, rounded_weights
from .schemes import IN_SQUARES, PLANS, SQUARE, Scheme
from .taps import BAND, Run, Taps
from .transforms import STRIDE, Spectra, Sums, tile_of, transform_taps

BREADTH = 32  # filters in a strip
SHALLOW = 32  # features in a layer of few tiles, whose weights then stay in the first-level cache
TOGETHER = 4  # tiles, whose sums are kept in registers
_FEW_TILES = 8


def room_for_weights(spectra: Spectra) -> Value:
    """Those of one layer, at a band of points."""
    return BAND * max(across.points for _, across in PLANS) * BREADTH * (spectra.depth + 4)


def are_few(plan: Value, tiles: Value) -> Value:
    """Then storing the transformed weights would cost more than transforming them for each few tiles."""
    return (plan == IN_SQUARES) & (tiles <= _FEW_TILES) & _has_registers()


def _has_registers() -> bool:
    kernel = micro_kernel("floats")
    return kernel.rows * kernel.vectors >= SQUARE.points * TOGETHER


def multiply_strip(
    plan: Value,
    sums: Sums,
    spectra: Spectra,
    rounded: RoundedSpectra | None,
    taps: Taps,
    area: Patch,
    room: Pointer,
) -> None:
    """The area's rows are features. `room` is for a layer's weights."""

    def in_floats(layer: Patch, row: Value) -> Packed:
        turned = Panels(room, spectra.depth + 1, taps.band(row) * BREADTH)
        for chosen in cases(plan, range(len(PLANS))):
            transform_taps(PLANS[chosen], row, turned, lift(BREADTH), taps, layer)
        return Packed(turned, layer.rows)

    ways = {
        0: partial(
            _in_layers, tile_of("floats"), in_floats, lambda layer, point: spectra.rows(layer.row, point)
        )
    }
    choice = are_few(plan, spectra.tiles).to(INT64)
    if _has_registers():
        ways[1] = partial(_in_registers, PLANS[IN_SQUARES])
    if rounded is not None:
        weights = partial(rounded_weights, plan, room, spectra.depth, BREADTH, taps)
        ways[2] = partial(
            _in_layers,
            tile_of("int15"),
            weights,
            lambda layer, point: rounded.rows(layer.row, layer.rows, point).block(lift(0), lift(0)),
        )
        choice = select(rounded.start.present, 2, choice)
    for chosen in cases(choice, ways):
        ways[chosen](sums, spectra, taps, area)


def _in_layers(
    kernel: MicroKernel,
    weights: Callable[[Patch, Value], Packed],
    windows: Callable[[Patch, Value], Left],
    sums: Sums,
    spectra: Spectra,
    taps: Taps,
    area: Patch,
) -> None:
    """A layer is one block of each product. Meanwhile the next one's weights come from memory."""
    count = taps.down.per_part * taps.across.per_part
    shares = spectra.points // count  # products that fetch each tap
    pace = ceil_div(lift(CACHE_LINE * kernel.per_word), shares * ceil_div(spectra.tiles, kernel.rows))
    for feature in loop(0, area.rows, spectra.depth):
        layer = area._replace(row=feature, rows=minimum(area.rows - feature, spectra.depth))
        goes_on = feature + spectra.depth < area.rows
        coming = select(goes_on, feature + spectra.depth, 0), area.column + select(goes_on, 0, BREADTH)
        for row in loop(0, taps.down.points, BAND):
            turned = weights(layer, row)
            for index in loop(taps.band(row)):
                point = row * taps.across.points + index
                left = windows(layer, point)
                tap = taps.of_tap(minimum(point // shares, count - 1), *coming)
                ahead = taps.filters.w._replace(start=tap + point % shares * spectra.depth // shares * PANEL)
                for column in loop(0, area.columns, kernel.width):
                    columns = minimum(area.columns - column, kernel.width)
                    right = turned.strip(
                        kernel, Patch(lift(0), layer.rows, index * BREADTH + column, columns)
                    )
                    panels = (ahead.at(0, column + it & -PANEL) for it in range(0, kernel.width, PANEL))
                    prefetch = Prefetch(tuple(panel.view(INT8) for panel in panels), pace)
                    out = sums.of(point, column).start
                    sweep(kernel, spectra.tiles, left, right, prefetch, lift(True), out, feature > 0, None)


@subroutine
def _in_registers(
    schemes: tuple[Scheme, Scheme], sums: Sums, spectra: Spectra, taps: Taps, area: Patch
) -> None:
    """It runs over to whole groups of tiles."""
    sums.start.clear(spectra.points * sums.apart)
    for column in loop(0, area.columns, lanes_of(FLOAT32)):
        for feature in loop(0, area.rows, SHALLOW):
            for run in taps.runs(
                schemes, feature, minimum(area.rows - feature, SHALLOW), area.column + column
            ):
                windows = spectra.at(feature) + run.first
                for tile in loop(0, spectra.tiles, TOGETHER):
                    out = Lines(sums.of(lift(0), column).at(tile), sums.apart)
                    for row in range(schemes[0].points):
                        own = Lines(windows + tile * STRIDE, spectra.apart)
                        _row_of_points(schemes, row, out, own, run)


def _row_of_points(schemes: tuple[Scheme, Scheme], row: int, sums: Lines, windows: Lines, run: Run) -> None:
    (down, across), lanes = schemes, lanes_of(FLOAT32)
    points = range(row * across.points, (row + 1) * across.points)
    places = {
        (point, tile): sums.at(point) + tile * tile_of("floats").width
        for point, tile in product(points, range(TOGETHER))
    }
    totals = {cell: Variable(place.load(lanes)) for cell, place in places.items()}
    starts = [windows.at(point).opaque() for point in points]
    for channel in loop(run.size):
        for start in list(chain.from_iterable(run.starts))[row :: down.points]:
            (start + (channel + SHALLOW) * PANEL).prefetch()
        weights = across.of_taps(
            [down.of_taps(column)[row] for column in zip(*run.at(channel * PANEL), strict=True)]
        )
        for point, start, weight in zip(points, starts, weights, strict=True):
            for tile in range(TOGETHER):
                totals[point, tile].value += weight * start[channel + tile * STRIDE]
    for cell, place in places.items():
        place.store(totals[cell].value)
