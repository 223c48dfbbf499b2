"""Between a tensor, with its channels first or last, and a buffer that has them last."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ...jit import (
    FLOAT32,
    Lanes,
    Pointer,
    Value,
    branch,
    cases,
    ceil_div,
    clamp,
    constant_table,
    covering,
    lanes_of,
    lift,
    loop,
    minimum,
    round_up,
    select,
    stack,
    subroutine,
    vectors,
    when,
)
from ...ops.packing import PANEL
from ...ops.schema import CONVOLUTION_ACTIVATIONS
from ..activations import ACTIVATIONS, sine_squared
from ..products.block import Lines, Patch
from ..products.panels import copy_transposed
from .geometry import Span

_RUN = 240  # pixels that are turned into planes at a time
_AHEAD = 16  # pixels
_CACHED = 4096  # elements that take all of a prologue's steps together


class Image(NamedTuple):
    """With the strides of its pixels and of its channels."""

    start: Pointer
    pixel: Value
    channel: Value

    @staticmethod
    def of(start: Pointer, pixels: Value, channels: Value, channels_last: Value) -> "Image":
        return Image(start, select(channels_last, channels, 1), select(channels_last, 1, pixels))

    @property
    def channels_last(self) -> Value:
        return self.channel == 1

    def after(self, elements: Value) -> "Image":
        return self._replace(start=self.start + elements)


class Activation(NamedTuple):
    kind: Value
    """Its position in the schema's list."""
    slope: Value

    def formulas(self, first: int = 0) -> Iterator[Callable[[Value], Value]]:
        """Each, to write the code for when it is the one."""
        known = ACTIVATIONS | {"leaky_relu": lambda x: select(x < 0, x * self.slope, x)}
        chosen = cases(self.kind, range(first, len(CONVOLUTION_ACTIVATIONS)))
        return (known[CONVOLUTION_ACTIVATIONS[each]] for each in chosen)


class Prologue(NamedTuple):
    """What becomes of X: a factor and a shift, an activation, and Snake. Either pair may be null."""

    activation: Activation
    factor: Pointer
    shift: Pointer
    frequency: Pointer
    gain: Pointer

    @property
    def is_idle(self) -> Value:
        return (self.activation.kind == 0) & ~self.factor.present & ~self.gain.present

    def from_channel(self, first: Value) -> "Prologue":
        return Prologue(self.activation, *(numbers.unless_null(first) for numbers in self[1:]))

    def apply(self, pixels: Lines, count: Value, channels: Value) -> None:
        together = ceil_div(_CACHED, pixels.stride)
        for first in loop(0, select(self.is_idle, 0, count), together):
            self._steps(pixels.below(first), minimum(count - first, together), channels)

    def _steps(self, pixels: Lines, count: Value, channels: Value) -> None:
        for lanes in vectors(select(self.factor.present, channels, 0), FLOAT32):
            factor, shift = self.factor[lanes], self.shift[lanes]
            for pixel in loop(count):
                pixels.at(pixel)[lanes] = pixels.at(pixel)[lanes] * factor + shift
        activate(pixels.start, count * pixels.stride, self.activation)
        for lanes in vectors(select(self.gain.present, channels, 0), FLOAT32):
            pace, gain = self.frequency[lanes] * (1 / math.pi), self.gain[lanes]
            for pixel in loop(count):
                x = pixels.at(pixel)[lanes]
                pixels.at(pixel)[lanes] = x + gain * sine_squared(x * pace)


class Result(NamedTuple):
    """What becomes of the sums. The residual lies as Y does. It and the bias may be null."""

    y: Image
    bias: Pointer
    residual: Pointer
    activation: Activation
    residual_first: Value

    def after(self, elements: Value) -> "Result":
        return self._replace(y=self.y.after(elements), residual=self.residual.unless_null(elements))

    def at(self, pixel: Value, channel: Value) -> "Result":
        moved = self.after(pixel * self.y.pixel + channel * self.y.channel)
        return moved._replace(bias=self.bias.unless_null(channel))


@subroutine
def activate(values: Pointer, count: Value, activation: Activation) -> None:
    for formula in activation.formulas(first=1):
        for lanes in vectors(count, FLOAT32):
            values[lanes] = formula(values[lanes])


def line_size(across: Span, step: Value) -> Value:
    """Of a row of `read_block`'s buffer, which runs over by a vector of pixels."""
    return round_up((across.reach + lanes_of(FLOAT32)) * step + PANEL, PANEL)


