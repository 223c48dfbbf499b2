"""Convolutions that Winograd's algorithm speeds up, grown over their norm, activations and residual."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from ..ops.formats import PANELS, Format, Stored
from ..ops.schema import CONVOLUTION, Setting
from .activations import activation_of
from .analysis.fact import attribute, holds, known, op
from .analysis.rounding import cancels, representable
from .analysis.sizes import alike, count, fits, is_static
from .editor import Editor, Splice, other_input
from .linear.weights import Weights
from .piece import (
    SCALINGS,
    SHIFTS,
    Finding,
    Objection,
    Piece,
    Refused,
    check_not_quantised,
    grow,
    is_taken_back,
    next_step,
)

_BETWEEN = ("BatchNormalization", "Relu", "Clip", "HardSwish", "Mul", "Pad")
_KINDS = ("Conv", "ConvTranspose")
_FEWEST_CHANNELS, _FEWEST_PAIRS = 24, 24 * 24  # of channels and filters
_MANY_CHANNELS = 128
_MOST_PHASES = {1: 16, 2: 4}  # by rank
_SHORTEST_SIDE = 7
_MAGNITUDES = 1e8
_LEAST_WORK = {1: 1 << 17, 2: 1 << 21}  # an image must also repay leaving onnxruntime's own layout


class _Filters(Format):
    """Conv's own `[M, C, ...]`, or ConvTranspose's `[C, M, ...]`, as a row for each channel of each tap."""

    def unpack(self, stored: Stored, depth: int, columns: int) -> np.ndarray:
        sides = (-1, -2) if self.name == "Conv" else (-2, -1)
        return np.moveaxis(stored["W"], (0, 1), sides).reshape(depth, columns)


@dataclass(frozen=True, kw_only=True)
class Convolution(Piece):
    kind: str = "conv"
    weights: Weights
    geometry: dict[str, tuple[int, ...]]
    bias: np.ndarray
    before: tuple[str, float] = ("none", 0.0)
    activation: tuple[str, float] = ("none", 0.0)
    """Each with its slope."""
    residual: ir.Value | None = None
    residual_first: bool = False

    @property
    def is_affine(self) -> bool:
        return self.activation[0] == "none" and self.residual is None

    def emit(self, splice: Splice) -> None:
        bias = splice.constant("bias", self.bias, ir.DataType.FLOAT) if self.bias.any() else None
        inputs = {
            "X": self.x,
            "B": bias,
            "Residual": self.residual,
            **self.weights.stored(splice.editor, PANELS),
        }
        attributes: dict[str, Setting] = {
            **self.geometry,
            **dict(
                zip(
                    ("before", "before_slope", "activation", "slope"),
                    (*self.before, *self.activation),
                    strict=True,
                )
            ),
            "precision": self.precision,
            "transposed": int(op(self.anchor) == "ConvTranspose"),
            "residual_first": int(self.residual_first),
            "weights_format": PANELS.number,
            "weights_shape": self.weights.shape,
        }
        splice.stand_in(
            self.output, splice.ours(CONVOLUTION, inputs, attributes, {"Y": splice.facts[self.output]})["Y"]
        )


def find_convolutions(editor: Editor, may_round: Callable[[ir.Node], bool]) -> Iterator[Finding]:
    for node in editor.nodes():
        try:
            if op(node) in _KINDS:
                piece = grow(_read(node, editor), editor, _RULES)
                rounds = may_round(node) and _is_moderate(piece.weights)
                _check_gain(piece, editor, rounds)
                yield replace(piece, precision="fast" if rounds else "full")
        except Refused as reason:
            yield Objection(node, "conv", str(reason))


def _read(node: ir.Node, editor: Editor) -> Convolution:
    x, w, b = [*node.inputs, None, None][:3]
    if x is None or w is None or editor.facts[x].dtype != ir.DataType.FLOAT:
        raise Refused("only float32 is read")
    tensor, bias = (
        editor.facts[w := editor.unwidened(w)].tensor,
        editor.facts[b].constant if b else np.zeros(1),
    )
    if tensor is None or bias is None or not holds(ir.DataType.FLOAT, tensor.dtype):
        raise Refused("its weights or its bias are not plain constants")
    check_not_quantised(x, node.outputs[0], editor)
    filters, channels, *window = [*tensor.shape.numpy(), 0, 0][: max(len(tensor.shape), 2)]
    geometry, is_transposed = _geometry(node, tuple(window)), op(node) == "ConvTranspose"
    filters, channels = (channels, filters) if is_transposed else (filters, channels)
    if not channels * filters * math.prod(window):
        raise Refused("its weights are empty")
    if b and bias.size != filters:
        raise Refused("its bias does not fit its weights")
    weights = Weights(
        w.name or "",
        {"W": tensor},
        ir.DataType.FLOAT,
        _Filters(0, op(node)),
        (channels * math.prod(window), filters),
    )
    bias = np.resize(bias, filters).astype(np.float64)
    return Convolution(
        anchor=node, x=x, output=node.outputs[0], weights=weights, geometry=geometry, bias=bias
    )


def _is_moderate(weights: Weights) -> bool:
    """Whether their squares can be summed."""
    return bool(1 / _MAGNITUDES < np.abs(weights.matrix()).max() < _MAGNITUDES)


def _neighbours(piece: Convolution, editor: Editor) -> Iterator[ir.Node]:
    """The convolutions before and after it, with which it would share onnxruntime's blocked layout."""
    before = (editor.producer(value, _KINDS) for value in (piece.x, *editor.upstream(piece.x, _BETWEEN)))
    values = (piece.output, *editor.downstream(piece.output, _BETWEEN))
    return filter(None, (*before, *(editor.sole_reader(value, _KINDS) for value in values)))


