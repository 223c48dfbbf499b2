"""What a body may know of the node that calls it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import onnx_ir as ir

from .builder import Body


class Call(NamedTuple):
    inputs: Mapping[str, ir.Value]
    """The inputs that are present, by port name, in the arithmetic type and with their shapes where known."""
    attributes: Mapping[str, Any]
    """Every attribute, with the defaults filled in."""
    wanted: frozenset[str]
    """The names of the output ports that are connected."""

    def plus_residual(self, body: Body, value: ir.Value) -> ir.Value:
        # Not Add: onnxruntime would fuse that with a norm after it, into a much slower operator.
        return body.Sum(value, self.inputs["Residual"]) if "Residual" in self.inputs else value


Results = dict[str, ir.Value]
"""Outputs by port name, in the arithmetic type. Those that nobody wants are pruned afterwards."""
