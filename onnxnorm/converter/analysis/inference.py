"""One pass over a model that gives every value its `Fact`.

Facts follow from the nodes, and from what onnxruntime checks in every run: the inputs' types, ranks and fixed
sizes. The names of sizes, and the shapes that a file declares for other values, prove nothing.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ...ops.graphs import opset_of, subgraphs
from . import foreign, shapes
from .contents import with_contents
from .fact import Fact, attribute, op
from .polynomial import Polynomial
from .schemas import port_types
from .sizes import Dim, Shape, unknown

_MALFORMED = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)
"""What a rule raises on a node that breaks its operator's contract. Nothing is then known about it."""
_REJECTED = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError)
_MAX_SHAPE_OPERAND = 64
_USUAL_RANK = 3
_PLACEHOLDERS = (None, "", "?", "*", "-1", "None")


class Facts(dict[ir.Value | None, Fact]):
    """Maps each value of a model to what is known about it."""

    def __init__(self, model: ir.Model, assumed: Mapping[ir.Value, Fact] | None = None) -> None:
        """What is `assumed` of inputs takes the place of their declarations."""
        self._model = model
        self._varying: set[tuple[ir.Value, int | None]] = set()
        # Before IR version 4 every initializer had to be listed as an input, and none could be fed.
        fed = [v for v in model.graph.inputs if model.ir_version >= 4 or not v.is_initializer()]
        self._visit(model.graph, {value: (assumed or {}).get(value) or _input_fact(value) for value in fed})

    def __missing__(self, value: ir.Value | None) -> Fact:
        return Fact()

    def of_inputs(self, node: ir.Node) -> list[Fact | None]:
        return [None if value is None else self[value] for value in node.inputs]

    def learn(self, node: ir.Node) -> None:
        found = self._infer(node) + [Fact()] * len(node.outputs)
        for value, fact in zip(node.outputs, found, strict=False):
            self[value] = _completed(fact, value)

    def _visit(self, graph: ir.Graph, inputs: dict[ir.Value, Fact]) -> list[Fact]:
        for value in graph.initializers.values():
            self[value] = Fact.of(value.const_value) if value.const_value is not None else Fact()
        self.update((value, _completed(fact, value)) for value, fact in inputs.items())
        for node in graph:
            self.learn(node)
        return [self[value] for value in graph.outputs]

    def _infer(self, node: ir.Node) -> list[Fact]:
        inputs = self.of_inputs(node)
        if any(attr.is_ref() for attr in node.attributes.values()):
            return []
        if op(node) == "Constant":
            return _constant(node)
        if subgraphs(node):
            return self._control_flow(node, [fact or Fact() for fact in inputs])
        function = self._model.functions.get(node.op_identifier())
        if function is not None and op(node) not in foreign.RULES:
            given = dict(zip(function.inputs, inputs, strict=False))
            return self._visit(function.graph, {v: given.get(v) or Fact() for v in function.inputs})
        opset = opset_of(self._model, node.domain) or 1
        if any(fact and fact.dtype is None for fact in inputs):  # the other inputs may tell
            dtypes, _ = port_types(node, [fact.dtype if fact else None for fact in inputs], opset)
            for value, dtype in zip(node.inputs, dtypes, strict=False):
                if value and dtype and self[value].dtype is None:
                    self[value] = _completed(Fact(dtype), value)
        return _infer_operator(node, self.of_inputs(node), opset)

    def _control_flow(self, node: ir.Node, inputs: list[Fact]) -> list[Fact]:
        body = attribute(node, "body")
        if op(node) == "If" and {"then_branch", "else_branch"} <= node.attributes.keys() and inputs:
            then, otherwise = (self._visit(attribute(node, f"{b}_branch"), {}) for b in ("then", "else"))
            if inputs[0].fill is not None:
                return then if inputs[0].fill else otherwise
            return list(map(_either, then, otherwise))
        if op(node) == "Loop" and body and len(body.inputs) == len(inputs):
            return self._loop(body, inputs[2:])
        if op(node) == "Scan" and body and len(body.inputs) == len(inputs):
            states = len(inputs) - attribute(node, "num_scan_inputs", 0)
            axes = attribute(node, "scan_input_axes", [0] * len(inputs))
            carried = [Fact(fact.dtype, fact.shape) for fact in inputs[:states]]
            sliced = map(_without_axis, inputs[states:], axes)
            self._visit(body, dict(zip(body.inputs, [*carried, *sliced], strict=False)))
            return carried
        for graph in subgraphs(node).values():
            self._visit(graph, {value: Fact() for value in graph.inputs})
        return []

    def _loop(self, body: ir.Graph, initial: list[Fact]) -> list[Fact]:
        """By induction: assumes that carried values keep their sizes, and retracts what the body refutes."""
        # onnxruntime makes the count and the condition in the shapes that the body declares.
        counters = {value: _input_fact(value) for value in body.inputs[:2]}
        while True:
            assumed = {v: self._invariant(v, fact) for v, fact in zip(body.inputs[2:], initial, strict=True)}
            results = self._visit(body, counters | assumed)[1:]
            refuted = {
                (value, axis)
                for (value, before), after in zip(assumed.items(), results, strict=False)
                for axis in _differences(before.shape, after.shape)
            }
            if refuted <= self._varying:
                return [self._invariant(value, fact) for value, fact in assumed.items()]
            self._varying |= refuted

    def _invariant(self, carried: ir.Value, fact: Fact) -> Fact:
        if fact.shape is None or (carried, None) in self._varying:
            return Fact(fact.dtype)
        dims = (unknown() if (carried, axis) in self._varying else dim for axis, dim in enumerate(fact.shape))
        return Fact(fact.dtype, tuple(dims))


