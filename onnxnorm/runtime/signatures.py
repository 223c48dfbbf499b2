"""The typed forms of the operators, and the variants that each is compiled in."""

from typing import NamedTuple

from ..jit import Target
from ..ops.schema import (
    ACTIVATIONS,
    LAYER_NORM,
    OPERATORS,
    XW_PLUS_B,
    Operator,
    Port,
    Role,
    WeightsFormat,
    arithmetic_dtype,
)


class Signature(NamedTuple):
    """An operator with a type for every port: what onnxruntime picks a kernel by."""

    operator: Operator
    dtype: str
    quantized: bool = False

    @property
    def input_dtypes(self) -> list[str]:
        return [self._dtype_of(port) for port in self.operator.inputs]

    @property
    def output_dtypes(self) -> list[str]:
        return [self._dtype_of(port) for port in self.operator.outputs]

    def _dtype_of(self, port: Port) -> str:
        return {
            Role.DATA: self.dtype,
            Role.STATISTIC: arithmetic_dtype(self.dtype),
            Role.WEIGHTS: "int16" if self.quantized else self.dtype,
            Role.AXES: "int64",
        }[port.role]

    @property
    def shaping(self) -> tuple[str, list[int]]:
        """The attribute that shapes the code, and the form that each of its values takes.

        Any other value takes the first form, whose code refuses it.
        """
        if self.operator == LAYER_NORM:
            return "activation", list(range(len(ACTIVATIONS)))
        if self.operator == XW_PLUS_B and not self.quantized:
            return "weights_format", [WeightsFormat.KN, WeightsFormat.KN, WeightsFormat.PANELS]
        return "revision", [0]

    def variant(self, choice: int, target: Target) -> "Variant":
        """For that value of the shaping attribute."""
        forms = self.shaping[1]
        form = forms[choice if 0 <= choice < len(forms) else 0]
        return Variant(self, form, target if self.quantized else target.for_floats)


class Variant(NamedTuple):
    signature: Signature
    form: int
    target: Target

    @property
    def symbol(self) -> str:
        operator, dtype, quantized = self.signature
        return f"onnxnorm_{operator.name}_{'int16' if quantized else dtype}_{self.form:d}_{self.target.name}"


SIGNATURES = (
    *(Signature(operator, dtype) for operator in OPERATORS.values() for dtype in operator.dtypes),
    Signature(XW_PLUS_B, "float32", quantized=True),
)
