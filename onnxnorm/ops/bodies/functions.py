"""Puts into a model the local function that defines each of our nodes."""

import hashlib
from typing import Any, cast

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from ...support.errors import OnnxNormError
from ..formats import FORMATS
from ..graphs import opset_of, our_operator
from ..schema import (
    DOMAIN,
    DOMAIN_VERSION,
    OLDEST_BFLOAT16_OPSET,
    OLDEST_OPSET,
    OPERATORS,
    Attribute,
    Operator,
    Role,
)
from .builder import Body
from .call import Invocation, Outcomes

OVERLOADS_IR_VERSION = 10


def our_nodes(graph: ir.Graph | ir.Function) -> list[ir.Node]:
    """Subgraphs included."""
    return [node for node in graph.all_nodes() if our_operator(node)]


def define(model: ir.Model) -> None:
    """Gives every node of ours a body in the model's own opset, and drops the bodies that no node calls.

    Nodes whose bodies come out the same share one overload, named after its content. A local function that
    holds one of our nodes is inlined.
    """
    _inline_callers(model)
    functions: dict[ir.OperatorIdentifier, ir.Function] = {}
    overloads: dict[str, str] = {}
    opset = opset_of(model) or 0
    for node in our_nodes(model.graph):
        if (key := _signature(node)) not in overloads:
            try:
                function = _function(node, opset)
            except OnnxNormError as error:
                raise OnnxNormError(f"{node.op_type} node {node.name!r}: {error}") from None
            functions[function.identifier()] = function
            overloads[key] = function.overload
        node.overload = overloads[key]

    for identifier in [identifier for identifier, old in model.functions.items() if our_operator(old)]:
        del model.functions[identifier]
    guards = [_guard(OPERATORS[name]) for name in sorted({name for _, name, _ in functions})]
    for function in (*(functions[identifier] for identifier in sorted(functions)), *guards):
        model.functions[function.identifier()] = function
    if functions:
        model.opset_imports.setdefault(DOMAIN, DOMAIN_VERSION)
        _allow_overloads(model)


def _inline_callers(model: ir.Model) -> None:
    """onnxruntime forgets the overload of a node that is inside a function, so ours must not be."""

    def calls_ours(function: ir.Function) -> bool:
        return bool(our_nodes(function))

    while any(map(calls_ours, model.functions.values())):
        try:
            if not InlinePass(calls_ours)(model).modified:
                return
        except (ValueError, ir.passes.PassError, ir.passes.InvariantError) as error:
            reason = error.__cause__ or error
            raise OnnxNormError(f"a function that calls our operators cannot be inlined: {reason}") from error


def _allow_overloads(model: ir.Model) -> None:
    if model.ir_version < 4:
        # These versions list every weight among the inputs. In later ones that would make it overridable.
        for graph in model.graphs():
            graph.inputs[:] = [value for value in graph.inputs if not value.is_initializer()]
    model.ir_version = max(model.ir_version, OVERLOADS_IR_VERSION)


def _signature(node: ir.Node) -> str:
    """All that a body depends on, so that each is built once."""
    inputs = [value and (value.dtype, value.shape) for value in node.inputs]
    outputs = [(value.name != "", value.dtype) for value in node.outputs]
    return repr((node.op_type, list(node.attributes.values()), inputs, outputs))


def _function(node: ir.Node, opset: int) -> ir.Function:
    operator = OPERATORS[node.op_type]
    _check_ports(node, operator)
    body = Body(opset, _dtype(node, operator, opset))
    attributes = {attribute.name: _read(node, attribute) for attribute in operator.attributes}
    if not 1 <= (revision := attributes["revision"]) <= operator.revision:
        raise OnnxNormError(f"revision is {revision}, expected at most {operator.revision}: upgrade onnxnorm")

    formals = [ir.Value(name=port.name) for port in operator.inputs]
    inputs = {}
    for port, formal, actual in zip(operator.inputs, formals, node.inputs, strict=False):
        if actual is not None:
            formal.shape = actual.shape
            inputs[port.name] = body.widen(formal) if port.role in (Role.DATA, Role.WEIGHTS) else formal
    ports = list(zip(operator.outputs, node.outputs, strict=False))
    wanted = frozenset(port.name for port, actual in ports if actual.name != "")
    results = cast(Outcomes, operator.find(__package__)(body, Invocation(inputs, attributes, wanted)))

    outputs = []
    for port, _ in ports:
        result = results[port.name] if port.name in wanted else body.filled([0], 0.0)
        result = body.narrow(result) if port.role == Role.DATA else result
        outputs.append(result if result.producer() else body.Identity(result))
    graph = ir.Graph(formals, outputs, nodes=body.needed(outputs), opset_imports={"": opset})
    function = ir.Function(DOMAIN, operator.name, graph=graph, attributes=_declared(operator))
    _name_by_content(function)
    return function


