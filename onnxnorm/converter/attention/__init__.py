"""Attention: a Softmax between two products, found by what its scores are, or one node that does it all."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import onnx_ir as ir

from ...ops.graphs import by_port, our_operator
from ...ops.schema import ATTENTION
from ..analysis.fact import attribute, op
from ..editor import Editor, Splice
from ..piece import Finding, Objection, Piece, Refused
from . import fused
from .spelt import around


@dataclass(frozen=True, kw_only=True)
class Reissue(Piece):
    """One of ours, at another precision."""

    kind: str = "attention"

    def emit(self, splice: Splice) -> None:
        attributes = {name: attr.value for name, attr in self.anchor.attributes.items()}
        attributes["precision"] = self.precision
        results = splice.ours(ATTENTION, by_port(self.anchor), attributes, {"Y": splice.facts[self.output]})
        splice.stand_in(self.output, results["Y"])


_READERS = {"Softmax": around, **fused.READERS}


def may_attend(model: ir.Model) -> bool:
    return any(
        op(node) in _READERS or op(node).endswith("QueryAttention") for node in model.graph.all_nodes()
    )


def find_attentions(editor: Editor, precision: str) -> Iterator[Finding]:
    for node in editor.nodes():
        if our_operator(node) == ATTENTION and precision != attribute(node, "precision", "full") == "full":
            yield Reissue(anchor=node, x=by_port(node)["Q"], output=node.outputs[0], precision=precision)
        try:
            if op(node) in _READERS and (piece := _READERS[op(node)](node, editor)):
                yield replace(piece, precision=precision)
        except Refused as reason:
            yield Objection(node, "attention", str(reason))
