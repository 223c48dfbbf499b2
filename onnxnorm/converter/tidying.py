"""Clears a transformer of what changes no value, and of the arithmetic on sizes that each layer repeats.

Sizes are taken from the earliest values that have them. Nothing then asks for the shape of the scores, or of
repeated heads, so those need not exist.
"""

from collections.abc import Hashable
from functools import partial

import onnx_ir as ir

from ..ops.graphs import is_random, subgraphs
from .analysis.fact import known, op
from .analysis.sizes import expanded
from .editor import Editor
from .ruler import Ruler

_BIAS_PORTS = {"com.microsoft.SkipLayerNormalization": 4, "com.microsoft.SkipSimplifiedLayerNormalization": 3}


def tidy(editor: Editor) -> None:
    retired: list[ir.Value] = []
    _Tidier(editor, Ruler(editor), {}, retired).visit(editor.model.graph)
    removed = editor.removed[:]
    editor.admit_new_nodes()
    editor.prune(retired)
    editor.removed = removed


class _Tidier:
    def __init__(
        self, editor: Editor, ruler: Ruler, equals: dict[Hashable, ir.Value], retired: list[ir.Value]
    ) -> None:
        self._editor, self._facts, self._ruler = editor, editor.facts, ruler
        self._equals, self._retired = equals, retired

    def visit(self, graph: ir.Graph) -> None:
        for value in graph.inputs:
            self._ruler.note(value)
        for node in list(graph):
            for inner in subgraphs(node).values():
                ruler = Ruler(self._editor, self._ruler)
                _Tidier(self._editor, ruler, dict(self._equals), self._retired).visit(inner)
            if self._passes_on(node) and not node.outputs[0].is_graph_output():
                node.outputs[0].replace_all_uses_with(known(node.inputs[0]))
                self._retired.append(node.outputs[0])
                continue
            if op(node) == "CastLike" and (dtype := self._facts[node.outputs[0]].dtype):
                self._retired.append(known(node.inputs[1]))
                node.op_type, node.attributes["to"] = "Cast", ir.AttrInt64("to", dtype)
                node.resize_inputs(1)
            if op(node) in _BIAS_PORTS:
                self._hoist_bias(node, _BIAS_PORTS[op(node)])
            if op(node) == "Reshape":
                self._fix_target(node)
            if not self._is_of_sizes(node.outputs[0]):
                self._rewire(node)
            for value in node.outputs:
                self._ruler.note(value)

    def _passes_on(self, node: ir.Node) -> bool:
        if op(node) == "Dropout":
            return not is_random(node) and not any(v.uses() or v.is_graph_output() for v in node.outputs[1:])
        if op(node) in ("Cast", "CastLike"):
            return self._facts[node.inputs[0]].dtype == (self._facts[node.outputs[0]].dtype or "unknown")
        return (
            op(node) in ("Identity", "Concat")
            and len(node.inputs) == 1
            and self._facts[node.inputs[0]].dtype is not None
        )

    def _is_of_sizes(self, value: ir.Value | None) -> bool:
        """Whether it holds integers that can be had without its producer. Floats might round otherwise."""
        fact = self._facts[value]
        if fact.dtype not in (ir.DataType.INT64, ir.DataType.INT32) or fact.elements is None:
            return False
        return fact.symbolic is None or self._ruler.has(fact.elements)

    def _hoist_bias(self, norm: ir.Node, port: int) -> None:
        """onnxruntime's optimiser moves a layer's bias into the next norm. The layer adds it for nothing."""
        x, bias = norm.inputs[0], [*norm.inputs, None, None][port]
        if x and bias and self._editor.producer(x, ("MatMul",)) and len(x.uses()) == 1:
            norm.replace_input_with(0, self._write(norm, "Add", x, bias))
            norm.resize_inputs(port)

    def _fix_target(self, reshape: ir.Node) -> None:
        """A size that stays where it is can be written as 0."""
        before, target, after = (self._facts[v] for v in (*reshape.inputs[:2], reshape.outputs[0]))
        if target.symbolic is None or after.shape is None or 0 in known(target.elements):
            return
        kept = dict(enumerate(map(expanded, before.shape or ())))
        sizes = [
            size if isinstance(size, int) else 0 if kept.get(axis) == size else None
            for axis, size in enumerate(known(target.elements))
        ]
        if None not in sizes:
            self._replace_input(reshape, 1, self._ruler.constant(*map(known, sizes)))
            reshape.attributes.pop("allowzero", None)

    def _rewire(self, node: ir.Node) -> None:
        for index, value in enumerate(node.inputs):
            if value and op(value.producer()) not in ("", "Constant") and self._is_of_sizes(value):
                self._replace_input(node, index, self._equal_of(value, node))

    def _equal_of(self, value: ir.Value, reader: ir.Node) -> ir.Value:
        fact = self._facts[value]
        if fact.constant is not None:
            return self._editor.array("sizes", fact.constant)
        sizes = known(fact.elements)
        if (key := (fact.dtype, fact.shape, *sizes)) not in self._equals:
            write = partial(self._write, reader)
            equal = self._ruler.vector(sizes, write)
            if len(known(fact.shape)) != 1:
                equal = write("Reshape", equal, self._ruler.constant(*known(fact.shape)))
            is_wide = fact.dtype == ir.DataType.INT64
            self._equals[key] = equal if is_wide else write("Cast", equal, to=int(known(fact.dtype)))
            self._facts[self._equals[key]] = fact
        return self._equals[key]

    def _write(self, reader: ir.Node, op_type: str, *inputs: ir.Value, **attributes: int) -> ir.Value:
        node = ir.node(op_type, inputs, attributes, name=self._editor.names.for_node(f"tidied/{op_type}"))
        node.outputs[0].name = self._editor.names.for_value(f"{node.name}_output")
        known(reader.graph).insert_before(reader, node)
        self._facts.learn(node)
        return node.outputs[0]

    def _replace_input(self, node: ir.Node, index: int, value: ir.Value) -> None:
        self._retired.append(known(node.inputs[index]))
        node.replace_input_with(index, value)
