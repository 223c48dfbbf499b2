"""Between an image's planes and a buffer that has a vector of channels for each pixel."""

from typing import NamedTuple

from ...jit import (
    FLOAT32,
    Pointer,
    Value,
    branch,
    cases,
    clamp,
    lanes_of,
    lift,
    loop,
    select,
    subroutine,
    vectors,
    when,
)
from ...ops.packing import PANEL
from ...ops.schema import CONVOLUTION_ACTIVATIONS
from ..activations import ACTIVATIONS
from ..products.block import Lines
from ..products.panels import copy_transposed
from .geometry import Span


class Activation(NamedTuple):
    kind: Value
    """Its position in the schema's list."""
    slope: Value


class Result(NamedTuple):
    """Where some channels go. The residual may be null."""

    y: Pointer
    residual: Pointer
    activation: Activation
    residual_first: Value

    def after(self, elements: Value) -> "Result":
        return self._replace(y=self.y + elements, residual=self.residual.unless_null(elements))


@subroutine
def activate(values: Pointer, count: Value, activation: Activation) -> None:
    formulas = ACTIVATIONS | {"leaky_relu": lambda x: select(x < 0, x * activation.slope, x)}
    for chosen in cases(activation.kind, range(1, len(CONVOLUTION_ACTIVATIONS))):
        for lanes in vectors(count, FLOAT32):
            values[lanes] = formulas[CONVOLUTION_ACTIVATIONS[chosen]](values[lanes])


@subroutine
def read_block(
    pixels: Lines, x: Pointer, channels: Value, down: Span, across: Span, before: Activation
) -> None:
    """Up to a vector of channels, with the padding. Each row of `pixels` has a vector of them to spare."""
    lanes, height, width = lanes_of(FLOAT32), down.cut.axis.size, across.cut.axis.size
    top, left = (span.start * span.cut.axis.stride - span.cut.axis.pad for span in (down, across))
    reach = across.cut.reach(across.groups)
    first = clamp(-left, 0, reach)
    stop = clamp(width - left, first, reach)
    for row in loop(down.cut.reach(down.groups)):
        line, is_inside = pixels.at(row), (top + row >= 0) & (top + row < height)
        source, count = x + (top + row) * width + left + first, select(is_inside, stop - first, 0)
        _request(source + width, height * width, channels, count)
        copy_transposed(line + first * lanes, lift(lanes), source, height * width, channels, count)
        activate(line + first * lanes, count * lanes, before)
        for start, end in ((lift(0), first), (first + count, reach)):
            for pixel in loop(start, end):
                (line + pixel * lanes).store(0, lanes)


@subroutine
def write_block(
    result: Result, pixels: Lines, lines: Lines, channels: Value, down: Span, across: Span
) -> None:
    """Up to a vector of channels. `lines` has room for one row of each."""
    lanes, width = lanes_of(FLOAT32), across.cut.axis.length
    plane, (above, rows, top), (before, count, left) = (
        down.cut.axis.length * width,
        down.kept(),
        across.kept(),
    )
    for row in loop(rows):
        own = result.after((top + row) * width + left)
        _request(own.y + width, plane, channels, count)
        with when(own.residual.present):
            _request(own.residual + width, plane, channels, count)
        copy_transposed(*lines, pixels.at(above + row) + before * lanes, lift(lanes), count, lift(lanes))
        with when(own.residual.present & own.residual_first):
            _add_rows(lines, lines, Lines(own.residual, plane), channels, count)
        activate(lines.start, channels * lines.stride, own.activation)
        last = own.residual.where(~own.residual_first, Pointer(None))
        _add_rows(Lines(own.y, plane), lines, Lines(last, plane), channels, count)


@subroutine
def _request(start: Pointer, plane: Value, channels: Value, count: Value) -> None:
    """The next row. Short runs in many planes are no stream that the hardware would see."""
    for channel in loop(channels):
        for offset in loop(0, count, PANEL):
            (start + channel * plane + offset).prefetch()


@subroutine
def _add_rows(out: Lines, first: Lines, second: Lines, rows: Value, count: Value) -> None:
    """`second` may be null."""
    for adds in branch(second.start.present):
        for row in loop(rows):
            for lanes in vectors(count, FLOAT32):
                value = first.at(row)[lanes]
                out.at(row)[lanes] = value + second.at(row)[lanes] if adds else value
