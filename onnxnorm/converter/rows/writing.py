"""Adds the nodes that work out the flags, each once, and hands those to the kernels."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import reduce

import numpy as np
import onnx_ir as ir

from ...ops.bodies.builder import Body
from ...ops.schema import KEYS
from ...ops.skipping import give_flags
from ..analysis.fact import Fact
from ..analysis.sizes import Shape, unknown
from ..editor import Editor
from .margins import margin_for
from .marks import BOOL, Marks, Terms
from .needs import Need, terms_of
from .survey import Survey


class FlagWriter:
    def __init__(self, editor: Editor, survey: Survey, wanted: Mapping[ir.Node, Mapping[str, Need]]) -> None:
        self._editor, self._wanted = editor, wanted
        self.body = Body(editor.opset, ir.DataType.FLOAT)
        largest, self._fails = (
            survey.assumption.check(self.body)
            if survey.assumption.groups
            else (None, self.body.array(np.array(False)))
        )
        self._ruler, self._written = survey.ruler(largest), dict[tuple[Marks, Shape], ir.Value]()
        sharing = defaultdict(list)
        for node in (node for node, ports in wanted.items() if KEYS.name in ports):
            sharing[terms_of(node)].append(node)
        self.margins = {terms: margin_for(nodes, survey) for terms, nodes in sharing.items()}

    def write(self) -> None:
        given = {
            node: {port: self.flags(need.marks, need.grid) for port, need in ports.items()}
            for node, ports in self._wanted.items()
        }
        for node, flags in given.items():
            give_flags(node, flags)
        add_nodes(
            self._editor, self.body, [value for flags in given.values() for value in flags.values()], "rows"
        )

    def sizes(self, shape: Shape) -> ir.Value:
        return self._ruler.vector(
            shape, lambda op_type, *inputs, **attributes: getattr(self.body, op_type)(*inputs, **attributes)
        )

    def margin(self, terms: Terms) -> float:
        return self.margins[terms]

    def flags(self, marks: Marks, grid: Shape) -> ir.Value:
        """Of the grid's shape. Where the assumption on sizes fails, all are set."""
        if (marks, grid) not in self._written:
            if len(marks) > 1:
                flags = reduce(self.body.Or, (self.flags((mark,), grid) for mark in marks))
            elif marks:
                flags = marks[0].write(self, grid)
                flags = flags if marks[0].is_whole else self.body.Or(self.flags((), grid), flags)
            else:
                flags = self.body.Expand(self._fails, self.sizes(grid))
            self._written[marks, grid], self._editor.facts[flags] = flags, Fact(BOOL, (unknown(), unknown()))
        return self._written[marks, grid]


def add_nodes(editor: Editor, body: Body, results: Iterable[ir.Value], stem: str) -> None:
    """Those of the body's that the results need, wherever their inputs allow."""
    graph = editor.model.graph
    for node in body.needed(list(results)):
        node.name = editor.names.for_node(f"{stem}/{node.op_type}")
        node.outputs[0].name = editor.names.for_value(f"{node.name}_output")
        graph.append(node)
    graph.sort()
