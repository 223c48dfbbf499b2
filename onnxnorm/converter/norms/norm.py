"""The plan for a LayerNorm node, and how it is written."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from ...ops.schema import LAYER_NORM, arithmetic_dtype
from ..analysis.fact import Fact, known, op
from ..analysis.sizes import Shape, alike, broadcast, is_static, padded
from ..editor import Splice
from ..piece import Piece


class Parameter(NamedTuple):
    """A scale or a bias."""

    data: Any
    """A float64 array of `shape`, or an `ir.Value` that reshapes to it."""
    shape: Shape
    """Of x's rank."""

    @classmethod
    def of(cls, data: np.ndarray | ir.Value, shape: Shape, rank: int) -> Parameter:
        if isinstance(data, ir.Value):
            return cls(data, padded(shape, rank))
        shape = padded(shape if data.size != 1 else (), rank)
        return cls(data.reshape(shape), shape)

    @property
    def is_constant(self) -> bool:
        return not isinstance(self.data, ir.Value)

    @property
    def axes(self) -> set[int]:
        """Those along which it varies."""
        return {axis for axis, dim in enumerate(self.shape) if dim != 1}

    def repeated(self, axis: int, length: int) -> Parameter:
        """A constant with one element per group, given one per channel."""
        data = self.data.repeat(length // self.shape[axis], axis) if axis in self.axes else self.data
        return Parameter(data, data.shape)


@dataclass(frozen=True, kw_only=True)
class Norm(Piece):
    dtype: ir.DataType
    """The node's type. Where x, an operand or the output has another, a Cast goes in between."""
    shape: Shape
    is_ranked: bool
    """If not, `shape` is only x's tail, and the node counts axes from the end."""
    axes: frozenset[int]
    epsilon: float
    centred: bool = True
    group: int = 1
    channel_axis: int | None = None
    """The axis that `group` cuts."""
    scale: Parameter | None = None
    bias: Parameter | None = None
    activation: str = "none"
    addends: tuple[ir.Value, ...] = ()
    """What is added to x first."""
    sum: ir.Value | None = None
    mean: ir.Value | None = None
    inverse_deviation: ir.Value | None = None
    epilogue: tuple[tuple[str, Any], ...] = ()
    """Operators and operands that were woven into the norm, but which the node cannot take."""

    @property
    def operands(self) -> dict[str, Parameter]:
        return {name: operand for name, operand in (("scale", self.scale), ("bias", self.bias)) if operand}

    @property
    def sure_rank(self) -> int:
        """How many axes x has at least."""
        return len(self.shape) - (0 if self.is_ranked else min(self.axes))

    @property
    def side_outputs(self) -> list[ir.Value]:
        return [value for value in (self.sum, self.mean, self.inverse_deviation) if value is not None]

    @property
    def place(self) -> ir.Node:
        """Before any reader of a side output."""
        return known((self.side_outputs or [self.output])[0].producer())

    def emit(self, splice: Splice) -> None:
        x, *addends = (splice.cast(value, self.dtype) for value in (self.x, *self.addends))
        if self.is_ranked and splice.facts[x].shape is None:  # an absorbed Transpose proved its rank
            x = splice.shaped(x, self.shape)
        residual = next((v for v in addends if alike(splice.facts[v].shape, splice.facts[x].shape)), None)
        if residual is not None:
            addends.remove(residual)
        for addend in addends:
            x = splice.standard("Add", x, addend)

        vector_axis = self._vector_axis(splice)
        operands = {name.title(): self._operand(splice, name, vector_axis) for name in self.operands}
        is_last = self.axes == {len(self.shape) - 1} and self.group == 1
        implied = is_last and vector_axis in self.axes
        channel_axis = self.channel_axis if self.group > 1 else None if implied else vector_axis
        origin = 0 if self.is_ranked else len(self.shape)
        attributes = {
            "axis": None if is_last else sorted(axis - origin for axis in self.axes),
            "group": self.group,
            "channel_axis": None if channel_axis is None else channel_axis - origin,
            "epsilon": float(self.epsilon),
            "center": int(self.centred),
            "activation": self.activation,
            "was_instance_norm": int(op(self.anchor) == "InstanceNormalization"),
        }
        data = Fact(self.dtype, self.shape) if self.is_ranked else Fact(self.dtype, tail=self.shape)
        statistic = Fact(ir.DataType.from_numpy(np.dtype(arithmetic_dtype(self.dtype.numpy().name))))
        outputs = {
            "Y": self._with_operands(data),
            "Mean": self.mean and statistic,
            "Variance": self.inverse_deviation and statistic,
        }
        outputs["Sum"] = self.sum and residual and data
        results = splice.ours(
            LAYER_NORM,
            {"X": x, "Residual": residual, **operands},
            attributes,
            {port: fact for port, fact in outputs.items() if fact},
        )

        y = results["Y"]
        for op_type, data in self.epilogue:
            operand = data if isinstance(data, ir.Value) else splice.constant("operand", data, self.dtype)
            y = splice.standard(op_type, y, operand)
        self._emit_statistics(splice, results)
        for old, new in ((self.output, y), (self.sum, results.get("Sum", x))):
            if old is not None:
                splice.stand_in(old, splice.cast(new, known(splice.facts[old].dtype)))

    def _with_operands(self, x: Fact) -> Fact:
        shapes = (operand.shape for operand in self.operands.values())
        return x if x.shape is None else Fact(x.dtype, broadcast(x.shape, *shapes))

    def _vector_axis(self, splice: Splice) -> int | None:
        """The one axis that scale and bias lie along, if they can be given as vectors."""
        operands = self.operands.values()
        axes = {axis for operand in operands for axis in operand.axes}
        run_time = [operand for operand in operands if not operand.is_constant]
        if len(axes) != 1 or not all(
            it.axes and len(splice.facts[it.data].shape or ()) == 1 for it in run_time
        ):
            return None
        [axis] = axes
        stretchable = all(operand.axes for operand in operands) or isinstance(self.shape[axis], int)
        return axis if stretchable and (self.group == 1 or axis == self.channel_axis) else None

    def _operand(self, splice: Splice, name: str, vector_axis: int | None) -> ir.Value:
        data, shape = self.operands[name]
        if vector_axis is not None:
            shape = (self.shape[vector_axis] if shape[vector_axis] == 1 else shape[vector_axis],)
        shape = shape[-self.sure_rank :]
        while len(shape) > 2 and shape[0] == 1:  # A vector would not mean plain broadcasting.
            shape = shape[1:]
        if not isinstance(data, ir.Value):
            return splice.constant(name, np.resize(data, shape), self.dtype)
        own = splice.facts[data].shape or ()
        rank = len(self.shape)
        if own != shape and not (len(own) > 1 < len(shape) and padded(own, rank) == padded(shape, rank)):
            target = [dim if is_static((dim,)) else -1 for dim in shape]
            data = splice.standard("Reshape", data, splice.constant("shape", target))
        return splice.cast(data, self.dtype)

    def _emit_statistics(self, splice: Splice, results: dict[str, ir.Value]) -> None:
        """Ours are flat, and hold the variance. LayerNormalization's keep x's rank."""
        if self.mean is None and self.inverse_deviation is None:
            return
        kept = splice.standard("Shape", self.x, end=len(self.shape) - len(self.axes))
        shape = splice.standard("Concat", kept, splice.constant("ones", [1] * len(self.axes)), axis=0)
        flat = {self.mean: results["Mean"]}
        if self.inverse_deviation is not None:
            variance = results["Variance"]
            epsilon = splice.constant("epsilon", self.epsilon, known(splice.facts[variance].dtype))
            deviation = splice.standard("Sqrt", splice.standard("Add", variance, epsilon))
            flat[self.inverse_deviation] = splice.standard("Reciprocal", deviation)
        for old, new in flat.items():
            if old is not None:
                shaped = splice.standard("Reshape", new, shape, allowzero=1)
                splice.stand_in(old, splice.cast(shaped, known(splice.facts[old].dtype)))
