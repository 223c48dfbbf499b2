"""The nodes at which a tiny change of a number becomes a whole step: a label, an integer, another branch."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ..converter.analysis.fact import FLOATS
from ..ops.graphs import downstream, holds_ours, reads

_CHOICES = {"ArgMax": 0, "ArgMin": 0, "Hardmax": -1, "TopK": -1}  # each with its default axis
_ROUNDINGS = {"Ceil", "Floor", "NonMaxSuppression", "Round", "Sign"}
# These mostly spell a continuous function, such as Where(x > 0, x, x / 8).
_COMPARISONS = {"Binarizer", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
_SIZES = {"Shape", "Size"}


class Steps(NamedTuple):
    """Those of a converted model that the results of our nodes reach."""

    nodes: list[ir.Node]
    first: list[ir.Node]
    """Those that no other comes before, so that what they read must agree as an output must."""
    inner: list[ir.Node]
    """Those from which the model goes on to compute a floating-point output."""

    @classmethod
    def of(cls, graph: ir.Graph) -> "Steps":
        ours = filter(holds_ours, graph)
        rounded = _reached(graph, (value for node in ours for value in node.outputs))
        nodes = [node for node in graph if _is_step(node) and node.inputs[0] in rounded]
        jumpy = _reached(graph, map(_jump, nodes))
        needed = {value for value in graph.outputs if value.dtype in FLOATS}
        for node in reversed(graph):
            if not needed.isdisjoint(node.outputs):
                needed.update(reads(node))
        first = [node for node in nodes if node.inputs[0] not in jumpy]
        return cls(nodes, first, [node for node in nodes if _jump(node) in needed])

    @property
    def amplifier(self) -> ir.Node | None:
        """One that will, on some inputs, turn rounding into a large change of a floating-point output."""
        return next((node for node in self.inner if node.op_type not in _COMPARISONS), None)


def as_seen_by(node: ir.Node, scores: np.ndarray) -> np.ndarray:
    """A choice among scores ignores what they have in common."""
    axis = node.attributes.get_int("axis", _CHOICES.get(node.op_type, 0))
    is_choice = node.op_type in _CHOICES and scores.shape[axis] > 1
    return scores - scores.mean(axis, keepdims=True) if is_choice else scores


def _is_step(node: ir.Node) -> bool:
    if node.op_type == "Cast":
        return node.attributes.get_int("to") not in FLOATS
    if node.op_type == "MatMulNBits":
        return node.attributes.get_int("accuracy_level") == 4  # it rounds its input to int8
    return node.op_type in {*_CHOICES, *_ROUNDINGS, *_COMPARISONS} or node.op_type.startswith(
        ("Quantize", "DynamicQuantize")
    )


def _jump(node: ir.Node) -> ir.Value:
    return node.outputs[-1 if node.op_type == "TopK" else 0]


def _reached(graph: ir.Graph, sources: Iterable[ir.Value]) -> set[ir.Value]:
    return downstream(graph, sources, lambda node: node.op_type not in _SIZES)
