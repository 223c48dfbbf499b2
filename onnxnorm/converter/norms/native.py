"""The norms that are one node already: ONNX's, and onnxruntime's own."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from ..analysis.fact import FLOATS, attribute, holds, op
from ..analysis.sizes import Shape, count, is_static
from ..editor import Editor
from ..piece import Objection, Refused, check_input, operand_of
from .absorb import simplified
from .norm import Norm, Parameter

_SHAPE_SLICING_OPSET = 15


def recognise(node: ir.Node, editor: Editor) -> Iterator[Norm | Objection]:
    if op(node) not in _READERS or not node.inputs or node.inputs[0] is None:
        return
    kind, read = _READERS[op(node)]
    x = node.inputs[0]
    try:
        check_input(x, editor)
        epsilon = attribute(node, "epsilon", 1e-12 if node.op_type.startswith("Skip") else 1e-5)
        if not 0 <= epsilon < np.inf:
            raise Refused(f"epsilon is {epsilon:g}")
        bare = Norm(
            kind=kind,
            anchor=node,
            x=x,
            output=node.outputs[0],
            dtype=_widest_type(node, editor),
            shape=editor.facts[x].sizes or (),
            is_ranked=editor.facts[x].shape is not None,
            axes=frozenset(),
            epsilon=epsilon,
            centred=kind != "rms_norm",
        )
        if not bare.is_ranked and (
            read not in (_layer, _trailing, _skip) or attribute(node, "axis", -1) >= 0
        ):
            raise Refused("its input's rank is not known")
        norm = read(bare, editor, *node.inputs[1:])
        if any(_used(node, index) not in (None, *norm.side_outputs) for index in range(1, len(node.outputs))):
            raise Refused("its statistics are read")
    except Refused as reason:
        yield Objection(node, kind, str(reason))
    else:
        yield simplified(norm)


def _widest_type(node: ir.Node, editor: Editor) -> ir.DataType:
    dtypes = [fact.dtype for fact in editor.facts.of_inputs(node) if fact]
    if not all(dtype in FLOATS for dtype in dtypes) or editor.facts[node.outputs[0]].dtype is None:
        raise Refused("the types of its operands are not known")
    return next(
        (wide for wide in FLOATS if wide in dtypes and all(holds(wide, d) for d in dtypes)), FLOATS[0]
    )


def _used(node: ir.Node, index: int) -> ir.Value | None:
    value = node.outputs[index] if index < len(node.outputs) else None
    return value if value is not None and (value.uses() or value.is_graph_output()) else None


def _with_operands(norm: Norm, editor: Editor, scale: Any, bias: Any, lay: Callable[[Shape], Shape]) -> Norm:
    """`lay` turns an operand's own shape into one that broadcasts to x."""
    operands: dict[str, Any] = {}
    for name, value in (("scale", scale), ("bias", bias)):
        if value is None:
            continue
        if (own := editor.facts[value].shape) is None:
            raise Refused(f"the rank of its {name} is not known")
        shape = lay(own)
        pairs = zip(shape[::-1], norm.shape[::-1], strict=False)
        if len(shape) > norm.sure_rank or any(
            is_static(pair) and pair[0] not in (1, pair[1]) for pair in pairs
        ):
            raise Refused(f"its {name} does not fit its input")
        operands[name] = Parameter.of(operand_of(value, editor), shape, len(norm.shape))
    return replace(norm, **operands)


def _trailing(norm: Norm, editor: Editor, scale: Any = None, bias: Any = None, *_: Any) -> Norm:
    rank, axis = len(norm.shape), attribute(norm.anchor, "axis", -1)
    if not -rank <= axis < rank:
        raise Refused(f"axis is {axis}, and its input's rank is {rank}")
    one_set = norm.shape[axis:]

    def lay(shape: Shape) -> Shape:
        return one_set if is_static(one_set) and shape == (count(one_set),) else shape

    return _with_operands(replace(norm, axes=frozenset(range(rank)[axis:])), editor, scale, bias, lay)


