"""Writes one function body, hiding how the standard operators' signatures changed between opsets."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from ...support.errors import OnnxNormError
from ..schema import arithmetic_dtype

Operand = ir.Value | int | float | list[int]
"""A float stands for a constant of the arithmetic type, an int or a list for one of int64."""


class Body:
    """The nodes of a function under construction. `body.Add(x, 1.0)` appends a standard operator."""

    def __init__(self, opset: int, storage: ir.DataType) -> None:
        self.opset = opset
        self.storage = storage
        self.arithmetic = ir.DataType.from_numpy(np.dtype(arithmetic_dtype(storage.numpy().name)))
        self.tape = ir.tape.Tape()

    def __getattr__(self, op_type: str) -> Callable[..., ir.Value]:
        return partial(self._append, op_type)

    def _append(self, op_type: str, *operands: Operand | None, **attributes: Any) -> ir.Value:
        return self.tape.op(op_type, [None if it is None else self.value(it) for it in operands], attributes)

    def value(self, operand: Operand) -> ir.Value:
        if isinstance(operand, ir.Value):
            return operand
        dtype = self.arithmetic.numpy() if isinstance(operand, float) else np.int64
        return self.array(np.array(operand, dtype))

    def array(self, array: np.ndarray) -> ir.Value:
        return self.Constant(value=ir.tensor(array))

    def needed(self, outputs: Sequence[ir.Value]) -> list[ir.Node]:
        """The nodes that the outputs depend on. The others, which onnxruntime would run too, are cut off."""
        live = set(outputs)
        for node in reversed(self.tape.nodes):
            if not live.isdisjoint(node.outputs):
                live.update(value for value in node.inputs if value)
            else:
                node.resize_inputs(0)
        return [node for node in self.tape.nodes if not live.isdisjoint(node.outputs)]

    def widen(self, stored: ir.Value) -> ir.Value:
        """An input in the arithmetic type, still carrying its shape."""
        if self.storage == self.arithmetic:
            return stored
        wide = self.Cast(stored, to=self.arithmetic)
        wide.shape = stored.shape
        return wide

    def narrow(self, value: ir.Value) -> ir.Value:
        """A result in the type that the node stores."""
        return value if self.storage == self.arithmetic else self.Cast(value, to=self.storage)

    def filled(self, shape: Operand, value: float) -> ir.Value:
        return self.ConstantOfShape(shape, value=ir.tensor(np.array([value], self.arithmetic.numpy())))

    def reduce(self, kind: str, x: ir.Value, axes: Sequence[int], keepdims: int = 1) -> ir.Value:
        """ReduceSum, ReduceMean and their kin. No axes means all."""
        if not axes:
            return self._append(f"Reduce{kind}", x, keepdims=keepdims)
        if self.opset >= (13 if kind == "Sum" else 18):
            return self._append(f"Reduce{kind}", x, list(axes), keepdims=keepdims)
        return self._append(f"Reduce{kind}", x, axes=list(axes), keepdims=keepdims)

    def slice(
        self, x: ir.Value, starts: list[int], ends: list[int], axes: list[int] | None = None
    ) -> ir.Value:
        """Slices the leading axes, unless others are given."""
        bounds = {"starts": starts, "ends": ends} | ({"axes": axes} if axes else {})
        return self.Slice(x, *bounds.values()) if self.opset >= 10 else self.Slice(x, **bounds)

    def split(self, x: ir.Value, sizes: Sequence[int] = ()) -> Sequence[ir.Value]:
        """Along the last axis; by default, in halves."""
        inputs, attributes = [x], dict[str, int | list[int]](axis=-1)
        if sizes and self.opset >= 13:
            inputs.append(self.value(list(sizes)))
        elif sizes:
            attributes["split"] = list(sizes)
        elif self.opset >= 18:
            attributes["num_outputs"] = 2
        return self.tape.op_multi_out("Split", inputs, attributes, num_outputs=len(sizes) or 2)

    def dims(self, x: ir.Value, start: int = 0, stop: int | None = None) -> ir.Value:
        """`x.shape[start:stop]`."""
        return self.slice(self.Shape(x), [start], [np.iinfo(np.int32).max if stop is None else stop])

    def extent(self, x: ir.Value, start: int = 0, stop: int | None = None) -> ir.Value:
        """`[prod(x.shape[start:stop])]`."""
        return self.product(self.dims(x, start, stop))

    def product(self, sizes: ir.Value) -> ir.Value:
        return self.reduce("Prod", self.Concat([1], sizes, axis=0), [0])

    def reshape(self, x: ir.Value, *parts: Operand) -> ir.Value:
        """Reshapes to the concatenated parts, in which 0 means an empty axis rather than "as before"."""
        shape = self.Concat(*parts, axis=0) if len(parts) > 1 else parts[0]
        if self.opset >= 14:
            return self.Reshape(x, shape, allowzero=1)
        # A 0 copies the input's size here, so first give the input its own 0 in each such place.
        occupied = self.Where(self.Equal(shape, 0), 0, 1)
        return self.Reshape(self.Expand(self.Reshape(x, [-1]), occupied), shape)

    def sum_where(self, x: ir.Value, summed: ir.Value, count: int) -> ir.Value:
        """Sums over those of the last `count` axes that a run-time mask marks, and over all before them.

        Each of those axes is split in two, of which one has size 1, so that the axes to reduce are fixed.
        """
        sizes = self.dims(x, -count)
        halves = [self.Reshape(self.Where(summed, *pair), [-1, 1]) for pair in ((sizes, 1), (1, sizes))]
        split = self.reshape(x, self.extent(x, 0, -count), self.Reshape(self.Concat(*halves, axis=1), [-1]))
        return self.reduce("Sum", split, [0, *range(1, 2 * count, 2)], keepdims=0)


def rank_of(value: ir.Value, name: str) -> int:
    """The rank, for a body that cannot be written without it."""
    if value.shape is None:
        raise unknown_rank(name)
    return len(value.shape)


def unknown_rank(name: str) -> OnnxNormError:
    return OnnxNormError(f"the rank of {name} is unknown, and these attributes need it")


def from_front(axes: Sequence[int], x: ir.Value) -> list[int]:
    """The axes counted from the front if the rank of X is known, else as they are."""
    given = list(axes)
    if x.shape is not None:
        rank = len(x.shape)
        if not all(-rank <= axis < rank for axis in axes):
            raise OnnxNormError(f"an axis in {given} is out of range, expected {-rank} to {rank - 1}")
        axes = [axis % rank for axis in axes]
    if len(set(axes)) < len(axes):
        raise OnnxNormError(f"an axis in {given} is repeated, expected each at most once")
    return list(axes)