def _check_ports(node: ir.Node, operator: Operator) -> None:
    for kind, ports, values in (
        ("input", operator.inputs, node.inputs),
        ("output", operator.outputs, node.outputs),
    ):
        if len(values) > len(ports):
            raise OnnxNormError(f"there are {len(values)} {kind}s, expected at most {len(ports)}")
        for index, port in enumerate(ports):
            value = values[index] if index < len(values) else None
            if not port.optional and (value is None or value.name == ""):
                raise OnnxNormError(f"the {kind} {port.name} is absent, expected it")


def _dtype(node: ir.Node, operator: Operator, opset: int) -> ir.DataType:
    ports = (
        *zip(operator.inputs, node.inputs, strict=False),
        *zip(operator.outputs, node.outputs, strict=False),
    )
    layout = FORMATS.get(getattr(node.attributes.get("weights_format"), "value", 0))
    own = (Role.DATA,) if layout and layout.element else (Role.DATA, Role.WEIGHTS)
    known = {value.dtype for port, value in ports if port.role in own and value and value.dtype}
    known |= {ir.DataType.FLOAT} if layout and layout.element else set()
    names = sorted(dtype.numpy().name for dtype in known)
    if len(names) != 1 or names[0] not in operator.dtypes:
        found = " and ".join(names) or "unknown"
        raise OnnxNormError(f"the element type is {found}, expected one of {', '.join(operator.dtypes)}")
    if opset < (oldest := OLDEST_BFLOAT16_OPSET if names == ["bfloat16"] else OLDEST_OPSET):
        raise OnnxNormError(
            f"the standard opset is {opset or 'not imported'}, expected at least {oldest} for {names[0]}"
        )
    return known.pop()


def _read(node: ir.Node, attribute: Attribute) -> Any:
    given = node.attributes.get(attribute.name)
    if given is None:
        return attribute.default
    if given.is_ref():
        raise OnnxNormError(f"{attribute.name} refers to an attribute of its function, expected a value")
    value = given.value
    if attribute.kind is tuple and given.type in (ir.AttributeType.INT, ir.AttributeType.INTS):
        return (value,) if given.type == ir.AttributeType.INT else tuple(value)
    if attribute.kind is tuple or not isinstance(value, attribute.kind):
        expected = "ints" if attribute.kind is tuple else attribute.kind.__name__
        raise OnnxNormError(f"{attribute.name} has the type {given.type.name.lower()}, expected {expected}")
    if attribute.choices and value not in attribute.choices:
        raise OnnxNormError(f"{attribute.name} is {value!r}, expected one of {', '.join(attribute.choices)}")
    return float(np.float32(given.value)) if attribute.kind is float else value  # as files store it


def _declared(operator: Operator) -> list[ir.Attr]:
    return [ir.Attr(attribute.name, ir.AttributeType.UNDEFINED, None) for attribute in operator.attributes]


def _name_by_content(function: ir.Function) -> None:
    results = [value for node in function for value in node.outputs]
    for value in (*function.inputs, *results):
        value.shape = None  # one caller's, and the function serves many
    for index, value in enumerate(results):
        value.name = f"v{index}"
    for node in function:
        node.name = None
    content = ir.serde.serialize_function(function).SerializeToString(deterministic=True)
    function.overload = hashlib.sha256(content).hexdigest()[:12]


def _guard(operator: Operator) -> ir.Function:
    """The last overload, which no node calls.

    Up to 1.26, onnxruntime runs the last body of a name for every overload. This makes it refuse the model.
    """
    inputs = [ir.Value(name=port.name) for port in operator.inputs]
    outputs = [ir.Value(name=f"v{index}") for index in range(len(operator.outputs))]
    refusal = ir.Node(DOMAIN, "NeedsOnnxRuntime_1_27_OrOnnxNorm", inputs, outputs=outputs)
    graph = ir.Graph(inputs, outputs, nodes=[refusal], opset_imports={DOMAIN: DOMAIN_VERSION})
    return ir.Function(DOMAIN, operator.name, "guard", graph=graph, attributes=_declared(operator))
