"""For a block of tiles: transform the windows, multiply at each point, and transform back.

The weights are transformed anew for each block. That costs as much as a few more tiles, and no memory.
"""

from collections.abc import Iterator
from functools import partial

from ...jit import (
    FLOAT32,
    Pointer,
    Value,
    cases,
    ceil_div,
    clamp,
    lanes_of,
    lift,
    loop,
    minimum,
    round_up,
    select,
    when,
)
from ...ops.packing import PANEL
from ..products.block import Lines, Patch
from ..resources import Resources, borrow_each
from .convolve import Job, Method, Strip
from .geometry import LONG, Span, Tiling
from .images import line_size, read_block, write_run
from .integers import RoundedSpectra, repays_rounding
from .products import BREADTH, SHALLOW, TOGETHER, are_few, multiply_strip, room_for_weights
from .schemes import PLANS
from .taps import DEEPEST, Taps
from .transforms import STRIDE, Spectra, Sums, tile_of, transform_inputs, transform_products

_ROUNDED_TOGETHER = 16  # tiles
_SPARE = 24  # rows, which the tallest tile may read past the last


def winograd_sums(tiling: Tiling, may_round: bool) -> Method:
    return Method(partial(_prepare, tiling, may_round), BREADTH)


def _prepare(
    tiling: Tiling, may_round: bool, resources: Resources, job: Job, down: Span, across: Span
) -> Iterator[Strip]:
    tiles, features = down.tiles * across.tiles, down.cut.parts * across.cut.parts * job.stored.padded
    is_short = (job.axes[0].size == 1) & (job.axes[1].length < LONG)
    rounds = repays_rounding(tiling.plan, tiles, features, job.filters) & ~is_short & may_round
    spectra = _spectra_for(tiling, tiles, features)
    # Floats that are only there to be rounded take turns in a buffer that stays in cache.
    in_group = down.cut.phases * across.tiles
    height = select(rounds, clamp(_ROUNDED_TOGETHER // in_group, 1, down.groups), down.groups)
    band = spectra._replace(tiles=select(rounds, height * in_group, spectra.tiles))
    size = ceil_div(features, band.depth) * band.points * band.apart
    words = select(rounds, RoundedSpectra(spectra.start, spectra).size(features), 0) if may_round else lift(0)
    with borrow_each(resources, FLOAT32, (size + _SPARE * STRIDE, words)) as (floats, integers):
        spectra, band = spectra._replace(start=floats), band._replace(start=floats)
        floats.clear(select(spectra.tiles > tiles, size, 0))
        rounded = RoundedSpectra(integers.where(rounds, Pointer(None)), spectra) if may_round else None
        for first in loop(0, down.groups, height):
            rows = down._replace(first=down.first + first, groups=minimum(down.groups - first, height))
            _read_windows(resources, tiling.plan, band, job, rows, across)
            if rounded is not None:
                with when(rounds):
                    rounded.fill(band, features, first * in_group, rows.groups * in_group)
        yield lambda first, count: _strip(
            resources, tiling, spectra, rounded, job, Patch(lift(0), features, first, count), (down, across)
        )


def _spectra_for(tiling: Tiling, tiles: Value, features: Value) -> Spectra:
    """Without their memory."""
    layers, is_few = ceil_div(features, DEEPEST), are_few(tiling.plan, tiles)
    depth = select(is_few, SHALLOW, round_up(ceil_div(features, layers), PANEL))
    return Spectra(
        Pointer(None, FLOAT32), tiling.points, select(is_few, round_up(tiles, TOGETHER), tiles), depth
    )


def _read_windows(
    resources: Resources, plan: Value, spectra: Spectra, job: Job, down: Span, across: Span
) -> None:
    """A vector of channels at a time."""
    lanes = lift(lanes_of(FLOAT32))
    line = line_size(across, lanes)
    with resources.borrow(FLOAT32, down.reach * line) as start:
        for first in loop(0, job.channels, lanes):
            pixels, x = Lines(start, line), job.x.after(first * job.x.channel)
            count, before = minimum(job.channels - first, lanes), job.before.from_channel(first)
            read_block(pixels, lanes, x, count, down, across, before)
            for chosen in cases(plan, range(len(PLANS))):
                transform_inputs(PLANS[chosen], spectra, first, job.stored.padded, pixels, down, across)


def _strip(
    resources: Resources,
    tiling: Tiling,
    spectra: Spectra,
    rounded: RoundedSpectra | None,
    job: Job,
    area: Patch,
    spans: tuple[Span, Span],
) -> None:
    """The area's filters over one block."""
    (down, across), lanes = spans, lanes_of(FLOAT32)
    size, turns = down.extent * across.extent, down.cut.axis.spread * across.cut.axis.spread
    apart = spectra.tiles * BREADTH + PANEL
    sizes = (
        room_for_weights(spectra),
        spectra.points * apart + _SPARE * BREADTH,
        size * select(turns > 1, BREADTH, lanes),
    )
    with borrow_each(resources, FLOAT32, sizes) as (weights, room, pixels):
        width = lift(tile_of("floats").width)
        if rounded is not None:
            width = select(rounded.start.present, tile_of("int15").width, width)
        sums = Sums(room, spectra.tiles, width, apart)
        for number in loop(turns):
            turn = number // across.cut.axis.spread, number % across.cut.axis.spread
            taps = Taps(job.stored, down.cut, across.cut, turn)
            multiply_strip(tiling.plan, sums, spectra, rounded, taps, area, weights)
            for column in loop(0, area.columns, lanes):
                block = Lines(pixels + select(turns > 1, column * size, 0), across.extent * lanes)
                shifted = block._replace(start=block.at(turn[0]) + turn[1] * lanes)
                for chosen in cases(tiling.plan, range(len(PLANS))):
                    transform_products(PLANS[chosen], shifted, sums.of(lift(0), column), apart, *spans)
                with when(number == turns - 1):
                    _write(job, block, area.column + column, minimum(area.columns - column, lanes), *spans)


def _write(job: Job, block: Lines, channel: Value, channels: Value, down: Span, across: Span) -> None:
    (above, rows, top), (before, count, left) = down.kept(), across.kept()
    lanes, width = lanes_of(FLOAT32), across.cut.axis.length
    for row in loop(rows):
        run = Lines(block.at(above + row) + before * lanes, lift(lanes))
        write_run(job.result, run, Patch((top + row) * width + left, count, channel, channels), width)