@subroutine
def read_block(
    pixels: Lines, step: Value, x: Image, channels: Value, down: Span, across: Span, before: Prologue
) -> None:
    """What the block's windows cover, with the padding. The pixels go `step` apart."""
    lanes, height, width = lanes_of(FLOAT32), down.cut.axis.size, across.cut.axis.size
    top, left, reach = down.origin, across.origin, across.reach
    first = clamp(-left, 0, reach)
    stop = clamp(width - left, first, reach)
    for row in loop(down.reach):
        line, is_inside = pixels.at(row), (top + row >= 0) & (top + row < height)
        source = x.start + ((top + row) * width + left + first) * x.pixel
        inside, count = line + first * step, select(is_inside, stop - first, 0)
        for channels_last in branch(x.channels_last):
            if channels_last:
                _copy_pixels(Lines(inside, step), Lines(source, x.pixel), count, channels, width)
                continue
            request_planes(source + width, x.channel, channels, count)
            for turn in loop(0, channels, lanes):  # backwards, as the last vector runs into the next pixel
                channel = (channels - 1 & -lanes) - turn
                planes = source + channel * x.channel, x.channel, minimum(channels - channel, lanes)
                copy_transposed(inside + channel, step, *planes, count)
        before.apply(Lines(inside, step), count, channels)
        for start, end in ((lift(0), first), (first + count, reach)):
            for place in vectors((end - start) * step, FLOAT32):
                (line + start * step)[place] = 0


def _copy_pixels(out: Lines, source: Lines, count: Value, channels: Value, width: Value) -> None:
    for is_one_vector in branch(channels == lanes_of(FLOAT32)):
        for pixel in loop(count):
            for coming in (source.at(pixel + width), source.at(pixel) + PANEL):  # the next row, and channels
                coming.prefetch()
            copy_over(out.at(pixel), source.at(pixel), lift(lanes_of(FLOAT32)) if is_one_vector else channels)


def copy_over(out: Pointer, source: Pointer, count: Value) -> None:
    """It writes whole vectors, with zeros after the last element."""
    for lanes in vectors(count, FLOAT32):
        out[lanes._replace(mask=None)] = source[lanes]


@subroutine
def write_run(result: Result, sums: Lines, patch: Patch, ahead: Value) -> None:
    """The patch has pixels for rows, and channels for columns. The next one lies so many elements `ahead`."""
    lanes, y = lanes_of(FLOAT32), result.y
    for channels_last in branch(y.channels_last):
        if channels_last:
            _finish(result.at(patch.row, patch.column), sums, patch.rows, patch.columns, True)
            continue
        planes = Lines(stack(FLOAT32, _RUN * lanes), lift(_RUN))
        for column in loop(0, patch.columns, lanes):
            for row in loop(0, patch.rows, _RUN):
                own = result.at(patch.row + row, patch.column + column)
                count, channels = minimum(patch.rows - row, _RUN), minimum(patch.columns - column, lanes)
                for tensor in (own.y.start, own.residual):
                    with when(tensor.present):
                        request_planes(tensor + ahead, y.channel, channels, count)
                copy_transposed(*planes, sums.at(row) + column, sums.stride, count, lift(lanes))
                _finish(own, planes, channels, count, False)


def _finish(result: Result, sums: Lines, rows: Value, count: Value, channels_last: bool) -> None:
    y, residual, nothing = result.y, result.residual, constant_table([-0.0] * _RUN, FLOAT32)
    out, bias = Lines(y.start, y.pixel if channels_last else y.channel), result.bias
    # What is absent adds -0, which spares the loops a branch.
    early, late = (
        Lines(residual.where(it, nothing), select(it, out.stride, 0))
        for it in (residual.present & result.residual_first, residual.present & ~result.residual_first)
    )
    offsets = bias.where(bias.present, nothing)

    def write(formula: Callable[[Value], Value], row: Value, lanes: Lanes, offset: Value) -> None:
        out.at(row)[lanes] = (
            formula(sums.at(row)[lanes] + offset + early.at(row)[lanes]) + late.at(row)[lanes]
        )

    for formula in result.activation.formulas():
        if channels_last:
            for lanes in covering(count, FLOAT32):
                offset = offsets[lanes]
                for row in loop(rows):
                    for lines in (out, early, late):
                        (lines.at(row + _AHEAD) + lanes.start).prefetch(level=1)
                    write(formula, row, lanes, offset)
        else:
            for row in loop(rows):
                offset = offsets[row]
                for lanes in covering(count, FLOAT32):
                    write(formula, row, lanes, offset)


@subroutine
def request_planes(start: Pointer, plane: Value, channels: Value, count: Value) -> None:
    """Short runs in many planes are no stream that the hardware would see."""
    for channel in loop(channels):
        for offset in loop(0, count, PANEL):
            (start + channel * plane + offset).prefetch()