def _layer(norm: Norm, editor: Editor, *operands: Any) -> Norm:
    if editor.opset >= _SHAPE_SLICING_OPSET and norm.is_ranked:
        mean, inverse = (_used(norm.anchor, index) for index in (1, 2))
        if all(value is None or editor.facts[value].dtype for value in (mean, inverse)):
            norm = replace(norm, mean=mean, inverse_deviation=inverse)
    return _trailing(norm, editor, *operands)


def _skip(norm: Norm, editor: Editor, skip: Any = None, scale: Any = None, *biases: Any) -> Norm:
    bias, addend = [*([] if norm.centred else [None]), *biases, None, None][:2]
    addends = tuple(value for value in (skip, addend) if value is not None)
    if not all(len(editor.facts[value].sizes or ()) in range(1, len(norm.shape) + 1) for value in addends):
        raise Refused("the rank of its skip input is not known")
    return _trailing(replace(norm, addends=addends, sum=_used(norm.anchor, 3)), editor, scale, bias)


def _per_channel(norm: Norm, editor: Editor, scale: Any, bias: Any, channel_axis: int) -> Norm:
    after = (1,) * (len(norm.shape) - 1 - channel_axis)
    return _with_operands(norm, editor, scale, bias, lambda shape: (count(shape), *after))


def _instance(norm: Norm, editor: Editor, scale: Any = None, bias: Any = None, *_: Any) -> Norm:
    if len(norm.shape) < 3:
        raise Refused(f"its input's rank is {len(norm.shape)}")
    return _per_channel(replace(norm, axes=frozenset(range(2, len(norm.shape)))), editor, scale, bias, 1)


def _grouped(norm: Norm, group: int, channel_axis: int) -> Norm:
    rank = len(norm.shape)
    if rank < 2 or group < 1 or (is_static((channels := norm.shape[channel_axis],)) and channels % group):
        raise Refused(f"its input cannot be cut into {group} groups")
    return replace(norm, axes=frozenset(range(1, rank)), group=group, channel_axis=channel_axis)


def _group(norm: Norm, editor: Editor, scale: Any = None, bias: Any = None, *_: Any) -> Norm:
    norm = _grouped(norm, attribute(norm.anchor, "num_groups", 0), 1)
    if editor.opset >= 21:
        return _per_channel(norm, editor, scale, bias, 1)
    # Until then scale and bias had one element per group.
    batch, channels, *rest = norm.shape
    per_group = _per_channel(replace(norm, shape=(batch, norm.group, *rest)), editor, scale, bias, 1).operands
    if not is_static((channels,)) or not all(operand.is_constant for operand in per_group.values()):
        raise Refused("its per-group scale or bias cannot be spread over the channels in advance")
    spread: dict[str, Any] = {name: operand.repeated(1, channels) for name, operand in per_group.items()}
    return replace(norm, **spread)


def _microsoft_group(norm: Norm, editor: Editor, scale: Any = None, bias: Any = None, *_: Any) -> Norm:
    node = norm.anchor
    channel_axis = len(norm.shape) - 1 if attribute(node, "channels_last", 1) else 1
    norm = _grouped(norm, attribute(node, "groups", 0), channel_axis)
    activation = "silu" if attribute(node, "activation") else "none"
    return _per_channel(replace(norm, activation=activation), editor, scale, bias, channel_axis)


_READERS: dict[str, tuple[str, Callable[..., Norm]]] = {
    "LayerNormalization": ("layer_norm", _layer),
    "RMSNormalization": ("rms_norm", _trailing),
    "SimplifiedLayerNormalization": ("rms_norm", _trailing),
    "InstanceNormalization": ("instance_norm", _instance),
    "GroupNormalization": ("group_norm", _group),
    "com.microsoft.SkipLayerNormalization": ("layer_norm", _skip),
    "com.microsoft.SkipSimplifiedLayerNormalization": ("rms_norm", _skip),
    "com.microsoft.GroupNorm": ("group_norm", _microsoft_group),
}
