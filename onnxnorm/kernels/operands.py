"""The two sides of a matrix product, each brought from its layout to the form that the micro-kernel reads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..jit import (
    Pointer,
    Value,
    branch,
    ceil_div,
    constant_array,
    lanes_of,
    lift,
    loop,
    maximum,
    minimum,
    parallel,
    round_up,
    select,
    size_of,
    stack,
    vectors,
    when,
)
from ..ops.schema import BLOCK, PANEL
from .panels import Panels, copy_transposed
from .quantize import quantize_block
from .resources import Resources
from .tile import block_depth, strip_width

SLAB_BYTES = 8 << 20  # of X, converted at a time
SLAB_ROWS = 384  # but at least this many rows, so that W is not read too often
CHUNK = 16  # rows that a thread converts at a time
THREADED_ELEMENTS = 64 << 10


class Shape(NamedTuple):
    rows: Value
    depth: Value
    columns: Value


class Left:
    """X `[rows, depth]`, or its transpose, as rows of its arithmetic type: in place if it is that already."""

    per_word = 1

    def __init__(
        self, resources: Resources, shape: Shape, x: Pointer, transposed: Value | None = None
    ) -> None:
        self.resources, self.shape, self.x, self.transposed = resources, shape, x, transposed
        self.copied = lift(transposed if transposed is not None else False) | (x.dtype != x.arithmetic)
        self._reserve(x.arithmetic, shape.depth)

    def _reserve(self, dtype: str, words: Value) -> None:
        padded = round_up(words, PANEL) | PANEL  # an odd number of lines spreads the rows over the cache
        slab = round_up(SLAB_BYTES // size_of(dtype) // padded + 1, SLAB_ROWS)
        self.slab = select(self.copied, minimum(slab, round_up(self.shape.rows, CHUNK)), self.shape.rows)
        self.stride = select(self.copied, padded, words)
        scratch = self.resources.allocate(dtype, select(self.copied, self.slab * padded, 0))
        self.rows = scratch.where(self.copied, self.x)

    def prepare(self, first: Value, count: Value) -> None:
        """Makes `rows` the `count` rows from `first` on."""
        with when(self.copied):
            worthwhile = count * self.shape.depth >= THREADED_ELEMENTS
            for chunk in parallel(self.resources.pool, ceil_div(count, CHUNK), worthwhile):
                self._convert(first, chunk * CHUNK, minimum((chunk + 1) * CHUNK, count))

    def _convert(self, first: Value, start: Value, stop: Value) -> None:
        rows, depth, _ = self.shape
        out, stride = self.rows + start * self.stride, self.stride
        for transposed in [False] if self.transposed is None else branch(self.transposed):
            if transposed:
                copy_transposed(out, stride, self.x + first + start, rows, depth, stop - start)
            else:
                _copy(out, stride, self.x + (first + start) * depth, depth, stop - start, depth)


class QuantizedLeft(Left):
    """X as pairs of int16, with a step for each block of each row."""

    per_word = 2

    def __init__(self, resources: Resources, shape: Shape, x: Pointer) -> None:
        self.resources, self.shape, self.x, self.copied = resources, shape, x, lift(True)
        self._reserve("int32", ceil_div(shape.depth, 2))
        self._steps = resources.allocate("float32", self.slab * (shape.depth // BLOCK + 1))

    def steps(self, block: Value) -> Pointer:
        return self._steps + block * self.slab

    def _convert(self, first: Value, start: Value, stop: Value) -> None:
        depth = self.shape.depth
        for row in loop(start, stop):
            for k in loop(0, maximum(depth, 1), BLOCK):
                integers = (self.rows + row * self.stride).view("int16") + k
                source = self.x + (first + row) * depth + k
                self.steps(k // BLOCK)[row] = quantize_block(integers, source, minimum(depth - k, BLOCK))


class Strip(NamedTuple):
    """A block of W's rows, a strip wide."""

    vectors: list[Pointer]
    words: Value  # its height, in elements
    columns: Value
    following: Value  # bytes from here to the block that is needed next
    steps: Sequence[Value] = ()  # of each vector of int16 columns


class Packed(NamedTuple):
    """W as the converter stores it, read in place. With `scales`, its elements are pairs of int16."""

    w: Pointer
    scales: Pointer | None = None

    @property
    def block(self) -> int:
        return block_depth() if self.scales is None else BLOCK

    def strip(self, shape: Shape, column: Value, k: Value) -> Strip:
        _, depth, columns = shape
        width, per_word = strip_width(self.w.arithmetic), 1 if self.scales is None else 2
        height, top = ceil_div(depth, per_word), k // per_word
        words = minimum(height - top, self.block // per_word)
        next_strip = (column + width) // PANEL - column // PANEL
        rows_on = select(k + self.block < depth, words, next_strip * height - top)
        following = rows_on * PANEL * size_of(self.w.dtype)
        starts = Panels(self.w, height, columns).strip(column, top)
        strip = Strip(starts, words, minimum(columns - column, width), following)
        if self.scales is None:
            return strip
        scales = self.scales.where(depth > 0, constant_array([0] * PANEL))
        steps = Panels(scales, ceil_div(depth, BLOCK), columns).strip(column, k // BLOCK)
        return strip._replace(steps=[step.load(lanes_of("float32")) for step in steps])


class Matrix(NamedTuple):
    """W `[depth, columns]`, or its transpose, packed a block at a time."""

    w: Pointer
    transposed: Value

    @property
    def block(self) -> int:
        return block_depth()

    def strip(self, shape: Shape, column: Value, k: Value) -> Strip:
        _, depth, columns = shape
        width, height = strip_width(self.w.arithmetic), minimum(depth - k, self.block)
        room = stack(self.w.arithmetic, self.block * max(width, PANEL))
        panels = Panels(room, self.block, minimum(columns - column, width))
        for transposed in branch(self.transposed):
            if transposed:
                panels.fill_transposed(self.w + column * depth + k, depth, height)
            else:
                panels.fill(self.w + k * columns + column, columns, height)
        return Strip(panels.strip(0), height, panels.columns, lift(0))


def _copy(
    out: Pointer, out_stride: Value, source: Pointer, stride: Value, rows: Value, columns: Value
) -> None:
    for row in loop(rows):
        for lanes in vectors(columns, out.dtype):
            (out + row * out_stride)[lanes] = (source + row * stride)[lanes]
