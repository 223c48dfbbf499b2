"""For each block of tiles: transform the windows, multiply at each point, and transform back.

The weights are transformed anew for each block. That costs as much as a few more tiles, and no memory.
"""

from functools import partial, reduce
from itertools import accumulate
from operator import add

from ...jit import (
    FLOAT32,
    INT64,
    Pointer,
    Value,
    Variable,
    cases,
    ceil_div,
    lanes_of,
    leave,
    lift,
    loop,
    loop_while,
    maximum,
    minimum,
    parallel,
    round_up,
    select,
    stack,
    when,
)
from ...ops.packing import PANEL
from ..products.block import Lines, Patch
from ..resources import TASK_WORK, Resources
from .geometry import LONG, Axis, Span, Tiling, flattened
from .integers import RoundedSpectra, repays_rounding
from .planes import Activation, Result, read_block, write_block
from .products import SHALLOW, TOGETHER, are_few, breadth, multiply_strip
from .schemes import IN_SQUARES, PLANS
from .taps import DEEPEST, Filters, Taps
from .transforms import Spectra, transform_inputs, transform_products

FEW_BLOCKS = 8  # with fewer, the threads share each
_LAYER = 64  # features whose weights are transformed at a time, for 36 points


def convolve(
    resources: Resources,
    x: Pointer,
    samples: Value,
    axes: tuple[Axis, Axis],
    before: Activation,
    filters: Filters,
    result: Result,
    may_round: bool,
) -> None:
    """Neither X nor Y is empty."""
    count, strips = filters.w.columns, ceil_div(filters.w.columns, breadth())
    tiling = Tiling.of(*flattened(*axes), is_narrow=strips == 1)
    is_short = (axes[0].size == 1) & (axes[1].length < LONG)
    padded, blocks = filters.padded, samples * tiling.blocks
    features = tiling.down.parts * tiling.across.parts * padded
    x_plane, y_plane = axes[0].size * axes[1].size, axes[0].length * axes[1].length
    is_large = samples * maximum(y_plane, 16) * filters.w.height * count >= 8 * TASK_WORK
    # Threads that share a block each transform it: reading another core's would take longer.
    helpers = select(is_large & (blocks < FEW_BLOCKS), strips, 1)
    claimed = resources.allocate(INT64, blocks)
    claimed.clear(blocks)

    def is_left(strip: Variable) -> Value:
        return strip.value < strips

    for task in parallel(resources.pool, blocks * helpers, is_large):
        block = task // helpers
        strip = Variable((claimed + block).fetch_add(1))
        with when(~is_left(strip)):
            leave()
        sample, (down, across) = block // tiling.blocks, tiling.block(block % tiling.blocks)
        tiles = down.tiles * across.tiles
        rounds = repays_rounding(tiling.plan, tiles, features, count) & ~is_short & may_round
        spectra = _spectra_for(tiling, tiles, features, rounds)
        size = ceil_div(features, spectra.depth) * spectra.points * spectra.apart
        words = select(rounds, RoundedSpectra(spectra.start, spectra).size(features), 0) if may_round else 0
        with resources.borrow(FLOAT32, size + words) as room:
            spectra = spectra._replace(start=room)
            room.clear(select(spectra.tiles > tiles, size, 0))
            _read_windows(
                resources,
                tiling.plan,
                spectra,
                x + sample * filters.channels * x_plane,
                filters,
                (down, across),
                before,
            )
            rounded = (
                RoundedSpectra((room + size).where(rounds, Pointer(None)), spectra) if may_round else None
            )
            if rounded is not None:
                with when(rounds):
                    rounded.fill(features)
            with loop_while(partial(is_left, strip)):
                first = strip.value * breadth()
                area = Patch(lift(0), features, first, minimum(count - first, breadth()))
                own = result.after((sample * count + first) * y_plane)
                _strip(resources, tiling.plan, spectra, rounded, filters, area, (down, across), own)
                strip.value = (claimed + block).fetch_add(1)


def _spectra_for(tiling: Tiling, tiles: Value, features: Value, rounds: Value) -> Spectra:
    """Without their memory."""
    deepest = select((tiling.plan == IN_SQUARES) & ~rounds, _LAYER, DEEPEST)
    even, is_few = (
        round_up(ceil_div(features, ceil_div(features, deepest)), PANEL),
        are_few(tiling.plan, tiles),
    )
    rows = select(is_few, round_up(tiles, TOGETHER), tiles)
    return Spectra(Pointer(None, FLOAT32), tiling.points, rows, select(is_few, SHALLOW, even))


def _read_windows(
    resources: Resources,
    plan: Value,
    spectra: Spectra,
    x: Pointer,
    filters: Filters,
    spans: tuple[Span, Span],
    before: Activation,
) -> None:
    """Those of one block, a vector of channels at a time."""
    (down, across), lanes = spans, lanes_of(FLOAT32)
    plane, stride = (
        down.cut.axis.size * across.cut.axis.size,
        (across.cut.reach(across.groups) + lanes) * lanes,
    )
    with resources.borrow(FLOAT32, down.cut.reach(down.groups) * stride) as start:
        for first in loop(0, filters.channels, lanes):
            pixels = Lines(start, stride)
            read_block(
                pixels, x + first * plane, minimum(filters.channels - first, lanes), down, across, before
            )
            for chosen in cases(plan, range(len(PLANS))):
                transform_inputs(PLANS[chosen], spectra, first, filters.padded, pixels, down, across)


def _strip(
    resources: Resources,
    plan: Value,
    spectra: Spectra,
    rounded: RoundedSpectra | None,
    filters: Filters,
    area: Patch,
    spans: tuple[Span, Span],
    result: Result,
) -> None:
    """The area's filters over one block."""
    (down, across), lanes = spans, lanes_of(FLOAT32)
    size, turns = down.extent * across.extent, down.cut.axis.spread * across.cut.axis.spread
    apart, line = spectra.tiles * breadth() + PANEL, round_up(across.extent, lanes)
    sizes = [
        spectra.points * breadth() * (spectra.depth + 1) * (1 if rounded is None else 2),
        spectra.points * apart,
        size * select(turns > 1, breadth(), lanes),
        line * lanes,
    ]
    with resources.borrow(FLOAT32, reduce(add, sizes)) as room:
        weights, sums, pixels, lines = accumulate(sizes[:-1], add, initial=room)
        for number in loop(turns):
            turn = number // across.cut.axis.spread, number % across.cut.axis.spread
            multiply_strip(
                plan,
                Lines(sums, apart),
                spectra,
                rounded,
                Taps(filters, down.cut, across.cut, turn),
                area,
                weights,
            )
            for column in loop(0, area.columns, lanes):
                channels, bias = minimum(area.columns - column, lanes), stack(FLOAT32, lanes)
                bias.store(0, lanes)
                for channel in loop(select(filters.bias.present, channels, 0)):
                    bias[channel] = filters.bias[area.column + column + channel]
                block = Lines(pixels + select(turns > 1, column * size, 0), across.extent * lanes)
                shifted = block._replace(start=block.at(turn[0]) + turn[1] * lanes)
                for chosen in cases(plan, range(len(PLANS))):
                    transform_products(
                        PLANS[chosen], shifted, Lines(sums + column, apart), breadth(), bias, down, across
                    )
                with when(number == turns - 1):
                    planes = result.after(column * down.cut.axis.length * across.cut.axis.length)
                    write_block(planes, block, Lines(lines, line), channels, down, across)
