"""The rules by which a convolution absorbs its neighbours. Each returns the larger one, or None."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from ...ops.schema import AFFINE, SNAKE
from ..activations import activation_of
from ..analysis.fact import attribute, known, op
from ..analysis.rounding import cancels, representable
from ..analysis.sizes import alike, fits
from ..editor import Editor, other_input
from ..piece import SCALINGS, SHIFTS, is_taken_back, next_step
from .node import KINDS, Convolution
from .snake import snake_of

_BATCH_NORM = "BatchNormalization"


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


def _statistics(norm: ir.Node | None, channels: int, editor: Editor) -> tuple[np.ndarray, ...] | None:
    """A BatchNormalization's mean, and the factors and shifts that follow taking it off."""
    if not norm or len(norm.outputs) > 1 or attribute(norm, "training_mode"):
        return None
    given = [editor.facts[value].constant for value in norm.inputs[1:]]
    if len(given) != 4 or any(each is None or each.shape != (channels,) for each in given):
        return None
    scale, shift, mean, variance = (known(each).astype(np.float64) for each in given)
    with np.errstate(all="ignore"):
        return mean, scale / np.sqrt(variance + attribute(norm, "epsilon", 1e-5)), shift


def _batch_norm(piece: Convolution, editor: Editor) -> Convolution | None:
    node = editor.sole_reader(piece.output, (_BATCH_NORM,))
    if not piece.is_affine or not (found := _statistics(node, len(piece.bias), editor)):
        return None
    mean, factors, shifts = found
    return _affine(replace(piece, bias=piece.bias - mean), factors, shifts, known(node).outputs[0])


def _constant_step(piece: Convolution, editor: Editor) -> Convolution | None:
    by_channel = (1, len(piece.bias), *[1] * piece.rank)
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


def _step_before(piece: Convolution, editor: Editor, ops: tuple[str, ...]) -> ir.Node | None:
    """If only convolutions need it, and onnxruntime would not fold it into one of its own for nothing."""
    node, readers = editor.producer(piece.x, ops), piece.x.consumers()
    if not node or AFFINE[0] in piece.prologue or piece.x.is_graph_output():
        return None
    if len(readers) > 1 and not all(op(reader) in KINDS for reader in readers):
        return None
    source = known(node.inputs[0])
    if (norm := editor.producer(source, (_BATCH_NORM,))) and len(source.uses()) == 1:
        source = known(norm.inputs[0])
    is_free = len(source.uses()) == 1 and editor.producer(source, ("Conv",))
    return None if is_free or node.graph is not piece.anchor.graph else node


def _before(piece: Convolution, editor: Editor) -> Convolution | None:
    node = _step_before(piece, editor, ("Relu", "LeakyRelu")) if piece.before[0] == "none" else None
    return replace(piece, x=known(node.inputs[0]), before=_rectifier(node)) if node else None


def _batch_norm_before(piece: Convolution, editor: Editor) -> Convolution | None:
    """It cannot go into the weights, as the padding is not shifted."""
    node = _step_before(piece, editor, (_BATCH_NORM,))
    if not (found := _statistics(node, piece.channels, editor)):
        return None
    mean, factors, shifts = found
    with np.errstate(all="ignore"):
        numbers = dict(zip(AFFINE, (factors, shifts - mean * factors), strict=True))
    if not all(representable(it, ir.DataType.FLOAT) for it in numbers.values()):
        return None
    return replace(piece, x=known(known(node).inputs[0]), prologue=piece.prologue | numbers)


def _snake(piece: Convolution, editor: Editor) -> Convolution | None:
    if piece.prologue or piece.before[0] != "none" or not editor.sole_reader(piece.x, KINDS):
        return None
    found = snake_of(piece.x, (1, piece.channels, *[1] * piece.rank), editor)
    return found and replace(
        piece, x=found.x, prologue=dict(zip(SNAKE, (found.frequency, found.gain), strict=True))
    )


RULES = (_batch_norm, _constant_step, _activation, _residual, _before, _batch_norm_before, _snake)
