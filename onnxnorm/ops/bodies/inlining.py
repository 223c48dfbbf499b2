"""Replaces our nodes by the standard operators that define them."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import onnx
import onnx_ir as ir

from ...support.errors import OnnxNormError
from ..formats import FORMATS, KN, PORTS, Format
from ..graphs import all_nodes, by_port, drop_unused
from ..layouts import filter_axes, turn
from ..names import Names
from ..schema import CONVOLUTION, DOMAIN, EMBEDDING, OPERATORS, ROUND_ROWS, XW_PLUS_B
from ..skipping import compute_all_rows
from .functions import OVERLOADS_IR_VERSION, define, our_nodes

Tensors = Mapping[str, ir.TensorProtocol]


def inline(model: ir.Model) -> int:
    """Leaves no trace of our operators, and returns how many nodes there were.

    The bodies are written afresh from the nodes' attributes, so the model need not carry any.
    """
    define(model)  # refuses faulty nodes before their weights are touched
    compute_all_rows(model)
    turn(model, channels_last=False)
    nodes = our_nodes(model.graph)
    names = Names(model)
    plain: dict[tuple[object, ...], ir.Value] = {}
    for node in nodes:
        if node.op_type in (XW_PLUS_B.name, EMBEDDING.name, CONVOLUTION.name):
            _store_plain_weights(node, plain, names)
    define(model)
    for node in reversed(nodes):  # so that what only our kernels read is seen to be of no use
        _expand(node, model.functions[node.op_identifier()], names)
    define(model)
    if nodes:
        _drop_requirements(model)
    return len(nodes)


def _store_plain_weights(node: ir.Node, plain: dict[tuple[object, ...], ir.Value], names: Names) -> None:
    """Turns constant weights into a `[K, N]` initializer, or Conv's. Others are unpacked by the body."""
    layout, inputs = FORMATS[node.attributes.get_int("weights_format", KN.number)], by_port(node)
    stored = {port: inputs[port] for port in PORTS if port in inputs}
    if layout == KN or not all(v.is_initializer() and not v.is_graph_input() for v in stored.values()):
        return
    tensors = {port: value.const_value for port, value in stored.items() if value.const_value is not None}
    shape = tuple(node.attributes.get_ints("weights_shape") or tensors["W"].shape.numpy()[::-1])
    _check_shapes(node, layout, shape, tensors)
    graph = stored["W"].graph
    assert isinstance(graph, ir.Graph)
    window = tuple(node.attributes.get_ints("kernel_shape", ()))
    sizes, order = shape, tuple(range(2))
    if window:
        sizes = (*window, shape[0] // math.prod(window), shape[1])
        order = tuple(filter_axes(len(sizes), bool(node.attributes.get_int("transposed"))))
    if (key := (*stored.values(), layout, sizes, order)) not in plain:
        final = [sizes[axis] for axis in order]
        name = names.for_value(f"{stored['W'].name}.plain")
        dtype = ir.DataType.FLOAT if layout.element else tensors["W"].dtype
        # Lazy, so that saving holds one matrix at a time.
        matrix = ir.LazyTensor(
            partial(_matrix, layout, shape, tensors, sizes, order), dtype, ir.Shape(final), name=name
        )
        plain[key] = ir.val(name, dtype, final, const_value=matrix)
        graph.register_initializer(plain[key])
    for index, port in enumerate(OPERATORS[node.op_type].inputs[: len(node.inputs)]):
        if port.name in stored:
            node.replace_input_with(index, plain[key] if port.name == "W" else None)
    for attribute in ("weights_format", "weights_shape"):
        node.attributes.pop(attribute, None)
    drop_unused(stored.values())


def _check_shapes(node: ir.Node, layout: Format, shape: tuple[int, ...], tensors: Tensors) -> None:
    shapes, found = layout.shapes(*(*shape, 0, 0)[:2]), [tensor.shape.numpy() for tensor in tensors.values()]
    if found != (expected := [shapes.get(port) for port in tensors]):
        raise OnnxNormError(
            f"{node.op_type} node {node.name!r}: the weights have the shapes {found}, expected {expected}"
        )


def _matrix(
    layout: Format, shape: tuple[int, ...], tensors: Tensors, sizes: Sequence[int], order: Sequence[int]
) -> ir.Tensor:
    matrix = layout.unpack({port: tensor.numpy() for port, tensor in tensors.items()}, *shape)
    return ir.Tensor(np.ascontiguousarray(matrix.reshape(sizes).transpose(order)))


def _expand(node: ir.Node, function: ir.Function, names: Names) -> None:
    if node.op_type == ROUND_ROWS.name:
        drop_unused(node.outputs)
    if (graph := node.graph) is None:
        return
    pairs = [
        (formal, actual) for formal, actual in zip(function.outputs, node.outputs, strict=True) if actual.name
    ]
    placeholders = set(function.outputs) - {formal for formal, _ in pairs}
    values = dict(zip(function.inputs, node.inputs, strict=False))
    steps = []
    for step in function:
        if placeholders.isdisjoint(step.outputs):
            stem = f"{node.name or pairs[0][1].name}/{step.op_type}"
            outputs = [ir.Value(name=names.for_value(f"{stem}_output")) for _ in step.outputs]
            values.update(zip(step.outputs, outputs, strict=True))
            operands = [value and values[value] for value in step.inputs]
            attributes = step.attributes.values()
            steps.append(
                ir.Node("", step.op_type, operands, attributes, outputs=outputs, name=names.for_node(stem))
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
