"""XWPlusB and its gradient."""

import numpy as np
import onnx_ir as ir

from ...support.errors import OnnxNormError
from ..formats import FORMATS, KN, NK
from ..schema import XW_PLUS_B
from .activations import ACTIVATIONS
from .builder import Body
from .call import Invocation, Outcomes


def xw_plus_b(body: Body, call: Invocation) -> Outcomes:
    # onnxruntime crashes on Transpose, Cast and MatMul in a row.
    x = call.inputs["X"] if body.storage == body.arithmetic else body.Sum(call.inputs["X"])
    y = body.MatMul(x, weights_of(body, call))
    # onnxruntime 1.27 fuses an Add into the product in a way that fails on an empty operand.
    add = body.Sum if any(0 in (value.shape or ()) for value in call.inputs.values()) else body.Add
    if "B" in call.inputs:
        y = add(y, call.inputs["B"])
    activation, split = ACTIVATIONS[call.attributes["activation"]], call.attributes["split"]
    ports = [port.name for port in XW_PLUS_B.outputs][: len(split or [0])]
    if call.wanted != set(ports):
        raise OnnxNormError(f"there are {len(call.wanted)} outputs, expected {len(ports)}: one for each part")
    if split:
        return dict(zip(ports, (activation(body, part) for part in body.split(y, split)), strict=True))
    if call.attributes["gated"]:
        gate, factor = body.split(y)
        return {"Y": call.plus_residual(body, body.Mul(activation(body, gate), factor))}
    return {"Y": call.plus_residual(body, activation(body, y))}


def xw_plus_b_grad(body: Body, call: Invocation) -> Outcomes:
    layout = call.attributes["weights_format"]
    if layout not in (KN.number, NK.number):
        raise OnnxNormError(f"weights_format is {layout}, expected 0 or 1")
    dy, x, w = (call.inputs[name] for name in ("dY", "X", "W"))
    x_rows, dy_rows = (body.reshape(each, body.extent(each, 0, -1), body.dims(each, -1)) for each in (x, dy))
    left, right = (x_rows, dy_rows) if layout == KN.number else (dy_rows, x_rows)
    dx_rows = body.MatMul(dy_rows, body.Transpose(w, perm=[1, 0]) if layout == KN.number else w)
    return {
        "dX": body.reshape(dx_rows, body.Shape(x)),
        "dW": body.MatMul(body.Transpose(left, perm=[1, 0]), right),
        "dB": body.reduce("Sum", dy_rows, [0], keepdims=0),
    }


def round_rows(body: Body, call: Invocation) -> Outcomes:
    """The result means something only to the kernels, and XWPlusB's body does not read it."""
    return {"Rounded": body.array(np.zeros(0, np.int32))}


def embedding(body: Body, call: Invocation) -> Outcomes:
    return {"Y": body.Gather(body.Transpose(weights_of(body, call), perm=[1, 0]), call.inputs["Indices"])}


def weights_of(body: Body, call: Invocation) -> ir.Value:
    """W as `[K, N]`."""
    number, shape = call.attributes["weights_format"], call.attributes["weights_shape"]
    if (layout := FORMATS.get(number)) is None:
        raise OnnxNormError(f"weights_format is {number}, expected 0 to {max(FORMATS)}")
    if not layout.is_packed:
        return layout.unpack_in(body, call.inputs, 0, 0)
    if shape is None or len(shape) != 2:
        raise OnnxNormError(f"weights_shape is {shape}, expected [K, N] with weights_format {number}")
    if body.opset < layout.oldest_opset:
        raise OnnxNormError(
            f"the opset is {body.opset}, expected at least {layout.oldest_opset} for {layout.name}"
        )
    ports = layout.shapes(*shape)
    if absent := [port for port in ports if port not in call.inputs and not layout.is_optional(port)]:
        raise OnnxNormError(f"{absent[0]} is absent, expected it with weights_format {number}")
    stored = {port: value for port, value in call.inputs.items() if port in ports}
    return layout.unpack_in(body, stored, *shape) if all(shape) else body.filled(list(shape), 0.0)
