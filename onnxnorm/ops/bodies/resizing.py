"""Resample."""

import numpy as np
import onnx_ir as ir

from ...support.errors import OnnxNormError
from ..layouts import to_first, to_last
from .builder import Body
from .call import Invocation, Outcomes


def resample(body: Body, call: Invocation) -> Outcomes:
    given, x, sizes = call.attributes, call.inputs["X"], call.inputs.get("Sizes")
    if (sizes is None) == (given["scales"] is None):
        raise OnnxNormError("expected either Sizes or scales")
    if sizes is None and (len(given["scales"]) != 2 or min(given["scales"]) < 1):
        raise OnnxNormError(f"scales is {list(given['scales'])}, expected 2 numbers of at least 1")
    x = body.Transpose(x, perm=to_first(4)) if given["x_channels_last"] else x
    scales = None if sizes else body.array(np.array([1, 1, *given["scales"]], np.float32))
    y = _resize(body, x, scales, sizes, "nearest" if given["nearest"] else "linear", given["coordinates"])
    return {"Y": body.Transpose(y, perm=to_last(4)) if given["y_channels_last"] else y}


def _resize(
    body: Body, x: ir.Value, scales: ir.Value | None, sizes: ir.Value | None, mode: str, coordinates: str
) -> ir.Value:
    if body.opset < 11:
        if sizes or coordinates != "asymmetric":
            raise OnnxNormError(
                f"the standard opset is {body.opset}, expected 11 for Sizes or these coordinates"
            )
        return (body.Resize if body.opset == 10 else body.Upsample)(x, scales, mode=mode)
    absent = body.array(np.zeros(0, np.float32)) if body.opset < 13 else None
    # ONNX's shape inference fails on sizes whose number it does not know.
    inputs = (x, absent, scales) if scales else (x, absent, absent, body.Reshape(sizes, [4]))
    return body.Resize(*inputs, mode=mode, coordinate_transformation_mode=coordinates, nearest_mode="floor")
