"""The block product: some rows times some columns, on one thread. Whoever calls it owns the parallel loop.

It takes each strip of W a block at a time: the block stays in cache while the rows pass under it, and the
next is prefetched. Blocks are summed apart and then added, which also keeps rounding errors small.
"""

from typing import NamedTuple, Protocol

from ...jit import INT8, Number, Pointer, Value, ceil_div, lift, loop, maximum, minimum, select, stack, when
from ...ops.packing import PANEL
from .micro import MicroKernel
from .operands import Left, Outlet, Prefetch, Right
from .panels import Panels
from .sweep import sweep

LONE_ROWS = 2
LONE_BLOCK = 1024  # their floats go to several sums, and need not stay in cache
SHORT_PANEL = 2048
STREAMED_ROWS = 6
WIDENING_TILES = 4  # so many widen 16-bit weights each for itself


class Patch(NamedTuple):
    """A rectangle of a matrix."""

    row: Value
    rows: Value
    column: Value
    columns: Value


class Lines(NamedTuple):
    """Rows of floats, as they lie. They can be the source of X."""

    start: Pointer
    stride: Value

    def at(self, row: Number) -> Pointer:
        return self.start + row * self.stride

    def below(self, row: Number) -> "Lines":
        return self._replace(start=self.at(row))

    def block(self, row: Value, k: Value) -> Left:
        return Left(self.at(row) + k, self.stride)


class Rows(Protocol):
    """A source of X."""

    def block(self, row: Value, k: Value) -> Left:
        """From that row on, and from that feature on."""


class Strips(Protocol):
    """A source of W."""

    @property
    def depth(self) -> Value: ...

    @property
    def streams(self) -> bool:
        """Whether it is read in place, from memory."""

    def strip(self, kernel: MicroKernel, block: Patch) -> Right: ...

    def following(self, kernel: MicroKernel, column: Value, k: Value) -> Prefetch:
        """The panels of the block that is needed after that one, if they are worth prefetching."""


class Epilogue(Protocol):
    """What becomes of the sums."""

    def outlet(self, patch: Patch) -> Outlet: ...

    def write(self, patch: Patch, sums: Lines) -> None:
        """For a patch that did not leave the registers directly."""


def multiply(
    kernel: MicroKernel, x: Rows, w: Strips, epilogue: Epilogue, area: Patch, most_rows: int
) -> None:
    """The area is not empty, and starts at a whole tile and a whole panel."""
    width, end = kernel.width, area.column + area.columns
    sums = stack(kernel.dtype, (most_rows + kernel.tallest) * width)
    tiles = ceil_div(area.rows, kernel.rows)
    # Panels lie one after another, so a row or two read short ones as a single stream, which is the fastest.
    is_lone = (area.rows <= LONE_ROWS) & w.streams
    step = select(is_lone & (w.depth <= SHORT_PANEL), min(width, PANEL), width)
    block = select(is_lone & (not kernel.rounds), LONE_BLOCK, kernel.block)
    for column in loop(area.column, end, step):
        patch = area._replace(column=column, columns=minimum(end - column, step))
        outlet = epilogue.outlet(patch)
        outlet = outlet._replace(
            direct=outlet.direct & (patch.columns == width) & (outlet.y.dtype == kernel.dtype)
        )
        for k in loop(0, maximum(w.depth, 1), block):
            patch_of_w = Patch(k, minimum(w.depth - k, block), column, patch.columns)
            left, right = x.block(area.row, k), w.strip(kernel, patch_of_w)
            panels, pace = w.following(kernel, column, k)
            # The tiles share out the prefetching. That of a few rows idles, and leaves it to the hardware.
            ahead, here = area.rows > STREAMED_ROWS, right.vectors[0].view(INT8)
            pace = select(ahead, ceil_div(lift(pace), tiles), 0)
            prefetch = Prefetch(tuple(panel.where(ahead, here) for panel in panels), pace)
            adds, out = k > 0, outlet.if_last(k + block >= w.depth)
            if right.vectors[0].dtype == left.words.dtype:
                sweep(kernel, area.rows, left, right, prefetch, lift(True), sums, adds, out)
                continue
            # Many rows repay a copy of 16-bit weights, which the first tile makes as it widens them.
            wide = Panels.on_stack(kernel, lift(width)).strip(kernel, 0)
            copies = tiles > WIDENING_TILES
            first = select(copies, kernel.rows, area.rows)
            sweep(kernel, first, left, right._replace(copies=wide), prefetch, copies, sums, adds, out)
            with when(copies):
                rest = left.below(first), right._replace(vectors=wide), prefetch.after(right.words), copies
                sweep(kernel, area.rows - first, *rest, sums + first * width, adds, out.below(first))
        with when(~outlet.direct):
            epilogue.write(patch, Lines(sums, lift(width)))
