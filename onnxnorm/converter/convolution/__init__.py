"""Convolutions that ours speeds up, grown over their norm, activations and residual."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import onnx_ir as ir

from ...ops.formats import PANELS as PANELS
from ...ops.formats import Format as Format
from ...ops.formats import Stored as Stored
from ...ops.schema import CONVOLUTION as CONVOLUTION
from ...ops.schema import Setting as Setting
from ..activations import activation_of as activation_of
from ..analysis.fact import attribute as attribute
from ..analysis.fact import holds as holds
from ..analysis.fact import known as known
from ..analysis.fact import op
from ..analysis.rounding import cancels as cancels
from ..analysis.rounding import representable as representable
from ..analysis.sizes import alike as alike
from ..analysis.sizes import count as count
from ..analysis.sizes import fits as fits
from ..analysis.sizes import is_static as is_static
from ..editor import Editor
from ..editor import Splice as Splice
from ..editor import other_input as other_input
from ..linear.weights import Weights as Weights
from ..piece import SCALINGS as SCALINGS
from ..piece import SHIFTS as SHIFTS
from ..piece import (
    Finding,
    Objection,
    Refused,
    grow,
)
from ..piece import Piece as Piece
from ..piece import check_not_quantised as check_not_quantised
from ..piece import is_taken_back as is_taken_back
from ..piece import next_step as next_step
from .absorb import RULES
from .gain import check_gain, is_moderate
from .node import KINDS
from .node import Convolution as Convolution
from .reading import read


def find_convolutions(editor: Editor, may_round: Callable[[ir.Node], bool]) -> Iterator[Finding]:
    for node in editor.nodes():
        try:
            if op(node) in KINDS:
                piece = grow(read(node, editor), editor, RULES)
                rounds = may_round(node) and is_moderate(piece.weights)
                check_gain(piece, editor, rounds)
                yield replace(piece, precision="fast" if rounds else "full")
        except Refused as reason:
            yield Objection(node, "conv", str(reason))
