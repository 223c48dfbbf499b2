"""What a file declares is a hint: results hold where names lie, and where traced shapes are stale."""

import itertools

import numpy as np
import onnx_ir as ir
import pytest
from converting import checked, model, random_feed

RMS = "q = Mul({0}, {0})  v = ReduceMean(q, axes)  e = Add(v, eps)  r = Sqrt(e)  {1} = Div({0}, r)"
NORM = "m = ReduceMean(s, axes)  d = Sub(s, m)  " + RMS.format("d", "n")


def normal(**shapes):
    random = np.random.default_rng(0)
    return {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}


@pytest.mark.parametrize(
    ("body", "ops"),
    [
        ("p = MatMul(x, w)  a = Relu(p)  y = Add(a, z)", "XWPlusB"),
        ("s = Add(x, z)  y = LayerNormalization(s, g)", "LayerNorm"),
        ("s = Add(x, z)  n = LayerNormalization(s, g)  y = Mul(s, n)", "LayerNorm Mul"),
        ("s = Add(x, x)  n = LayerNormalization(s, g)  a = Mul(n, z)  y = Sub(s, a)", "LayerNorm Mul Sub"),
        ("n = LayerNormalization(x, g)  a = Mul(n, z)  y = Add(a, z)", "LayerNorm Mul Add"),
        (f"s = Add(x, z)  {NORM}  y = Add(n, z)", "LayerNorm"),
        ("p = Mul(x, z)  y = ReduceSum(p, axes)", "ReduceDot"),
    ],
)
def test_sizes_of_one_name_broadcast_where_the_original_does(body, ops):
    text = f"(float[B,T,6] x, float[B,T,6] z) => (float[?,?,?] y) {{ {body} }}"
    shapes = itertools.product([(3, 5, 6), (1, 5, 6), (3, 1, 6), (1, 1, 6)], repeat=2)
    feeds = [normal(x=x, z=z) for x, z in shapes]
    assert checked(model(text, w=(6, 6), g=(6,), axes=[1], eps=0.1), *feeds).ops == ops


def test_attention_broadcasts_every_operand():
    text = """(float[B,H,S,4] q, float[B,H,T,4] k, float[B,H,T,4] v, float[B,H,S,T] m) => (float[?,?,?,4] y) {
        t = Transpose<perm=[0,1,3,2]>(k)  p = MatMul(q, t)  s = Add(p, m)  w = Softmax(s)  y = MatMul(w, v)
    }"""
    whole = {"q": [2, 3, 5, 4], "k": [2, 3, 7, 4], "v": [2, 3, 7, 4], "m": [2, 3, 5, 7]}
    shrunk = [(name, axis) for name in whole for axis in range({"v": 2, "m": 4}.get(name, 3))]
    feeds = [
        normal(
            **{
                name: [1 if (name, axis) in ones else n for axis, n in enumerate(shape)]
                for name, shape in whole.items()
            }
        )
        for ones in itertools.combinations(shrunk, 2)
        if set(ones) != {("k", 2), ("m", 3)}
    ]
    assert checked(model(text), *feeds).ops == "Attention"


def test_a_reshape_to_another_inputs_batch_stays():
    text = """(float[B,T,6] x, float[B,T] z) => (float[?,?,6] y) {
        f = Reshape(x, flat)  h = MatMul(f, w)  b = Shape<end=1>(z)  s = Concat<axis=0>(b, flat)
        y = Reshape(h, s)
    }"""
    assert checked(model(text, w=(6, 6), flat=[-1, 6]), normal(x=(6, 5, 6), z=(2, 5))).counts["Reshape"] == 2


def test_a_sum_over_another_inputs_length_is_no_mean():
    text = """(float[B,T] x, float[B,T] z) => (float[?,?] y) {
        l = Shape<start=1>(z)  n = Cast<to=1>(l)  q = Mul(x, x)  u = ReduceSum(q, axes)  v = Div(u, n)
        r = Sqrt(v)  y = Div(x, r)
    }"""
    assert "LayerNorm" not in checked(model(text, axes=[1]), normal(x=(2, 8), z=(2, 5))).ops


def test_a_name_that_two_inputs_share_is_not_written():
    """onnxruntime would give both towers the same buffers."""
    tower = """{0}s = Shape({0})  {0}0 = Reshape({0}, {0}s)  {0}1 = MatMul({0}0, w)
        {0}2 = LayerNormalization({0}1, g)  {0}3 = MatMul({0}2, w)
        {0}4 = LayerNormalization({0}3, g)  {0}y = ReduceMean({0}4, axes)"""
    text = f"""(float[P,T,6] p, float[Q,T,6] q) => (float[?,1,6] y) {{
        {tower.format("p")}  {tower.format("q")}  y = Mul(py, qy)
    }}"""
    feeds = (normal(p=(2, a, 6), q=(2, b, 6)) for a, b in ((5, 9), (9, 5)))
    converted = checked(model(text, w=(6, 6), g=(6,), axes=[1]), *feeds).proto
    assert {dim.dim_param for it in converted.graph.value_info for dim in it.type.tensor_type.shape.dim} == {
        "",
        "P",
        "Q",
    }


@pytest.mark.parametrize(
    ("body", "constants", "ops"),
    [
        (f"{NORM}  y = Identity(n)", {"axes": [-2]}, "LayerNorm"),
        (f"{NORM}  y = Mul(n, g)", {"axes": [-1]}, "LayerNorm"),
        (f"{NORM}  y = Mul(n, g)", {"axes": [-2]}, "LayerNorm"),
        (f"{NORM}  y = Mul(n, c)", {"axes": [-1], "c": 2.0}, "LayerNorm"),
        (f"{NORM}  y = Mul(n, c)", {"axes": [-1], "c": (1, 1, 6)}, "LayerNorm Mul"),
        (f"{NORM}  y = Identity(n)", {"axes": [1]}, None),
        ("y = LayerNormalization(s, g)", {}, "LayerNorm"),
        ("p = MatMul(s, w)  a = Add(p, g)  y = Relu(a)", {}, "XWPlusB"),
        ("p = MatMul(s, w)  y = Add(p, c)", {"c": (1, 1, 6)}, "XWPlusB Add"),
    ],
)
def test_a_declared_rank_may_be_wrong(body, constants, ops):
    text = f"(float[A,4,T,6] x) => (float[?,?,?] y) <float[4,5,6] s> {{ s = Squeeze(x)  {body} }}"
    feeds = (normal(x=(a, 4, t, 6)) for a, t in ((1, 5), (1, 1), (2, 5)))
    converted = checked(model(text, w=(6, 6), g=(6,), eps=0.1, **constants), *feeds)
    assert converted.ops == f"Squeeze {ops}" if ops else not converted.report.replacements


def test_a_traced_shape_on_an_output_shapes_no_body():
    text = f"(float[B,T] x) => (float[?,?] n, float[1,7] s) {{ s = Relu(x)  {NORM} }}"
    proto = model(text, axes=[-1], eps=0.1)
    converted = checked(proto, random_feed(proto, T=9))
    assert converted.counts["LayerNorm"] == 1
    assert ir.from_proto(converted.proto).graph.outputs[1].shape == (None, None)


def test_traced_shapes_inside_give_way_to_what_is_proved():
    text = "(float[B,6] x) => (float[B,6] y) <float[1,6] r> { r = Neg(x)  a = Abs(r)  y = MatMul(a, w) }"
    graph = ir.from_proto(checked(model(text, w=(6, 6))).proto).graph
    assert graph[0].outputs[0].shape == ("B", 6)
