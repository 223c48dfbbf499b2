"""The plan for a Convolution node, and how it is written."""

import math
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from ...ops.formats import PANELS, Format
from ...ops.schema import CONVOLUTION, Setting
from ..analysis.fact import attribute, op
from ..analysis.sizes import Shape
from ..editor import Splice
from ..linear.weights import Weights
from ..piece import Piece

KINDS = ("Conv", "ConvTranspose")


@dataclass(frozen=True, kw_only=True)
class Convolution(Piece):
    kind: str = "conv"
    weights: Weights
    geometry: dict[str, tuple[int, ...]]
    sizes: Shape | None
    """Of the result, without its samples and channels."""
    bias: np.ndarray
    layout: Format = PANELS
    before: tuple[str, float] = ("none", 0.0)
    activation: tuple[str, float] = ("none", 0.0)
    """Each with its slope."""
    prologue: dict[str, np.ndarray] = field(default_factory=dict)
    """The inputs that have a number for each channel of X."""
    residual: ir.Value | None = None
    residual_first: bool = False

    @property
    def rank(self) -> int:
        return len(self.geometry["kernel_shape"])

    @property
    def channels(self) -> int:
        return self.weights.shape[0] // math.prod(self.geometry["kernel_shape"])

    @property
    def groups(self) -> int:
        return attribute(self.anchor, "group", 1)

    @property
    def is_transposed(self) -> bool:
        return op(self.anchor) == "ConvTranspose"

    @property
    def is_affine(self) -> bool:
        return self.activation[0] == "none" and self.residual is None

    def emit(self, splice: Splice) -> None:
        bias = splice.constant("bias", self.bias, ir.DataType.FLOAT) if self.bias.any() else None
        inputs = {
            "X": self.x,
            "B": bias,
            "Residual": self.residual,
            **{
                port: splice.constant(port.lower(), numbers, ir.DataType.FLOAT)
                for port, numbers in self.prologue.items()
            },
            **self.weights.stored(splice.editor, self.layout),
        }
        attributes: dict[str, Setting] = {
            **self.geometry,
            **dict(
                zip(
                    ("before", "before_slope", "activation", "slope"),
                    (*self.before, *self.activation),
                    strict=True,
                )
            ),
            "precision": self.precision if self.layout == PANELS else "full",
            "transposed": int(self.is_transposed),
            "residual_first": int(self.residual_first),
            "weights_format": self.layout.number,
            "weights_shape": self.weights.shape,
        }
        splice.stand_in(
            self.output, splice.ours(CONVOLUTION, inputs, attributes, {"Y": splice.facts[self.output]})["Y"]
        )
