"""Linear layers and dot products: what is absorbed, what is left, and when weights go to 16 bits."""

import numpy as np
import onnx_ir as ir
import pytest
from converting import checked, convert, model, random_feed

from onnxnorm.ops.bodies import inline
from onnxnorm.ops.formats import INT15, PANELS


def layer(body, inputs="", outputs="", x="B,6,8", y="B,6,6", opset=20, **constants):
    text = f"(float[{x}] x{inputs}) => (float[{y}] y{outputs}) {{ {body} }}"
    return model(text, opset, **({"w": (8, 6), "b": (6,)} | constants))


@pytest.mark.parametrize(
    ("body", "constants"),
    [
        ("y = MatMul(x, w)", {}),
        ("p = MatMul(x, w)  y = Add(b, p)", {}),
        ("p = MatMul(x, w)  y = Sub(p, b)", {"b": (1, 1, 6)}),
        ("p = MatMul(x, w)  y = Add(p, b)", {"b": 2.0}),
        ("t = Transpose(w)  y = MatMul(x, t)", {"w": (6, 8)}),
        ("t = Transpose<perm=[0,1]>(w)  y = MatMul(x, t)", {}),
        (
            "p = MatMul(x, w)  q = Add(p, b)  r = Mul(q, c)  s = Div(r, k)  y = Add(s, c)",
            {"c": (6,), "k": 3.0},
        ),
        (
            "f = Reshape(x, rows)  p = Gemm(f, w, b)  y = Reshape(p, back)",
            {"rows": [-1, 8], "back": [-1, 6, 6]},
        ),
        ("p = MatMul(x, w)  y = com.microsoft.BiasGelu(p, b)", {}),
        ("p = MatMul(x, w)  y = com.microsoft.FastGelu(p, b)", {}),
        ("y = com.microsoft.FusedMatMul<alpha=0.5>(x, w)", {}),
    ],
)
def test_becomes_one_node(body, constants):
    assert checked(layer(body, **constants)).ops == "XWPlusB"


@pytest.mark.parametrize(
    ("body", "activation"),
    [
        ("y = Relu(p)", "relu"),
        ("y = Max(zero, p)", "relu"),
        ("y = Clip(p, zero)", "relu"),
        ("y = Gelu(p)", "gelu"),
        ('y = Gelu<approximate="tanh">(p)', "gelu_tanh"),
        ("h = Mul(p, half)  a = Div(p, root)  e = Erf(a)  o = Add(one, e)  y = Mul(h, o)", "gelu"),
        ("a = Div(p, root)  e = Erf(a)  h = Mul(e, half)  o = Add(h, half)  y = Mul(o, p)", "gelu"),
        ("s = Sigmoid(p)  y = Mul(s, p)", "silu"),
        ("h = Mul(p, half)  a = Div(p, near)  e = Erf(a)  o = Add(one, e)  y = Mul(h, o)", None),
        ("a = Mul(p, near)  s = Sigmoid(a)  y = Mul(s, p)", None),
        ("s = Sigmoid(p)  a = Mul(s, p)  y = Add(a, s)", None),
        ("a = Relu(p)  y = Add(a, p)", None),
        ("y = Max(one, p)", None),
        ('y = Clip(p, "", zero)', None),
        ("y = Clip(p, zero, one)", None),
    ],
)
def test_activations(body, activation):
    converted = checked(
        layer(f"p = MatMul(x, w)  {body}", zero=0.0, half=0.5, one=1.0, root=2**0.5, near=1.414)
    )
    assert converted.attributes("XWPlusB").get("activation") == activation
    assert (converted.ops == "XWPlusB") == bool(activation)


@pytest.mark.parametrize(
    ("body", "changes", "ops"),
    [
        ("y = Add(p, b)", {"b": (6, 1)}, "XWPlusB Add"),
        ("y = Add(p, b)", {"b": (1, 1, 1, 6), "y": "1,B,6,6"}, "XWPlusB Add"),
        ("y = Sub(b, p)", {}, "XWPlusB Sub"),
        ("y = Div(b, p)", {"b": np.zeros(6, "f")}, "XWPlusB Div"),
        ("y = Mul(p, b)", {"b": (6, 1)}, "XWPlusB Mul"),
        ("y = Mul(p, b)", {"b": 1e30}, "XWPlusB Mul"),
        ("y = Add(p, p)", {}, "XWPlusB Add"),
        ("y = Add(p, b)", {"outputs": ", float[B,6,6] p"}, "XWPlusB Add"),
        ("r = Relu(p)  y = Add(r, b)", {}, "XWPlusB Add"),
        ("r = Relu(p)  y = Mul(r, b)", {}, "XWPlusB Mul"),
        ("y = Add(p, r)", {"inputs": ", float[B,6,6] r"}, "XWPlusB"),
        ("y = Add(p, r)", {"inputs": ", float[6] r"}, "XWPlusB"),
        ("y = Add(p, r)", {"inputs": ", float[A,6,6] r"}, "XWPlusB Add"),
        ("y = Add(p, r)", {"inputs": ", float[?,6,6] r", "x": "?,6,8", "y": "?,6,6"}, "XWPlusB"),
        ("a = Add(p, r)  y = Relu(a)", {"inputs": ", float[B,6,6] r"}, "XWPlusB Relu"),
        ("q = MatMul(x, v)  y = Add(p, q)", {"v": (8, 6)}, "XWPlusB XWPlusB"),
    ],
    ids=str,
)
def test_what_follows_is_absorbed_only_where_that_is_proved(body, changes, ops):
    proto = layer(f"p = MatMul(x, w)  {body}", **changes)
    assert checked(proto, random_feed(proto, A=1)).ops == ops


