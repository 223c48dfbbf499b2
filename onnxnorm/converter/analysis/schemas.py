"""The element types of any operator that onnxruntime knows, from its own table of schemas."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, TypeVar

import onnx_ir as ir
from onnxruntime.capi import _pybind_state as native

from ...ops.graphs import our_operator
from ...ops.schema import Role

if TYPE_CHECKING:
    from onnxruntime.capi._pybind_state.schemadef import OpSchema

T = TypeVar("T")
_BY_SPELLING = {f"tensor({dtype.name.lower()})": dtype for dtype in ir.DataType}


def port_types(
    node: ir.Node, given: Sequence[ir.DataType | None], opset: int
) -> tuple[list[ir.DataType | None], list[ir.DataType | None]]:
    """Those of the inputs and of the outputs, as far as they follow from the `given` ones."""
    if operator := our_operator(node):
        dtype = ir.DataType.FLOAT if operator.dtypes == ("float32",) else next(iter(given), None)
        return list(given), [dtype if port.role == Role.DATA else None for port in operator.outputs]
    versions = (each for each in _schemas()[node.domain, node.op_type] if each.since_version <= opset)
    if (schema := max(versions, key=lambda each: each.since_version, default=None)) is None:
        return list(given), []
    inputs, outputs = _repeated(schema.inputs, len(given)), _repeated(schema.outputs, len(node.outputs))
    bound = {port.typeStr: dtype for port, dtype in zip(inputs, given, strict=False) if dtype}

    def type_of(port: "OpSchema.FormalParameter") -> ir.DataType | None:
        if len(port.types) == 1:
            return _BY_SPELLING.get(*port.types)
        return bound.get(port.typeStr) if port.isHomogeneous else None

    return list(map(type_of, inputs)), list(map(type_of, outputs))


def _repeated(ports: list[T], count: int) -> list[T]:
    return [*ports, *ports[-1:] * count][:count]


@cache
def _schemas() -> dict[tuple[str, str], list["OpSchema"]]:
    schemas = defaultdict(list)
    for schema in native.get_all_operator_schema():
        schemas[schema.domain, schema.name].append(schema)
    return schemas
