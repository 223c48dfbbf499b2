"""The rules by which a norm absorbs its neighbours. Each returns the larger norm, or None."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from ...ops.schema import MAX_RANK
from ..activations import activation_of
from ..analysis.fact import FLOATS, RESHAPES, holds, known, permutation
from ..analysis.rounding import cancels, is_moderate, representable
from ..analysis.sizes import Shape, alike, fits, is_static, may_fit
from ..editor import Editor
from ..piece import SCALINGS, SHIFTS, is_taken_back, next_step
from .norm import Norm, Parameter
from .regrouping import regroup


def simplified(norm: Norm) -> Norm:
    """Without a scale of ones or a bias of zeros."""
    neutral = {"scale": 1, "bias": 0}
    idle = [name for name, it in norm.operands.items() if it.is_constant and (it.data == neutral[name]).all()]
    return replace(norm, **dict.fromkeys(idle))  # type: ignore[arg-type]


def scaled(norm: Norm, data: np.ndarray | ir.Value, shape: Shape | None) -> Norm | None:
    return _folded(norm, "scale", data, known(shape), np.multiply, into=list(norm.operands))


def shifted(norm: Norm, data: np.ndarray | ir.Value, shape: Shape | None) -> Norm | None:
    return _folded(norm, "bias", data, known(shape), np.add, into=["bias"] if norm.bias else [])


def _folded(norm: Norm, name: str, data: Any, shape: Shape, combine: Any, into: list[str]) -> Norm | None:
    """Takes an operand as `name`, and combines it with the present operands that it acts on."""
    # The node broadcasts, but its statistics would then have the wrong shape.
    has_statistics = norm.mean is not None or norm.inverse_deviation is not None
    if norm.activation != "none" or not (fits if has_statistics else may_fit)(
        shape, norm.shape[-norm.sure_rank :]
    ):
        return None
    new = Parameter.of(data, shape, len(norm.shape))
    changes: dict[str, Any] = {name: new}
    for old_name in into:
        old = norm.operands[old_name]
        # Operands along different axes would multiply out to a much larger one.
        if not (old.is_constant and new.is_constant and (old.axes <= new.axes or new.axes <= old.axes)):
            return None
        with np.errstate(all="ignore"):
            combined = combine(old.data, new.data)
        if cancels(old.data, combined) if name == "bias" else not is_moderate(new.data):
            return None
        changes[old_name] = Parameter(combined, combined.shape)
    if into and not all(representable(operand.data, norm.dtype) for operand in changes.values()):
        return None
    return simplified(replace(norm, **changes))


def _affine(norm: Norm, editor: Editor) -> Norm | None:
    if norm.bias and norm.bias.is_constant and is_taken_back(norm.bias.data, norm.output, editor):
        return None
    for ops, absorb in ((SCALINGS, scaled), (SHIFTS, shifted)):
        step = next_step(norm.output, editor, ops)
        if step is None or editor.facts[norm.output].dtype != norm.dtype:
            continue
        # With side outputs the node stays where it is, and a value computed later would come too late.
        if norm.side_outputs and isinstance(step.operand, ir.Value):
            continue
        if isinstance(step.operand, ir.Value) and _is_mask(step.operand, editor):
            continue
        if grown := absorb(norm, step.operand, step.shape):
            return replace(grown, output=step.output)
    return None


def _is_mask(operand: ir.Value, editor: Editor) -> bool:
    """Its product stays, as it tells which rows are needed."""
    sources = editor.upstream(operand, (*RESHAPES, "Cast", "Expand"))
    return any(editor.facts[each].dtype not in FLOATS for each in sources)


def _activation(norm: Norm, editor: Editor) -> Norm | None:
    found = norm.activation == "none" and activation_of(norm.output, editor)
    return replace(norm, activation=found[0], output=found[1]) if found else None


def _identity(norm: Norm, editor: Editor) -> Norm | None:
    node = editor.sole_reader(norm.output, ("Identity",))
    return replace(norm, output=node.outputs[0]) if node else None


def _cast_pair(norm: Norm, editor: Editor) -> Norm | None:
    """A 16-bit tensor that is widened for the norm only: the kernel computes in float32 anyway."""
    x, cast = editor.unwidened(norm.x), editor.sole_reader(norm.output, ("Cast", "CastLike"))
    stored, own = editor.facts[x].dtype, editor.facts[norm.output].dtype
    output = norm.output if own == stored or not cast else cast.outputs[0]
    narrow = editor.facts[output].dtype
    if not stored or not narrow or stored.itemsize != 2 or norm.addends:
        return None
    if narrow == norm.dtype or not (holds(norm.dtype, narrow) and holds(narrow, stored)):
        return None
    if output is not norm.output and known(cast).inputs[0] is not norm.output:
        return None
    operands: dict[str, Any] = {}
    for name, (data, shape) in norm.operands.items():
        if isinstance(data, ir.Value):
            data = editor.unwidened(data)
            if not holds(narrow, editor.facts[data].dtype):
                return None
        elif not representable(data, narrow, exactly=True):
            return None
        operands[name] = Parameter(data, shape)
    return replace(norm, x=x, output=output, dtype=narrow, **operands)


def _can_be_laid_out_anew(norm: Norm) -> bool:
    # A run-time operand is reshaped to a constant shape, in which only one size can be left open.
    open_sizes = (sum(not is_static((dim,)) for dim in operand.shape) for operand in norm.operands.values())
    return norm.is_ranked and not norm.addends and not norm.side_outputs and max(open_sizes, default=0) <= 1


def _transpose_pair(norm: Norm, editor: Editor) -> Norm | None:
    before, after = editor.producer(norm.x, ("Transpose",)), editor.sole_reader(norm.output, ("Transpose",))
    if not before or not after or not _can_be_laid_out_anew(norm):
        return None
    forth, back = (permutation(node, len(norm.shape)) for node in (before, after))
    if tuple(np.argsort(forth)) != back:
        return None
    operands: dict[str, Any] = {}
    for name, operand in norm.operands.items():
        if not operand.is_constant and len(operand.axes) > 1:
            return None
        data = operand.data.transpose(back) if operand.is_constant else operand.data
        operands[name] = Parameter(data, tuple(operand.shape[axis] for axis in back))
    return replace(
        norm,
        x=known(before.inputs[0]),
        output=after.outputs[0],
        shape=tuple(norm.shape[axis] for axis in back),
        axes=frozenset(forth[axis] for axis in norm.axes),
        channel_axis=None if norm.channel_axis is None else forth[norm.channel_axis],
        **operands,
    )


def _reshape_pair(norm: Norm, editor: Editor) -> Norm | None:
    """Reshapes there and back, which is how most exporters cut channels into groups."""
    if norm.group > 1 or not _can_be_laid_out_anew(norm):
        return None
    if not all(fits(operand.shape, norm.shape) for operand in norm.operands.values()):
        return None
    for output in editor.downstream(norm.output):
        shape = editor.facts[output].shape
        x = next((value for value in editor.upstream(norm.x) if editor.facts[value].shape == shape), None)
        sets = regroup(norm.shape, norm.axes, shape) if x and shape and len(shape) <= MAX_RANK else None
        if x is None or shape is None or sets is None or not sets.axes:
            continue
        operands: dict[str, Any] = {
            name: _reshaped(it, norm.shape, shape) for name, it in norm.operands.items()
        }
        if all(operands.values()):
            is_grouped = norm.centred and (sets.group > 1 or norm.kind == "instance_norm")
            norm = replace(
                norm, x=x, output=output, shape=shape, kind="group_norm" if is_grouped else norm.kind
            )
            return replace(norm, axes=sets.axes, group=sets.group, channel_axis=sets.cut_axis, **operands)
    return None


def _reshaped(operand: Parameter, shape: Shape, new_shape: Shape) -> Parameter | None:
    steady = regroup(shape, set(range(len(shape))) - operand.axes, new_shape)
    if steady is None:
        return None
    dims = [1 if axis in steady.axes else dim for axis, dim in enumerate(new_shape)]
    if not operand.is_constant:
        is_simple = steady.cut_axis is None and sum(not is_static((dim,)) for dim in dims) <= 1
        return Parameter(operand.data, tuple(dims)) if is_simple else None
    if not is_static(tuple(dims)):
        return None
    if steady.cut_axis is None:
        return Parameter(operand.data.reshape(dims), tuple(dims))
    dims[steady.cut_axis] = steady.group
    return Parameter(operand.data.reshape(dims), tuple(dims)).repeated(
        steady.cut_axis, new_shape[steady.cut_axis]
    )


def _residual(norm: Norm, editor: Editor) -> Norm | None:
    add = editor.producer(norm.x, ("Add",))
    if not add or add.graph is not norm.output.graph or norm.addends or norm.side_outputs:
        return None
    summands = (editor.facts[value] for value in add.inputs)
    if not all(fact.dtype == norm.dtype and alike(fact.shape, norm.shape) for fact in summands):
        return None
    # onnxruntime folds that Add into the convolution, for nothing.
    if any(editor.producer(value, ("Conv",)) for value in add.inputs):
        return None
    # The node takes the Add's place, so that it can hand the sum to any other reader.
    if not all(it.is_constant or it.data.producer() is None for it in norm.operands.values()):
        return None
    return replace(norm, x=known(add.inputs[0]), addends=(known(add.inputs[1]),), sum=norm.x)


RULES: tuple[Callable[[Norm, Editor], Norm | None], ...] = (
    _activation,
    _affine,
    _cast_pair,
    _transpose_pair,
    _reshape_pair,
    _identity,
    _residual,
)
