"""What happens to a tile of a matrix product on its way out."""

from typing import NamedTuple

from ..jit import Pointer, Value, Variable, cases, current_target, loop, vectors, when
from ..ops import schema
from .activations import ACTIVATIONS
from .tile import strip_width


class Patch(NamedTuple):
    """A tile's place in Y."""

    row: Value
    rows: Value
    column: Value
    columns: Value
    stride: Value

    def offset(self, index: Value) -> Value:
        return (self.row + index) * self.stride + self.column


class Epilogue(NamedTuple):
    """Y = activation(product + bias) + residual. `bias` and `residual` may be null."""

    y: Pointer
    bias: Pointer
    residual: Pointer
    activation: Value | None = None  # its position in the schema's list

    def prefetch(self, patch: Patch) -> None:
        width = strip_width(self.y.arithmetic)
        for index in loop(patch.rows):
            (self.y + patch.offset(index)).prefetch(width)
            with when(self.residual.present):
                (self.residual + patch.offset(index)).prefetch(width)

    def write(self, patch: Patch, products: Pointer) -> None:
        for index in loop(patch.rows):
            product = products + index * strip_width(products.dtype)
            for lanes in vectors(patch.columns, products.dtype, current_target().tile[1]):
                result = Variable(product[lanes._replace(mask=None)])
                with when(self.bias.present):
                    result.value += (self.bias + patch.column)[lanes]
                if self.activation is not None:
                    for chosen in cases(self.activation, range(1, len(schema.ACTIVATIONS))):
                        result.value = ACTIVATIONS[schema.ACTIVATIONS[chosen]](result.value)
                with when(self.residual.present):
                    result.value += (self.residual + patch.offset(index))[lanes]
                (self.y + patch.offset(index))[lanes] = result.value