def _differences(before: Shape | None, after: Shape | None) -> Sequence[int | None]:
    """The axes whose sizes may differ; None stands for the rank."""
    if before is None or after is None or len(before) != len(after):
        return [None]
    return [axis for axis in range(len(before)) if before[axis] != after[axis]]


def _either(a: Fact, b: Fact) -> Fact:
    differences = _differences(a.shape, b.shape)
    if a.shape is None or None in differences:
        return Fact(a.dtype)
    return Fact(a.dtype, tuple(unknown() if i in differences else dim for i, dim in enumerate(a.shape)))


def _without_axis(fact: Fact, axis: int) -> Fact:
    if not fact.shape:
        return Fact(fact.dtype)
    return Fact(fact.dtype, tuple(dim for i, dim in enumerate(fact.shape) if i != axis % len(fact.shape)))


def _constant(node: ir.Node) -> list[Fact]:
    # Not `get_const_tensor`, which renames the tensor.
    for attr in node.attributes.values():
        if attr.type == ir.AttributeType.TENSOR:
            return [Fact.of(attr.value)]
        if attr.name.startswith(("value_int", "value_float")):
            return [Fact.of(ir.Tensor(np.array(attr.value, np.int64 if "int" in attr.name else np.float32)))]
    return []


def _input_fact(value: ir.Value) -> Fact:
    if not isinstance(value.type, ir.TensorType):
        return Fact()
    if value.shape is None:
        return Fact(value.dtype)

    def size(dim: int | ir.SymbolicDim) -> Dim:
        if isinstance(dim, int):
            return dim if dim >= 0 else unknown()
        return unknown(None if dim.value in _PLACEHOLDERS else dim.value)

    return Fact(value.dtype, tuple(map(size, value.shape)))


def _completed(fact: Fact, value: ir.Value) -> Fact:
    """With the declared type, which onnxruntime checks, and with a tail if the rank is not known."""
    dtype = fact.dtype or (value.dtype if isinstance(value.type, ir.TensorType) else None)
    if dtype is None or (fact.dtype and fact.sizes is not None):
        return fact
    # A tail of any length is true. One of the declared rank is the most useful.
    tail = tuple(unknown() for _ in range(len(value.shape or ()) or _USUAL_RANK))
    return Fact(dtype, fact.shape, tail=None if fact.shape is not None else tail)


