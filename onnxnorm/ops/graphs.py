"""Finds the way around a model, and our operators in it."""

from collections.abc import Callable, Iterable, Iterator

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


def by_port(node: ir.Node) -> dict[str, ir.Value]:
    """The inputs that one of our nodes has."""
    ports = zip(OPERATORS[node.op_type].inputs, node.inputs, strict=False)
    return {port.name: value for port, value in ports if value is not None}


def holds_ours(node: ir.Node) -> bool:
    """Whether it is one of ours, or has one in a subgraph."""
    inner = (each for graph in subgraphs(node).values() for each in graph.all_nodes())
    return any(map(our_operator, (node, *inner)))


def is_random(node: ir.Node) -> bool:
    if node.op_type == "Dropout" and len(node.inputs) == 3 and (training := node.inputs[2]) is not None:
        constant = ir.convenience.get_const_tensor(training)
        return constant is None or bool(constant.numpy().any())
    return node.op_type.startswith(("Bernoulli", "Multinomial", "RandomNormal", "RandomUniform"))


def reads(node: ir.Node) -> Iterator[ir.Value]:
    """The node's inputs, and what its subgraphs take from outside."""
    yield from (value for value in node.inputs if value is not None)
    for graph in subgraphs(node).values():
        used = (*(value for inner in graph for value in reads(inner)), *graph.outputs)
        yield from (value for value in used if value.graph is not graph)


def downstream(
    nodes: Iterable[ir.Node],
    sources: Iterable[ir.Value],
    through: Callable[[ir.Node], bool] = lambda node: True,
) -> set[ir.Value]:
    """`sources`, and the results of `nodes` that depend on them."""
    reached = set(sources)
    for node in nodes:
        if through(node) and not reached.isdisjoint(reads(node)):
            reached.update(node.outputs)
    return reached


def all_nodes(model: ir.Model) -> Iterator[ir.Node]:
    """Those in subgraphs and in the user's functions too."""
    yield from model.graph.all_nodes()
    for function in model.functions.values():
        if not our_operator(function):
            yield from function.all_nodes()


def unused(values: Iterable[ir.Value | None]) -> Iterator[ir.Value]:
    """Those that nothing reads, nor their siblings. If the caller removes a producer, its inputs follow."""
    pending = list(filter(None, values))
    while pending:
        node = (value := pending.pop()).producer()
        if not any(it.uses() or it.is_graph_output() for it in (node.outputs if node else [value])):
            inputs = list(filter(None, node.inputs if node else ()))
            yield value
            pending += inputs if node and node.graph is None else ()


def drop_unused(values: Iterable[ir.Value | None]) -> None:
    """And whatever served only to compute them."""
    for value in unused(values):
        if (node := value.producer()) and node.graph is not None:
            node.graph.remove(node, safe=True)
        elif isinstance(value.graph, ir.Graph) and value.is_initializer() and not value.is_graph_input():
            value.graph.initializers.pop(value.name or "")


def restate_revision(node: ir.Node) -> None:
    """Of a node of ours whose inputs or attributes have changed."""
    operator = our_operator(node)
    assert operator is not None
    node.attributes.pop("revision", None)
    if (revision := operator.revision_for([*by_port(node), *node.attributes])) > 1:
        node.attributes.add(ir.AttrInt64("revision", revision))
