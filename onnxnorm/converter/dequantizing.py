"""Turns the products of a dynamically quantised model back into float32 ones, with the weights that it has.

That leaves out the rounding of each whole input to one scale, which is most of such a model's error.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ..ops.graphs import drop_unused
from ..ops.names import Names
from .analysis.fact import known, op, read
from .editor import other_input, sole_reader

Maybe = ir.Value | None
_FLOAT, _INT8, _UINT8 = ir.DataType.FLOAT, ir.DataType.INT8, ir.DataType.UINT8


class Quantised(NamedTuple):
    """`x @ ((w - zero) * scale) + bias`."""

    x: Maybe
    w: Maybe
    scale: Maybe
    zero: Maybe
    bias: Maybe
    last: ir.Node
    """The node that gives the result."""


def is_quantised(node: ir.Node) -> bool:
    return op(node) in _FORMS


def dequantize(model: ir.Model, is_wanted: Callable[[ir.Node], bool]) -> int:
    """Gives the number of products. Their results keep their names."""
    names, matrices, count = Names(model), dict[tuple[Maybe, ...], ir.Value](), 0
    for node, found, tensors in _products(model, is_wanted):
        if (key := found[1:4]) not in matrices:
            name, shape = names.for_value(f"{known(found.w).name}.float"), tensors[0].shape.numpy()
            matrix = ir.LazyTensor(
                partial(_matrix, *tensors), _FLOAT, ir.Shape(shape), cache=False, name=name
            )
            matrices[key] = ir.val(name, _FLOAT, shape, const_value=matrix)
            model.graph.register_initializer(matrices[key])
        _replace(node, found, matrices[key], names)
        count += 1
    return count


def unsign_weights(model: ir.Model, is_wanted: Callable[[ir.Node], bool]) -> None:
    """Adds 128 to int8 weights and their zero points, which changes no product.

    Without VNNI onnxruntime's products with signed weights saturate. Those with unsigned ones do not.
    """
    names = Names(model)

    def unsigned(signed: ir.TensorProtocol) -> ir.Value:
        name, shape = names.for_value("unsigned"), ir.Shape(signed.shape.numpy())
        tensor = ir.LazyTensor(
            lambda: ir.Tensor(np.asarray(read(signed).view(np.uint8) ^ 128)), _UINT8, shape, name=name
        )
        value = ir.val(name, _UINT8, shape, const_value=tensor)
        model.graph.register_initializer(value)
        return value

    for node, found, (w, scale, *zero) in _products(model, is_wanted):
        if w.dtype == _INT8:
            position = _FORMS[op(node)].zero_position
            node.resize_inputs(max(len(node.inputs), position + 1))
            node.replace_input_with(1, unsigned(w))
            zeros = zero[0] if zero else ir.tensor(np.zeros(scale.shape.numpy(), np.int8))
            node.replace_input_with(position, unsigned(zeros))
            drop_unused(filter(None, [found.w, found.zero]))


def _products(
    model: ir.Model, is_wanted: Callable[[ir.Node], bool]
) -> Iterator[tuple[ir.Node, Quantised, list[ir.TensorProtocol]]]:
    for node in list(model.graph.all_nodes()):
        found = _FORMS[op(node)].read(node) if is_quantised(node) and is_wanted(node) else None
        if found and found.x and (tensors := _tensors(found)):
            yield node, found, tensors


def _replace(node: ir.Node, found: Quantised, w: ir.Value, names: Names) -> None:
    if node.op_type == "QAttention":
        inputs = [found.x, w, found.bias, *node.inputs[5:6]]
        new = [ir.Node(node.domain, "Attention", inputs, list(node.attributes.values()))]
    else:
        new = [ir.node("MatMul", [found.x, w])]
        new += [ir.node("Add", [new[0].outputs[0], found.bias])] if found.bias else []
    old, result = found.last.outputs[0], new[-1].outputs[0]
    new[0].name, new[0].outputs[0].name = node.name, names.for_value(f"{old.name}_product")
    known(found.last.graph).insert_before(found.last, new)
    old.replace_all_uses_with(result, replace_graph_outputs=True)
    result.name, result.type, result.shape = old.name, old.type, old.shape
    drop_unused([old])


def _tensors(found: Quantised) -> list[ir.TensorProtocol] | None:
    """If they are constants: a matrix, and one number or one for each column."""
    values = [found.w, found.scale, *filter(None, [found.zero])]
    stored = (ir.convenience.get_const_tensor(it) for it in values if it and not it.is_graph_input())
    if len(tensors := [each for each in stored if each is not None]) < len(values):
        return None
    shape, *others = (each.shape.numpy() for each in tensors)
    fits = len(shape) == 2 and all(each in ((), (1,), shape[1:]) for each in others)
    return tensors if fits and tensors[1].dtype == _FLOAT else None


def _matrix(
    w: ir.TensorProtocol, scale: ir.TensorProtocol, zero: ir.TensorProtocol | None = None
) -> ir.Tensor:
    return ir.Tensor((read(w).astype(np.float32) - (0 if zero is None else read(zero))) * read(scale))


def _inputs(node: ir.Node, count: int) -> list[Maybe]:
    return [*node.inputs, *[None] * count][:count]


def _source(integers: Maybe, scale: Maybe, zero: Maybe) -> Maybe:
    """What a DynamicQuantizeLinear made those three of."""
    node = integers.producer() if integers else None
    is_whole = node and op(node) == "DynamicQuantizeLinear" and tuple(node.outputs) == (integers, scale, zero)
    return known(node).inputs[0] if is_whole else None


def _chain(node: ir.Node) -> Quantised | None:
    """MatMulInteger, a Cast, and a Mul by the product of the two scales."""
    integers, w, x_zero, zero = _inputs(node, 4)
    cast = sole_reader(node.outputs[0], ("Cast",))
    last = cast and cast.attributes.get_int("to") == _FLOAT and sole_reader(cast.outputs[0], ("Mul",))
    scales = other_input(last, cast.outputs[0]).producer() if cast and last else None
    if not last or not scales or op(scales) != "Mul":
        return None
    for x_scale, scale in (scales.inputs, scales.inputs[::-1]):
        if x := _source(integers, x_scale, x_zero):
            return Quantised(x, w, scale, zero, None, last)
    return None


def _dynamic(node: ir.Node) -> Quantised:
    x, w, scale, zero, bias = _inputs(node, 5)
    return Quantised(x, w, scale, zero, bias, node)


def _to_float(node: ir.Node) -> Quantised:
    integers, w, x_scale, scale, x_zero, zero, bias = _inputs(node, 7)
    return Quantised(_source(integers, x_scale, x_zero), w, scale, zero, bias, node)


def _attention(node: ir.Node) -> Quantised | None:
    integers, w, bias, x_scale, scale, _, x_zero, zero, past = _inputs(node, 9)
    has_cache = past or any(it.name for it in node.outputs[1:])
    return None if has_cache else Quantised(_source(integers, x_scale, x_zero), w, scale, zero, bias, node)


class _Form(NamedTuple):
    read: Callable[[ir.Node], Quantised | None]
    zero_position: int
    """Of the weights' zero point among the inputs."""


_FORMS = {
    "MatMulInteger": _Form(_chain, 3),
    "com.microsoft.DynamicQuantizeMatMul": _Form(_dynamic, 3),
    "com.microsoft.MatMulIntegerToFloat": _Form(_to_float, 5),
    "com.microsoft.QAttention": _Form(_attention, 7),
}
