"""A rewrite keeps what rounding does, where a model relies on it."""

import numpy as np
import pytest
from converting import checked, convert, model

CONSTANTS = {
    "w": (6, 6),
    "g": (6,),
    "axes": [-1],
    "tenth": 0.1,
    "split": 2.0**16 + 1,
    "tiny": 1e-42,
    "huge": 1e37,
    "magic": 1.5 * 2**23,
    "less": 1.5 * 2**23 - 64,
    "scaled": 1.5 * 2**23 * 0.1,
    "some": np.float32([1, 1.5 * 2**23, 2, 3, 1e9, 5]),
    "back": np.float32([2, 1.5 * 2**23, -1, 0, 0, 1]),
}
IDIOMS = [
    "a = Add(h, magic)  y = Sub(a, magic)",
    "a = Add(h, g)  b = Add(a, magic)  y = Sub(b, less)",
    "a = Add(h, magic)  b = Mul(a, tenth)  y = Sub(b, scaled)",
    "a = Add(h, some)  b = Sub(a, back)  y = Min(b, split)",
    "a = Add(h, magic)  b = Sub(a, magic)  y = Relu(b)",
    "c = Mul(h, split)  d = Sub(c, h)  e = Sub(c, d)  y = Relu(e)",
]


@pytest.mark.parametrize("idiom", IDIOMS)
@pytest.mark.parametrize("layer", ["h = MatMul(x, w)", "h = LayerNormalization(x, g)"])
def test_after_a_layer(layer, idiom):
    proto = model(f"(float[B,6] x) => (float[B,6] y) {{ {layer}  {idiom} }}", **CONSTANTS)
    assert len(checked(proto).report.replacements) == 1


@pytest.mark.parametrize("layer", ["h = MatMul(x, w)", "h = LayerNormalization(x, g)"])
def test_a_detour_through_subnormal_numbers_stays(layer):
    text = f"(float[B,6] x) => (float[B,6] y) {{ {layer}  a = Mul(h, tiny)  y = Mul(a, huge) }}"
    assert convert(model(text, **CONSTANTS)).ops.split()[1:] == ["Mul", "Mul"]


def test_inside_a_norm():
    text = """(float[B,6] x) => (float[B,6] y) {
        m = ReduceMean(x, axes)  d = Sub(x, m)  q = Mul(d, d)  v = ReduceMean(q, axes)  s = Sqrt(v)
        a = Add(d, magic)  rounded = Sub(a, magic)  y = Div(rounded, s)
    }"""
    assert not checked(model(text, **CONSTANTS)).report.replacements


def test_biases_that_cancel_only_by_chance_are_merged():
    text = "(float[B,6] x) => (float[B,999] y) { h = MatMul(x, w)  a = Add(h, b)  y = Add(a, c) }"
    assert checked(model(text, w=(6, 999), b=(999,), c=(999,))).ops == "XWPlusB"
