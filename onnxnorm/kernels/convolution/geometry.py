"""How a convolution is cut into tiles, and those into blocks. The cuts depend on the shapes alone."""

from operator import attrgetter
from typing import NamedTuple

from ...jit import INT64, Number, Value, ceil_div, choose, constant_table, lift, maximum, minimum, select
from .schemes import IN_ROWS, IN_SQUARES, PLANS, SQUARE

BLOCK_TILES = 96  # they share one transform of the weights
MOST_TILES = 224  # for the direct sum, whose tiles are single pixels
BLOCK_WIDTH = 16  # tiles, unless the image has no more rows
_MOST_PHASES = 16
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

    @property
    def suits_winograd(self) -> Value:
        is_long = (self.taps >= SQUARE.taps) & (self.outputs > 2 * self.dilation)
        return is_long & (self.stride == 1) & (self.dilation <= _MOST_PHASES)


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

    def reach(self, groups: Number) -> Value:
        """The inputs that so many groups read."""
        return (
            (self.per_group * groups - 1) * self.axis.stride
            + (self.parts * self.per_part - 1) * self.axis.dilation
            + 1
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
    def of(down: Axis, across: Axis, is_narrow: Value) -> "Tiling":
        """`is_narrow` says that the filters are too few to be shared out among threads."""
        both = down.suits_winograd & (down.dilation * across.dilation <= _MOST_PHASES)
        plan = select(across.suits_winograd, select(both, IN_SQUARES, _plan_for_rows(across)), 0)
        rows, columns = (
            Cut(
                axis,
                *(
                    constant_table([size(each[side]) for each in PLANS], INT64)[plan]
                    for size in (attrgetter("outputs"), attrgetter("taps"))
                ),
            )
            for side, axis in enumerate((down, across))
        )
        phases, all_groups = rows.phases * columns.phases, rows.groups * columns.groups
        groups = maximum(select(plan == 0, MOST_TILES, BLOCK_TILES) // phases, 1)
        groups = select(
            is_narrow & (all_groups * phases >= BLOCK_TILES // 2),
            minimum(groups, ceil_div(all_groups, 2)),
            groups,
        )
        in_row = ceil_div(columns.groups, maximum(minimum(groups, BLOCK_WIDTH), groups // rows.groups))
        in_column = ceil_div(rows.groups, groups // ceil_div(columns.groups, in_row))
        # An even number of blocks keeps two threads busy to the end.
        is_odd = (in_row * in_column % 2 == 1) & (in_row * in_column > 1)
        in_row += (is_odd & (in_column == rows.groups) & (in_row < columns.groups)).to(INT64)
        return Tiling(plan, rows, columns, in_column + (is_odd & (in_column < rows.groups)).to(INT64), in_row)

    @property
    def points(self) -> Value:
        return constant_table([down.points * across.points for down, across in PLANS], INT64)[self.plan]

    @property
    def blocks(self) -> Value:
        return self.rows * self.columns

    def block(self, number: Value) -> tuple[Span, Span]:
        return _share(self.down, number // self.columns, self.rows), _share(
            self.across, number % self.columns, self.columns
        )


def _plan_for_rows(across: Axis) -> Value:
    """The one with the fewest products, if the signal is long."""
    best, least = lift(0), lift(1 << 62)
    for plan, (_, scheme) in list(enumerate(PLANS))[IN_ROWS + 1 :]:
        work = ceil_div(across.taps, scheme.taps) * ceil_div(across.outputs, scheme.outputs)
        best, least = select(work < least, plan, best), minimum(work, least)
    return select(across.outputs >= LONG, best, IN_ROWS)


def _share(cut: Cut, index: Value, count: Value) -> Span:
    first = cut.groups * index // count
    return Span(cut, first, cut.groups * (index + 1) // count - first)
