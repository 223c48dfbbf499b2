"""For models built by hand."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ..support.errors import OnnxNormError
from .bodies import define
from .schema import DOMAIN, LAYER_NORM, OPERATORS, Role, Setting


def add_node(
    model: onnx.ModelProto,
    op_type: str,
    inputs: Sequence[str | None],
    outputs: Sequence[str | None],
    *,
    name: str | None = None,
    **attributes: Setting | Sequence[int],
) -> None:
    """Adds one of our operators to the main graph, with the function that lets it run without the plugin.

    `inputs` and `outputs` are value names in the operator's order, with None or "" for an absent one.
    The inputs must exist already. After an error the model is as it was.
    """
    if op_type not in OPERATORS:
        raise OnnxNormError(f"the operator is {op_type!r}, expected one of {', '.join(OPERATORS)}")
    kinds = {attribute.name: attribute.kind for attribute in OPERATORS[op_type].attributes}
    if unknown := sorted(attributes.keys() - kinds):
        raise OnnxNormError(f"{op_type} has no attribute {unknown[0]!r}, only {', '.join(kinds)}")

    inferred = _unfinished(model)
    values = ir.convenience.create_value_mapping(inferred.graph, include_subgraphs=False)
    for value_name in filter(None, inputs):
        if value_name not in values:
            raise OnnxNormError(f"the model has no value named {value_name!r} to be {op_type}'s input")
    results = [_unclaimed(values, value_name) for value_name in outputs]
    used = [key for key, value in attributes.items() if value is not None]
    used += (port.name for port, given in zip(OPERATORS[op_type].inputs, inputs, strict=False) if given)
    if (revision := OPERATORS[op_type].revision_for(used)) > 1:
        attributes = {"revision": revision, **attributes}
    given = [_attribute(key, kinds[key], value) for key, value in attributes.items() if value is not None]
    operands = [values[value_name] if value_name else None for value_name in inputs]
    node = ir.Node(DOMAIN, op_type, operands, given, outputs=results, name=name)
    _pass_shapes_on(node)
    inferred.graph.append(node)
    inferred.graph.sort()
    define(inferred)
    model.CopyFrom(ir.to_proto(inferred))


def _unfinished(model: onnx.ModelProto) -> ir.Model:
    """The model with its shapes inferred, and no warnings of the values that nothing produces yet."""
    logger, errors_only = logging.getLogger("onnx_ir.serde"), lambda record: record.levelno >= logging.ERROR
    logger.addFilter(errors_only)
    try:
        return ir.from_proto(onnx.shape_inference.infer_shapes(model))
    finally:
        logger.removeFilter(errors_only)


def _unclaimed(values: dict[str, ir.Value], name: str | None) -> ir.Value:
    """The value for an output, which the graph's outputs or other nodes may already mention."""
    if not name or name not in values:
        return ir.Value(name=name or "")
    value = values[name]
    if value.producer() or value.is_graph_input() or value.is_initializer():
        raise OnnxNormError(f"the model already has a value named {name!r}")
    return value


def _pass_shapes_on(node: ir.Node) -> None:
    """Inference loses a shape through a body's reshapes, and the next node may need the rank."""
    operator = OPERATORS[node.op_type]
    operands = {port.name: value for port, value in zip(operator.inputs, node.inputs, strict=False)}
    for port, result in zip(operator.outputs, node.outputs, strict=False):
        keeps_shape = operator == LAYER_NORM and port.role == Role.DATA
        like = operands.get("X" if keeps_shape else port.name.removeprefix("d"))
        if like and result.name and result.shape is None:
            result.type, result.shape = like.type, like.shape


def _attribute(name: str, kind: type, value: Any) -> ir.Attr:
    """An attribute of the type that the value has. Whether that is the right one is `define`'s to say."""
    value = np.asarray(value).tolist()
    if value == []:
        return ir.AttrInt64s(name, [])
    return ir.convenience.convert_attribute(
        name, float(value) if kind is float and isinstance(value, int) else value
    )
