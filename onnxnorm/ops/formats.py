"""The formats in which XWPlusB and Embedding take their weights. Models store the numbers and the layouts.

A format's record is all that the converter, the bodies, the checks and the kernels know of it.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple, TypeVar

import numpy as np

from . import packing, rotation
from .packing import BLOCK, PANEL

if TYPE_CHECKING:  # running a model needs this module, and must not need onnx
    import onnx_ir as ir

    from ..jit import Value
    from .bodies.builder import Body

Size = TypeVar("Size", int, "Value")
Stored = Mapping[str, np.ndarray]
"""The tensors that hold a matrix, by port."""
Products = Literal["floats", "int16", "int15", "int8"]
"""What a micro-kernel multiplies. In int15, the sum of a weight and a feature fits an int16 too."""


class Limits(NamedTuple):
    """The largest magnitudes of the integers."""

    w: int
    x: int


# X has the larger share, as its outliers are the worse.
LIMITS: dict[Products, Limits] = {"int16": Limits(32_767, 32_767), "int15": Limits(10_239, 22_527)}
PORTS = ("W", "WScale", "XScale")


@dataclass(frozen=True)
class Format:
    """W as it is, `[K, N]`."""

    number: int
    name: str
    element: str | None = None
    """W's type, if it is not the node's. The node's is then float32."""
    products: Products = "floats"
    oldest_opset: int = 9
    is_packed: ClassVar[bool] = False
    """If so, W's shape does not tell K and N, and the attribute `weights_shape` must."""

    @property
    def precision(self) -> str:
        return {"floats": "full", "int8": "int8"}.get(self.products, "fast")

    def shapes(self, depth: Size, columns: Size) -> dict[str, tuple[Size | int, ...]]:
        """Of each tensor that it has, by port."""
        return {"W": (depth, columns)}

    def is_optional(self, port: str) -> bool:
        return False

    def pack(self, matrix: np.ndarray) -> Stored:
        return {"W": matrix}

    def unpack(self, stored: Stored, depth: int, columns: int) -> np.ndarray:
        return stored["W"]

    def unpack_in(self, body: Body, stored: Mapping[str, ir.Value], depth: int, columns: int) -> ir.Value:
        """`unpack` in standard operators, which onnxruntime folds when the tensors are constants.

        It holds every step's result until it has folded them all, so they must be few and narrow.
        """
        return stored["W"]


class Transposed(Format):
    """W is `[N, K]`."""

    def shapes(self, depth: Size, columns: Size) -> dict[str, tuple[Size | int, ...]]:
        return {"W": (columns, depth)}

    def pack(self, matrix: np.ndarray) -> Stored:
        return {"W": matrix.T}

    def unpack(self, stored: Stored, depth: int, columns: int) -> np.ndarray:
        return stored["W"].T

    def unpack_in(self, body: Body, stored: Mapping[str, ir.Value], depth: int, columns: int) -> ir.Value:
        return body.Transpose(stored["W"], perm=[1, 0])


class Panelled(Format):
    """W is panels of 16 columns, padded with zeros.

    Factors cannot be folded into a narrower `element`, so there WScale may give one for each column.
    """

    is_packed = True

    def shapes(self, depth: Size, columns: Size) -> dict[str, tuple[Size | int, ...]]:
        return {"W": (_count(columns, PANEL), depth, PANEL)} | (
            {"WScale": (columns,)} if self.element else {}
        )

    def is_optional(self, port: str) -> bool:
        return port == "WScale"

    def pack(self, matrix: np.ndarray) -> Stored:
        return {"W": packing.pack(matrix.astype(self.element or matrix.dtype, copy=False))}

    def unpack(self, stored: Stored, depth: int, columns: int) -> np.ndarray:
        matrix = packing.unpack(stored["W"], columns)
        matrix = matrix.astype(np.float32) if self.element else matrix
        return matrix * stored["WScale"] if "WScale" in stored else matrix

    def unpack_in(self, body: Body, stored: Mapping[str, ir.Value], depth: int, columns: int) -> ir.Value:
        matrix = _cut(body, _side_by_side(body, stored["W"], [1, 0, 2], columns), depth, depth, columns)
        matrix = body.Cast(matrix, to=body.arithmetic) if self.element else matrix
        return body.Mul(matrix, stored["WScale"]) if "WScale" in stored else matrix


class Rounded(Format):
    """W is panels of int16, two rows at a time. WScale has the step of each column in each block of rows."""

    is_packed = True

    def shapes(self, depth: Size, columns: Size) -> dict[str, tuple[Size | int, ...]]:
        panels = _count(columns, PANEL)
        return {"W": (panels, _count(depth, 2), PANEL, 2), "WScale": (panels, _count(depth, BLOCK), PANEL)}

    def pack(self, matrix: np.ndarray) -> Stored:
        return dict(zip(("W", "WScale"), packing.quantize(matrix, LIMITS[self.products].w), strict=True))

    def unpack(self, stored: Stored, depth: int, columns: int) -> np.ndarray:
        return packing.dequantize(stored["W"], stored["WScale"], depth, columns)

    def unpack_in(self, body: Body, stored: Mapping[str, ir.Value], depth: int, columns: int) -> ir.Value:
        integers = _cut(
            body, _side_by_side(body, stored["W"], [1, 3, 0, 2], columns), depth + depth % 2, depth, columns
        )
        blocks = _count(depth, BLOCK)
        steps = _cut(body, _side_by_side(body, stored["WScale"], [1, 0, 2], columns), blocks, blocks, columns)
        if blocks > 1:
            rows = body.Reshape(body.Tile(body.array(np.arange(blocks)[:, None]), [1, BLOCK]), [-1])
            steps = body.Gather(steps, body.slice(rows, [0], [depth]))
        return body.Mul(body.Cast(integers, to=body.arithmetic), steps)


