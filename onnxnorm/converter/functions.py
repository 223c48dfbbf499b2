"""Local functions. A body has no shapes to prove anything from, so those that hold a piece are inlined."""

from collections.abc import Callable, Iterable
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from ..ops.graphs import our_operator, subgraphs
from ..support.errors import OnnxNormError

MAX_DEPTH = 32
MAX_INLINED_NODES = 500_000

_ORIGIN = "onnxnorm.function"


class _Extent(NamedTuple):
    depth: int
    inlined_nodes: int


def check_nesting(model: ir.Model) -> None:
    """Refuses a model that could not be walked in reasonable time, or at all."""
    extents: dict[ir.OperatorIdentifier, _Extent] = {}
    for identifier in _callees_first(model):
        extents[identifier] = _extent(model.functions[identifier], extents)
    depth, inlined_nodes = _extent(model.graph, extents)
    if depth > MAX_DEPTH:
        raise OnnxNormError(f"subgraphs and functions are nested {depth} deep, expected at most {MAX_DEPTH}")
    if inlined_nodes > MAX_INLINED_NODES:
        raise OnnxNormError(f"the model's functions expand to more than {MAX_INLINED_NODES:,} nodes")


def inline_where_useful(model: ir.Model, convert: Callable[[ir.Model], Iterable[ir.Node]]) -> None:
    """`convert` is tried on a copy with every function inlined, and returns the nodes that it replaced."""
    candidates = [identifier for identifier in _callees_first(model) if _can_inline(identifier, model)]
    if not candidates:
        return
    trial = model.clone()
    for index, identifier in enumerate(candidates):
        for node, _ in _nodes(trial.functions[identifier]):
            node.metadata_props[_ORIGIN] = str(index)
    InlinePass(lambda function: function.identifier() in candidates)(trial)
    origins = {node.metadata_props.get(_ORIGIN) for node in convert(trial) if node.op_type != "Constant"}
    useful = {identifier for index, identifier in enumerate(candidates) if str(index) in origins}
    for identifier in candidates:
        if useful & _callees(model.functions[identifier], model):
            useful.add(identifier)
    if useful:
        InlinePass(lambda function: function.identifier() in useful)(model)


def _can_inline(identifier: ir.OperatorIdentifier, model: ir.Model) -> bool:
    function = model.functions[identifier]
    same_opsets = all(model.opset_imports.get(d, v) == v for d, v in function.opset_imports.items())
    return same_opsets and not our_operator(function)


def _nodes(graph: Any) -> Iterable[tuple[ir.Node, int]]:
    """Each node, with how many subgraphs deep it lies."""
    pending = [(graph, 0)]
    while pending:
        graph, depth = pending.pop()
        for node in graph:
            yield node, depth
            pending += [(subgraph, depth + 1) for subgraph in subgraphs(node).values()]


def _callees(function: ir.Function, model: ir.Model) -> set[ir.OperatorIdentifier]:
    return {node.op_identifier() for node, _ in _nodes(function)} & model.functions.keys()


def _callees_first(model: ir.Model) -> list[ir.OperatorIdentifier]:
    calls = {
        identifier: sorted(_callees(function, model)) for identifier, function in model.functions.items()
    }
    try:
        return list(TopologicalSorter(calls).static_order())
    except CycleError as error:
        raise OnnxNormError(f"the function {error.args[1][0][1]} calls itself, which ONNX forbids") from None


def _extent(graph: Any, functions: dict[ir.OperatorIdentifier, _Extent]) -> _Extent:
    deepest = inlined_nodes = 0
    for node, depth in _nodes(graph):
        callee = functions.get(node.op_identifier())
        deepest = max(deepest, depth + (callee.depth + 1 if callee else 0))
        inlined_nodes += (callee.inlined_nodes if callee else 0) + isinstance(graph, ir.Function)
    return _Extent(deepest, inlined_nodes)
