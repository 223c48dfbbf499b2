"""What a body may know of the node that calls it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import onnx_ir as ir

from .builder import Body


class Invocation(NamedTuple):
    inputs: Mapping[str, ir.Value]
    """The inputs that are present, by port name, in the arithmetic type and with their shapes where known."""
    attributes: Mapping[str, Any]
    """Every attribute, with the defaults filled in."""
    wanted: frozenset[str]
    """The names of the output ports that are connected."""

    def plus_residual(self, body: Body, value: ir.Value) -> ir.Value:
        # Not Add: onnxruntime would fuse that with a norm after it, into a much slower operator.
        if (residual := self.inputs.get("Residual")) is None:
            return value
        total = body.Sum(value, residual)
        if value.shape is not None:  # a size of 1, or an open one, may be stretched
            total.shape = ir.Shape(
                [dim if isinstance(dim, int) and dim != 1 else None for dim in value.shape]
            )
        return total


Outcomes = dict[str, ir.Value]
"""Outputs by port name, in the arithmetic type. Those that nobody wants are pruned afterwards."""
