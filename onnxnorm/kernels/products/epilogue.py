"""What a linear layer does to its sums on their way out."""

from typing import NamedTuple

from ...jit import DType, Lanes, Pointer, Value, cases, choose, covering, lift, loop, subroutine
from ...ops import schema
from ..activations import ACTIVATIONS
from .block import Lines, Patch
from .sweep import Outlet, moved


class Layer(NamedTuple):
    """Y = activation(product * scale + bias) + residual. All but `y` may be null, or None."""

    y: Pointer
    stride: Value
    bias: Pointer | None = None
    residual: Pointer | None = None
    activation: Value | None = None  # its position in the schema's list
    scale: Pointer | None = None

    def below(self, row: Value) -> "Layer":
        return self._replace(y=self.y + row * self.stride, residual=moved(self.residual, row * self.stride))

    def outlet(self, patch: Patch) -> Outlet:
        offset = patch.row * self.stride + patch.column
        direct = lift(True if self.activation is None else self.activation == 0)
        direct &= True if self.scale is None else ~self.scale.present
        return Outlet(
            self.y + offset, self.stride, direct, moved(self.bias, patch.column), moved(self.residual, offset)
        )

    def write(self, patch: Patch, sums: Lines) -> None:
        _write(self.outlet(patch), self.activation, moved(self.scale, patch.column), patch, *sums)


@subroutine
def _write(
    outlet: Outlet,
    activation: Value | None,
    scale: Pointer | None,
    patch: Patch,
    sums: Pointer,
    stride: Value,
) -> None:
    y, _, _, bias, residual = outlet
    for chosen in [0] if activation is None else cases(activation, range(len(schema.ACTIVATIONS))):
        for lanes in covering(patch.columns, sums.dtype):
            factor, offset = _or(scale, lanes, 1.0, sums.dtype), _or(bias, lanes, -0.0, sums.dtype)
            for row in loop(patch.rows):
                product = (sums + row * stride)[lanes._replace(mask=None)]
                result = ACTIVATIONS[schema.ACTIVATIONS[chosen]](product * factor + offset)
                (y + row * outlet.stride)[lanes] = result + _or(
                    moved(residual, row * outlet.stride), lanes, -0.0, sums.dtype
                )


def _or(pointer: Pointer | None, lanes: Lanes, neutral: float, dtype: DType) -> Value:
    constant = lift(neutral, dtype, lanes.width)
    return constant if pointer is None else choose(pointer.present, lambda: pointer[lanes], lambda: constant)