def test_a_residual_goes_to_the_product_rather_than_the_norm():
    body = "p = MatMul(x, w)  a = Add(x, p)  y = LayerNormalization(a, b)"
    product, norm = checked(layer(body, x="B,6,6", w=(6, 6))).proto.graph.node
    assert (product.input[3], len(norm.input)) == ("x", 2)


def test_reshapes_that_do_not_restore_the_rows_stay():
    body = "f = Reshape(x, rows)  p = MatMul(f, w)  y = Reshape(p, back)"
    proto = layer(body, x="2,3,8", y="3,2,6", rows=[6, 8], back=[3, 2, 6])
    assert checked(proto).ops == "Reshape XWPlusB Reshape"


@pytest.mark.parametrize(
    ("changes", "ops"),
    [
        ({"k": 0.25}, "XWPlusB Reshape Transpose"),
        ({"k": (6, 1)}, "XWPlusB Reshape Transpose Mul"),
        ({"k": 0.25, "outputs": ", float[B,6,2,3] r"}, "XWPlusB Reshape Transpose Mul"),
    ],
)
def test_attentions_query_scaling(changes, ops):
    body = """p = MatMul(x, w)  q = Add(p, b)
        r = Reshape(q, heads)  t = Transpose<perm=[0,2,1,3]>(r)  y = Mul(t, k)"""
    converted = checked(layer(body, y="B,2,6,3", heads=[0, 0, 2, 3], **changes))
    assert converted.ops == ops
    # A value that holds other numbers now must not keep its name.
    assert ("r" in converted.proto.graph.node[1].output) == ops.endswith("Mul")


@pytest.mark.parametrize("trans_a", [0, 1])
@pytest.mark.parametrize("trans_b", [0, 1])
@pytest.mark.parametrize(
    ("alpha", "beta", "c"), [(1, 1, (6,)), (0.5, -2, (1, 6)), (3, 0, (6, 1)), (2, 1, (6, 6))]
)
def test_gemm(trans_a, trans_b, alpha, beta, c):
    body = f"y = Gemm<transA={trans_a}, transB={trans_b}, alpha={alpha:.1f}, beta={beta:.1f}>(x, w, b)"
    proto = layer(body, x="8,6" if trans_a else "6,8", y="6,6", w=(6, 8) if trans_b else (8, 6), b=c)
    assert checked(proto).ops == "Transpose " * trans_a + "XWPlusB"


@pytest.mark.parametrize(
    ("body", "changes", "reason"),
    [
        ("y = Gemm(x, w, b)", {"x": "6,8", "y": "6,6", "b": (6, 1)}, "C is neither"),
        ("y = MatMul(x, w)", {"w": (8,), "y": "B,6"}, "rank 1"),
        ("y = MatMul(x, w)", {"w": (3, 8, 6)}, "rank 3"),
        ("y = MatMul(x, w)", {"w": (8, 1), "y": "B,6,1"}, "only pad"),
        ("y = MatMul(x, w)", {"inputs": ", float[8,6] w"}, "override"),
        ("d = DequantizeLinear(w, k)  y = MatMul(x, d)", {"w": np.ones((8, 6), "i1"), "k": 0.5}, "quantised"),
        (
            "a = QuantizeLinear(x, k)  d = DequantizeLinear(a, k)  p = MatMul(d, w)"
            "  q = QuantizeLinear(p, k)  y = DequantizeLinear(q, k)",
            {"k": 0.5},
            "QDQ",
        ),
    ],
    ids=str,
)
def test_is_left_with_its_reason(body, changes, reason):
    converted = checked(layer(body, **changes))
    assert not converted.report.replacements
    assert reason in converted.reasons


