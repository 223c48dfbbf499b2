"""What the search for needed rows knows of a model: its shapes, its masks, and what comes how early."""

from copy import copy

import numpy as np
import onnx_ir as ir

from ...ops.graphs import downstream, our_operator, reads
from ...ops.schema import ROWS
from ..analysis.fact import Fact, op
from ..analysis.sizes import Shape
from ..editor import Editor
from ..ruler import Ruler
from .assumption import Assumption

NEVER = 1 << 62


class Survey:
    def __init__(self, editor: Editor) -> None:
        self.model, self.assumption = editor.model, Assumption(editor)
        self.editor = copy(editor)
        self.facts = self.editor.facts = self.assumption.facts
        graph = self.model.graph
        self.places = self.editor.order = {node: place for place, node in enumerate(graph)}
        self._after: dict[ir.Value, int] = {}
        for node, place in self.places.items():
            own = place if can_skip(node) else self.after(*reads(node))
            self._after |= dict.fromkeys(node.outputs, own)

        def by_value(sources: list[ir.Value]) -> set[ir.Value]:
            return downstream(graph, sources, through=lambda node: op(node) not in ("Shape", "Size"))

        self._masks = by_value([value for value in graph.inputs if self.facts[value].tensor is None])
        self._masks -= by_value([value for node in graph if our_operator(node) for value in node.outputs])
        self._ruler = self.ruler()

    def ruler(self, largest: ir.Value | None = None) -> Ruler:
        """It takes the sizes that are assumed equal from `largest`, which has one for each group."""
        ruler, groups = Ruler(self.editor), self.assumption.groups
        if largest is not None:
            symbolic = np.array([group[0] for group in groups], object)
            self.facts[largest] = Fact(ir.DataType.INT64, (len(groups),), symbolic=symbolic)
            ruler.note(largest)
        values = [*self.model.graph.inputs, *(value for node in self.places for value in node.outputs)]
        for value in sorted(values, key=self.after):
            ruler.note(value)
        return ruler

    def may_be_mask(self, *values: ir.Value | None) -> bool:
        """Whether any is made from what an input holds, and not by the model's layers."""
        return not self._masks.isdisjoint(values)

    def after(self, *values: ir.Value | None) -> int:
        """The place of the last node that might skip rows, but must run before they can be had."""
        return max((self._after.get(value, -1) for value in values if value), default=-1)

    def sizes_after(self, sizes: Shape) -> int:
        return self.after(*self._ruler.sources(sizes)) if self._ruler.has(sizes) else NEVER


def can_skip(node: ir.Node) -> bool:
    operator = our_operator(node)
    return operator is not None and ROWS in operator.inputs
