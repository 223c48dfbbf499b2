"""Writes a small converted model for each stored layout, with inputs and its original's output.

The files stand for models that users have already converted, so one that exists is never rewritten.
"""

import sys
from pathlib import Path

import numpy as np
import onnx

import onnxnorm

FOLDER = Path(__file__).parent
sys.path.append(str(FOLDER.parent))

from harness import open_session, run_session  # noqa: E402

# Name: the precision, the shapes of x, y and the weights, and the nodes. The sizes need padding.
MODELS = {
    "panels": (
        "full",
        {"x": [5, 37], "y": [5, 21], "w": [37, 21], "b": [21]},
        "product = MatMul(x, w)  biased = Add(product, b)  y = Relu(biased)",
    ),
    "int16": (
        "fast",
        {"x": [5, 259], "y": [5, 67], "w": [259, 67], "b": [67]},
        "y = Gemm(x, w, b)",
    ),
    "float16": (
        "full",
        {"x": [5, 37], "y": [5, 21], "w": [37, 21], "c": [21]},
        "p = MatMul(x, w)  y = Mul(p, c)",
    ),
    "bfloat16": ("full", {"x": [5, 37], "y": [5, 21], "w": [37, 21]}, "y = MatMul(x, w)"),
    "int15": (
        "fast",
        {"x": [5, 65], "y": [5, 67], "w": [65, 67], "v": [65, 67]},
        "p = MatMul(x, w)  q = MatMul(x, v)  y = Add(p, q)",
    ),
    "int8": ("int8", {"x": [5, 345], "y": [5, 67], "w": [345, 67]}, "y = MatMul(x, w)"),
    "embedding": (
        "full",
        {"x": [5, 21], "y": [5, 37], "w": [37, 21]},
        """ids = ArgMax<axis = 1, keepdims = 0>(x)  rows = Gather(w, ids)
           t = Transpose(w)  y = MatMul(rows, t)""",
    ),
    "fast_attention": (
        "fast",
        {"x": [1, 1, 50, 4], "y": [1, 1, 50, 4]},
        "k = Transpose<perm = [0, 1, 3, 2]>(x)  s = MatMul(x, k)  p = Softmax(s)  y = MatMul(p, x)",
    ),
    "split": (
        "full",
        {"x": [5, 9], "y": [5, 16], "w": [9, 16], "v": [9, 16]},
        "p = MatMul(x, w)  q = MatMul(x, v)  y = Max(p, q)",
    ),
    "gated": (
        "full",
        {"x": [5, 9], "y": [5, 16], "w": [9, 16], "v": [9, 16]},
        "p = MatMul(x, w)  g = Relu(p)  q = MatMul(x, v)  y = Mul(g, q)",
    ),
    "rotary": (
        "full",
        {"x": [1, 2, 3, 4], "y": [1, 2, 3, 4], "cos": [3, 4], "sin": [3, 4]},
        """a, b = Split<axis = 3>(x)  n = Neg(b)  t = Concat<axis = 3>(n, a)
           c = Mul(x, cos)  s = Mul(t, sin)  y = Add(c, s)""",
    ),
    "capped_attention": (
        "full",
        {"x": [2, 5, 4], "y": [2, 5, 4], "bias": [5, 5], "fill": [5]},
        """k = Transpose<perm = [0, 2, 1]>(x)  s = MatMul(x, k)  t = Tanh(s)  b = Add(t, bias)
           keep = Less(bias, fill)  m = Where(keep, b, fill)  p = Softmax(m)  y = MatMul(p, x)""",
    ),
    "convolution": (
        "full",
        {"x": [1, 24, 130], "y": [1, 25, 260], "w": [24, 25, 4], "b": [25]},
        "a = LeakyRelu(x)  c = ConvTranspose<strides = [2], pads = [1, 1]>(a, w, b)  y = Relu(c)",
    ),
    "channels_last": (
        "fast",
        {"x": [1, 64, 65], "y": [1, 64, 32], "w": [64, 64, 1], "v": [64, 64, 3]},
        "a = Conv<strides = [2]>(x, w)  b = Tanh(a)  y = Conv<pads = [1, 0]>(b, v)",
    ),
    "snake": (
        "full",
        {"x": [1, 24, 240], "y": [1, 24, 238], "w": [24, 24, 3], "alpha": [24, 1], "beta": [24, 1]},
        "u = Mul(x, alpha)  s = Sin(u)  q = Mul(s, s)  g = Mul(q, beta)  a = Add(x, g)  y = Conv(a, w)",
    ),
    "pre_activation": (
        "full",
        {"x": [1, 24, 240], "y": [1, 24, 238], "w": [24, 24, 3], "scale": [24], "shift": [24]},
        f"""variance = Constant<value_floats = {[0.5] * 24}>()
            n = BatchNormalization(x, scale, shift, shift, variance)  r = Relu(n)  y = Conv(r, w)""",
    ),
    "resample": (
        "full",
        {"x": [1, 8, 3, 4], "y": [1, 8, 6, 12]},
        's = Constant<value_floats = [1.0, 1.0, 2.0, 3.0]>()  y = Resize<mode = "linear">(x, "", s)',
    ),
    "instance_norm": (
        "full",
        {"x": [2, 3, 5], "y": [2, 3, 5], "scale": [3], "bias": [3]},
        "y = InstanceNormalization(x, scale, bias)",
    ),
    "dead_rows": (
        "full",
        {"x": [2, 6, 16], "y": [2, 16], "w": [16, 16], "gain": [16]},
        """first = Constant<value_int = 0>()  hidden = Constant<value_float = -1e30>()
           zero = Sub(hidden, hidden)  turned = Transpose<perm = [0, 2, 1]>(x)
           level = ReduceMean<axes = [1]>(turned)  real = Less(level, zero)  term = Where(real, zero, hidden)
           n = LayerNormalization(x, gain)  q = MatMul(n, w)  k = Transpose<perm = [0, 2, 1]>(q)
           s = MatMul(q, k)  m = Add(s, term)  p = Softmax(m)  a = MatMul(p, q)
           y = Gather<axis = 1>(a, first)""",
    ),
    "layer_norm": (
        "full",
        {"x": [2, 5, 3], "y": [2, 5, 3], "scale": [5], "bias": [5]},
        """channels_last = Transpose<perm = [0, 2, 1]>(x)
           normalised = LayerNormalization<epsilon = 0.001>(channels_last, scale, bias)
           y = Transpose<perm = [0, 2, 1]>(normalised)""",
    ),
    "attention": (
        "full",
        {"x": [2, 5, 3, 4], "y": [2, 3, 5, 4], "mask": [5, 5]},
        """q = Transpose<perm = [0, 2, 1, 3]>(x)  k = Transpose<perm = [0, 2, 3, 1]>(x)
           scores = MatMul(q, k)  masked = Add(scores, mask)  weights = Softmax(masked)
           y = MatMul(weights, q)""",
    ),
}


def write(path, precision, shapes, nodes):
    random = np.random.default_rng(0)
    arrays = {
        name: random.standard_normal(shape, np.float32) for name, shape in shapes.items() if name != "y"
    }
    if path.stem.endswith("float16"):
        arrays["w"] = (
            (arrays["w"] * np.float32(1e-6 if "b" in path.stem else 1)).astype(path.stem).astype("f")
        )
    header = '<ir_version: 8, opset_import: ["": 17]>'
    model = onnx.parser.parse_model(
        f"{header} g (float{shapes['x']} x) => (float{shapes['y']} y) {{ {nodes} }}"
    )
    x = arrays.pop("x")
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(array, name) for name, array in arrays.items()
    )
    np.savez(path.with_suffix(".npz"), x=x, y=run_session(open_session(model, optimize=False), {"x": x})[0])
    onnx.save(model, path)
    onnxnorm.convert(path, path, precision)


if __name__ == "__main__":
    for name, recipe in MODELS.items():
        if not (path := FOLDER / f"{name}.onnx").exists():
            write(path, *recipe)
