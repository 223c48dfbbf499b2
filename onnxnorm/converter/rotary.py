"""Rotary embedding: `x * cos + turned(x) * sin`, where `turned` gives each feature its partner."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
import onnx_ir as ir

from ..ops.schema import ROTARY
from .analysis.fact import RESHAPES, attribute, known, op, permutation
from .analysis.shapes import slices
from .analysis.sizes import is_static
from .editor import MAX_CHAIN, Editor, Splice
from .piece import Piece

_MOST_FEATURES = 4096


@dataclass(frozen=True, kw_only=True)
class Rotary(Piece):
    kind: str = "rotary"
    cos: ir.Value
    sin: ir.Value
    interleaved: bool
    transposed: bool

    def emit(self, splice: Splice) -> None:
        attributes = {"interleaved": int(self.interleaved), "transposed": int(self.transposed)}
        inputs = {"X": self.x, "Cos": self.cos, "Sin": self.sin}
        splice.stand_in(
            self.output, splice.ours(ROTARY, inputs, attributes, {"Y": splice.facts[self.output]})["Y"]
        )


def find_rotaries(editor: Editor) -> Iterator[Rotary]:
    for node in editor.nodes():
        if op(node) == "Add" and (found := next(_readings(node, editor), None)):
            yield found


def _readings(add: ir.Node, editor: Editor) -> Iterator[Rotary]:
    facts, terms = editor.facts, [editor.producer(value, ("Mul",)) for value in add.inputs]
    shape = facts[add.outputs[0]].shape or ()
    if len(shape) != 4 or facts[add.outputs[0]].dtype != ir.DataType.FLOAT or not is_static(shape[3:]):
        return
    if shape[3] not in range(2, _MOST_FEATURES, 2) or not all(
        it and editor.sole_reader(it.outputs[0], ("Add",)) for it in terms
    ):
        return
    features = np.arange(1, shape[3] + 1)
    halves, pairs = features.reshape(2, -1), features.reshape(-1, 2)
    partners = {False: (halves[::-1] * [[-1], [1]]).ravel(), True: (pairs[:, ::-1] * [-1, 1]).ravel()}
    for first, second in (terms, terms[::-1]):
        for (x, cos), (turned, sin) in product(
            *((it.inputs, it.inputs[::-1]) for it in (known(first), known(second)))
        ):
            shapes = [facts[value].shape or () for value in (x, cos, sin)]
            if len(shapes[0]) != 4 or any(each[-1:] != shape[3:] for each in shapes):
                continue
            found = _features(known(turned), known(x), editor, MAX_CHAIN)
            for interleaved in (key for key, it in partners.items() if np.array_equal(found, it)):  # type: ignore[arg-type]
                swap = editor.producer(x, ("Transpose",))
                transposed = swap is not None and permutation(swap, 4) == (0, 2, 1, 3)
                yield Rotary(
                    anchor=add,
                    x=known(known(swap).inputs[0] if transposed else x),
                    output=add.outputs[0],
                    cos=known(cos),
                    sin=known(sin),
                    interleaved=interleaved,
                    transposed=transposed,
                )


def _features(value: ir.Value, x: ir.Value, editor: Editor, depth: int) -> np.ndarray | None:
    """Which feature of x, counted from 1 and with its sign, each element after the first three axes is."""
    shape, leading = editor.facts[value].shape or (), known(editor.facts[x].shape)[:3]
    if shape[:3] != leading or not is_static(own := shape[3:]):
        return None
    if value is x:
        return np.arange(1, own[0] + 1)
    node = editor.producer(value, (*RESHAPES, "Neg", "Slice", "Split", "Concat")) if depth else None
    sources = () if node is None else node.inputs if op(node) == "Concat" else node.inputs[:1]
    found = [_features(known(source), x, editor, depth - 1) for source in sources]
    if node is None or len(parts := [part for part in found if part is not None]) < len(found):
        return None
    if op(node) == "Neg" or op(node) in RESHAPES:
        return -parts[0] if op(node) == "Neg" else parts[0].reshape(own)
    if op(node) == "Slice":
        cuts = slices(node, *editor.facts.of_inputs(node)[1:])
        if cuts is None or any(axis % len(shape) < 3 or not is_static(tuple(cut)) for axis, *cut in cuts):
            return None
        chosen = {axis % len(shape): slice(*cut) for axis, *cut in cuts}
        return parts[0][tuple(chosen.get(axis, slice(None)) for axis in range(3, len(shape)))]
    if (axis := attribute(node, "axis", 0) % len(shape)) < 3:
        return None
    if op(node) == "Concat":
        return np.concatenate(parts, axis - 3)
    start = sum(known(editor.facts[it].shape)[axis] for it in node.outputs[: value.index()])
    return parts[0].take(range(start, start + shape[axis]), axis - 3)
