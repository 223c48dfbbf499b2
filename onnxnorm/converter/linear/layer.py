"""The plan for an XWPlusB node, and how it is written."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from ...ops.formats import PANELS, Format
from ...ops.schema import DOMAIN, XW_PLUS_B, Setting
from ..analysis.fact import known
from ..editor import Editor, Splice
from ..piece import Piece
from .balance import Balance
from .weights import Weights


@dataclass(frozen=True, kw_only=True)
class Linear(Piece):
    kind: str = "linear"
    weights: Weights
    layout: Format = PANELS
    balance: Balance | None = None
    """How X is rounded, if it is."""
    transposes_x: bool = False
    bias: Any = None
    """A float64 array that broadcasts to `[N]`, or an `ir.Value` of that shape."""
    activation: str = "none"
    residual: ir.Value | None = None
    views: tuple[ir.Value, ...] = ()
    """Reshapes and Transposes of the output, which stay, on the way to a scaling that was folded."""
    scaled_view: ir.Value | None = None
    """The result of that scaling."""
    members: tuple[ir.Node, ...] = ()
    """The anchors, if it joins several layers."""
    gated: bool = False
    split: tuple[int, ...] | None = None
    other_outputs: tuple[ir.Value, ...] = ()

    @property
    def anchors(self) -> tuple[ir.Node, ...]:
        return self.members or (self.anchor,)

    @property
    def place(self) -> ir.Node:
        """A split layer has no operand but X that may come later than its anchor."""
        return self.anchor if self.split else known(self.output.producer())

    @property
    def is_converted(self) -> bool:
        return self.anchor.domain == DOMAIN

    @property
    def format_attributes(self) -> dict[str, Setting]:
        return {"weights_format": self.layout.number, "weights_shape": self.weights.shape}

    def stored(self, editor: Editor) -> dict[str, ir.Value]:
        return self.weights.stored(editor, self.layout, self.balance.factors if self.balance else None)

    def emit(self, splice: Splice) -> None:
        bias = self.bias
        if bias is not None and not isinstance(bias, ir.Value):
            bias = splice.constant("bias", np.resize(bias, self.weights.shape[1]), self.weights.dtype)
        x = splice.standard("Transpose", self.x) if self.transposes_x else self.x
        weights = self.stored(splice.editor)
        rounded = self.balance and self.balance.rounded(x, weights["XScale"], len(self.anchors), splice)
        attributes = {"activation": self.activation, "split": self.split, "gated": int(self.gated)}
        inputs = {"X": x, "B": bias, "Residual": self.residual, "Rounded": rounded, **weights}
        olds = dict(
            zip((port.name for port in XW_PLUS_B.outputs), (self.output, *self.other_outputs), strict=False)
        )
        facts = {port: splice.facts[old] for port, old in olds.items()}
        results = splice.ours(XW_PLUS_B, inputs, attributes | self.format_attributes, facts)
        if self.scaled_view is None:
            for port, old in olds.items():
                splice.stand_in(old, results[port])
            return
        splice.reroute(self.output, results["Y"])
        for view in self.views:
            splice.rename(view)
        splice.stand_in(self.scaled_view, self.views[-1])