def _check_gain(piece: Convolution, editor: Editor, rounds: bool) -> None:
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


def _geometry(node: ir.Node, window: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
    if len(window) not in (1, 2):
        raise Refused(f"it has {len(window)} dimensions")
    strides, dilations = (
        tuple(attribute(node, name) or [1] * len(window)) for name in ("strides", "dilations")
    )
    pads, mode = (
        tuple(attribute(node, "pads") or [0] * 2 * len(window)),
        attribute(node, "auto_pad", "NOTSET"),
    )
    if (
        not len(window) == len(strides) == len(dilations) == len(pads) / 2
        or min(pads) < 0
        or min(strides + dilations) < 1
    ):
        raise Refused("its attributes do not fit its weights")
    if mode != "NOTSET":  # as it is for a stride of 1
        totals = [(size - 1) * step * (mode != "VALID") for size, step in zip(window, dilations, strict=True)]
        starts = [(total + (mode == "SAME_LOWER")) // 2 for total in totals]
        pads = (*starts, *(total - start for total, start in zip(totals, starts, strict=True)))
    extras = {"output_padding": tuple(extra)} if (extra := attribute(node, "output_padding")) else {}
    return {"kernel_shape": window, "strides": strides, "pads": pads, "dilations": dilations} | extras


def _affine(
    piece: Convolution, factors: np.ndarray, shifts: np.ndarray, output: ir.Value
) -> Convolution | None:
    with np.errstate(all="ignore"):
        weights, bias = piece.weights.scaled(factors), piece.bias * factors.ravel() + shifts.ravel()
    if (
        weights is None
        or not representable(bias, ir.DataType.FLOAT)
        or cancels(piece.bias * factors.ravel(), bias)
    ):
        return None
    return replace(piece, weights=weights, bias=bias, output=output)


def _batch_norm(piece: Convolution, editor: Editor) -> Convolution | None:
    node = editor.sole_reader(piece.output, ("BatchNormalization",))
    if not node or not piece.is_affine or len(node.outputs) > 1 or attribute(node, "training_mode"):
        return None
    given = [editor.facts[value].constant for value in node.inputs[1:]]
    if len(given) != 4 or any(each is None or each.shape != piece.bias.shape for each in given):
        return None
    scale, shift, mean, variance = (known(each).astype(np.float64) for each in given)
    with np.errstate(all="ignore"):
        factors = scale / np.sqrt(variance + attribute(node, "epsilon", 1e-5))
    return _affine(replace(piece, bias=piece.bias - mean), factors, shift, node.outputs[0])


def _constant_step(piece: Convolution, editor: Editor) -> Convolution | None:
    by_channel = (1, len(piece.bias), *[1] * len(piece.geometry["strides"]))
    if not piece.is_affine or is_taken_back(piece.bias.reshape(by_channel), piece.output, editor):
        return None
    for ops in (SCALINGS, SHIFTS):
        step = next_step(piece.output, editor, ops)
        if step and not isinstance(step.operand, ir.Value) and fits(step.shape, by_channel):
            factors, shifts = (step.operand, np.zeros(1)) if ops == SCALINGS else (np.ones(1), step.operand)
            return _affine(piece, factors, shifts, step.output)
    return None


def _rectifier(node: ir.Node) -> tuple[str, float]:
    return ("relu", 0.0) if op(node) == "Relu" else ("leaky_relu", attribute(node, "alpha", 0.01))


def _activation(piece: Convolution, editor: Editor) -> Convolution | None:
    if piece.activation[0] != "none":
        return None
    piece = replace(piece, residual_first=piece.residual is not None)
    if leaky := editor.sole_reader(piece.output, ("LeakyRelu",)):
        return replace(piece, activation=_rectifier(leaky), output=leaky.outputs[0])
    found = activation_of(piece.output, editor)
    return found and replace(piece, activation=(found[0], 0.0), output=found[1])


def _residual(piece: Convolution, editor: Editor) -> Convolution | None:
    add = editor.sole_reader(piece.output, ("Add",))
    if not add or piece.residual is not None:
        return None
    own, other = (editor.facts[it].shape for it in (piece.output, other_input(add, piece.output)))
    return (
        replace(piece, residual=other_input(add, piece.output), output=add.outputs[0])
        if alike(own, other)
        else None
    )


def _before(piece: Convolution, editor: Editor) -> Convolution | None:
    node = editor.producer(piece.x, ("Relu", "LeakyRelu"))
    if not node or piece.before[0] != "none" or not editor.sole_reader(piece.x, _KINDS):
        return None
    # onnxruntime folds it into a convolution of its own, for nothing.
    source = known(node.inputs[0])
    is_free = len(source.uses()) == 1 and editor.producer(source, ("Conv", "BatchNormalization"))
    return None if is_free else replace(piece, x=source, before=_rectifier(node))


_RULES = (_batch_norm, _constant_step, _activation, _residual, _before)
