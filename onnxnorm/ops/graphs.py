"""Finds the way around a model, and our operators in it."""

from collections.abc import Iterator

import onnx_ir as ir

from .schema import DOMAIN, OPERATORS, Operator


def opset_of(model: ir.Model, domain: str = "") -> int | None:
    return model.opset_imports.get(domain) or model.opset_imports.get(domain or "ai.onnx")


def subgraphs(node: ir.Node) -> dict[str, ir.Graph]:
    graphs = (attr for attr in node.attributes.values() if attr.type == ir.AttributeType.GRAPH)
    return {attr.name: attr.value for attr in graphs if not attr.is_ref()}


def our_operator(named: ir.Node | ir.Function) -> Operator | None:
    """The operator that a node calls or a function defines, if it is one of ours."""
    name = named.op_type if isinstance(named, ir.Node) else named.name
    return OPERATORS.get(name) if named.domain == DOMAIN else None


def all_nodes(model: ir.Model) -> Iterator[ir.Node]:
    """Those in subgraphs and in the user's functions too."""
    yield from model.graph.all_nodes()
    for function in model.functions.values():
        if not our_operator(function):
            yield from function.all_nodes()
