"""Finds what a conversion replaced, from the two models alone.

A value that survives conversion keeps its name. So around each of our nodes lies a border of names that
both models have, and within it the two must compute the same.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import onnx_ir as ir

from ..ops.formats import FORMATS, KN
from ..ops.graphs import downstream, our_operator, subgraphs
from ..ops.schema import CONVOLUTION
from ..trials.comparison import BOUNDS, PRECISION_BOUNDS
from .excerpts import Excerpt, names


@dataclass(frozen=True)
class Twins:
    """One replaced piece, cut out of both models."""

    node: ir.Node
    original: Excerpt
    converted: Excerpt
    nested: bool
    """Whether it is in a subgraph or a function, where its inputs cannot be observed."""

    @property
    def name(self) -> str:
        return self.node.name or ""

    @property
    def bound(self) -> float:
        return rounding_bound([*self.original.nodes, *self.converted.nodes])


def precision_of(node: ir.Node) -> str:
    if not our_operator(node):
        return "full"
    layout = FORMATS.get(node.attributes.get_int("weights_format", 0), KN)
    return "fast" if node.attributes.get_string("precision") == "fast" else layout.precision


def can_widen(precision: str, is_convolution: bool) -> bool:
    """Whether a conversion gives such a node more bits if verification fails."""
    return precision == ("fast" if is_convolution else "int8")


def is_narrow(node: ir.Node) -> bool:
    return can_widen(precision_of(node), our_operator(node) == CONVOLUTION)


def rounding_bound(nodes: Collection[ir.Node]) -> float:
    """The bound of the coarsest arithmetic among `nodes`."""
    dtypes = {dtype for node in nodes for dtype in _arithmetic_types(node)}
    bounds = [BOUNDS.get(dtype.numpy().name, 0.0) for dtype in dtypes if dtype]
    return max([*bounds, 0.0, *(PRECISION_BOUNDS[precision_of(node)] for node in nodes)])


def _arithmetic_types(node: ir.Node) -> list[ir.DataType | None]:
    """Not those in which numbers are only stored, as exact weights and tables are."""
    if node.op_type == "Cast":
        return [ir.DataType(node.attributes.get_int("to") or 0)]
    inputs = () if our_operator(node) else node.inputs
    return [] if node.op_type == "Gather" else [value.dtype for value in (*inputs, *node.outputs) if value]


def name_nodes(nodes: Iterable[ir.Node]) -> None:
    """Pieces are told apart by their nodes' names, which a file need not give, or keep distinct."""
    uses: Counter[str] = Counter()
    for node in nodes:
        uses[name := node.name or f"{node.op_type} of {names(node.outputs)[0]}"] += 1
        node.name = name if uses[name] == 1 else f"{name} ({uses[name]})"


def find_pieces(original: ir.Model, converted: ir.Model) -> list[Twins]:
    finder = _Finder(original, converted)
    pieces = list(finder.search(original.graph, converted.graph, {}))
    for key, function in converted.functions.items():
        if key in original.functions and not our_operator(function):
            pieces += finder.search(original.functions[key].graph, function.graph, {})
    return pieces


class _Finder:
    def __init__(self, original: ir.Model, converted: ir.Model) -> None:
        self._original, self._converted = original, converted
        self._varying: set[ir.Value] = set()

    def search(self, before: ir.Graph, after: ir.Graph, outer: dict[str, ir.Value]) -> Iterator[Twins]:
        """The pieces of a pair of graphs and of their subgraphs. `outer` has what `before` can see."""
        values = outer | _values(before)
        self._varying |= downstream(
            after, self._varying | {v for v in after.inputs if not v.is_initializer()}
        )
        border = {name for name, value in _values(after).items() if name in values and value in self._varying}
        border |= {value.name for value in self._varying if value.name in outer}
        nodes = list(before)
        places = {value: place for place, node in enumerate(nodes) for value in node.outputs}
        for node in after:
            if our_operator(node) and (outputs := _first_shared(node, values)):
                yield self._cut(node, outputs, before, values, border, partial(_between, nodes, places))
            for name, graph in subgraphs(node).items():
                twins = (values[output].producer() for output in names(node.outputs) if output in values)
                if (twin := next(twins, None)) is not None and name in subgraphs(twin):
                    yield from self.search(subgraphs(twin)[name], graph, values)

    def _cut(
        self,
        node: ir.Node,
        outputs: list[ir.Value],
        before: ir.Graph,
        values: dict[str, ir.Value],
        border: set[str],
        between: Callable[[list[ir.Value], list[ir.Value]], list[ir.Node]],
    ) -> Twins:
        converted = Excerpt(self._converted, border - set(names(outputs)), outputs)
        inputs = [values[name] for name in names(converted.inputs) if name in values]
        # The original may read more, such as a shape that the converter proved. But what it derives from
        # the inputs, such as a mean that has other readers, it must derive here too.
        twins = [values[name] for name in names(outputs)]
        derived = set(names(downstream(between(inputs, twins), inputs))) - set(names(inputs))
        original = Excerpt(self._original, border - derived - set(names(outputs)), twins)
        return Twins(node, original, converted, nested=before is not self._original.graph)


def _between(
    nodes: list[ir.Node], places: dict[ir.Value, int], first: list[ir.Value], last: list[ir.Value]
) -> list[ir.Node]:
    start = min((places.get(value, 0) for value in first), default=0)
    return nodes[start : max(places.get(value, 0) for value in last) + 1]


def _values(graph: ir.Graph) -> dict[str, ir.Value]:
    values = (*graph.inputs, *(value for node in graph for value in node.outputs))
    return {value.name: value for value in values if value.name}


def _first_shared(node: ir.Node, shared: Collection[str]) -> list[ir.Value]:
    """The nearest values after `node` that have one of the `shared` names."""
    found, pending = [], list(node.outputs)
    for value in pending:
        if value.name in shared:
            found.append(value)
        else:
            pending += (
                output for user in value.consumers() for output in user.outputs if output not in pending
            )
    return found
