"""Convolutions are replaced where that pays, with what surrounds them."""

import numpy as np
import onnx
import pytest
from converting import assert_close, checked, model, random_feed
from harness import open_kernels, open_session, run_kernel

import onnxnorm
from onnxnorm.ops.packing import pack

IMAGE, SIGNAL = "float[N, 32, H, W]", "float[N, 32, L]"
RANDOM = np.random.default_rng(0)
CONSTANTS = {"b": (32,), "gain": (32,), "mean": (32,), "variance": RANDOM.uniform(0.5, 2, 32).astype("f")}
SAME = "Conv<pads = [1, 1, 1, 1]>"


def network(nodes, kind=IMAGE, w=(32, 32, 3, 3), opset=18, **constants):
    result = f"float[{','.join('?' * (kind.count(',') + 1))}]"
    used = {name: it for name, it in CONSTANTS.items() if f" {name}" in nodes}
    return model(
        f"({kind} x) => ({result} y) {{ {nodes} }}",
        opset,
        w=RANDOM.standard_normal(w, "f") / 16,
        **used,
        **constants,
    )


def feeds(proto):
    return [random_feed(proto, N=2, H=9, W=14, L=50), random_feed(proto, N=1, H=23, W=8, L=1500)]


@pytest.mark.parametrize(
    ("nodes", "attributes"),
    [
        (f"y = {SAME}(x, w)", {}),
        (
            f"c = {SAME}(x, w, b)  n = BatchNormalization(c, gain, b, mean, variance)  y = Relu(n)",
            {"activation": "relu"},
        ),
        (f"c = {SAME}(x, w)  s = Add(c, x)  y = Relu(s)", {"activation": "relu", "residual_first": 1}),
        (f"c = {SAME}(x, w)  s = Sigmoid(c)  a = Mul(c, s)  y = Add(x, a)", {"activation": "silu"}),
        (
            f"a = LeakyRelu<alpha = 0.25>(x)  c = {SAME}(a, w)  y = LeakyRelu<alpha = 0.5>(c)",
            {"before": "leaky_relu", "before_slope": 0.25, "activation": "leaky_relu", "slope": 0.5},
        ),
        (f"c = {SAME}(x, w)  k = Constant<value_float = 3.0>()  m = Mul(c, k)  y = Sub(m, k)", {}),
    ],
)
@pytest.mark.parametrize("opset", [12, 18])
def test_what_it_absorbs(nodes, attributes, opset):
    proto = network(nodes, opset=opset)
    converted = checked(proto, *feeds(proto))
    found = converted.attributes("Convolution")
    assert converted.ops == "Convolution" and converted.report.counts == {"conv": 1}
    assert {
        name: it for name, it in found.items() if isinstance(it, str | float) or name == "residual_first"
    } == attributes


@pytest.mark.parametrize(
    ("node", "kind", "w"),
    [
        ('Conv<auto_pad = "SAME_UPPER">', IMAGE, (40, 32, 4, 5)),
        ('Conv<auto_pad = "SAME_LOWER">', SIGNAL, (40, 32, 4)),
        ('Conv<auto_pad = "VALID">', IMAGE, (40, 32, 3, 3)),
        ("Conv<dilations = [2, 2], pads = [0, 1, 2, 3]>", IMAGE, (24, 32, 3, 3)),
        ("Conv<strides = [2, 2], pads = [1, 1, 0, 1]>", IMAGE, (40, 32, 3, 3)),
        ("ConvTranspose<strides = [2, 2], pads = [1, 1, 1, 1]>", IMAGE, (32, 24, 4, 4)),
        ("Conv<dilations = [5], pads = [15, 15]>", SIGNAL, (33, 32, 7)),
        ("ConvTranspose<strides = [4], pads = [2, 2]>", SIGNAL, (32, 20, 8)),
        ("ConvTranspose<strides = [3], output_padding = [2]>", SIGNAL, (32, 20, 10)),
    ],
)
def test_geometry_and_restoring(tmp_path, node, kind, w):
    proto = network(f"y = {node}(x, w)", kind, w)
    assert checked(proto, *feeds(proto)).ops == "Convolution"
    onnx.save(proto, path := tmp_path / "model.onnx")
    assert onnxnorm.convert(path, path).verification.verified and onnxnorm.restore(path, path) == 1
    restored = onnx.load(path).graph
    assert [each.op_type for each in restored.node] == [node.partition("<")[0]]
    np.testing.assert_array_equal(
        *(onnx.numpy_helper.to_array(it.initializer[0]) for it in (restored, proto.graph))
    )


