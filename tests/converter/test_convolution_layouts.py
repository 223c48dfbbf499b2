"""Between our convolutions, tensors have their channels last."""

import numpy as np
import onnx
import pytest
from converting import assert_close, checked, convert, model, random_feed
from harness import open_kernels, open_session

import onnxnorm
from onnxnorm.verification import MismatchError

SAME = "Conv<pads = [1, 1, 1, 1]>"
BLOCKS = f"""a = Conv(x, p)  r = Relu(a)  b = {SAME}(r, w)  s = Add(b, r)  t = Tanh(s)
             half = Constant<value_float = 0.5>()  h = Mul(t, half)  y = {SAME}(h, w)"""
CUT = f"""a = {SAME}(x, w)  l, r = Split<axis = 1, num_outputs = 2>(a)  t = Tanh(r)
          j = Concat<axis = 1>(t, l)  y = {SAME}(j, w)"""


def network(nodes):
    random = np.random.default_rng(0)
    shapes = {"w": (64, 64, 3, 3), "p": (64, 64, 1, 1), "g": (64, 1, 3, 3), "c": (64, 1, 1)}
    used = {name: it for name, it in shapes.items() if f" {name})" in nodes}
    weights = {name: random.standard_normal(shape, "f") / 24 for name, shape in used.items()}
    return model(f"(float[N, 64, H, W] x) => (float[?, ?, ?, ?] y) {{ {nodes} }}", **weights)


def turned(proto):
    outputs = (name for node in proto.graph.node for name in node.output)
    return " ".join(name.partition(".")[0] for name in outputs if name.endswith(".channels_last"))


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        (BLOCKS, "r s t h"),
        (f"a = {SAME}(x, w)  b = {SAME}(a, w)  s = Add(b, x)  y = {SAME}(s, w)", "a"),
        (f"a = {SAME}(x, w)  b = {SAME}(a, w)  y = Concat<axis = 1>(a, b)", ""),
        (f"a = {SAME}(x, w)  t = Tanh(a)  m = Mul(t, c)  y = {SAME}(m, w)", ""),
        (f"a = {SAME}(x, w)  b = {SAME}(a, w)  s = Shape(a)  y = Reshape(b, s)", ""),
        (f"y = {SAME}(x, w)  b = {SAME}(y, w)", ""),
        (CUT, "a l r t j"),
        (CUT.replace("axis = 1", "axis = -1"), "a l r t j"),
        (CUT.replace("(t, l)", "(t, t)"), ""),
    ],
)
def test_a_tensor_turns_only_if_nothing_else_would_notice(nodes, expected):
    proto = network(nodes)
    assert turned(checked(proto, random_feed(proto, N=2, H=9, W=64)).proto) == expected
    assert turned(convert(proto, skip=["layout"]).proto) == ""


def test_a_level_convolution_is_taken_only_where_it_spares_reordering():
    assert convert(network(BLOCKS)).counts["Conv"] == 0
    beside_groups = network(BLOCKS.replace("Tanh(s)", "Conv<group = 64>(s, g)"))
    assert convert(beside_groups).report.counts == {"conv": 2}


def test_joined_pieces_are_reported_with_their_common_border():
    replacements = convert(network(BLOCKS)).report.replacements
    assert [(each.inputs, each.outputs) for each in replacements] == [(("x",), ("y",))] * 3


def test_converting_again_and_restoring(tmp_path):
    proto = network(f"{BLOCKS.replace('y =', 'z =')}  y = LayerNormalization(z, one)")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(20, "f"), "one"))
    feed = random_feed(proto, N=1, H=9, W=20)
    onnx.save(proto, path := tmp_path / "model.onnx")
    assert onnxnorm.convert(path, path, only=["conv"], dims={"W": 20}).verification.verified
    assert onnxnorm.convert(path, path, dims={"W": 20}).counts == {"layer_norm": 1}
    assert turned(onnx.load(path)) == "r s t h"
    assert_close(open_kernels(onnx.load(path)).run(None, feed), open_session(proto).run(None, feed))
    onnxnorm.restore(path, path)
    restored = onnx.load(path)
    assert turned(restored) == "" and "Transpose" not in [node.op_type for node in restored.graph.node]
    assert_close(open_session(restored).run(None, feed), open_session(proto).run(None, feed))


def test_restoring_turns_an_axis_back(tmp_path):
    onnx.save(proto := network(CUT), path := tmp_path / "model.onnx")
    assert onnxnorm.convert(path, path).verification.verified and onnxnorm.restore(path, path)
    feed = random_feed(proto, N=1, H=64, W=64)
    assert_close(open_session(onnx.load(path)).run(None, feed), open_session(proto).run(None, feed))


def test_verification_sees_each_piece_of_a_turned_chain(tmp_path):
    proto = network(f"{BLOCKS.replace('y =', 'z =')}  n = RandomNormalLike(z)  y = Add(n, z)")
    onnx.save(proto, source := tmp_path / "source.onnx")
    dims, path = {"H": 16, "W": 16}, tmp_path / "converted.onnx"
    assert onnxnorm.convert(source, path, dims=dims).verification.scope == "pieces"
    spoilt = onnx.load(path)
    [node] = [node for node in spoilt.graph.node if node.name == "b"]
    node.attribute.extend([onnx.helper.make_attribute("activation", "relu")])
    onnx.save(spoilt, path)
    with pytest.raises(MismatchError, match="'b'"):
        onnxnorm.verify(source, path, dims=dims)
