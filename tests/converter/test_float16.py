"""float16 models compute in float32 between their nodes, as on onnxruntime's CPU provider."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from converting import checked, model
from harness import build
from onnxruntime.transformers.float16 import convert_float_to_float16

import onnxnorm

ROOT = Path(__file__).parents[2]
random = np.random.default_rng(0)


def half(*shape, times=1.0):
    return (random.standard_normal(shape) * times).astype(np.float16)


CONSTANTS = {
    "big": half(64, 64, times=8000),
    "small": half(64, 64, times=1e-3),
    "g": half(64),
    "k": half(times=1e-3),
}


@pytest.mark.parametrize(
    "body",
    [
        "h = MatMul(x, big)  r = Relu(h)  y = MatMul(r, small)",
        "h = MatMul(x, big)  r = Abs(h)  y = MatMul(r, small)",
        "h = MatMul(x, big)  s = Shape(x)  r = Reshape(h, s)  y = Mul(r, k)",
        "h = MatMul(x, big)  w = Cast<to=1>(h)  a = Abs(w)  n = Cast<to=10>(a)  y = MatMul(n, small)",
        "h = MatMul(x, big)  p = Mul(h, h)  s = ReduceSum(p, last)  r = Sqrt(s)  y = Mul(r, k)",
        "h = MatMul(x, big)  q = Mul(h, h)  v = ReduceMean(q, last)  r = Sqrt(v)  y = Div(h, r)",
        """n = Size(x)  yes = Cast<to=9>(n)
        y = If(yes) <then_branch = a () => (float16[B,64] p) { h = MatMul(x, big)  p = MatMul(h, small) },
            else_branch = b () => (float16[B,64] q) { q = Neg(x) }>""",
    ],
)
def test_values_may_pass_the_largest_float16_between_nodes(body):
    proto = model(f"(float16[B,64] x) => (float16[B,?] y) {{ {body} }}", last=[-1], **CONSTANTS)
    converted = checked(proto, {"x": half(5, 64)})
    assert converted.report.replacements and "MatMul" not in converted.ops
    assert converted.proto.graph.output == proto.graph.output


def test_a_cast_there_and_back_still_rounds():
    text = """(float[B,6] x) => (float[B,6] y) {
        h = Cast<to=10>(x)  t = Identity(h)  f = Cast<to=1>(t)  y = MatMul(f, w)
    }"""
    assert checked(model(text, w=(6, 6))).counts["XWPlusB"] == 1


def test_an_activation_with_float16_constants():
    text = """(float16[B,64] x) => (float16[B,64] y) {
        p = MatMul(x, w)  a = Div(p, root)  e = Erf(a)  o = Add(e, one)  h = Mul(p, o)  y = Mul(h, half)
    }"""
    numbers = {name: np.float16(value) for name, value in {"root": 2**0.5, "one": 1, "half": 0.5}.items()}
    assert checked(model(text, w=half(64, 64), **numbers)).attributes("XWPlusB")["activation"] == "gelu"


@pytest.mark.parametrize("precision", ["full", "fast"])
def test_a_transformer_gains_all_that_its_float32_form_does(tmp_path, precision):
    source = ROOT / "models/encoder.onnx"
    onnx.save(convert_float_to_float16(onnx.load(source)), tmp_path / "half.onnx")
    expected = onnxnorm.convert(source, tmp_path / "single.onnx", precision, verify=False)
    found = onnxnorm.convert(tmp_path / "half.onnx", tmp_path / "converted.onnx", precision)
    assert found.verification.verified and found.counts == expected.counts
    assert [each.precision for each in found.replacements] == [
        each.precision for each in expected.replacements
    ]
    assert (tmp_path / "converted.onnx").stat().st_size < 0.7 * source.stat().st_size


def test_no_result_crashes_stock_onnxruntime(tmp_path):
    """It does on a MatMul that reads a Cast of a transposed batch."""
    swap = "t = Transpose<perm=[1,0,2]>(x)"
    halves = model(
        f"(float16[2,3,64] x) => (float16[3,2,64] y) {{ {swap}  y = MatMul(t, small) }}", **CONSTANTS
    )
    mixed = model(
        f"""(float16[2,3,6] x) => (float[3,2,6] y) {{
            {swap}  c = Cast<to=1>(t)  f = Reshape(c, flat)  p = MatMul(f, w)  y = Reshape(p, back)
        }}""",
        w=(6, 6),
        flat=[6, 6],
        back=[3, 2, 6],
    )
    by_hand, _ = build("XWPlusB", half(2, 2, 8), half(8, 8), constants=["W"])
    by_hand.graph.node.insert(0, onnx.helper.make_node("Transpose", ["X"], ["T"], perm=[1, 0, 2]))
    by_hand.graph.node[1].input[0] = "T"
    for index, proto in enumerate((halves, mixed, by_hand)):
        onnx.save(proto, path := tmp_path / f"{index}.onnx")
        onnxnorm.convert(path, path, verify=False)
        assert onnxnorm.restore(path, path.with_suffix(".restored")) == 1
    script = "import sys, onnxruntime; [onnxruntime.InferenceSession(path) for path in sys.argv[1:]]"
    assert subprocess.run([sys.executable, "-c", script, *tmp_path.iterdir()]).returncode == 0