@pytest.mark.parametrize(
    ("node", "kind", "w", "reason"),
    [
        ("Conv<group = 32>", IMAGE, (32, 1, 3, 3), "groups"),
        ("Conv", IMAGE, (32, 32, 1, 1), "without Winograd"),
        ("Conv<strides = [3, 3]>", IMAGE, (32, 32, 3, 3), "without Winograd"),
        ("Conv<dilations = [2, 3], pads = [3, 3, 3, 3]>", IMAGE, (32, 32, 3, 3), "dilation"),
        ("Conv", IMAGE, (4, 32, 3, 3), "few channels"),
        ("Conv", "float[N, 32, 8, 8]", (32, 32, 3, 3), "few pixels"),
        ("ConvTranspose<dilations = [2, 2]>", IMAGE, (32, 32, 2, 2), "transposed"),
        ("Conv", "float[N, 32, D, H, W]", (32, 32, 3, 3, 3), "3 dimensions"),
    ],
)
def test_what_is_left(node, kind, w, reason):
    assert reason in checked(network(f"y = {node}(x, w)", kind, w)).reasons


@pytest.mark.parametrize(
    ("nodes", "ops"),
    [
        (
            f"c = {SAME}(x, w)  r = Relu(c)  y = BatchNormalization(r, gain, b, mean, variance)",
            "Convolution BatchNormalization",
        ),
        (f"a = Relu(x)  c = {SAME}(a, w)  y = Mul(c, a)", "Relu Convolution Mul"),
        (f"c = {SAME}(x, w)  r = Relu(c)  s = Add(r, x)  y = Relu(s)", "Convolution Relu"),
        (f"c = {SAME}(x, w)  g = GlobalAveragePool(x)  y = Add(c, g)", "Convolution GlobalAveragePool Add"),
    ],
)
def test_near_misses(nodes, ops):
    proto = network(nodes)
    assert checked(proto, *feeds(proto)).ops == ops


def test_threads_change_no_bit_and_a_nan_stays_in_its_tiles():
    proto = network(f"y = {SAME}(x, w)", w=(200, 32, 3, 3))
    converted = checked(proto).proto
    for side in (14, 40, 150):
        x = random_feed(proto, N=1, H=side, W=side)["x"]
        x[0, 3, 5, 5] = np.nan
        one, two = (open_kernels(converted, threads=threads).run(None, {"x": x})[0] for threads in (1, 2))
        np.testing.assert_array_equal(one, two)
        assert np.isnan(one[..., 4:7, 4:7]).all() and np.isnan(one).sum() <= 200 * 16
        assert_close([one[..., 8:]], [open_session(proto).run(None, {"x": x})[0][..., 8:]])


@pytest.mark.parametrize(
    ("shape", "attributes", "message"),
    [
        ((1, 3, 5, 5), {}, "make W's K = 18"),
        ((1, 2, 5), {}, "expected rank 4"),
        ((1, 2, 2, 5), {}, "leaves an output"),
        ((1, 2, 5, 5), {"kernel_shape": [3, 3, 1]}, "one or two sizes"),
        ((1, 2, 5, 5), {"kernel_shape": [-3, -3]}, "numbers from 1"),
        ((1, 2, 5, 5), {"strides": [0, 1]}, "strides is .0, 1., expected 2 numbers from 1"),
        ((1, 2, 5, 5), {"pads": [1, 1]}, "expected 4 numbers from 0"),
        ((1, 2, 5, 5), {"transposed": 1, "dilations": [1, 2]}, "expected 1 where transposed"),
    ],
)
def test_faulty_nodes(shape, attributes, message):
    given = {"kernel_shape": [3, 3], "weights_format": 2, "weights_shape": [18, 4]} | attributes
    with pytest.raises(Exception, match=message):
        run_kernel("Convolution", np.ones(shape, "f"), pack(np.ones((18, 4), "f")), **given)


