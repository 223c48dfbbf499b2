"""The plan for an XWPlusB node, and how it is written."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from ...ops.schema import DOMAIN, XW_PLUS_B, WeightsFormat
from ..editor import Splice
from ..piece import Piece
from .weights import Weights


@dataclass(frozen=True, kw_only=True)
class Linear(Piece):
    kind: str = "linear"
    weights: Weights
    transposes_x: bool = False
    bias: Any = None
    """A float64 array that broadcasts to `[N]`, or an `ir.Value` of that shape."""
    activation: str = "none"
    residual: ir.Value | None = None
    views: tuple[ir.Value, ...] = ()
    """Reshapes and Transposes of the output, which stay, on the way to a scaling that was folded."""
    scaled_view: ir.Value | None = None
    """The result of that scaling."""

    @property
    def is_converted(self) -> bool:
        return self.anchor.domain == DOMAIN

    def emit(self, splice: Splice) -> None:
        output: Any = splice.facts[self.output]
        bias, fast = self.bias, self.precision == "fast"
        if bias is not None and not isinstance(bias, ir.Value):
            bias = splice.constant("bias", np.resize(bias, self.weights.shape[1]), output.dtype)
        x = splice.standard("Transpose", self.x) if self.transposes_x else self.x
        weights = self.weights.quantised(splice.editor) if fast else self.weights.packed(splice.editor)
        attributes = {
            "activation": self.activation,
            "weights_format": int(WeightsFormat.INT16 if fast else WeightsFormat.PANELS),
            "weights_shape": list(self.weights.shape),
        }
        inputs = {"X": x, "B": bias, "Residual": self.residual, **weights}
        y = splice.ours(XW_PLUS_B, inputs, attributes, {"Y": output})["Y"]
        if self.scaled_view is None:
            splice.stand_in(self.output, y)
            return
        splice.reroute(self.output, y)
        for view in self.views:
            splice.rename(view)
        splice.stand_in(self.scaled_view, self.views[-1])