def test_a_vector_as_input():
    assert checked(layer("p = MatMul(x, w)  y = Add(p, b)", x="8", y="6")).ops == "XWPlusB"
    assert checked(layer("p = MatMul(x, w)  y = Add(p, b)", x="8", y="1,6", b=(1, 6))).ops == "XWPlusB Add"


def test_shared_weights_are_stored_once_for_each_layout():
    body = "a = MatMul(x, w)  b = MatMul(a, w)  t = Transpose(w)  y = MatMul(b, t)"
    converted = checked(model(f"(float[2,8] x) => (float[2,8] y) {{ {body} }}", w=(8, 8)))
    assert converted.ops == "XWPlusB XWPlusB XWPlusB"
    assert [tensor.name for tensor in converted.proto.graph.initializer] == ["w.packed", "w.packed_1"]


def wide(weights):
    depth, columns = weights.shape
    body = "p = MatMul(x, w)  q = Add(p, b)  y = Relu(q)"
    return layer(body, x=f"B,{depth}", y=f"B,{columns}", w=weights.astype("f"), b=(columns,))


WEIGHTS = np.random.default_rng(0).standard_normal((301, 70))


def test_fast_stores_16_bits_also_when_converting_again():
    direct = checked(wide(WEIGHTS), precision="fast", tolerance=1e-3)
    assert direct.attributes("XWPlusB")["weights_format"] == INT15.number
    assert [replacement.precision for replacement in direct.report.replacements] == ["fast"]
    assert convert(direct.proto, precision="fast").proto == direct.proto

    again = checked(convert(wide(WEIGHTS)).proto, precision="fast", tolerance=1e-3)
    assert again.proto.graph.node == direct.proto.graph.node
    assert again.proto.graph.initializer == direct.proto.graph.initializer


@pytest.mark.parametrize(
    ("weights", "reason"),
    [
        (WEIGHTS[:20], "would not pay"),
        (WEIGHTS[:, :10], "would not pay"),
        (np.where(WEIGHTS > 3, np.inf, WEIGHTS), "not all finite"),
        (WEIGHTS * 1e31, "magnitude"),
        (WEIGHTS * 1e-32, "magnitude"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_fast_keeps_float32_and_says_why(weights, reason):
    converted = convert(wide(weights), precision="fast")
    assert converted.attributes("XWPlusB")["weights_format"] == PANELS.number
    assert reason in converted.reasons


@pytest.mark.parametrize("weight", [0, 1e-9, 1e-3, 0.05])
def test_fast_is_not_ruined_by_a_feature_that_a_layer_barely_uses(weight):
    """Nor if a layer beside it, which might share its rounding of x, needs that feature."""
    w = WEIGHTS.astype("f")
    text = "(float[B,301] x) => (float[B,70] y, float[B,70] z) { z = MatMul(x, v)  y = MatMul(x, w) }"
    proto = model(text, v=w, w=w * np.float32([weight, *[1] * 300])[:, None])
    feed = random_feed(proto)
    feed["x"][:, 0] = 1e6
    converted = checked(proto, feed, precision="fast", tolerance=1e-3)
    assert [each.precision for each in converted.report.replacements] == ["fast"] * 2


def test_fast_layers_round_the_input_that_they_share_once():
    text = """(float[B,T,301] x) => (float[B,T,70] y) {
        r = Relu(x)  q = MatMul(r, w)  k = MatMul(r, v)  g = Relu(k)  other = MatMul(x, v)
        y = Sum(q, g, other)
    }"""
    converted = checked(model(text, w=(301, 70), v=(301, 70)), precision="fast", tolerance=1e-3)
    assert converted.ops == "Relu RoundRows XWPlusB XWPlusB XWPlusB Sum"
    assert [len(node.input) for node in converted.proto.graph.node[2:5]] == [7, 7, 6]
    restored = ir.from_proto(converted.proto)
    inline(restored)
    assert [node.op_type for node in restored.graph] == ["Relu", "MatMul", "MatMul", "Relu", "MatMul", "Sum"]
    assert len(restored.graph.initializers) == 2


@pytest.mark.parametrize(
    ("other", "outputs", "ops"),
    [
        ("B,6,8", "", "ReduceDot"),
        ("A,6,8", "", "Mul ReduceSum"),
        ("B,6,8", ", float[B,6,8] p", "Mul ReduceSum"),
    ],
)
@pytest.mark.parametrize(("keep", "y"), [(0, "B,8"), (1, "B,1,8")])
def test_reduce_dot(other, outputs, ops, keep, y):
    body = f"p = Mul(x, z)  y = ReduceSum<keepdims={keep}>(p, axes)"
    proto = layer(body, f", float[{other}] z", outputs, y=y, axes=[-2])
    assert checked(proto, random_feed(proto, A=1)).ops == ops
