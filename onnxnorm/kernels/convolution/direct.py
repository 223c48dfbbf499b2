"""The direct sum: a linear layer whose rows are the windows, on the weights as they are stored."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from ...jit import (
    FLOAT32,
    INT64,
    Pointer,
    Value,
    lanes_of,
    lift,
    loop,
    minimum,
    round_up,
    select,
    stack,
    when,
)
from ...ops.formats import LIMITS
from ...ops.packing import PANEL
from ...ops.schema import ACTIVATIONS
from ..products.block import Lines, Patch, Rows, multiply
from ..products.micro import MicroKernel
from ..products.operands import Left, Outlet
from ..products.rounded import RoundedRows, to_int16
from ..products.rows import CHUNK
from ..resources import Resources, borrow_each
from .convolve import Job, Method, Strip
from .geometry import MOST_TILES, Span
from .images import Result, copy_over, line_size, read_block, write_run


class _Windows(NamedTuple):
    """A row for each of the block's pixels, at its offset from the start."""

    start: Pointer
    offsets: Pointer

    def at(self, row: Value) -> Pointer:
        return self.start + self.offsets[row]

    def block(self, row: Value, k: Value) -> Left:
        return Left(self.start + k, lift(1), places=self.offsets + row)


def direct_sums(kernel: MicroKernel, factors: Pointer | None) -> Method:
    """The factors are those of the rows of rounded weights."""
    return Method(partial(_prepare, kernel, factors), max(kernel.width, 2 * PANEL))


def _prepare(
    kernel: MicroKernel, factors: Pointer | None, resources: Resources, job: Job, down: Span, across: Span
) -> Iterator[Strip]:
    rows, depth, channels = down.tiles * across.tiles, job.w.depth, job.channels
    width, stride = across.cut.axis.size, round_up(depth + PANEL, PANEL) | PANEL
    in_place = job.x.channels_last & job.before.is_idle & down.is_inside & across.is_inside
    gathers, line = depth > channels, select(in_place, width * channels, line_size(across, channels))
    sizes = (
        select(in_place, 0, down.reach * line),
        select(gathers, (CHUNK if kernel.rounds else rows) * stride, 0),
        RoundedRows.size(kernel, rows, depth) if kernel.rounds else lift(0),
    )
    with borrow_each(resources, FLOAT32, sizes) as (copy, gathered, words):
        with when(~in_place):
            read_block(Lines(copy, line), channels, job.x, channels, down, across, job.before)
        image = (job.x.start + down.origin * line + across.origin * channels).where(in_place, copy)
        corners, places = _Windows(image, stack(INT64, MOST_TILES)), stack(INT64, MOST_TILES)
        _fill(corners.offsets, down, across, down.cut.axis.stride * line, across.cut.axis.stride * channels)
        _fill(places, down, across, across.cut.axis.length, lift(1))
        windows = _Windows(gathered.where(gathers, image), corners.offsets)
        rounded = RoundedRows.at(kernel, words, rows, depth)
        for first in loop(0, rows, CHUNK):
            count = minimum(rows - first, CHUNK)
            for row in loop(first, first + select(gathers, count, 0)):
                offset = (row - first if kernel.rounds else row) * stride
                _gather(gathered + offset, Lines(corners.at(row), line), channels, down, across)
                windows.offsets[row] = offset
            if kernel.rounds:
                rounded.fill(first, count, windows.at, to_int16(LIMITS[kernel.products].x), factors)
        result = job.result.at(down.start * across.cut.axis.length + across.start, lift(0))
        pixels = _Pixels(result, places, select(across.tiles == across.cut.axis.length, rows, across.tiles))
        yield partial(_strip, kernel, rounded if kernel.rounds else windows, job, pixels, rows)


def _strip(
    kernel: MicroKernel, x: Rows, job: Job, pixels: "_Pixels", rows: Value, first: Value, count: Value
) -> None:
    multiply(kernel, x, job.w, pixels, Patch(lift(0), rows, first, count), MOST_TILES)


def _fill(offsets: Pointer, down: Span, across: Span, below: Value, beside: Value) -> None:
    for row in loop(down.tiles):
        for column in loop(across.tiles):
            offsets[row * across.tiles + column] = row * below + column * beside


def _gather(out: Pointer, image: Lines, channels: Value, down: Span, across: Span) -> None:
    rows, columns = down.cut.axis, across.cut.axis
    together = select(columns.dilation == 1, columns.taps, 1)
    for row in loop(rows.taps):
        for column in loop(0, columns.taps, together):
            source = image.at(row * rows.dilation) + column * columns.dilation * channels
            copy_over(out + (row * columns.taps + column) * channels, source, together * channels)


class _Pixels(NamedTuple):
    """The epilogue. Each row has its place among Y's pixels, where `run` of them lie together."""

    result: Result
    places: Pointer
    run: Value

    def outlet(self, patch: Patch) -> Outlet:
        y, bias, residual, activation, residual_first = self.result.at(lift(0), patch.column)
        rectifies = (activation.kind == ACTIVATIONS.index("relu")) & (residual_first | ~residual.present)
        direct, stride = (
            y.channels_last & ((activation.kind == 0) | rectifies),
            select(y.channels_last, y.pixel, 0),
        )
        return Outlet(y.start, stride, direct, bias, residual, self.places, rectifies)

    def write(self, patch: Patch, sums: Lines) -> None:
        for row in loop(0, patch.rows, self.run):
            own = patch._replace(row=self.places[row], rows=self.run)
            write_run(self.result, sums.below(row), own, lanes_of(FLOAT32) * self.result.y.channel)
