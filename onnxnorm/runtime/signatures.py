"""The typed versions of the operators, and the variants that each is compiled in."""

from collections.abc import Mapping
from typing import NamedTuple

from ..jit import BOOL, DTYPES, INT32, INT64, DType, Target
from ..ops.schema import OPERATORS, Form, Operator, Port, Role, Setting


class Signature(NamedTuple):
    """An operator with a type for every port: what onnxruntime picks a kernel by."""

    operator: Operator
    dtype: str
    element: str | None = None
    """The weights' type, if it is not the node's."""

    @property
    def input_dtypes(self) -> list[DType]:
        return [self._dtype_of(port) for port in self.operator.inputs]

    @property
    def output_dtypes(self) -> list[DType]:
        return [self._dtype_of(port) for port in self.operator.outputs]

    @property
    def forms(self) -> list[Form]:
        return [form for form in self.operator.forms if form.element == self.element]

    def form_for(self, given: Mapping[str, Setting]) -> Form:
        values = self.operator.with_defaults(
            {name: value for name, value in given.items() if value is not None}
        )
        suitable = (form for form in self.forms if all(values[name] == value for name, value in form.when))
        return next(suitable, self.forms[-1])

    def variant(self, form: Form, target: Target) -> "Variant":
        return Variant(self, form, target if form.rounds else target.lineage[-1])

    def _dtype_of(self, port: Port) -> DType:
        return {
            Role.DATA: DTYPES[self.dtype],
            Role.STATISTIC: DTYPES[self.dtype].arithmetic,
            Role.WEIGHTS: DTYPES[self.element or self.dtype],
            Role.INDICES: INT64,
            Role.WORDS: INT32,
            Role.FLAGS: BOOL,
        }[port.role]


class Variant(NamedTuple):
    signature: Signature
    form: Form
    target: Target

    @property
    def symbol(self) -> str:
        operator, dtype, _ = self.signature
        return f"onnxnorm_{operator.name}_{dtype}_{self.form.name}_{self.target.name}"


SIGNATURES = tuple(
    dict.fromkeys(
        Signature(operator, dtype, form.element)
        for operator in OPERATORS.values()
        for form in operator.forms
        for dtype in (["float32"] if form.element else operator.dtypes)
    )
)
FORMS = tuple((signature, form) for signature in SIGNATURES for form in signature.forms)
"""Generated code names a variant by its position here."""
