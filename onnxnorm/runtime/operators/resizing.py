"""Resample."""

from ...jit import maximum, select, when
from ...kernels.convolution.images import Image
from ...kernels.resizing import Neighbours, Resizing, resize
from ...ops.schema import CHANNELS_LAST
from ..node import Node
from ..shapes import Dims

_LARGEST = 1 << 31  # of a size or a scale


def resample(node: Node) -> None:
    (x, sizes), scales = node.inputs, node.numbers("scales")
    x_last, y_last = (node.number(name) != 0 for name in CHANNELS_LAST.values())
    node.require(x.dims.rank == 4, "X has shape {}, expected rank 4", x.dims)
    samples, channels = x.dims.values[0], x.dims.values[select(x_last, 3, 1)]
    height, width = (x.dims.values[select(x_last, axis - 1, axis)] for axis in (2, 3))
    node.require(sizes.given != node.has("scales"), "expected either Sizes or scales")
    node.require_shape(sizes, Dims.of(4))
    with when(~sizes.given):
        is_valid = scales.rank == 2
        for scale in (scales.values[0], scales.values[1]):
            is_valid &= (scale >= 1) & (scale <= _LARGEST)
        node.require(is_valid, f"scales is {{}}, expected 2 numbers from 1 to {_LARGEST}", scales)
    scaled = Dims.of(samples, channels, height * scales.values[0], width * scales.values[1])
    wanted = scaled._replace(values=sizes.data.where(sizes.given, scaled.values))
    down, across = wanted.values[2], wanted.values[3]
    fits = (wanted.values[0] == samples) & (wanted.values[1] == channels)
    for size, length in ((height, down), (width, across)):
        fits &= select(size == 0, length == 0, length > 0) & (maximum(size, length) <= _LARGEST)
    node.require(fits, "X has shape {}, expected one that can be resampled to {}", x.dims, wanted)

    last = Dims.of(samples, down, across, channels)
    y = node.output("Y", last._replace(values=last.values.where(y_last, wanted.values)))
    node.done_if(~y.present)
    job = Resizing(
        Image.of(x.data, height * width, channels, x_last),
        Image.of(y, down * across, channels, y_last),
        channels,
        Neighbours.of(node, height, down, node.number("coordinates")),
        Neighbours.of(node, width, across, node.number("coordinates")),
        node.number("nearest") == 0,
    )
    resize(node, job, samples)
