"""The sources of W, each bringing its layout to the form that the micro-kernel reads."""

from typing import NamedTuple

from ...jit import INT8, INT32, Pointer, Value, branch, ceil_div, constant_array, round_up, select
from ...ops.packing import BLOCK, PANEL
from ...ops.rotation import RUN
from .block import Patch
from .micro import MicroKernel
from .operands import Prefetch, Right
from .panels import Panels

SHALLOW_BLOCKS = 4


class Packed(NamedTuple):
    """Panels, read in place."""

    panels: Panels
    depth: Value
    steps: Panels | None = None
    """For integers: those of each block."""
    streams: bool = True
    has_sums: bool = False
    """Whether each row of steps is followed by one of the integers' sums."""

    @staticmethod
    def of(w: Pointer, depth: Value, columns: Value, steps: Pointer | None = None) -> "Packed":
        """As a model stores them."""
        if steps is None:
            return Packed(Panels(w, depth, columns), depth)
        steps, has_sums = steps.where(depth > 0, constant_array([0] * PANEL)), w.dtype == INT8
        depth = round_up(depth, RUN) if has_sums else depth
        of_blocks = Panels(steps, ceil_div(depth, BLOCK) * (1 + has_sums), columns)
        words = Panels(w.view(INT32), ceil_div(depth, 4 // w.dtype.size), columns)
        return Packed(words, depth, of_blocks, has_sums=has_sums)

    def rows(self, kernel: MicroKernel, first: Value, count: Value) -> "Packed":
        """For integers, the first starts a block."""
        steps = self.steps and self.steps._replace(start=self.steps.at(first // BLOCK, 0))
        panels = self.panels._replace(start=self.panels.at(first // kernel.per_word, 0))
        return self._replace(panels=panels, depth=count, steps=steps)

    def strip(self, kernel: MicroKernel, block: Patch) -> Right:
        k, height, column, columns = block
        steps = (
            () if self.steps is None else self.steps.strip(kernel, column, k // BLOCK * (1 + self.has_sums))
        )
        vectors = self.panels.strip(kernel, column, k // kernel.per_word)
        return Right(vectors, ceil_div(height, kernel.per_word), columns, steps)

    def following(self, kernel: MicroKernel, column: Value, k: Value) -> Prefetch:
        # A short last block could not prefetch a whole one, so shallow strips look a whole strip ahead.
        is_deep = self.depth > SHALLOW_BLOCKS * kernel.block
        goes_on = is_deep & (k + kernel.block < self.depth)
        row = select(goes_on, k + kernel.block, select(is_deep, 0, k)) // kernel.per_word
        column = select(goes_on, column, column + kernel.width)
        offsets = range(0, kernel.width, PANEL) if self.streams else ()
        panels = tuple(self.panels.at(row, (column + offset) & -PANEL).view(INT8) for offset in offsets)
        return Prefetch(panels, PANEL * self.panels.start.dtype.size)


class Matrix(NamedTuple):
    """W `[depth, columns]`, or its transpose, packed a block at a time."""

    w: Pointer
    depth: Value
    columns: Value
    transposed: Value
    streams: bool = False

    def strip(self, kernel: MicroKernel, block: Patch) -> Right:
        (w, depth, columns), (k, height, column, _) = self[:3], block
        panels = Panels.on_stack(kernel, block.columns)
        for transposed in branch(self.transposed):
            if transposed:
                panels.fill_transposed(w + column * depth + k, depth, height)
            else:
                panels.fill(w + k * columns + column, columns, height)
        return Right(panels.strip(kernel, 0), height, panels.columns)

    def following(self, kernel: MicroKernel, column: Value, k: Value) -> Prefetch:
        return Prefetch()
