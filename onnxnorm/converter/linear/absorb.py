"""The rules by which a linear layer absorbs its neighbours. Each returns the larger layer, or None."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from ...ops.schema import MAX_RANK
from ..activations import activation_of
from ..analysis.fact import RESHAPES, op
from ..analysis.rounding import cancels, representable
from ..analysis.sizes import Shape, alike, fits
from ..editor import Editor, other_input
from ..piece import SCALINGS, SHIFTS, Step, is_taken_back, next_step, operand_of
from .layer import Linear

Rule = Callable[[Linear, Editor], Linear | None]

_BIASED_GELUS = {"com.microsoft.BiasGelu": "gelu", "com.microsoft.FastGelu": "gelu_tanh"}


def _is_affine(linear: Linear) -> bool:
    return linear.activation == "none" and linear.residual is None


def _next_step(linear: Linear, editor: Editor, ops: tuple[str, str]) -> Step | None:
    rounds = isinstance(linear.bias, np.ndarray) and is_taken_back(linear.bias, linear.output, editor)
    return None if rounds else next_step(linear.output, editor, ops)


def _is_per_column(shape: Shape | None, linear: Linear, editor: Editor) -> bool:
    rank = len(editor.facts[linear.output].shape or ())
    return fits(shape, (1,) * (rank - 1) + linear.weights.shape[1:])


def shifted(
    linear: Linear, operand: np.ndarray | ir.Value, shape: Shape | None, editor: Editor
) -> Linear | None:
    if not _is_affine(linear) or not _is_per_column(shape, linear, editor):
        return None
    if isinstance(operand, ir.Value):
        return (
            replace(linear, bias=operand)
            if linear.bias is None and shape == linear.weights.shape[1:]
            else None
        )
    if linear.bias is None:
        return replace(linear, bias=operand.ravel())
    if isinstance(linear.bias, ir.Value) or cancels(linear.bias, total := linear.bias + operand.ravel()):
        return None
    return _with_bias(linear, total)


def _scaled(linear: Linear, factors: np.ndarray | ir.Value) -> Linear | None:
    if not _is_affine(linear) or isinstance(factors, ir.Value) or isinstance(linear.bias, ir.Value):
        return None
    if (weights := linear.weights.scaled(factors)) is None:
        return None
    linear = replace(linear, weights=weights)
    return linear if linear.bias is None else _with_bias(linear, linear.bias * factors.ravel())


def _with_bias(linear: Linear, bias: np.ndarray) -> Linear | None:
    return replace(linear, bias=bias) if representable(bias, linear.weights.dtype) else None


def _bias(linear: Linear, editor: Editor) -> Linear | None:
    step = _next_step(linear, editor, SHIFTS)
    grown = step and shifted(linear, step.operand, step.shape, editor)
    return replace(grown, output=step.output) if step and grown else None


def _column_scale(linear: Linear, editor: Editor) -> Linear | None:
    step = _next_step(linear, editor, SCALINGS)
    grown = _scaled(linear, step.operand) if step and _is_per_column(step.shape, linear, editor) else None
    return replace(grown, output=step.output) if step and grown else None


def _activation(linear: Linear, editor: Editor) -> Linear | None:
    found = _is_affine(linear) and activation_of(linear.output, editor)
    return replace(linear, activation=found[0], output=found[1]) if found else None


def _biased_gelu(linear: Linear, editor: Editor) -> Linear | None:
    """The one node that onnxruntime's transformer optimiser makes of bias and activation."""
    node = editor.sole_reader(linear.output, _BIASED_GELUS)
    if not node or len(node.inputs) != 2 or node.inputs[1] in (None, linear.output):
        return None
    grown = shifted(linear, operand_of(node.inputs[1], editor), editor.facts[node.inputs[1]].shape, editor)
    return grown and replace(grown, activation=_BIASED_GELUS[op(node)], output=node.outputs[0])


def _residual(linear: Linear, editor: Editor) -> Linear | None:
    add = editor.sole_reader(linear.output, ("Add",))
    if not add or linear.residual is not None:
        return None
    residual = other_input(add, linear.output)
    if not alike(editor.facts[residual].shape, editor.facts[linear.output].shape):
        return None
    return replace(linear, residual=residual, output=add.outputs[0])


def _reshape_pair(linear: Linear, editor: Editor) -> Linear | None:
    """Rows that are flattened for the product and unflattened after it."""
    if linear.transposes_x or linear.residual is not None:
        return None
    depth, columns = linear.weights.shape
    for output in editor.downstream(linear.output):
        shape = editor.facts[output].shape
        if shape and shape[-1] == columns and len(shape) <= MAX_RANK:
            for x in editor.upstream(linear.x):
                if editor.facts[x].shape == (*shape[:-1], depth):
                    return replace(linear, x=x, output=output)
    return None


def _identity(linear: Linear, editor: Editor) -> Linear | None:
    node = editor.sole_reader(linear.output, ("Identity",))
    return replace(linear, output=node.outputs[0]) if node else None


def _scale_behind_views(linear: Linear, editor: Editor) -> Linear | None:
    """One factor for everything commutes with Reshape and Transpose: attention's scaling of its queries."""
    views: tuple[ir.Value, ...] = ()
    for view in editor.downstream(linear.output, (*RESHAPES, "Transpose"), ignoring=("Shape",)):
        views += (view,)
        step = next_step(view, editor, SCALINGS, ignoring=("Shape",))
        if step and np.ndim(step.operand) == 0 and fits(step.shape, editor.facts[view].shape or ()):
            grown = _scaled(linear, step.operand)
            return grown and replace(grown, views=views, scaled_view=step.output)
    return None


RULES: tuple[Rule, ...] = (
    _activation,
    _biased_gelu,
    _bias,
    _column_scale,
    _residual,
    _reshape_pair,
    _identity,
)
LAST_RULE: Rule = _scale_behind_views
"""It leaves the output where it was, so nothing can be absorbed after it."""
