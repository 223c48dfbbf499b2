"""The rules by which a convolution absorbs its neighbours. Each returns the larger one, or None."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from ..activations import activation_of
from ..analysis.fact import attribute, known, op
from ..analysis.rounding import cancels, representable
from ..analysis.sizes import alike, fits
from ..editor import Editor, other_input
from ..piece import SCALINGS, SHIFTS, is_taken_back, next_step
from .node import KINDS, Convolution
from .snake import snake_of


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


def _before(piece: Convolution, editor: Editor) -> Convolution | None:
    node = editor.producer(piece.x, ("Relu", "LeakyRelu"))
    if not node or piece.before[0] != "none" or not editor.sole_reader(piece.x, KINDS):
        return None
    # onnxruntime folds it into a convolution of its own, for nothing.
    source = known(node.inputs[0])
    is_free = len(source.uses()) == 1 and editor.producer(source, ("Conv", "BatchNormalization"))
    return None if is_free else replace(piece, x=source, before=_rectifier(node))


def _snake(piece: Convolution, editor: Editor) -> Convolution | None:
    if piece.snake or piece.before[0] != "none" or not editor.sole_reader(piece.x, KINDS):
        return None
    found = snake_of(piece.x, (1, piece.channels, *[1] * piece.rank), editor)
    return found and replace(piece, x=found.x, snake=(found.frequency, found.gain))


RULES = (_batch_norm, _constant_step, _activation, _residual, _before, _snake)