@pytest.mark.parametrize(
    ("node", "w"),
    [(SAME, (128, 128, 3, 3)), ("Conv", (128, 128, 1, 1)), ("Conv<strides = [2, 2]>", (128, 128, 3, 3))],
)
def test_fast_multiplies_in_16_bits_and_takes_direct_sums_too(node, w):
    proto = network(f"y = {node}(x, w)", "float[N, 128, H, W]", w)
    feed = random_feed(proto, N=1, H=20, W=17)
    converted = checked(proto, feed, precision="fast", tolerance=1e-3)
    (found,), (wanted,) = (
        session.run(None, feed) for session in (open_kernels(converted.proto), open_session(proto))
    )
    assert converted.ops == "Convolution" and np.linalg.norm(found - wanted) > 1e-5 * np.linalg.norm(wanted)


@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER", "VALID"])
@pytest.mark.parametrize("window", [1, 3])
def test_a_stride_makes_automatic_pads_depend_on_the_size(mode, window):
    nodes = f'y = Conv<strides = [2, 2], auto_pad = "{mode}">(x, w)'
    proto = network(nodes, "float[N, 128, H, W]", (128, 128, window, window))
    even, odd = (random_feed(proto, N=1, H=size, W=size) for size in (20, 17))
    converted = checked(proto, even, odd, precision="fast", tolerance=1e-3)
    if mode == "VALID":
        assert converted.ops == "Convolution"
    else:
        assert "depend on the size" in converted.reasons


@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize(("window", "stride"), [(1, 2), (3, 2), (4, 3)])
def test_fixed_sizes_settle_automatic_pads(mode, window, stride):
    nodes = f'y = Conv<strides = [{stride}, {stride}], auto_pad = "{mode}">(x, w)'
    proto = network(nodes, "float[N, 128, 40, 41]", (128, 128, window, window))
    assert checked(proto, random_feed(proto, N=1), precision="fast", tolerance=1e-3).ops == "Convolution"


def test_a_convolution_that_16_bits_would_spoil_keeps_32(tmp_path):
    """The first reads a large offset that its filters cancel."""
    w, v = RANDOM.standard_normal((2, 128, 128, 3, 3), "f") / 34
    text = """(float[1, 128, 24, 24] x) => (float[1, 128, 20, 20] y) {
        raised = Add(x, offset)  a = Conv(raised, w)  y = Conv(a, v) }"""
    onnx.save(
        model(text, w=w - w.mean(axis=1, keepdims=True), v=v, offset=30.0), path := tmp_path / "model.onnx"
    )
    report = onnxnorm.convert(path, path, "fast")
    assert [each.precision for each in report.replacements] == [
        "full",
        "fast",
    ] and report.verification.verified


def vocoder(snake, alpha=(1, 32, 1), steepness=1.0):
    numbers = {"alpha": RANDOM.uniform(0.1, 9, alpha), "beta": RANDOM.uniform(0.1, 1, alpha) * steepness}
    nodes = f"{snake}  y = Conv<pads = [3, 3]>(h, w)"
    used = {name: it.astype("f") for name, it in numbers.items() if name in snake}
    return network(nodes, SIGNAL, (32, 32, 7), **used, **({"two": 2.0} if "two" in snake else {}))


SINE = "u = Mul(alpha, x)  s = Sin(u)"
SNAKE = f"{SINE}  q = Pow(s, two)  g = Mul(beta, q)  h = Add(x, g)"


@pytest.mark.parametrize("alpha", [(1, 32, 1), (32, 1), (1,)])
@pytest.mark.parametrize(
    "snake",
    [
        SNAKE,
        f"{SINE}  q = Mul(s, s)  g = Div(q, alpha)  h = Add(g, x)",
        f"{SINE}  r = Reciprocal(alpha)  q = Mul(r, s)  g = Mul(q, s)  h = Add(x, g)",
        "s = Sin(x)  q = Pow(s, two)  a = Add(x, q)  sizes = Shape(x)  h = Reshape(a, sizes)",
    ],
)
def test_it_absorbs_snake(snake, alpha):
    proto = vocoder(snake, alpha)
    assert checked(proto, *feeds(proto)).ops == "Convolution"