def _infer_operator(node: ir.Node, inputs: list[Fact | None], opset: int) -> list[Fact]:
    with suppress(*_MALFORMED):
        if any(fact and fact.tail for fact in inputs) and shapes.counts_from_the_end(node, inputs):
            tails = [fact and replace(fact, shape=fact.sizes, tail=None) for fact in inputs]
            return [Fact(result.dtype, tail=result.shape) for result in _infer_operator(node, tails, opset)]
        inputs = shapes.with_implied_rank(node, inputs)
    results = _ask_onnx(node, inputs, opset) if onnx.defs.has(node.op_type, opset, node.domain) else []
    if not results or results[0].dtype is None or (results[0].shape is None and op(node) in foreign.RULES):
        results = _ask_onnxruntime(node, inputs, opset)
    rule = shapes.RULES.get(op(node))
    if rule and results and all(fact is None or fact.shape is not None for fact in inputs):
        with suppress(*_MALFORMED):
            if (shape := rule(node, *inputs)) is not None:
                results[0].shape = shape
    if len(results) == 1:
        with suppress(*_MALFORMED):
            return [with_contents(node, inputs, results[0])]
    return results


def _ask_onnxruntime(node: ir.Node, inputs: list[Fact | None], opset: int) -> list[Fact]:
    results = list(map(Fact, port_types(node, [fact.dtype if fact else None for fact in inputs], opset)[1]))
    with suppress(*_MALFORMED):
        for result, shape in zip(results, foreign.RULES[op(node)](node, *inputs), strict=False):
            result.shape = shape
    return results


def _ask_onnx(node: ir.Node, inputs: list[Fact | None], opset: int) -> list[Fact]:
    """ONNX's inference for one node. Symbolic sizes pass through it under temporary names."""
    names: dict[Dim, str] = {}
    types, data = {}, {}
    for index, fact in enumerate(inputs):
        if fact is None:
            continue
        if fact.dtype is None:
            return [Fact(ir.DataType(attribute(node, "to", 0)) or None)] if op(node) == "Cast" else []
        shape = fact.shape and [
            names.setdefault(dim, f"s{len(names)}") if isinstance(dim, Polynomial) else dim
            for dim in fact.shape
        ]
        types[f"x{index}"] = onnx.helper.make_tensor_type_proto(fact.dtype, shape)
        if fact.tensor is not None and fact.tensor.size <= _MAX_SHAPE_OPERAND and fact.constant is not None:
            data[f"x{index}"] = onnx.numpy_helper.from_array(np.asarray(fact.constant))
    proto = onnx.NodeProto(
        op_type=node.op_type,
        domain=node.domain,
        input=[f"x{index}" if fact else "" for index, fact in enumerate(inputs)],
        output=[f"y{index}" for index in range(len(node.outputs))],
        attribute=[ir.serde.serialize_attribute(attr) for attr in node.attributes.values()],
    )
    try:
        schema = onnx.defs.get_schema(node.op_type, opset, node.domain)
        inferred = onnx.shape_inference.infer_node_outputs(schema, proto, types, data)
    except _REJECTED:
        return []
    if not schema.has_type_and_shape_inference_function and op(node) in shapes.RULES and inputs[0]:
        return [Fact(ir.DataType.BOOL if node.op_type.endswith("OrEqual") else inputs[0].dtype)]
    sizes = {name: dim for dim, name in names.items()}
    return [_from_proto(inferred.get(name, onnx.TypeProto()).tensor_type, sizes) for name in proto.output]


def _from_proto(tensor_type: Any, sizes: dict[str, Dim]) -> Fact:
    dtype = ir.DataType(tensor_type.elem_type) or None
    if not tensor_type.HasField("shape"):
        return Fact(dtype)
    dims = (
        dim.dim_value if dim.HasField("dim_value") else sizes.get(dim.dim_param) or unknown()
        for dim in tensor_type.shape.dim
    )
    return Fact(dtype, tuple(dims))
