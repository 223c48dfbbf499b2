"""How a convolution is cut into tiles, and those into blocks. The cuts depend on the shapes alone."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ...jit import (
    FLOAT64,
    INT64,
    Value,
    Variable,
    ceil_div,
    choose,
    constant_table,
    lift,
    loop,
    maximum,
    minimum,
    select,
)
from .schemes import MANY_POINTS, PLANS, Scheme

BLOCK_TILES = 112  # they share one transform of the weights
MOST_TILES = 224  # for the direct sum, whose tiles are single pixels
BLOCK_WIDTH = 128  # pixels, unless the image has no more rows
_MOST_PHASES = 16
_FEWEST_TO_HALVE = 48  # tiles
_WEIGHTS_COST = 4  # transforming them takes as long as so many more tiles,
_WINDOWS_COST = 6  # and the other two transforms as so many more features and filters
LONG = 1024  # outputs. Shorter signals come early in a model, where errors have room to grow


class Axis(NamedTuple):
    """Of the image, with its attributes."""

    size: Value
    outputs: Value
    taps: Value
    stride: Value
    dilation: Value
    pad: Value
    """At its start."""
    stored_taps: Value
    first_tap: Value
    tap_step: Value
    """Where its taps are among the stored ones."""
    spread: Value
    """A transposed convolution is so many plain ones, whose outputs take turns."""
    crop: Value
    length: Value
    """Of Y, after that many are cut from its start."""

    @staticmethod
    def plain(size: Value, taps: Value, stride: Value, dilation: Value, pad: Value, length: Value) -> "Axis":
        return Axis(
            size, length, taps, stride, dilation, pad, taps, lift(0), lift(1), lift(1), lift(0), length
        )

    @staticmethod
    def transposed(size: Value, taps: Value, stride: Value, pad: Value, length: Value) -> "Axis":
        own, one = ceil_div(taps, stride), lift(1)
        outputs = ceil_div(length + pad, stride)
        return Axis(
            size, outputs, own, one, one, own - 1, taps, (own - 1) * stride, -stride, stride, pad, length
        )

    def where(self, condition: Value, otherwise: "Axis") -> "Axis":
        return Axis._make(select(condition, *pair) for pair in zip(self, otherwise, strict=True))

    def stored_tap(self, tap: Value, turn: Value) -> tuple[Value, Value]:
        """Its index, and whether there is one."""
        index = self.first_tap + tap * self.tap_step + turn
        return index, (tap < self.taps) & (index < self.stored_taps)


def flattened(down: Axis, across: Axis) -> tuple[Axis, Axis]:
    """If each output reads only its own pixel, the image is one row, and so has fewer partial vectors."""
    one, pixels = lift(1), down.size * across.size
    is_pointwise = lift(True)
    for axis in (down, across):
        is_pointwise &= (
            (axis.stored_taps * axis.stride * axis.spread == 1)
            & (axis.pad + axis.crop == 0)
            & (axis.length == axis.size)
        )
    flat = (Axis.plain(size, one, one, one, lift(0), size) for size in (one, pixels))
    return next(flat).where(is_pointwise, down), next(flat).where(is_pointwise, across)


class Cut(NamedTuple):
    """An axis in tiles. A dilation interleaves independent tiles, its *phases*, into a group."""

    axis: Axis
    per_tile: Value
    """Outputs."""
    per_part: Value
    """Taps. A longer filter is a sum of parts."""
    points: Value
    stride: Value
    """That its scheme is made for."""

    @staticmethod
    def of(axis: Axis, schemes: Sequence[Scheme], chosen: Value) -> "Cut":
        sizes = zip(*((it.outputs, it.taps, it.points, it.stride) for it in schemes), strict=True)
        return Cut(axis, *(constant_table(each, INT64)[chosen] for each in sizes))

    @property
    def fits(self) -> Value:
        stride, dilation = self.axis.stride, self.axis.dilation
        return (self.points == 1) | ((stride == self.stride) & (minimum(stride, dilation) == 1))

    @property
    def tiles(self) -> Value:
        return self.groups * self.phases

    @property
    def phases(self) -> Value:
        return select(self.per_tile > 1, self.axis.dilation, 1)

    @property
    def per_group(self) -> Value:
        return self.per_tile * self.phases

    @property
    def groups(self) -> Value:
        return ceil_div(self.axis.outputs, self.per_group)

    @property
    def parts(self) -> Value:
        return ceil_div(self.axis.taps, self.per_part)

    def first_output(self, tile: Value) -> Value:
        return choose(
            self.phases == 1,
            lambda: tile * self.per_tile,
            lambda: tile // self.phases * self.per_group + tile % self.phases,
        )


class Span(NamedTuple):
    """A block along one axis."""

    cut: Cut
    first: Value
    groups: Value

    @property
    def tiles(self) -> Value:
        return self.groups * self.cut.phases

    @property
    def start(self) -> Value:
        """Its first output."""
        return self.first * self.cut.per_group

    @property
    def origin(self) -> Value:
        """Its first input, which may lie in the padding."""
        return self.start * self.cut.axis.stride - self.cut.axis.pad

    @property
    def reach(self) -> Value:
        """How many inputs it reads."""
        cut, axis = self.cut, self.cut.axis
        return (
            (cut.per_group * self.groups - 1) * axis.stride
            + (cut.parts * cut.per_part - 1) * axis.dilation
            + 1
        )

    @property
    def is_inside(self) -> Value:
        return (self.origin >= 0) & (self.origin + self.reach <= self.cut.axis.size)

    @property
    def extent(self) -> Value:
        """Its outputs over all turns, of which those at the image's edges may be too many."""
        return self.groups * self.cut.per_group * self.cut.axis.spread

    def kept(self) -> tuple[Value, Value, Value]:
        """How many of those to pass over, how many to keep, and where they go in Y."""
        axis = self.cut.axis
        first = self.start * axis.spread - axis.crop
        begin = maximum(first, 0)
        return begin - first, maximum(minimum(first + self.extent, axis.length) - begin, 0), begin


