"""Convolutions that ours speeds up, grown over their norm, activations and residual."""

from collections.abc import Callable, Iterator

import onnx_ir as ir

from ..analysis.fact import op
from ..editor import Editor
from ..origins import origin_of
from ..piece import Finding, Objection, Refused, grow
from .absorb import RULES
from .gain import Outlook
from .node import KINDS, Convolution
from .reading import read


def find_convolutions(editor: Editor, may_round: Callable[[ir.Node], bool]) -> Iterator[Finding]:
    pieces: dict[ir.Node, Convolution] = {}
    for node in [node for node in editor.nodes() if op(node) in KINDS]:
        try:
            pieces[node] = read(node, editor)
        except Refused as reason:
            yield Objection(node, "conv", str(reason))
    outlook = Outlook(pieces.values())
    for node in pieces:
        try:  # It is read again, as replacing the one before gives it a new input.
            piece = grow(read(node, editor), editor, RULES)
            yield outlook.worthwhile(piece, may_round(node), origin_of(piece.x, editor))
        except Refused as reason:
            yield Objection(node, "conv", str(reason))
