"""A constant weight matrix. It is packed only when the model is saved, so one is in memory at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import onnx_ir as ir

from ...ops.formats import LOSSLESS, PANELS, Balanced, Format, Stored
from ...ops.packing import PANEL
from ..analysis.fact import read
from ..analysis.rounding import is_moderate
from ..editor import Editor

_FIRST_LOOK, _LATER_LOOKS = 1 << 8, 1 << 18  # elements


@dataclass(frozen=True)
class Weights:
    """`[K, N]`: stored tensors, with each column times a factor."""

    name: str
    tensors: Mapping[str, ir.TensorProtocol]
    dtype: ir.DataType
    """That of the product, to which the tensors widen exactly."""
    layout: Format
    shape: tuple[int, int]
    factors: np.ndarray = field(default_factory=lambda: np.ones(1))

    @property
    def key(self) -> tuple[object, ...]:
        """Equal for weights that are the same but for their factors."""
        return *self.tensors.values(), self.layout

    @property
    def is_scaled(self) -> bool:
        return bool((self.factors != 1).any())

    def scaled(self, factors: np.ndarray) -> Weights | None:
        """None where the products would not be as good as the weights."""
        scaled = replace(self, factors=self.factors * factors.ravel())
        return (
            scaled
            if is_moderate(scaled.factors) and not (scaled.is_scaled and self.dtype.itemsize == 2)
            else None
        )

    def matrix(self) -> np.ndarray:
        stored = {port: read(tensor) for port, tensor in self.tensors.items()}
        matrix = self.layout.unpack(stored, *self.shape).astype(self.dtype.numpy(), copy=False)
        return matrix * self.factors.astype(matrix.dtype) if self.is_scaled else matrix

    def exact_format(self, opset: int) -> Format:
        """The smallest that loses nothing."""
        return (self.dtype == ir.DataType.FLOAT and lossless_format([self.tensors["W"]], opset)) or PANELS

    def stored(
        self, editor: Editor, layout: Format, row_factors: np.ndarray | None = None
    ) -> dict[str, ir.Value]:
        """The initializers that hold it in that format, by port. Layers that share weights share these."""
        shapes, weights, small = layout.shapes(*self.shape), self, dict[str, np.ndarray]()
        if layout.is_optional("WScale") and "WScale" in shapes:
            del shapes["WScale"]
            weights = replace(self, factors=np.ones(1))
            small = (
                {"WScale": np.resize(self.factors, self.shape[1]).astype(np.float32)}
                if self.is_scaled
                else {}
            )
        if row_factors is not None:
            small, _ = {"XScale": row_factors}, shapes.pop("XScale")
        packer = _Packer(partial(weights._pack, layout, row_factors))
        key = (self.key, self.dtype, layout, weights.factors.tobytes())
        values = {}
        for port, shape in shapes.items():
            dtype = (
                ir.DataType.from_numpy(np.dtype(layout.element))
                if port == "W" and layout.element
                else self.dtype
            )
            tensor = ir.LazyTensor(partial(packer.take, port, dtype), dtype, ir.Shape(shape), cache=False)
            role = layout.name if port == "W" else "scales"
            values[port] = editor.constant(
                (*key, port, row_factors is None or row_factors.tobytes()), f"{self.name}.{role}", tensor
            )
        return values | {port: editor.array(f"{self.name}.{port}", array) for port, array in small.items()}

    def _pack(self, layout: Format, row_factors: np.ndarray | None) -> Stored:
        return _packed(self.matrix(), layout, row_factors)


@dataclass(frozen=True)
class Joined(Weights):
    """Whole panels of other weights, side by side. It takes their factors over."""

    sources: tuple[tuple[Weights, range], ...] = ()

    @property
    def key(self) -> tuple[object, ...]:
        return tuple((weights.key, columns) for weights, columns in self.sources)

    def matrix(self) -> np.ndarray:
        return np.hstack(list(self._matrices()))

    def exact_format(self, opset: int) -> Format:
        tensors = [weights.tensors["W"] for weights, _ in self.sources]
        return (self.dtype == ir.DataType.FLOAT and lossless_format(tensors, opset)) or PANELS

    def _matrices(self) -> Iterator[np.ndarray]:
        factors, start = np.resize(self.factors, self.shape[1]), 0
        for weights, columns in self.sources:
            matrix = replace(weights, factors=np.ones(1)).matrix()[:, columns.start : columns.stop]
            own, start = factors[start : start + len(columns)], start + len(columns)
            yield matrix * own.astype(matrix.dtype) if (own != 1).any() else matrix

    def _pack(self, layout: Format, row_factors: np.ndarray | None) -> Stored:
        shapes, whole, start = layout.shapes(*self.shape), dict[str, np.ndarray](), 0
        for matrix in self._matrices():
            stored = _packed(matrix, layout, row_factors)
            for port in stored.keys() - {"XScale"}:  # their first axis is that of the panels
                whole[port] = whole[port] if start else np.empty(shapes[port], stored[port].dtype)
                whole[port][start : start + len(stored[port])] = stored[port]
            start += matrix.shape[1] // PANEL
        return whole


def _packed(matrix: np.ndarray, layout: Format, row_factors: np.ndarray | None) -> Stored:
    if isinstance(layout, Balanced) and row_factors is not None:
        return layout.pack_for(matrix, row_factors)
    return layout.pack(matrix)


class _Packer:
    """Packs once for all the tensors of a format, as long as they are asked for in order."""

    def __init__(self, pack: Callable[[], Stored]) -> None:
        self._pack, self._waiting = pack, dict[str, np.ndarray]()

    def take(self, port: str, dtype: ir.DataType) -> ir.Tensor:
        if port not in self._waiting:
            stored = self._pack()
            self._waiting = {name: array for name, array in stored.items() if name == port or name != "W"}
        return ir.Tensor(self._waiting.pop(port), dtype)


def lossless_format(tensors: Sequence[ir.TensorProtocol], opset: int) -> Format | None:
    """The first 16-bit format that holds all their values exactly."""

    def holds(element: str | None) -> bool:
        wider = (tensor for tensor in tensors if tensor.dtype.numpy().name != element)
        parts = (part for tensor in wider for part in _parts(read(tensor).ravel()))
        return all(
            np.array_equal(it.astype(element).astype(np.float32), it.astype(np.float32, copy=False))
            for it in parts
        )

    with np.errstate(all="ignore"):
        return next((each for each in LOSSLESS if opset >= each.oldest_opset and holds(each.element)), None)


def _parts(elements: np.ndarray) -> Iterator[np.ndarray]:
    """A small one first, as most matrices show at once that they need all their bits."""
    yield elements[:_FIRST_LOOK]
    yield from (
        elements[start : start + _LATER_LOOKS] for start in range(_FIRST_LOOK, elements.size, _LATER_LOOKS)
    )
