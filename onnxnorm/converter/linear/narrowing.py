"""How few bits a layer's products can do with, as far as its shape and weights tell."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ...ops.formats import INT8, INT15, Balanced
from ...ops.graphs import our_operator
from ...ops.rotation import padded
from ...ops.schema import EMBEDDING, PRECISIONS
from ..analysis.fact import attribute, known, op
from ..editor import Editor, label
from .layer import Linear
from .weights import Weights

_SMALLEST = 64
"""With a smaller K or N, rounding X costs more than the faster products save."""
_MOST_PADDING = 1.25
_MAGNITUDES = 1e30
"""Beyond this, or its reciprocal, the product of two scales could leave float32's range."""
_VOCABULARY = 1000  # words, at least


class Choice(NamedTuple):
    layout: Balanced | None
    """None to stay as exact as it is."""
    reason: str = ""
    """Why it is wider than was asked for."""


class Narrowing:
    def __init__(self, editor: Editor, precision: str, wide: Collection[str]) -> None:
        """`wide` names the layers that were found to need 16 bits."""
        self._editor, self._precision, self._choices = editor, precision, dict[ir.Node, Choice]()
        # Layers on one input may be one node, so they go together.
        self._wide = {self._source(node) for node in editor.nodes() if label(node) in wide and node.inputs}
        self._tables = {_table_shape(node, editor) for node in editor.model.graph.all_nodes()}

    def choice(self, linear: Linear) -> Choice:
        if linear.anchor not in self._choices:
            found = self._choose(linear)
            now = PRECISIONS.index(linear.weights.layout.precision)
            is_narrower = found.layout is not None and PRECISIONS.index(found.layout.precision) > now
            self._choices[linear.anchor] = found if is_narrower else found._replace(layout=None)
        return self._choices[linear.anchor]

    def _source(self, node: ir.Node) -> str | None:
        """By name, since a value is replaced along with its producer."""
        x = known(node.inputs[0])
        return [x, *self._editor.upstream(x)][-1].name

    def _choose(self, linear: Linear) -> Choice:
        depth, columns = linear.weights.shape
        if self._precision == "full":
            return Choice(None)
        if objection := _objection_to_rounding(linear.weights):
            return Choice(None, f"it stays in full precision: {objection}")
        if self._precision == "fast":
            return Choice(INT15)
        if padded(depth) > _MOST_PADDING * depth:
            return Choice(INT15, f"it takes 16 bits: 8 would not pay for weights of shape {[depth, columns]}")
        if (columns, depth) in self._tables and columns >= _VOCABULARY:
            return Choice(
                INT15, "it takes 16 bits: it scores a vocabulary, where 8 would change the top choice"
            )
        if self._source(linear.anchor) in self._wide:
            return Choice(INT15, "it takes 16 bits: 8 cost the outputs too much on the verified inputs")
        return Choice(INT8)


def _table_shape(node: ir.Node, editor: Editor) -> tuple[int, ...] | None:
    if our_operator(node) == EMBEDDING:
        return tuple(attribute(node, "weights_shape", ())[::-1])
    return editor.facts[node.inputs[0]].shape if op(node) == "Gather" else None


def _objection_to_rounding(weights: Weights) -> str | None:
    if weights.dtype != ir.DataType.FLOAT:
        return "only float32 has a 16-bit form"
    if min(weights.shape) < _SMALLEST:
        return f"16 bits would not pay for weights of shape {list(weights.shape)}"
    matrix = weights.matrix()
    largest = np.maximum(matrix.max(axis=0), -matrix.min(axis=0))
    if not np.isfinite(largest).all():
        return "its weights are not all finite"
    if (extreme := largest[(largest > _MAGNITUDES) | ((largest > 0) & (largest < 1 / _MAGNITUDES))]).size:
        return f"it has weights of magnitude {extreme[0]:.0e}"
    return None
