"""Attention: how exporters spell it, and what only resembles it."""

import numpy as np
import pytest
from converting import checked, convert, model
from harness import run_body, run_kernel

STEPS = {
    "queries": "a = Transpose<perm=[0,2,1,3]>(q)",
    "keys": "b = Transpose<perm=[0,2,3,1]>(k)",
    "values": "c = Transpose<perm=[0,2,1,3]>(v)",
    "scores": "p = MatMul(a, b)  d = Div(p, root)  s = Add(d, mask)",
    "weights": "w = Softmax<axis=3>(s)",
    "result": "o = MatMul(w, c)  y = Transpose<perm=[0,2,1,3]>(o)",
}
CONSTANTS = {
    "root": 2.0,
    "zero": 0.0,
    "first": [0],
    "each": (4, 1, 1),
    "flat": [-1, 4, 4],
    "back": [-1, 4, 4, 4],
}
ZEROED = "t = Softmax<axis=3>(s)  n = IsNaN(t)  w = Where(n, {}, t)"


def attention(q="B,4,4,4", k="B,4,4,4", mask="B,1,1,4", outputs="", **steps):
    """All sizes are equal, so that only the numbers show a confusion of axes."""
    inputs = f"float[{q}] q, float[{k}] k, float[B,4,4,4] v, float[{mask}] mask"
    return model(
        f"({inputs}) => (float[B,4,4,4] y{outputs}) {{ {'  '.join((STEPS | steps).values())} }}",
        18,
        **CONSTANTS,
    )


@pytest.mark.parametrize(
    ("changes", "ops"),
    [
        ({}, "Attention"),
        ({"mask": "4,4", "scores": "p = MatMul(a, b)  d = Mul(root, p)  s = Add(mask, d)"}, "Attention"),
        ({"scores": "e = Mul(a, root)  f = Div(b, root)  s = MatMul(e, f)"}, "Attention"),
        ({"k": "B,4,1,4"}, "Attention"),
        ({"k": "1,1,4,4"}, "Attention"),
        ({"q": "B,1,4,4", "mask": "4,4"}, "Attention"),
        ({"weights": ZEROED.format("zero")}, "Attention"),
        (
            {"keys": "b = Transpose<perm=[0,1,3,2]>(k)", "values": "", "result": "y = MatMul(w, v)"},
            "Attention",
        ),
        ({"keys": "e = Reshape(k, flat)  f = Transpose<perm=[0,2,1]>(e)  b = Reshape(f, back)"}, "Attention"),
        ({"queries": "a = Transpose<perm=[0,3,1,2]>(q)"}, "Transpose Attention"),
        ({"keys": "b = Relu(k)"}, "Relu Transpose Attention"),
        ({"scores": "p = MatMul(a, b)  s = Mul(p, each)"}, "Transpose Mul Attention"),
        ({"queries": "a = Mul(q, each)"}, "Mul Attention"),
        ({"queries": "a = Div(root, q)"}, "Div Attention"),
        ({"result": "o = MatMul(w, c)  y = Transpose<perm=[0,3,1,2]>(o)"}, "Attention Transpose"),
    ],
)
def test_is_replaced(changes, ops):
    assert checked(attention(**changes)).ops == ops


@pytest.mark.parametrize(
    "changes",
    [
        {"weights": "w = Softmax<axis=2>(s)"},
        {"weights": ZEROED.format("root")},
        {"outputs": ", float[B,4,4,4] w"},
        {"outputs": ", float[B,4,4,4] p"},
        {"mask": "2,B,1,1,4", "result": "o = MatMul(w, c)  y = ReduceMax<keepdims=0>(o, first)"},
        {"scores": "p = MatMul(a, b)  s = Mul(p, mask)"},
        {"result": "y = MatMul(c, w)"},
    ],
)
def test_is_left(changes):
    assert "Attention" not in checked(attention(**changes)).ops


def test_fast_applies_also_when_converting_again():
    for proto in (attention(), convert(attention()).proto):
        converted = checked(proto, precision="fast")
        assert converted.attributes("Attention")["precision"] == "fast"
        assert not convert(converted.proto, precision="fast").report.replacements


@pytest.mark.parametrize("runner", [run_kernel, run_body])
@pytest.mark.parametrize("nan_to_zero", [0, 1])
def test_masked_keys_and_rows(runner, nan_to_zero):
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 1, 3, 8), np.float32)
    lowest = np.finfo(np.float32).min
    mask = np.float32([[-np.inf, 0, lowest], [lowest] * 3, [-np.inf] * 3])
    ((((one, uniform, none),),),) = runner("Attention", q, k, v, mask, nan_to_zero=nan_to_zero)
    np.testing.assert_allclose([one, uniform], [v[0, 0, 1], v[0, 0].mean(0)], atol=1e-6)
    np.testing.assert_array_equal(none, 0 if nan_to_zero else np.nan)
