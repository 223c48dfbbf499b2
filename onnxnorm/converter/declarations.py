"""The shapes that a converted model declares. onnxruntime shares buffers and folds constants by them, and our
bodies are written from them, so they say only what was proved."""

from collections import Counter

import onnx_ir as ir

from ..ops.graphs import our_operator
from .analysis.fact import Fact
from .analysis.inference import Facts
from .analysis.polynomial import as_atom
from .analysis.sizes import Dim


def declare(model: ir.Model, facts: Facts) -> None:
    """Writes what is known around our nodes, where nobody can infer it, and in place of other claims."""
    symbols = [symbol for value in model.graph.inputs for symbol in map(as_atom, facts[value].shape or ())]
    uses = Counter(symbol.name for symbol in symbols if symbol)

    def spelt(dim: Dim) -> int | str | None:
        symbol = as_atom(dim)
        return dim if isinstance(dim, int) else symbol.name if symbol and uses[symbol.name] == 1 else None

    nodes = list(model.graph.all_nodes())
    ours = {value for node in nodes if our_operator(node) for value in (*node.inputs, *node.outputs)}
    declared = {v for node in nodes for v in node.outputs if v.shape is not None and not v.is_graph_output()}
    for value in set(model.graph.outputs) & _upstream(nodes):
        _drop_unproved_sizes(value, facts[value])
    for value in filter(None, ours | declared):
        fact = facts[value]
        if fact.dtype is None or not value.name:
            continue
        value.dtype = value.dtype or fact.dtype
        if value.shape is None or not _is_interface(value, model):
            value.shape = None if fact.shape is None else ir.Shape(list(map(spelt, fact.shape)))


def misleads(value: ir.Value, fact: Fact, model: ir.Model) -> bool:
    """Whether a declaration that has to stay claims a rank that was not proved."""
    if value.shape is None or not _is_interface(value, model):
        return False
    return fact.shape is None or len(fact.shape) != len(value.shape)


def _upstream(nodes: list[ir.Node]) -> set[ir.Value]:
    """What may be read on the way to one of our nodes."""
    read: set[ir.Value | None] = set()
    for node in reversed(nodes):
        if not read.isdisjoint(node.outputs) or our_operator(node) or node.graph is not nodes[0].graph:
            read.update(node.inputs)
    return set(filter(None, read))


def _drop_unproved_sizes(output: ir.Value, fact: Fact) -> None:
    """onnxruntime would fold a traced size into the bodies downstream."""
    if output.shape is not None:
        proved = dict(enumerate(reversed(fact.sizes or ())))
        output.shape = ir.Shape(
            [
                None if isinstance(dim, int) and dim != proved.get(len(output.shape) - 1 - axis) else dim
                for axis, dim in enumerate(output.shape)
            ]
        )


def _is_interface(value: ir.Value, model: ir.Model) -> bool:
    return value.graph is model.graph and (value.is_graph_input() or value.is_graph_output())
