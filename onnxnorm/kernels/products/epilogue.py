"""What a linear layer does to its sums on their way out."""

from collections.abc import Iterator
from typing import NamedTuple

from ...jit import (
    DType,
    Lanes,
    Pointer,
    Value,
    cases,
    choose,
    covering,
    lift,
    loop,
    maximum,
    minimum,
    select,
    subroutine,
    when,
)
from ...ops import schema
from ..activations import ACTIVATIONS, COARSE_ACTIVATIONS
from ..flags import window
from .block import Lines, Patch
from .operands import Outlet, moved


class Layer(NamedTuple):
    """Y = activation(product * scale + bias) * gate + residual. All but `y` may be null, or None."""

    y: Pointer
    stride: Value
    bias: Pointer | None = None
    residual: Pointer | None = None
    activation: Value | None = None  # its position in the schema's list
    scale: Pointer | None = None
    gate: Pointer | None = None
    places: Pointer | None = None
    """The row of Y that each row of the product is."""
    is_coarse: bool = False

    def parts(self, area: Patch) -> Iterator[tuple["Layer", Patch]]:
        yield self, area

    def outlet(self, patch: Patch) -> Outlet:
        direct = lift(True if self.activation is None else self.activation == 0)
        for factors in filter(None, (self.scale, self.gate)):
            direct &= ~factors.present
        offset, places = self._origin(patch)
        bias, residual = moved(self.bias, patch.column), moved(self.residual, offset)
        return Outlet(self.y + offset, self.stride, direct, bias, residual, places)

    def write(self, patch: Patch, sums: Lines) -> None:
        gate = moved(self.gate, self._origin(patch)[0])
        _write(
            self.outlet(patch),
            self.activation,
            self.is_coarse,
            moved(self.scale, patch.column),
            gate,
            patch,
            *sums,
        )

    def _origin(self, patch: Patch) -> tuple[Value, Pointer | None]:
        """An offset into Y, and the patch's rows as counted from there."""
        if self.places is None:
            return patch.row * self.stride + patch.column, None
        origin, places = window(self.places, patch.row)
        return origin * self.stride + patch.column, places


class Parted(NamedTuple):
    """A layer whose columns fall into parts, each of which starts at a whole panel.

    Each part has an output of its own, unless the layer is `gated`: then there are two, and the first, after
    its activation, is multiplied by the second.
    """

    layer: Layer
    outputs: Pointer
    bounds: Pointer
    size: Value
    gated: Value

    def parts(self, area: Patch) -> Iterator[tuple[Layer, Patch]]:
        layer, null = self.layer, Pointer(None)
        assert layer.residual is not None and layer.activation is not None
        for turn in loop(self.size):
            part = self.size - 1 - turn  # so that a gate finds its factors in Y
            start, stop = self.bounds[part], self.bounds[part + 1]
            column = area.column + select(self.gated, start, 0)
            first, last = maximum(column, start), minimum(column + area.columns, stop)
            y, is_factor = Pointer(self.outputs[part], layer.y.dtype), self.gated & (part == 1)
            own = layer._replace(
                y=y + -start,
                stride=stop - start,
                residual=layer.residual.where(~is_factor, null),
                activation=select(is_factor, 0, layer.activation),
                gate=y.where(self.gated & ~is_factor, null),
            )
            with when(first < last):
                yield own, area._replace(column=first, columns=last - first)


@subroutine
def _write(
    outlet: Outlet,
    activation: Value | None,
    is_coarse: bool,
    scale: Pointer | None,
    gate: Pointer | None,
    patch: Patch,
    sums: Pointer,
    stride: Value,
) -> None:
    y, bias, residual = outlet.y, outlet.bias, outlet.residual
    for chosen in [0] if activation is None else cases(activation, range(len(schema.ACTIVATIONS))):
        for lanes in covering(patch.columns, sums.dtype):
            factor, offset = _or(scale, lanes, 1.0, sums.dtype), _or(bias, lanes, -0.0, sums.dtype)
            for row in loop(patch.rows):
                product = (sums + row * stride)[lanes._replace(mask=None)]
                result = (COARSE_ACTIVATIONS if is_coarse else ACTIVATIONS)[schema.ACTIVATIONS[chosen]](
                    product * factor + offset
                )
                place = outlet.offset(row)
                result *= _or(moved(gate, place), lanes, 1.0, sums.dtype)
                (y + place)[lanes] = result + _or(moved(residual, place), lanes, -0.0, sums.dtype)


def _or(pointer: Pointer | None, lanes: Lanes, neutral: float, dtype: DType) -> Value:
    constant = lift(neutral, dtype, lanes.width)
    return constant if pointer is None else choose(pointer.present, lambda: pointer[lanes], lambda: constant)
