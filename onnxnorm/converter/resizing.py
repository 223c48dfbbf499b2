"""Resize of an image, linear or to the nearest pixel, wherever onnxruntime would take its slow way."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import onnx_ir as ir

from ..ops.graphs import downstream
from ..ops.schema import COORDINATES, RESAMPLE
from .analysis.fact import attribute, known, op
from .analysis.sizes import Dim, Shape, is_static
from .editor import Editor, Splice
from .origins import RESIZES, Origin, origin_of
from .piece import Finding, Objection, Piece, Refused, check_not_quantised

_FEWEST_CHANNELS = 8
_PLAIN = {"antialias": 0, "axes": None, "exclude_outside": 0, "keep_aspect_ratio_policy": "stretch"}


@dataclass(frozen=True, kw_only=True)
class Resample(Piece):
    kind: str = "resize"
    factors: list[float]
    """For the height and the width. NaN if the sizes are open."""
    sizes: ir.Value | None
    """Unless the factors are whole numbers."""
    coordinates: str
    is_nearest: bool

    def emit(self, splice: Splice) -> None:
        attributes = {
            "coordinates": self.coordinates,
            "nearest": int(self.is_nearest),
            "scales": None if self.sizes else tuple(map(int, self.factors)),
        }
        inputs, results = {"X": self.x, "Sizes": self.sizes}, {"Y": splice.facts[self.output]}
        splice.stand_in(self.output, splice.ours(RESAMPLE, inputs, attributes, results)["Y"])


def find_resizes(editor: Editor) -> Iterator[Finding]:
    graph, facts = editor.model.graph, editor.facts
    if not any(op(node) in RESIZES for node in editor.nodes()):
        return
    fed = (value for each in editor.model.graphs() for value in each.inputs if facts[value].tensor is None)
    varying = {value.name for value in downstream(graph.all_nodes(), fed)}
    for node in editor.nodes():
        if op(node) not in RESIZES or known(node.inputs[0]).name not in varying:
            continue
        try:
            yield _worthwhile(_read(node, editor), editor)
        except Refused as reason:
            yield Objection(node, Resample.kind, str(reason))


def _read(node: ir.Node, editor: Editor) -> Resample:
    x, output, is_old = known(node.inputs[0]), node.outputs[0], editor.opset < 11
    shape, mode = editor.facts[x].shape or (), attribute(node, "mode", "nearest")
    if len(shape) != 4 or editor.facts[x].dtype != ir.DataType.FLOAT:
        raise Refused("only float32 images are read")
    check_not_quantised(x, output, editor)
    coordinates = "asymmetric" if is_old else attribute(node, "coordinate_transformation_mode", "half_pixel")
    rounds_down = mode == "nearest" and (is_old or attribute(node, "nearest_mode") == "floor")
    is_plain = all(attribute(node, name, value) == value for name, value in _PLAIN.items())
    if not (is_plain and coordinates in COORDINATES and (rounds_down or mode == "linear")):
        raise Refused("ours does not take its mode or its attributes")
    scales, sizes = [*node.inputs, None, None, None][1 if is_old else 2 :][:2]
    sizes = None if editor.facts[sizes].elements == [] else sizes
    factors = _factors(shape, editor.facts[sizes].elements) if sizes else editor.facts[scales].elements
    if factors is None or len(factors) != 4 or factors[:2] != [1, 1]:
        raise Refused("it may change the number of samples or channels")
    is_whole = all(it >= 1 and it % 1 == 0 for it in factors)
    if not sizes and not is_whole:
        raise Refused("its scales are not whole numbers")
    return Resample(
        anchor=node,
        x=x,
        output=output,
        factors=factors[2:],
        sizes=None if is_whole else sizes,
        coordinates=coordinates,
        is_nearest=rounds_down,
    )


def _worthwhile(piece: Resample, editor: Editor) -> Resample:
    channels = known(editor.facts[piece.x].shape)[1]
    if not is_static((channels,)) or channels < _FEWEST_CHANNELS:
        raise Refused(f"it may have fewer than {_FEWEST_CHANNELS} channels, on which onnxruntime is as fast")
    if all(factor <= 1 for factor in piece.factors):
        raise Refused("it does not enlarge the image, and then onnxruntime is about as fast")
    may_double = all(factor == 2 or math.isnan(factor) for factor in piece.factors)
    if may_double and piece.is_nearest and piece.coordinates == "asymmetric":
        raise Refused("it may just double each pixel, which onnxruntime does as fast as memory allows")
    if piece.sizes is None and origin_of(piece.x, editor) == Origin.BLOCKED:
        raise Refused("onnxruntime is as fast in the layout of its own convolutions")
    return piece


def _factors(shape: Shape, sizes: list[Dim] | None) -> list[float] | None:
    """NaN for one that is not known."""
    if sizes is None or len(sizes) != len(shape):
        return None
    pairs = zip(sizes, shape, strict=True)
    return [
        1 if new == old else new / old if is_static((new, old)) and old else math.nan for new, old in pairs
    ]