@pytest.mark.parametrize(
    ("snake", "options"),
    [
        (SNAKE.replace("Add(x, g)", "Add(u, g)"), {}),
        (SNAKE.replace("Pow(s, two)", "Mul(s, u)"), {}),
        (SNAKE.replace("Mul(beta, q)", "Div(beta, q)").replace("Sin(u)", "Sin(alpha)"), {}),
        (f"{SINE}  t = Sin(x)  q = Mul(s, t)  h = Add(x, q)", {}),
        (SNAKE.replace("h = Add(x, g)", "a = Add(x, g)  h = Relu(a)"), {}),
        (SNAKE, {"alpha": (2, 32, 1)}),
        (SNAKE, {"steepness": 100.0}),
    ],
)
def test_what_only_resembles_snake_stays(snake, options):
    proto = vocoder(snake, **options)
    assert "Add" in checked(proto, random_feed(proto, N=2, L=50)).ops


def test_snake_of_any_magnitude_and_restored(tmp_path):
    onnx.save(proto := vocoder(SNAKE), path := tmp_path / "model.onnx")
    assert onnxnorm.convert(path, path).verification.verified
    session = open_kernels(onnx.load(path))
    onnxnorm.restore(path, path)
    for scale in (1e-20, 1e-3, 30, 1e4, 1e7, 1e20):
        feed = {"x": RANDOM.standard_normal((1, 32, 70), "f") * np.float32(scale)}
        expected = open_session(proto, optimize=False).run(None, feed)
        assert_close(session.run(None, feed), expected)
        assert_close(open_session(onnx.load(path)).run(None, feed), expected)


@pytest.mark.parametrize(
    ("sizes", "message"),
    [([4], "expected both or neither"), ([4, 5], r"Gain has shape \[5\], expected \[4\]")],
)
def test_snake_needs_two_numbers_for_each_channel(sizes, message):
    inputs = (
        np.ones((1, 4, 9), "f"),
        pack(np.ones((4, 3), "f")),
        *[None] * 4,
        *(np.ones(it, "f") for it in sizes),
    )
    with pytest.raises(Exception, match=message):
        run_kernel(
            "Convolution", *inputs, kernel_shape=[1], weights_format=2, weights_shape=[4, 3], revision=5
        )


NORM = "BatchNormalization(x, gain, b, mean, variance)"


@pytest.mark.parametrize(
    ("nodes", "ops"),
    [
        (f"n = {NORM}  y = {SAME}(n, w)", "Convolution"),
        (f"n = {NORM}  r = Relu(n)  c = {SAME}(r, w)  y = Add(c, x)", "Convolution"),
        (
            f"n = {NORM}  r = Relu(n)  c = {SAME}(r, w)  d = {SAME}(r, w, b)  y = Add(c, d)",
            "Convolution Convolution",
        ),
        (f"n = {NORM}  c = {SAME}(n, w)  y = Add(c, n)", "BatchNormalization Convolution"),
        (f"r = Relu(x)  n = {NORM.replace('x', 'r')}  y = {SAME}(n, w)", "Relu Convolution"),
        (f"n = {NORM}  m = {NORM.replace('x', 'n')}  y = {SAME}(m, w)", "BatchNormalization Convolution"),
    ],
)
def test_a_batch_norm_before_it(tmp_path, nodes, ops):
    proto = network(nodes)
    assert checked(proto, *feeds(proto)).ops == ops
    onnx.save(proto, path := tmp_path / "model.onnx")
    assert onnxnorm.convert(path, path).verification.verified and onnxnorm.restore(path, path)
    feed = feeds(proto)[0]
    assert_close(open_session(onnx.load(path)).run(None, feed), open_session(proto).run(None, feed))


@pytest.mark.parametrize(
    ("nodes", "ops"),
    [
        (f"a = {SAME}(x, w)  y = Conv(a, p)", "Convolution Convolution"),
        ("y = Conv(x, p)  a = Conv(x, w)", "Conv Convolution"),
        ("a = Conv<strides = [2, 2]>(x, w)  y = Conv(a, p)", "Convolution Convolution"),
        (
            "m = MaxPool<kernel_shape = [2, 2]>(x)  a = Conv<strides = [2, 2]>(m, w)  y = Conv(a, p)",
            "MaxPool Conv Conv",
        ),
    ],
)
def test_one_that_shrinks_an_image_keeps_its_layout(nodes, ops):
    proto = network(nodes, p=(2, 32, 1, 1))
    assert checked(proto, *feeds(proto)).ops == ops
