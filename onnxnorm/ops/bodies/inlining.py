"""Replaces our nodes by the standard operators that define them."""

from functools import partial

import numpy as np
import onnx
import onnx_ir as ir

from ...errors import OnnxNormError
from .. import packing
from ..graphs import all_nodes
from ..names import Names
from ..schema import DOMAIN, XW_PLUS_B, WeightsFormat
from .functions import OVERLOADS_IR_VERSION, define, our_nodes


def inline(model: ir.Model) -> int:
    """Leaves no trace of our operators, and returns how many nodes there were.

    The bodies are written afresh from the nodes' attributes, so the model need not carry any.
    """
    define(model)  # refuses faulty nodes before their weights are touched
    nodes = our_nodes(model.graph)
    names = Names(model)
    plain: dict[tuple[object, ...], ir.Value] = {}
    for node in nodes:
        if node.op_type == XW_PLUS_B.name:
            _store_plain_weights(node, plain, names)
    define(model)
    for node in nodes:
        _expand(node, model.functions[node.op_identifier()], names)
    define(model)
    if nodes:
        _drop_requirements(model)
    return len(nodes)


def _store_plain_weights(node: ir.Node, plain: dict[tuple[object, ...], ir.Value], names: Names) -> None:
    """Turns constant weights into a `[K, N]` initializer. Other weights are unpacked by the body."""
    layout = node.attributes.get_int("weights_format", WeightsFormat.KN)
    stored = [value for value in (node.inputs[1], *node.inputs[4:]) if value is not None]
    if layout == WeightsFormat.KN or not all(v.is_initializer() and not v.is_graph_input() for v in stored):
        return
    tensors = [value.const_value for value in stored if value.const_value is not None]
    shape = tuple(node.attributes.get_ints("weights_shape") or tensors[0].shape.numpy()[::-1])
    _check_layout(node, layout, shape, tensors)
    graph = stored[0].graph
    assert isinstance(graph, ir.Graph)
    if (key := (*stored, layout, shape)) not in plain:
        name, dtype = names.for_value(f"{stored[0].name}.plain"), tensors[-1].dtype
        # Lazy, so that saving holds one matrix at a time.
        matrix = ir.LazyTensor(partial(_matrix, layout, shape, tensors), dtype, ir.Shape(shape), name=name)
        plain[key] = ir.val(name, dtype, shape, const_value=matrix)
        graph.register_initializer(plain[key])
    node.replace_input_with(1, plain[key])
    node.resize_inputs(min(len(node.inputs), 4))
    for attribute in ("weights_format", "weights_shape"):
        node.attributes.pop(attribute, None)
    for value in stored:
        if isinstance(value.graph, ir.Graph) and not value.uses() and not value.is_graph_output():
            value.graph.initializers.pop(value.name or "")


def _check_layout(
    node: ir.Node, layout: int, shape: tuple[int, ...], tensors: list[ir.TensorProtocol]
) -> None:
    expected = packing.stored_shapes(WeightsFormat(layout), *(*shape, 0, 0)[:2])
    if (found := [tensor.shape.numpy() for tensor in tensors]) != expected:
        raise OnnxNormError(
            f"XWPlusB node {node.name!r}: the weights have the shapes {found}, expected {expected}"
        )


def _matrix(layout: int, shape: tuple[int, ...], tensors: list[ir.TensorProtocol]) -> ir.Tensor:
    arrays = [tensor.numpy() for tensor in tensors]
    if layout == WeightsFormat.INT16:
        matrix = packing.dequantize(arrays[0], arrays[1], *shape)
    else:
        matrix = arrays[0].T if layout == WeightsFormat.NK else packing.unpack(arrays[0], shape[1])
    return ir.Tensor(np.ascontiguousarray(matrix))


def _expand(node: ir.Node, function: ir.Function, names: Names) -> None:
    graph = node.graph
    assert graph is not None
    pairs = [
        (formal, actual) for formal, actual in zip(function.outputs, node.outputs, strict=True) if actual.name
    ]
    placeholders = set(function.outputs) - {formal for formal, _ in pairs}
    values = dict(zip(function.inputs, node.inputs, strict=False))
    steps = []
    for step in function:
        (result,) = step.outputs
        if result not in placeholders:
            stem = f"{node.name or pairs[0][1].name}/{step.op_type}"
            output = values[result] = ir.Value(name=names.for_value(f"{stem}_output"))
            operands = [values[value] for value in step.inputs if value]
            attributes = step.attributes.values()
            steps.append(
                ir.Node("", step.op_type, operands, attributes, outputs=[output], name=names.for_node(stem))
            )
    old, new = [actual for _, actual in pairs], [values[formal] for formal, _ in pairs]
    ir.convenience.replace_nodes_and_values(graph, node, [node], steps, old, new)  # type: ignore[arg-type]


def _drop_requirements(model: ir.Model) -> None:
    """Gives up our domain and the IR version that overloads needed, for the sake of older runtimes."""
    if not any(node.domain == DOMAIN for node in all_nodes(model)):
        model.opset_imports.pop(DOMAIN, None)
    if model.ir_version == OVERLOADS_IR_VERSION and not model.functions:
        opsets = [onnx.helper.make_opsetid(*opset) for opset in model.opset_imports.items()]
        model.ir_version = min(max(onnx.helper.find_min_ir_version_for(opsets, True), 4), model.ir_version)
