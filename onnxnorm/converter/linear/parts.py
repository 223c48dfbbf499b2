"""Layers with one input as one node: each with an output of its own, or two as a gate and its factor."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise, permutations
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ...ops.formats import KN
from ...ops.packing import PANEL
from ...ops.schema import XW_PLUS_B
from ..activations import activation_of
from ..analysis.fact import attribute, op
from ..analysis.shapes import slices
from ..analysis.sizes import Shape, is_static
from ..editor import Editor
from .layer import Linear
from .weights import Joined

_MOST_PARTS = len(XW_PLUS_B.outputs)


class Part(NamedTuple):
    """Some columns of a layer, and the value that they make."""

    layer: Linear
    columns: range
    output: ir.Value
    activation: str

    @staticmethod
    def whole(layer: Linear) -> "Part":
        return Part(layer, range(layer.weights.shape[1]), layer.output, layer.activation)

    @property
    def key(self) -> tuple[ir.TensorProtocol, object, range]:
        return self.layer.weights.tensors["W"], self.layer.weights.layout, self.columns


class Joiner:
    """Weights that several layers share are joined in the same way each time, and so are stored once."""

    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._homes: dict[ir.TensorProtocol, tuple[object, ...]] = {}

    def joined(self, layer: Linear, siblings: Sequence[Linear]) -> Linear:
        """With as many of the later layers on its input as one node can hold."""
        own, others = Part.whole(layer), [Part.whole(each) for each in siblings if _can_part(each)]
        if not _can_part(layer):
            found = None
        elif cut := self._cut(layer):
            found = self._gated(list(map(self._activated, cut))) or self._split(cut)
        else:
            gates = (self._gated([own, other]) for other in others)
            plain = [
                part for part in others if part.activation == "none" and not self._meets_a_gate(part, others)
            ]
            splits = (
                self._split([own, *plain[:count]]) for count in range(min(len(plain), _MOST_PARTS - 1), 0, -1)
            )
            found = next(filter(None, gates), None) or next(filter(None, splits), None)
        self._homes.setdefault(own.key[0], ())
        return found or layer

    def _cut(self, layer: Linear) -> list[Part] | None:
        """The parts into which a Split, or Slices, cut all of its output."""
        facts, output = self._editor.facts, layer.output
        readers, rank = output.consumers(), len(facts[output].shape or ())
        if (
            not rank
            or layer.activation != "none"
            or output.is_graph_output()
            or len(readers) != len(output.uses())
        ):
            return None
        if any(node.graph is not output.graph or node not in self._editor.order for node in readers):
            return None
        whole, found = range(layer.weights.shape[1]), list[tuple[range, ir.Value]]()
        for node in readers:
            widths: Shape = tuple((facts[value].shape or [None])[-1] for value in node.outputs)
            if (
                op(node) == "Split"
                and attribute(node, "axis", 0) % rank == rank - 1
                and all(isinstance(it, int) for it in widths)
            ):
                bounds = pairwise(accumulate(widths, initial=0))
                found += ((range(*ends), value) for ends, value in zip(bounds, node.outputs, strict=True))
                continue
            cuts = slices(node, *facts.of_inputs(node)[1:]) if op(node) == "Slice" else None
            if not cuts or len(cuts) > 1 or not is_static(cuts[0]) or cuts[0][0] % rank != rank - 1:
                return None
            found.append((whole[slice(*cuts[0][1:])], node.outputs[0]))
        found.sort(key=lambda each: each[0].start)
        tiles = len(found) > 1 and [column for columns, _ in found for column in columns] == list(whole)
        return [Part(layer, *each, "none") for each in found] if tiles else None

    def _activated(self, part: Part) -> Part:
        found = activation_of(part.output, self._editor)
        return part._replace(activation=found[0], output=found[1]) if found else part

    def _product(self, gate: Part, factor: Part) -> ir.Node | None:
        product = self._editor.sole_reader(gate.output, ("Mul",))
        fits = len(gate.columns) == len(factor.columns) and factor.activation == "none"
        return product if fits and product is self._editor.sole_reader(factor.output, ("Mul",)) else None

    def _meets_a_gate(self, factor: Part, others: Sequence[Part]) -> bool:
        return any(gate is not factor and self._product(gate, factor) for gate in others)

    def _gated(self, parts: Sequence[Part]) -> Linear | None:
        for gate, factor in permutations(parts) if len(parts) == 2 else ():
            if (product := self._product(gate, factor)) and (layer := self._layer([gate, factor])):
                return replace(layer, gated=True, activation=gate.activation, output=product.outputs[0])
        return None

    def _split(self, parts: Sequence[Part]) -> Linear | None:
        needed = (part.output.uses() or part.output.is_graph_output() for part in parts)
        if len(parts) > _MOST_PARTS or not all(needed) or any(part.activation != "none" for part in parts):
            return None
        layer, (first, *rest) = self._layer(parts), (part.output for part in parts)
        split = tuple(len(part.columns) for part in parts)
        return layer and replace(layer, split=split, output=first, other_outputs=tuple(rest))

    def _layer(self, parts: Sequence[Part]) -> Linear | None:
        first, key = parts[0].layer, tuple(part.key for part in parts)
        if any(not part.columns or len(part.columns) % PANEL for part in parts):
            return None
        if all(part.layer is first for part in parts) and parts[0].columns.start == 0:
            return first
        if any(self._homes.get(tensor, key) != key for tensor, _, _ in key):
            return None
        self._homes.update((tensor, key) for tensor, _, _ in key)
        shape = first.weights.shape[0], sum(len(part.columns) for part in parts)
        factors = _gathered(parts, [part.layer.weights.factors for part in parts])
        sources = tuple((part.layer.weights, part.columns) for part in parts)
        weights = Joined(first.weights.name, {}, first.weights.dtype, KN, shape, factors, sources)
        biases = [part.layer.bias for part in parts]
        bias = _gathered(parts, [0.0 if each is None else each for each in biases])
        layers = list({part.layer.anchor: part.layer for part in parts}.values())
        has_bias = any(each is not None for each in biases)
        members = tuple(sorted((it.anchor for it in layers), key=self._editor.order.__getitem__))
        return replace(
            first, anchor=members[0], members=members, weights=weights, bias=bias if has_bias else None
        )


def _can_part(layer: Linear) -> bool:
    is_plain = layer.residual is None and layer.scaled_view is None and not isinstance(layer.bias, ir.Value)
    return is_plain and not layer.transposes_x and not layer.is_converted and layer.weights.dtype.itemsize > 2


def _gathered(parts: Sequence[Part], of_layers: Sequence[np.ndarray | float]) -> np.ndarray:
    """From a number for each column, or one for all, of each part's layer."""
    pairs = zip(parts, of_layers, strict=True)
    return np.concatenate([np.resize(it, part.layer.weights.shape[1])[part.columns] for part, it in pairs])
