"""Gives tensors their channels last wherever that spares our convolutions turning them."""

from collections.abc import Iterator
from dataclasses import replace

import onnx_ir as ir

from ...ops.layouts import turn
from ..report import Replacement


def put_channels_last(model: ir.Model, replacements: list[Replacement]) -> list[Replacement]:
    """The original has no such tensor, so the pieces that they join can only be cut out together."""
    borders, turned = dict[str | None, list[tuple[str, ...]]](), set(turn(model, channels_last=True))
    for chain in _chains(turned.copy()):
        results = {value for node in chain for value in node.outputs}
        read = (value for node in chain for value in node.inputs if value and value not in results)
        varying = (
            value
            for value in read
            if value.is_graph_input() or ir.convenience.get_const_tensor(value) is None
        )
        sides = [tuple(sorted({value.name or "" for value in side})) for side in (varying, results - turned)]
        borders |= dict.fromkeys((node.name for node in chain), sides)
    return [
        replace(each, inputs=border[0], outputs=border[1]) if (border := borders.get(each.node)) else each
        for each in replacements
    ]


def _chains(turned: set[ir.Value]) -> Iterator[set[ir.Node]]:
    while turned:
        chain, pending = set[ir.Node](), [turned.pop()]
        for value in pending:
            for node in filter(None, {value.producer(), *value.consumers()} - chain):
                chain.add(node)
                pending += (linked := turned.intersection((*node.inputs, *node.outputs)))
                turned -= linked
        yield chain