class Balanced(Rounded):
    """Each row of W also has a factor, XScale, by which the kernel multiplies that feature of X.

    X is then rounded by what each feature adds to the result: one that W ignores may hold any value.
    """

    def shapes(self, depth: Size, columns: Size) -> dict[str, tuple[Size | int, ...]]:
        return super().shapes(depth, columns) | {"XScale": (depth,)}

    def magnitudes(self, lengths: np.ndarray) -> np.ndarray:
        """What rows of those relative lengths are divided by."""
        return packing.row_factors(lengths)

    def x_scale(self, magnitudes: np.ndarray) -> np.ndarray:
        return magnitudes

    def pack(self, matrix: np.ndarray) -> Stored:
        return self.pack_for(matrix, self.x_scale(self.magnitudes(packing.row_lengths(matrix))))

    def pack_for(self, matrix: np.ndarray, factors: np.ndarray) -> Stored:
        """With that XScale."""
        return {**super().pack(matrix / np.where(factors, factors, 1)[:, None]), "XScale": factors}

    def unpack(self, stored: Stored, depth: int, columns: int) -> np.ndarray:
        return super().unpack(stored, depth, columns) * stored["XScale"][:, None]

    def unpack_in(self, body: Body, stored: Mapping[str, ir.Value], depth: int, columns: int) -> ir.Value:
        return body.Mul(
            super().unpack_in(body, stored, depth, columns), body.Reshape(stored["XScale"], [-1, 1])
        )


class Rotated(Balanced):
    """W is panels of int8, four rows at a time, as `rotation` describes.

    WScale has two rows for each block: each column's step, and the sum of its integers.
    """

    def shapes(self, depth: Size, columns: Size) -> dict[str, tuple[Size | int, ...]]:
        panels, words = _count(columns, PANEL), _count(depth, rotation.RUN) * (rotation.RUN // 4)
        return {
            "W": (panels, words, PANEL, 4),
            "WScale": (panels, _count(depth, BLOCK) * 2, PANEL),
            "XScale": (words * 4,),
        }

    def magnitudes(self, lengths: np.ndarray) -> np.ndarray:
        return rotation.row_magnitudes(lengths)

    def x_scale(self, magnitudes: np.ndarray) -> np.ndarray:
        return rotation.feature_factors(magnitudes)

    def pack_for(self, matrix: np.ndarray, factors: np.ndarray) -> Stored:
        return dict(zip(PORTS, (*rotation.quantize(matrix, factors), factors), strict=True))

    def unpack(self, stored: Stored, depth: int, columns: int) -> np.ndarray:
        return rotation.dequantize(stored["W"], stored["WScale"], stored["XScale"], depth, columns)

    def unpack_in(self, body: Body, stored: Mapping[str, ir.Value], depth: int, columns: int) -> ir.Value:
        wide, parts = _count(columns, PANEL) * PANEL, []
        integers = _side_by_side(body, stored["W"], [1, 3, 0, 2], columns)
        steps = body.Reshape(body.Transpose(stored["WScale"], perm=[1, 0, 2]), [-1, 2, wide])
        for start, stop, size in rotation.pieces(depth):
            # The matrix is a Kronecker product of two that are small enough to store.
            outer, inner = (rotation.hadamard(side) for side in (size // PANEL, PANEL))
            turn = body.Reshape(
                body.Mul(body.array(outer[:, None, :, None]), body.array(inner[:, None])), [size, size]
            )
            turn = body.Mul(body.Reshape(body.slice(stored["XScale"], [start], [stop]), [-1, size, 1]), turn)
            part = body.Cast(
                body.Reshape(body.slice(integers, [start], [stop]), [-1, size, wide]), to=body.arithmetic
            )
            own = body.slice(steps, [start // BLOCK, 0], [_count(stop, BLOCK), 1])
            parts.append(body.Reshape(body.Mul(body.MatMul(turn, part), own), [-1, wide]))
        matrix = parts[0] if len(parts) == 1 else body.Concat(*parts, axis=0)
        return _cut(body, matrix, rotation.padded(depth), depth, columns)


KN = Format(0, "plain")
NK = Transposed(1, "transposed")
PANELS = Panelled(2, "packed")
INT16 = Rounded(3, "int16", "int16", "int16")
LOSSLESS = (Panelled(4, "float16", "float16"), Panelled(5, "bfloat16", "bfloat16", oldest_opset=13))
"""The converter stores a float32 matrix in the first of these that holds it exactly."""
INT15 = Balanced(6, "int15", "int16", "int15")
INT8 = Rotated(7, "int8", "int8", "int8")

FORMATS = {each.number: each for each in (KN, NK, PANELS, INT16, *LOSSLESS, INT15, INT8)}


def _count(size: Size, each: int) -> Size:
    return (size + (each - 1)) // each


def _side_by_side(body: Body, panels: ir.Value, perm: list[int], columns: int) -> ir.Value:
    return body.Reshape(body.Transpose(panels, perm=perm), [-1, _count(columns, PANEL) * PANEL])


def _cut(body: Body, padded: ir.Value, height: int, depth: int, columns: int) -> ir.Value:
    is_whole = height == depth and columns % PANEL == 0
    return padded if is_whole else body.slice(padded, [0, 0], [depth, columns])
