"""XWPlusB and its gradient."""

import onnx_ir as ir

from ...errors import OnnxNormError
from ..schema import BLOCK, PANEL, WeightsFormat
from .activations import ACTIVATIONS
from .builder import Body
from .call import Call, Results


def xw_plus_b(body: Body, call: Call) -> Results:
    # onnxruntime crashes on Transpose, Cast and MatMul in a row.
    x = call.inputs["X"] if body.storage == body.arithmetic else body.Sum(call.inputs["X"])
    y = body.MatMul(x, _weights(body, call))
    # onnxruntime 1.27 fuses an Add into the product in a way that fails on an empty operand.
    add = body.Sum if any(0 in (value.shape or ()) for value in call.inputs.values()) else body.Add
    if "B" in call.inputs:
        y = add(y, call.inputs["B"])
    y = ACTIVATIONS[call.attributes["activation"]](body, y)
    return {"Y": call.plus_residual(body, y)}


def xw_plus_b_grad(body: Body, call: Call) -> Results:
    layout = call.attributes["weights_format"]
    if layout not in (WeightsFormat.KN, WeightsFormat.NK):
        raise OnnxNormError(f"weights_format is {layout}, expected 0 or 1")
    dy, x, w = (call.inputs[name] for name in ("dY", "X", "W"))
    x_rows, dy_rows = (body.reshape(each, body.extent(each, 0, -1), body.dims(each, -1)) for each in (x, dy))
    left, right = (x_rows, dy_rows) if layout == WeightsFormat.KN else (dy_rows, x_rows)
    dx_rows = body.MatMul(dy_rows, body.Transpose(w, perm=[1, 0]) if layout == WeightsFormat.KN else w)
    return {
        "dX": body.reshape(dx_rows, body.Shape(x)),
        "dW": body.MatMul(body.Transpose(left, perm=[1, 0]), right),
        "dB": body.reduce("Sum", dy_rows, [0], keepdims=0),
    }


def _weights(body: Body, call: Call) -> ir.Value:
    """W as `[K, N]`, by operators that onnxruntime folds when W is a constant."""
    w, layout, shape = call.inputs["W"], call.attributes["weights_format"], call.attributes["weights_shape"]
    if layout not in tuple(WeightsFormat):
        raise OnnxNormError(f"weights_format is {layout}, expected 0 to {max(WeightsFormat)}")
    if layout == WeightsFormat.KN:
        return w
    if layout == WeightsFormat.NK:
        return body.Transpose(w, perm=[1, 0])
    if shape is None or len(shape) != 2:
        raise OnnxNormError(f"weights_shape is {shape}, expected [K, N] with weights_format {layout}")
    depth, columns = shape
    if depth * columns == 0:
        return body.filled([depth, columns], 0.0)
    padded = -(-columns // PANEL) * PANEL

    def matrix(panels: ir.Value, perm: list[int]) -> ir.Value:
        return body.Reshape(body.Transpose(panels, perm=perm), [-1, padded])

    if layout == WeightsFormat.PANELS:
        return body.slice(matrix(w, [1, 0, 2]), [0, 0], [depth, columns])
    if "WScale" not in call.inputs:
        raise OnnxNormError(f"WScale is absent, expected it with weights_format {layout}")
    integers = matrix(body.Cast(w, to=body.arithmetic), [1, 3, 0, 2])
    steps = body.Reshape(body.Tile(matrix(call.inputs["WScale"], [1, 0, 2]), [1, BLOCK]), [-1, padded])
    return body.Mul(*(body.slice(each, [0, 0], [depth, columns]) for each in (integers, steps)))
