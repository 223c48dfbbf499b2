"""A Resize of an image is replaced where onnxruntime would take its slow way."""

import numpy as np
import onnx
import pytest
from converting import assert_close, checked, model, random_feed
from harness import open_kernels, open_session

import onnxnorm
from onnxnorm.ops.schema import COORDINATES

LINEAR = 'Resize<mode = "linear">'
NEAREST = 'Resize<nearest_mode = "floor", coordinate_transformation_mode = "asymmetric">'
LIKE_Z = """own = Shape<end = 2>(x)  other = Shape<start = 2>(z)  sizes = Concat<axis = 0>(own, other)"""


def network(nodes, opset=18, x="float[N, 19, H, W]", scales=(1, 1, 2, 3), **constants):
    inputs = f"{x} x" + ", float[1, 1, P, Q] z" * ("(z)" in nodes)
    constants |= {"scales": np.array(scales, "f")} if "scales" in nodes else {}
    return model(f"({inputs}) => ({x.partition('[')[0]}[?, ?, ?, ?] y) {{ {nodes} }}", opset, **constants)


@pytest.mark.parametrize("coordinates", COORDINATES)
@pytest.mark.parametrize("mode", ["linear", "nearest"])
def test_any_sizes(mode, coordinates):
    settings = f'mode = "{mode}", nearest_mode = "floor", coordinate_transformation_mode = "{coordinates}"'
    proto = network(f'{LIKE_Z}  y = Resize<{settings}>(x, "", "", sizes)')
    sizes = [(1, 1, 5, 1), (7, 9, 7, 9), (9, 4, 1, 1), (33, 50, 4, 21), (13, 14, 39, 46), (3, 600, 7, 1999)]
    feeds = [random_feed(proto, N=2, **dict(zip("HWPQ", each, strict=True))) for each in sizes]
    may_double = (mode, coordinates) == ("nearest", "asymmetric")
    assert checked(proto, *feeds).ops.endswith("Resize" if may_double else "Resample")


@pytest.mark.parametrize(
    ("opset", "nodes", "constants"),
    [
        (9, 'y = Upsample<mode = "linear">(x, scales)', {}),
        (10, "y = Resize(x, scales)", {}),
        (11, f"y = {LINEAR}(x, none, scales)", {"none": np.zeros(0, "f")}),
        (12, f"y = {LINEAR}(x, none, none, sizes)", {"none": np.zeros(0, "f"), "sizes": [2, 19, 11, 3]}),
        (13, f'y = {NEAREST}(x, "", scales)', {}),
        (19, f'y = {LINEAR}(x, "", "", sizes)', {"sizes": [2, 19, 10, 28]}),
    ],
)
def test_each_opset_and_restoring(tmp_path, opset, nodes, constants):
    proto = network(nodes, opset, "float[2, 19, 5, 7]", **constants)
    feed = random_feed(proto)
    assert checked(proto, feed).ops == "Resample"
    onnx.save(proto, path := tmp_path / "model.onnx")
    assert onnxnorm.convert(path, path).verification.verified and onnxnorm.restore(path, path) == 1
    onnx.checker.check_model(path, full_check=True)
    assert_close(open_session(onnx.load(path)).run(None, feed), open_session(proto).run(None, feed))


@pytest.mark.parametrize("node", [LINEAR, NEAREST])
def test_what_is_not_finite_spreads_as_it_did(node):
    proto = network(f'y = {node}(x, "", scales)')
    feed = random_feed(proto, N=1, H=6, W=5)
    feed["x"][0, :3, -1, -1], feed["x"][0, :3, 2, 1] = [np.inf, np.nan, -np.inf], [np.inf, np.nan, -np.inf]
    assert checked(proto, feed).ops == "Resample"


@pytest.mark.parametrize(
    ("nodes", "options", "reason"),
    [
        ('y = Resize(x, "", scales)', {}, "its mode"),
        ('y = Resize<mode = "cubic">(x, "", scales)', {}, "its mode"),
        ('y = Resize<mode = "linear", antialias = 1>(x, "", scales)', {}, "attributes"),
        ('y = Resize<mode = "linear", axes = [0, 1, 3, 2]>(x, "", scales)', {}, "attributes"),
        (f'y = {LINEAR}(x, "", scales)', {"scales": (1, 1, 1.5, 2)}, "whole numbers"),
        (f'y = {LINEAR}(x, "", scales)', {"scales": (1, 2, 2, 1)}, "samples or channels"),
        (f'sizes = Shape(z)  y = {NEAREST}(x, "", "", sizes)', {}, "samples or channels"),
        (f'y = {LINEAR}(x, "", scales)', {"x": "float[N, 3, H, W]"}, "8 channels"),
        (f'y = {NEAREST}(x, "", scales)', {"x": "uint8[N, 19, H, W]"}, "float32"),
        (f'y = {NEAREST}(x, "", scales)', {"scales": (1, 1, 2, 2)}, "double"),
        (f'y = {LINEAR}(x, "", scales)', {"scales": (1, 1, 1, 1)}, "does not enlarge"),
        (
            f'c = Conv(x, w)  r = Relu(c)  y = {LINEAR}(r, "", scales)',
            {"w": (16, 19, 1, 1)},
            "own convolutions",
        ),
    ],
)
def test_what_is_left(nodes, options, reason):
    converted = checked(network(nodes, **options))
    assert reason in converted.reasons and not converted.report.replacements


def test_a_constant_image_is_left_for_onnxruntime_to_fold():
    proto = network(f't = Neg(table)  r = {LINEAR}(t, "", scales)  y = Add(x, r)', table=(1, 19, 2, 1))
    assert not checked(proto, random_feed(proto, H=4)).report.replacements


def test_between_our_convolutions_it_has_its_channels_last(tmp_path):
    same = "Conv<pads = [1, 1, 1, 1]>"
    nodes = f'a = {same}(x, w)  r = {LINEAR}(a, "", scales)  y = {same}(r, w)'
    proto = network(nodes, x="float[N, 32, H, W]", w=(32, 32, 3, 3))
    converted = checked(proto, feed := random_feed(proto, N=2, H=9, W=14))
    assert converted.attributes("Resample").keys() >= {"x_channels_last", "y_channels_last"}
    onnx.save(proto, path := tmp_path / "model.onnx")
    assert onnxnorm.convert(path, path).verification.verified
    expected = open_kernels(onnx.load(path)).run(None, feed)
    onnxnorm.restore(path, path)
    assert "Transpose" not in [node.op_type for node in onnx.load(path).graph.node]
    assert_close(open_session(onnx.load(path)).run(None, feed), expected)
