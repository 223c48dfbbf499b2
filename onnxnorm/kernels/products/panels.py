"""Copies a matrix into panels, the layout in which the micro-kernel reads its right side."""

from typing import NamedTuple

from ...jit import (
    Lanes,
    Number,
    Pointer,
    Value,
    lanes_of,
    lift,
    loop,
    minimum,
    stack,
    subroutine,
    transpose,
    vectors,
)
from ...ops.packing import PANEL
from .micro import MicroKernel

_AHEAD_BYTES = 256


class Panels(NamedTuple):
    """`[ceil(columns / PANEL), height, PANEL]`."""

    start: Pointer
    height: Number
    columns: Value

    @staticmethod
    def on_stack(kernel: MicroKernel, columns: Value) -> "Panels":
        """Room for one block of a strip."""
        return Panels(stack(kernel.dtype, kernel.block * max(kernel.width, PANEL)), kernel.block, columns)

    def at(self, row: Number, column: Number) -> Pointer:
        return self.start + (column // PANEL * self.height + row) * PANEL + column % PANEL

    def strip(self, kernel: MicroKernel, column: Number, row: Number = 0) -> tuple[Pointer, ...]:
        """Each vector of the strip at `column`. Any past the last column repeat the last."""
        last = (self.columns - 1) & -kernel.lanes
        return tuple(
            self.at(row, minimum(last, column + offset)) for offset in range(0, kernel.width, kernel.lanes)
        )

    def fill(self, source: Pointer, stride: Value, rows: Value) -> None:
        for row in loop(rows):
            (source + (row + PANEL) * stride).prefetch(_AHEAD_BYTES // source.dtype.size)
            for lanes in vectors(self.columns, self.start.dtype):
                self.at(row, lift(lanes.start)).store((source + row * stride)[lanes])

    def fill_transposed(self, source: Pointer, stride: Value, rows: Value) -> None:
        """From `[columns, rows]`. The height must be a multiple of `PANEL`."""
        for column in loop(0, self.columns, PANEL):
            count = minimum(self.columns - column, PANEL)
            copy_transposed(self.at(0, column), lift(PANEL), source + column * stride, stride, count, rows)


@subroutine
def copy_transposed(
    out: Pointer, out_stride: Value, source: Pointer, stride: Value, rows: Value, columns: Value
) -> None:
    """`rows` and `columns` are the source's. `out` is padded to whole vectors both ways."""
    side = lanes_of(out.dtype)
    for top in loop(0, rows, side):
        sources = [source + minimum(top + row, rows - 1) * stride for row in range(side)]
        for lanes in vectors(columns, out.dtype):
            for row, vector in enumerate(transpose([each[lanes] for each in sources])):
                (out + (lanes.start + row) * out_stride)[Lanes(top, side)] = vector