class Tiling(NamedTuple):
    plan: Value
    """Its position in `PLANS`."""
    down: Cut
    across: Cut
    rows: Value
    columns: Value
    """Of blocks."""

    @staticmethod
    def of(down: Axis, across: Axis, plan: Value, filters: Value) -> "Tiling":
        rows, columns = _cuts(down, across, plan)
        phases, all_groups = rows.phases * columns.phases, rows.groups * columns.groups
        groups = maximum(select(plan == 0, MOST_TILES, BLOCK_TILES) // phases, 1)
        # Two threads would rather each transform the weights than each the windows.
        is_halved = all_groups * phases >= maximum(filters // 2, _FEWEST_TO_HALVE)
        groups = select(is_halved, minimum(groups, ceil_div(all_groups, 2)), groups)
        in_row = ceil_div(
            columns.groups, maximum(minimum(groups, BLOCK_WIDTH // columns.per_tile), groups // rows.groups)
        )
        in_column = ceil_div(rows.groups, groups // ceil_div(columns.groups, in_row))
        # An even number of blocks keeps two threads busy to the end.
        is_odd = (in_row * in_column % 2 == 1) & (in_row * in_column > 1)
        in_row += (is_odd & (in_column == rows.groups) & (in_row < columns.groups)).to(INT64)
        return Tiling(plan, rows, columns, in_column + (is_odd & (in_column < rows.groups)).to(INT64), in_row)

    @property
    def points(self) -> Value:
        return self.down.points * self.across.points

    @property
    def blocks(self) -> Value:
        return self.rows * self.columns

    def block(self, number: Value) -> tuple[Span, Span]:
        return _share(self.down, number // self.columns, self.rows), _share(
            self.across, number % self.columns, self.columns
        )


def _cuts(down: Axis, across: Axis, plan: Value) -> tuple[Cut, Cut]:
    for_rows, for_columns = zip(*PLANS, strict=True)
    return Cut.of(down, for_rows, plan), Cut.of(across, for_columns, plan)


def plan_for(down: Axis, across: Axis, channels: Value, filters: Value) -> Value:
    """The position in `PLANS` of the one that should take the least time."""
    best, least = Variable(0), Variable(math.inf)
    for plan in loop(len(PLANS)):
        rows, columns = _cuts(down, across, plan)
        fits = rows.fits & columns.fits & (rows.phases * columns.phases <= _MOST_PHASES)
        fits &= (columns.points < MANY_POINTS) | (across.outputs >= LONG)
        counts = (rows.tiles * columns.tiles, rows.parts * columns.parts * channels, filters)
        tiles, features, sums = (it.to(FLOAT64) for it in counts)
        transforms = _WEIGHTS_COST * maximum(tiles / BLOCK_TILES, 1) * features * sums
        transforms += _WINDOWS_COST * tiles * (features + sums)
        time = (tiles * features * sums + select(plan == 0, 0.0, transforms)) * (
            rows.points * columns.points
        ).to(FLOAT64)
        is_better = fits & (time < least.value)
        best.value, least.value = select(is_better, plan, best.value), select(is_better, time, least.value)
    return best.value


def _share(cut: Cut, index: Value, count: Value) -> Span:
    first = cut.groups * index // count
    return Span(cut, first, cut.groups * (index + 1) // count - first)
