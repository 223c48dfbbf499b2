"""Layers on one input, gates and rotary embedding, each beside what only resembles it."""

import numpy as np
import onnx
import pytest
from converting import checked, convert, model, random_feed

SILU = "s = Sigmoid({0})  a = Mul({0}, s)"
WEIGHTS = {
    "u": (64, 64),
    "v": (64, 64),
    "w": (64, 80),
    "odd": (64, 70),
    "both": (64, 128),
    "b": (64,),
    "c": (128,),
}
BOUNDS = {"first": [0], "middle": [64], "end": [2**31], "last": [-1], "k": 0.3}


def layers(body, outputs="y", **constants):
    results = ", ".join(f"float[?,?,?] {name}" for name in outputs.split())
    return model(f"(float[B,T,64] x) => ({results}) {{ {body} }}", **WEIGHTS | BOUNDS | constants)


@pytest.mark.parametrize(
    ("body", "outputs", "ops", "count"),
    [
        (
            "p = MatMul(x, u)  y = Add(p, b)  q = MatMul(x, v)  z = Mul(q, k)  t = MatMul(x, w)",
            "y z t",
            "XWPlusB",
            3,
        ),
        ("y = MatMul(x, u)  z = MatMul(x, odd)", "y z", "XWPlusB XWPlusB", 2),
        ("y = MatMul(x, u)  p = MatMul(x, v)  z = Relu(p)", "y z", "XWPlusB XWPlusB", 2),
        (f"g = MatMul(x, u)  {SILU.format('g')}  f = MatMul(x, v)  y = Mul(a, f)", "y", "XWPlusB", 2),
        ("p = MatMul(x, v)  f = Add(p, b)  g = MatMul(x, u)  a = Relu(g)  y = Mul(f, a)", "y", "XWPlusB", 2),
        ("f = MatMul(x, v)  g = MatMul(x, u)  a = Relu(g)  y = Mul(f, a)", "y f", "XWPlusB XWPlusB Mul", 2),
        ("p = MatMul(x, both)  y, z = Split<axis=-1, num_outputs=2>(p)", "y z", "XWPlusB", 1),
        ("p = MatMul(x, both)  y, z = Split<axis=0, num_outputs=2>(p)", "y z", "XWPlusB Split", 1),
        (
            f"p = MatMul(x, both)  g, f = Split<axis=2, num_outputs=2>(p)  {SILU.format('g')}  y = Mul(a, f)",
            *("y", "XWPlusB", 1),
        ),
        (
            """p = MatMul(x, both)  q = Add(p, c)  f = Slice(q, first, middle, last)
            g = Slice(q, middle, end, last)  a = Relu(g)  y = Mul(f, a)""",
            *("y", "XWPlusB", 1),
        ),
    ],
)
def test_layers_on_one_input(body, outputs, ops, count):
    proto = layers(body, outputs)
    converted = checked(
        proto, random_feed(proto), random_feed(proto, B=2, T=1), random_feed(proto, B=4, T=50)
    )
    assert (converted.ops, converted.report.counts["linear"]) == (ops, count)
    for source in (proto, converted.proto):
        fast = checked(source, precision="fast", tolerance=1e-3)
        assert fast.ops.replace("RoundRows ", "") == ops


def test_joined_weights_that_are_used_again_are_stored_once():
    proto = layers(
        "p = MatMul(x, u)  q = MatMul(x, v)  h = Max(p, q)  y = MatMul(h, u)  z = MatMul(h, v)", "y z"
    )
    converted = checked(proto)
    first, _, second = converted.proto.graph.node
    assert first.input[1] == second.input[1]


def test_joined_weights_stay_exact_in_16_bits():
    halves = np.random.default_rng(0).standard_normal((2, 64, 64)).astype("e").astype("f")
    converted = checked(
        layers("y = MatMul(x, u)  q = MatMul(x, v)  z = Mul(q, k)", "y z", u=halves[0], v=halves[1])
    )
    assert converted.attributes("XWPlusB")["weights_format"] == 4


def test_a_node_with_newer_attributes_states_its_revision():
    converted = convert(layers("y = MatMul(x, u)  z = MatMul(x, v)", "y z"))
    assert converted.attributes("XWPlusB")["revision"] == 2
    onnx.checker.check_model(converted.proto, full_check=True)


HALVES = "a = Slice(x, zero, four, last)  b = Slice(x, four, end, last)"
PAIRS = """a = Slice(x, zero, end, last, two)  b = Slice(x, one, end, last, two)  n = Neg(b)
    p = Unsqueeze(n, last)  q = Unsqueeze(a, last)  j = Concat<axis=-1>(p, q)  t = Reshape(j, whole)"""


@pytest.mark.parametrize(
    ("turned", "interleaved"),
    [
        (f"{HALVES}  n = Neg(b)  t = Concat<axis=-1>(n, a)", 0),
        ("a, b = Split<axis=3, num_outputs=2>(x)  n = Neg(b)  t = Concat<axis=3>(n, a)", 0),
        (PAIRS, 1),
        (f"{HALVES}  n = Neg(a)  t = Concat<axis=-1>(b, n)", None),
        (f"{HALVES}  t = Concat<axis=-1>(b, a)", None),
    ],
)
def test_rotary(turned, interleaved):
    text = f"""(float[B,T,3,8] rows, float[C,1,T,8] cos, float[T,8] sin) => (float[?,?,?,?] y) {{
        x = Transpose<perm=[0,2,1,3]>(rows)  {turned}  c = Mul(cos, x)  s = Mul(t, sin)  y = Add(s, c)
    }}"""
    proto = model(text, zero=[0], one=[1], two=[2], four=[4], end=[8], last=[-1], whole=[0, 0, 0, 8])
    feed = random_feed(proto, T=5)
    converted = checked(proto, feed, feed | {"rows": feed["rows"][:1]})
    if interleaved is None:
        assert not converted.report.replacements
    else:
        assert (
            converted.ops == "Rotary" and converted.attributes("Rotary").get("interleaved", 0) == interleaved
        )


def test_quick_gelu():
    body = "p = MatMul(x, u)  q = Mul(p, k)  s = Sigmoid(q)  y = Mul(p, s)"
    assert checked(layers(body, k=1.702)).attributes("XWPlusB")["activation"] == "quick_gelu"
    assert checked(layers(body, k=1.7)).ops == "XWPlusB Mul Sigmoid Mul"
    assert checked(layers("p = MatMul(x, u)  y = com.microsoft.QuickGelu(p)")).ops == "XWPlusB"


@pytest.mark.parametrize(
    "unknown",
    [
        "h = com.microsoft.Trilu(x)",
        "h = com.microsoft.DynamicQuantizeMatMul(x, integers, k)",
        "s = SequenceConstruct(x)  h = SequenceAt(s, index)",
        "z = com.microsoft.GatherND(x, rows)  h = Relu(z)",
    ],
)
def test_types_are_known_after_any_operator(unknown):
    body = f"{unknown}  p = MatMul(h, u)  y = LayerNormalization(p, b)"
    constants = {"integers": np.eye(64, dtype=np.uint8), "index": np.int64(0), "rows": np.int64([[1], [0]])}
    counts = checked(layers(body, **constants)).report.counts
    assert counts == {"linear": 1, "layer_norm": 1}
