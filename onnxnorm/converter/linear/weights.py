"""A constant weight matrix. It is packed only when the model is saved, so one is in memory at a time."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from ...ops import packing
from ...ops.schema import BLOCK, WeightsFormat
from ..analysis.fact import read
from ..analysis.rounding import is_moderate
from ..editor import Editor

_MIN_INT16_SIZE = 64
"""With a smaller K or N, quantising X costs more than the faster products save."""
_MAGNITUDES = 1e30
"""Beyond this, or its reciprocal, the product of two scales could leave float32's range."""
_MAX_IMBALANCE = 8


@dataclass(frozen=True)
class Weights:
    """`[K, N]`: a stored tensor, with each column times a factor."""

    name: str
    tensor: Any
    dtype: ir.DataType
    """That of the product, to which the tensor widens exactly."""
    layout: WeightsFormat
    shape: tuple[int, int]
    factors: np.ndarray = field(default_factory=lambda: np.ones(1))

    def scaled(self, factors: np.ndarray) -> Weights | None:
        """None where the products would not be as good as the weights."""
        factors = self.factors * factors.ravel()
        if (factors != 1).any() and self.dtype.itemsize == 2:
            return None
        return replace(self, factors=factors) if is_moderate(factors) else None

    def matrix(self) -> np.ndarray:
        stored = read(self.tensor).astype(self.dtype.numpy(), copy=False)
        if self.layout == WeightsFormat.PANELS:
            stored = packing.unpack(stored, self.shape[1])
        matrix = stored.T if self.layout == WeightsFormat.NK else stored
        return matrix if (self.factors == 1).all() else matrix * self.factors.astype(matrix.dtype)

    def objection_to_int16(self) -> str | None:
        if self.dtype != ir.DataType.FLOAT:
            return "only float32 has a 16-bit form"
        if min(self.shape) < _MIN_INT16_SIZE:
            return f"16 bits would not pay for weights of shape {list(self.shape)}"
        matrix = self.matrix()
        largest = np.maximum(matrix.max(axis=0), -matrix.min(axis=0))
        if not np.isfinite(largest).all():
            return "its weights are not all finite"
        if (extreme := largest[(largest > _MAGNITUDES) | ((largest > 0) & (largest < 1 / _MAGNITUDES))]).size:
            return f"it has weights of magnitude {extreme[0]:.0e}"
        blocks = (matrix[start : start + BLOCK] for start in range(0, len(matrix), BLOCK))
        if max(map(_imbalance, blocks)) > _MAX_IMBALANCE:
            return "its rows of weights, and so probably its features, differ too much in magnitude"
        return None

    def packed(self, editor: Editor) -> dict[str, ir.Value]:
        [shape] = packing.stored_shapes(WeightsFormat.PANELS, *self.shape)
        return {"W": self._stored(editor, "packed", self.dtype, shape, lambda: packing.pack(self.matrix()))}

    def quantised(self, editor: Editor) -> dict[str, ir.Value]:
        of_integers, of_scales = packing.stored_shapes(WeightsFormat.INT16, *self.shape)
        kept: list[np.ndarray] = []

        def integers() -> np.ndarray:
            result, *kept[:] = packing.quantize(self.matrix())
            return result

        def scales() -> np.ndarray:
            return kept[0] if kept else packing.quantize(self.matrix())[1]

        return {
            "W": self._stored(editor, "int16", ir.DataType.INT16, of_integers, integers),
            "WScale": self._stored(editor, "scales", ir.DataType.FLOAT, of_scales, scales),
        }

    def _stored(
        self, editor: Editor, role: str, dtype: ir.DataType, shape: tuple[int, ...], make: Any
    ) -> ir.Value:
        def lazily() -> Any:
            return ir.LazyTensor(lambda: ir.Tensor(make(), dtype), dtype, ir.Shape(shape), cache=False)

        key = (role, self.tensor, self.dtype, self.layout, self.factors.tobytes())
        return editor.constant(key, f"{self.name}.{role}", lazily)


def _imbalance(block: np.ndarray) -> float:
    """By how much the rounding error grows if each feature is as large as its row of weights is small.

    That is how training leaves a layer whose features were not standardised. It is 1 for equal rows.
    """
    squares = np.einsum("kn,kn->k", block, block, dtype=np.float64)
    squares = squares[squares > 0]
    return float(np.sqrt(squares.mean() * (1 / squares).mean())) if squares.size else 1.0
