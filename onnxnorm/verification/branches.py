"""A value inside an If cannot be observed. So for given inputs, the branch that they take replaces the If."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from ..ops.graphs import holds_ours
from ..trials.sessions import Feeds
from .excerpts import Excerpt, names

Route = frozenset[tuple[str, bool]]
"""The condition of each If that holds one of our nodes, by name, and its value."""


def routes(original: ir.Model, converted: ir.Model, feeds: Sequence[Feeds]) -> list[Route]:
    forks = [node.inputs[0] for node in converted.graph if node.op_type == "If" and holds_ours(node)]
    values = ir.convenience.create_value_mapping(original.graph, include_subgraphs=False)
    conditions = [values[name] for name in dict.fromkeys(names(forks)) if name in values]
    computed = [value for value in conditions if value.name not in feeds[0]]
    results = Excerpt(original, feeds[0], computed).run_each(feeds) if computed else [{}] * len(feeds)
    return [
        frozenset((name, bool(np.any(np.asarray({**given, **found}[name])))) for name in names(conditions))
        for given, found in zip(feeds, results, strict=True)
    ]


def along(model: ir.Model, route: Route) -> ir.Model:
    """A copy that shares the weights, or the model itself if it has no fork."""
    taken: Mapping[str | None, bool] = dict(route)
    if not taken:
        return model
    model = model.clone()
    for node in list(model.graph):
        if node.op_type == "If" and (condition := node.inputs[0]) and condition.name in taken:
            _hoist(
                node,
                node.attributes["then_branch" if taken[condition.name] else "else_branch"].as_graph(),
                model.graph,
            )
    return model


def _hoist(fork: ir.Node, branch: ir.Graph, graph: ir.Graph) -> None:
    nodes, results, weights = list(branch), list(branch.outputs), list(branch.initializers.values())
    branch.outputs.clear()
    branch.initializers.clear()
    branch.remove(nodes)
    for value in (*weights, *(value for node in nodes for value in node.outputs if value.name)):
        value.name = f"{fork.outputs[0].name}/{value.name}"  # another If may use the same names
    for value in weights:
        graph.register_initializer(value)
    copies = [ir.node("Identity", [result]) for result in results]
    ir.convenience.replace_nodes_and_values(
        graph, fork, [fork], [*nodes, *copies], fork.outputs, [copy.outputs[0] for copy in copies]
    )
