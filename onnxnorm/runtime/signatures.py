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

RMS_FORM = len(ACTIVATIONS)  # LayerNorm's other forms are the positions of its activations


class Shaping(NamedTuple):
    """How a node's attributes choose the form of its code: their weighted sum is a position in `forms`.

    Every form refuses an invalid value, so it does not matter which one such a value chooses.
    """

    weights: dict[str, int]
    forms: list[int]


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
    def shaping(self) -> Shaping:
        if self.operator == LAYER_NORM:  # a plain RMS norm is common enough to have code of its own
            forms = [form for activation in range(len(ACTIVATIONS)) for form in (activation, activation)]
            return Shaping({"activation": 2, "center": 1}, [RMS_FORM, *forms[1:]])
        if self.operator == XW_PLUS_B and not self.quantized:
            return Shaping({"weights_format": 1}, [WeightsFormat.KN, WeightsFormat.KN, WeightsFormat.PANELS])
        return Shaping({}, [0])

    def variant(self, choice: int, target: Target) -> "Variant":
        forms = self.shaping.forms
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
