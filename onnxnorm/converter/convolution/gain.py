"""Whether ours would be faster than onnxruntime's convolution, as far as was measured."""

import math
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from ..analysis.fact import attribute, op
from ..analysis.sizes import count, is_static
from ..editor import Editor
from ..linear.weights import Weights
from ..piece import (
    Refused,
)
from .node import KINDS, Convolution

_BETWEEN = ("BatchNormalization", "Relu", "Clip", "HardSwish", "Mul", "Pad")
_FEWEST_CHANNELS, _FEWEST_PAIRS = 24, 24 * 24  # of channels and filters
_MANY_CHANNELS = 128
_MOST_PHASES = {1: 16, 2: 4}  # by rank
_SHORTEST_SIDE = 7
_MAGNITUDES = 1e8
_LEAST_WORK = {1: 1 << 17, 2: 1 << 21}  # an image must also repay leaving onnxruntime's own layout


def is_moderate(weights: Weights) -> bool:
    """Whether their squares can be summed."""
    return bool(1 / _MAGNITUDES < np.abs(weights.matrix()).max() < _MAGNITUDES)


def _neighbours(piece: Convolution, editor: Editor) -> Iterator[ir.Node]:
    """The convolutions before and after it, with which it would share onnxruntime's blocked layout."""
    before = (editor.producer(value, KINDS) for value in (piece.x, *editor.upstream(piece.x, _BETWEEN)))
    values = (piece.output, *editor.downstream(piece.output, _BETWEEN))
    return filter(None, (*before, *(editor.sole_reader(value, KINDS) for value in values)))


def check_gain(piece: Convolution, editor: Editor, rounds: bool) -> None:
    node, geometry, (depth, filters) = piece.anchor, piece.geometry, piece.weights.shape
    window, phases = geometry["kernel_shape"], math.prod(geometry["dilations"])
    channels, sizes = depth // math.prod(window), (editor.facts[node.outputs[0]].shape or ())[2:]
    is_dense = min(window) >= 3 and max(geometry["strides"]) == 1
    # In 16 bits the direct sum gains too.
    is_large = (
        rounds and min(depth, filters) >= _MANY_CHANNELS and (len(window) > 1 or max(geometry["strides"]) > 1)
    )
    is_large = is_large and not any(attribute(it, "group", 1) != 1 for it in _neighbours(piece, editor))
    if attribute(node, "group", 1) != 1:
        raise Refused("it has groups of channels, which ours does not take")
    if op(node) == "ConvTranspose":
        if phases > 1 or attribute(node, "output_shape") or attribute(node, "auto_pad", "NOTSET") != "NOTSET":
            raise Refused("it is transposed, with dilations, output_shape or auto_pad")
        if len(window) > 1 or channels > _MANY_CHANNELS:
            raise Refused(
                "onnxruntime is faster on a transposed one in two dimensions, or with so many channels"
            )
    elif not (is_dense or is_large) or phases > _MOST_PHASES[len(window)]:
        raise Refused("onnxruntime is faster with a stride, a wide dilation or a kernel below 3")
    elif max(geometry["strides"]) > 1 and attribute(node, "auto_pad", "NOTSET").startswith("SAME"):
        raise Refused("with auto_pad and a stride, its pads depend on the size of its input")
    if (
        channels < _FEWEST_CHANNELS
        or (channels * filters < _FEWEST_PAIRS and channels < _MANY_CHANNELS)
        or filters < 3
    ):
        raise Refused("onnxruntime is as fast on so few channels")
    is_small = sizes and is_static(sizes) and count(sizes) * channels * filters < _LEAST_WORK[len(window)]
    if is_small or any(
        isinstance(size, int) and size < _SHORTEST_SIDE * max(geometry["dilations"]) for size in sizes
    ):
        raise Refused("onnxruntime is as fast on so few pixels")
