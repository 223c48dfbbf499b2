"""Which convolutions ours would speed up, as far as was measured."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from enum import Enum, auto

import numpy as np

from ...ops.formats import INT15
from ..analysis.fact import attribute
from ..analysis.sizes import count, is_static
from ..origins import Origin
from ..piece import Refused
from .node import Convolution

# By the number of dimensions. An image must also repay leaving onnxruntime's own layout.
_FEWEST_CHANNELS = {1: 16, 2: 24}
_MOST_PHASES = {1: 16, 2: 4}
_LEAST_WORK = 1 << 17  # products for each tap
_MANY_CHANNELS = 128
_SHORTEST_SIDE, _SHORTEST_STRIDED_SIDE = 7, 14
_FEW_PIXELS = 64  # then the direct sum in 16 bits beats Winograd's in 32
_SMALLEST_TO_ROUND = 64
# Products for each element that is read or written: to be level, and to repay onnxruntime's reordering too.
_LEAST_INTENSITY, _INTENSITY_BESIDE_GROUPS = 32, 100
_MOST_LEVEL_WORK = 3  # times the work of those that gain
_MAGNITUDES = 1e8
_TOO_SMALL = "onnxruntime is as fast on so few pixels"


class Gain(Enum):
    CLEAR = auto()
    LEVEL = auto()
    """It is as fast as onnxruntime's, and gains only by sparing its neighbours a change of layout."""
    NONE = auto()


class Outlook:
    """The decision for a whole model."""

    def __init__(self, pieces: Iterable[Convolution]) -> None:
        pieces = list(pieces)
        self._has_groups = any(it.groups != 1 and it.rank == 2 for it in pieces)
        by_pixels, work = all(is_static(it.sizes) for it in pieces), Counter[Gain]()
        for piece in pieces:
            gain = Gain.NONE if _objection(piece) or _thinness(piece) else _gain(piece)
            work[gain] += math.prod(piece.weights.shape) * (count(piece.sizes or ()) if by_pixels else 1)
        takes_level = not self._has_groups and work[Gain.LEVEL] <= _MOST_LEVEL_WORK * work[Gain.CLEAR]
        self._taken = {Gain.CLEAR, Gain.LEVEL} if takes_level else {Gain.CLEAR}

    def worthwhile(self, piece: Convolution, may_round: bool, origin: Origin) -> Convolution:
        """In the precision and the format that serve it best."""
        # One that shrinks an image keeps it in its layout, so that it is the smaller one that is reordered.
        kept = origin if _shrinks(piece) else Origin.OTHER
        follows_ours = kept == Origin.OURS and not self._has_groups and piece.channels >= _FEWEST_CHANNELS[1]
        if objection := _objection(piece) or (not follows_ours and _thinness(piece)):
            raise Refused(objection)
        rounds_directly = may_round and self._gains_by_direct_rounding(piece)
        if not rounds_directly and kept == Origin.BLOCKED:
            raise Refused("it shrinks an image that is in onnxruntime's own layout")
        if not (rounds_directly or follows_ours or _gain(piece) in self._taken):
            raise Refused("onnxruntime is as fast without Winograd's algorithm, and keeps its own layout")
        if not (rounds_directly or (may_round and _gain(piece) == Gain.CLEAR)) or not _can_be_squared(piece):
            return piece
        return replace(piece, precision="fast", layout=INT15 if rounds_directly else piece.layout)

    def _gains_by_direct_rounding(self, piece: Convolution) -> bool:
        depth, filters = piece.weights.shape
        if piece.is_transposed or min(depth, filters) < _SMALLEST_TO_ROUND:
            return False
        if piece.rank == 1:  # one that shortens no signal may come early, where errors have room to grow
            return max(piece.geometry["strides"]) > 1
        if self._has_groups and _intensity(piece) < _INTENSITY_BESIDE_GROUPS:
            return False
        return not _is_dense(piece) or (is_static(piece.sizes) and count(piece.sizes or ()) <= _FEW_PIXELS)


def _is_dense(piece: Convolution) -> bool:
    return piece.geometry["kernel_shape"][-1] >= 3 and max(piece.geometry["strides"]) == 1


def _shrinks(piece: Convolution) -> bool:
    is_plain = piece.rank == 2 and not piece.is_transposed and not _is_dense(piece)
    return is_plain and piece.weights.shape[1] <= piece.channels * math.prod(piece.geometry["strides"])


def _gain(piece: Convolution) -> Gain:
    taps, stride = piece.geometry["kernel_shape"][-1], piece.geometry["strides"][-1]
    is_halving = (taps, stride) == (3, 2) and not _is_below(piece, _SHORTEST_STRIDED_SIDE)
    if taps >= 2 * stride if piece.is_transposed else _is_dense(piece) or is_halving:
        return Gain.CLEAR
    return Gain.LEVEL if _intensity(piece) >= _LEAST_INTENSITY else Gain.NONE


def _intensity(piece: Convolution) -> float:
    return math.prod(piece.weights.shape) / (piece.channels + piece.weights.shape[1])


def _is_below(piece: Convolution, side: int) -> bool:
    return any(isinstance(size, int) and size < side for size in piece.sizes or ())


def _objection(piece: Convolution) -> str | None:
    dilations = piece.geometry["dilations"]
    if piece.groups != 1:
        return "it has groups of channels, which ours does not take"
    if piece.is_transposed and (max(dilations) > 1 or attribute(piece.anchor, "output_shape")):
        return "it is transposed, with dilations or output_shape"
    if math.prod(dilations) > _MOST_PHASES[piece.rank]:
        return "onnxruntime is as fast with so wide a dilation"
    return _TOO_SMALL if _is_below(piece, _SHORTEST_SIDE * max(dilations)) else None


def _thinness(piece: Convolution) -> str | None:
    channels, filters, fewest = piece.channels, piece.weights.shape[1], _FEWEST_CHANNELS[piece.rank]
    if channels < fewest or (channels * filters < fewest**2 and channels < _MANY_CHANNELS) or filters < 3:
        return "onnxruntime is as fast on so few channels"
    is_little = is_static(piece.sizes) and count(piece.sizes or ()) * channels * filters < _LEAST_WORK
    return _TOO_SMALL if is_little else None


def _can_be_squared(piece: Convolution) -> bool:
    return bool(1 / _MAGNITUDES < np.abs(piece.weights.matrix()).max() < _MAGNITUDES)
