"""A Mul of two tensors of one shape that only a ReduceSum reads."""

from collections.abc import Iterator
from dataclasses import dataclass

import onnx_ir as ir

from ..ops.schema import REDUCE_DOT
from .analysis.fact import FLOATS, attribute, op, reduced_axes
from .analysis.sizes import alike
from .editor import Editor, Splice
from .piece import Finding, Objection, Piece, Refused, check_input, check_not_quantised


@dataclass(frozen=True, kw_only=True)
class Dot(Piece):
    kind: str = "reduce_dot"
    y: ir.Value
    axes: tuple[int, ...]

    def emit(self, splice: Splice) -> None:
        attributes = {"axis": list(self.axes), "keepdims": int(bool(attribute(self.anchor, "keepdims", 1)))}
        results = splice.ours(
            REDUCE_DOT, {"X": self.x, "Y": self.y}, attributes, {"Z": splice.facts[self.output]}
        )
        splice.stand_in(self.output, results["Z"])


def find_dots(editor: Editor) -> Iterator[Finding]:
    for node in editor.nodes():
        mul = op(node) == "ReduceSum" and node.inputs and editor.producer(node.inputs[0], ("Mul",))
        if mul and editor.facts[node.outputs[0]].dtype in FLOATS:
            try:
                yield _dot(mul, node, editor)
            except Refused as reason:
                yield Objection(node, "reduce_dot", str(reason))


def _dot(mul: ir.Node, reduction: ir.Node, editor: Editor) -> Dot:
    x, y = filter(None, mul.inputs)
    check_input(x, editor)
    check_not_quantised(x, reduction.outputs[0], editor)
    if not alike(editor.facts[x].shape, editor.facts[y].shape):
        raise Refused("its factors may differ in shape")
    if not editor.sole_reader(mul.outputs[0], ("ReduceSum",)):
        raise Refused("the product is needed elsewhere")
    if not (axes := reduced_axes(reduction, editor.facts.of_inputs(reduction))):
        raise Refused("its axes are not constant, or there are none")
    return Dot(anchor=reduction, x=x, y=y, output=reduction.outputs[0], axes=axes)
