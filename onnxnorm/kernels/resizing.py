"""Resizes images in either layout, a band of rows and a vector of channels at a time."""

from typing import NamedTuple

from ..jit import (
    FLOAT32,
    INT64,
    Pointer,
    Value,
    branch,
    ceil_div,
    clamp,
    lanes_of,
    lift,
    loop,
    maximum,
    minimum,
    parallel,
    select,
    transpose,
    vectors,
    when,
)
from ..ops.schema import COORDINATES
from .convolution.images import Image, request_planes
from .products.block import Lines
from .products.panels import copy_transposed
from .resources import THREADED_ELEMENTS, Resources, borrow_each

_BAND_PIXELS, _TASK_CHANNELS = 1024, 128


class Neighbours(NamedTuple):
    """The two inputs between which each output along an axis lies, and the second one's share."""

    size: Value
    length: Value
    """Of X, and of Y."""
    first: Pointer
    second: Pointer
    share: Pointer

    @staticmethod
    def of(resources: Resources, size: Value, length: Value, coordinates: Value) -> "Neighbours":
        tables = [resources.allocate(dtype, length) for dtype in (INT64, INT64, FLOAT32)]
        found = Neighbours(size, length, *tables)
        for index in loop(length):
            place = clamp(_place(index, size, length, coordinates), 0, (size - 1).to(FLOAT32))
            found.first[index] = first = minimum(place.to(INT64), size - 1)
            found.second[index] = minimum(first + 1, size - 1)
            found.share[index] = select(first + 1 < size, place - first.to(FLOAT32), 0.5)
        return found


def _place(index: Value, size: Value, length: Value, coordinates: Value) -> Value:
    """Rounded as onnxruntime rounds it, since the nearest pixel can depend on the last bit."""
    output, inputs, outputs = (it.to(FLOAT32) for it in (index, size, length))
    centred = (output + 0.5) / (outputs / inputs) - 0.5
    formulas = {
        "half_pixel": centred,
        "pytorch_half_pixel": select(length > 1, centred, 0),
        "align_corners": output * (inputs - 1) / maximum(outputs - 1, 1),
        "asymmetric": output / (outputs / inputs),
    }
    place = output
    for number, name in enumerate(COORDINATES):
        place = select((coordinates == number) & (size != length), formulas[name], place)
    return place


class Resizing(NamedTuple):
    """Neither X nor Y is empty."""

    x: Image
    y: Image
    channels: Value
    down: Neighbours
    across: Neighbours
    is_linear: Value


def resize(resources: Resources, job: Resizing, samples: Value) -> None:
    x, y, channels, down, across, _ = job
    per_row = maximum(across.length, across.size * ceil_div(down.size, down.length))
    height, parts = ceil_div(_BAND_PIXELS, per_row), ceil_div(channels, _TASK_CHANNELS)
    bands, each = ceil_div(down.length, height), channels * down.length * across.length
    for task in parallel(resources.pool, samples * parts * bands, samples * each >= THREADED_ELEMENTS):
        sample, first = task // (parts * bands), task // bands % parts * _TASK_CHANNELS
        own = job._replace(
            x=x.after(sample * channels * down.size * across.size + first * x.channel),
            y=y.after(sample * each + first * y.channel),
            channels=minimum(channels - first, _TASK_CHANNELS),
        )
        top = task % bands * height
        _band(resources, own, top, minimum(down.length - top, height))


def _band(resources: Resources, job: Resizing, top: Value, rows: Value) -> None:
    x, y, channels, down, across, is_linear = job
    side, above = lanes_of(FLOAT32), down.first[top]
    inputs, outputs = (down.second[top + rows - 1] + 1 - above) * across.size, rows * across.length
    with borrow_each(resources, FLOAT32, [(it + side) * side for it in (inputs, outputs)]) as (read, made):
        for channel in loop(0, channels, side):
            count = minimum(channels - channel, side)
            source = x.start + above * across.size * x.pixel + channel * x.channel
            out = y.start + top * across.length * y.pixel + channel * y.channel
            with when(~x.channels_last):
                request_planes(source, x.channel, count, inputs)
                copy_transposed(read, lift(side), source, x.channel, count, inputs)
            image, result = (
                Lines(start.where(it.channels_last, buffer), select(it.channels_last, it.pixel, side))
                for it, start, buffer in ((x, source, read), (y, out, made))
            )
            for row in loop(top, top + rows):
                upper, lower = (
                    image.below((it[row] - above) * across.size) for it in (down.first, down.second)
                )
                line = result.below((row - top) * across.length)
                _row(line, upper, lower, down.share[row], across, count, is_linear)
            with when(~y.channels_last):
                _write_planes(Lines(out, y.channel), made, count, outputs)


def _row(
    out: Lines,
    upper: Lines,
    lower: Lines,
    share: Value,
    across: Neighbours,
    channels: Value,
    is_linear: Value,
) -> None:
    for blends in branch(is_linear):
        for lanes in vectors(channels, FLOAT32):
            for column in loop(across.length):
                left, right = (
                    _between(upper.at(it[column])[lanes], lower.at(it[column])[lanes], share)
                    for it in (across.first, across.second)
                )
                nearest = upper.at(across.first[column])[lanes]
                out.at(column)[lanes] = _between(left, right, across.share[column]) if blends else nearest


def _between(first: Value, second: Value, share: Value) -> Value:
    return first * (1 - share) + second * share


def _write_planes(planes: Lines, pixels: Pointer, channels: Value, count: Value) -> None:
    side = lanes_of(FLOAT32)
    for lanes in vectors(count, FLOAT32):
        turned = transpose([(pixels + (lanes.start + pixel) * side).load(side) for pixel in range(side)])
        for channel in reversed(range(side)):  # so that the last real one overwrites those past it
            planes.at(minimum(channels - 1, channel))[lanes] = turned[channel]
