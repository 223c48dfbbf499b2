"""Inputs that have broken other norm kernels, on every layout, for the kernel and for the body."""

from functools import partial

import numpy as np
import pytest
import reference
from harness import build, open_session, register_plugin, run_body, run_kernel
from operator_cases import LAYOUTS, SHAPE, assert_close, typed

from onnxnorm.ops.schema import ACTIVATIONS, DTYPES

RUNNERS = {"kernel": run_kernel, "body": run_body, "body_opset_13": partial(run_body, opset=13)}

every_runner = pytest.mark.parametrize("runner", RUNNERS.values(), ids=RUNNERS)
every_layout = pytest.mark.parametrize(("layout", "length"), LAYOUTS.values(), ids=LAYOUTS)


def sets_of(layout, shape=SHAPE):
    return reference.Sets(shape, **layout)


def normal(shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def check(runner, x, **attributes):
    expected = reference.layer_norm(x, **attributes)
    for result, wanted in zip(runner("LayerNorm", x, **attributes), expected, strict=True):
        assert_close(result, wanted)
    if "channel_axis" in attributes:  # without the statistics, the body may take another form
        assert_close(runner("LayerNorm", x, outputs=["Y"], **attributes)[0], expected[0])


@every_runner
@every_layout
@pytest.mark.parametrize("epsilon", [0.0, 1e-5])
def test_a_constant_set_gives_exactly_the_bias(runner, layout, length, epsilon):
    sets, bias = sets_of(layout), normal(length)
    levels = np.resize(np.float32([1234.0, 1234.567, 0.1, 0.0, -3e30]), (len(sets.members), 1))
    x = sets.scatter(levels.repeat(sets.size, axis=1))
    (y,) = runner("LayerNorm", x, bias + 2, bias, outputs=["Y"], epsilon=epsilon, **layout)
    np.testing.assert_array_equal(sets.gather(y), sets.spread(bias))


@every_runner
@pytest.mark.parametrize("channel_axis", [1, -1])
@pytest.mark.parametrize("epsilon", [0.0, 1e-5])
def test_a_huge_constant_set_gives_exactly_zero(runner, channel_axis, epsilon):
    x = np.full((1, 4, 250_000, 4), 1234.567, np.float32)
    (y,) = runner("LayerNorm", x, outputs=["Y"], group=2, channel_axis=channel_axis, epsilon=epsilon)
    assert not y.any()


@every_runner
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_constant_set_has_no_gradient_at_epsilon_zero(runner, dtype):
    x = typed(np.full((2, 256), 1234.0), dtype)
    dx, dscale, _ = runner("LayerNormGrad", typed(normal(x.shape), dtype), x, epsilon=0.0)
    assert not dx.any() and not dscale.any()


@every_runner
@every_layout
def test_a_large_mean_with_a_small_spread(runner, layout, length):
    check(runner, np.random.default_rng(0).integers(40000, 40004, SHAPE).astype(np.float32), **layout)


@every_layout
@pytest.mark.parametrize("outlier", [1e4, -1e8])
def test_a_set_that_starts_with_outliers(layout, length, outlier):
    sets = sets_of(layout, (2, 96, 12, 64))
    rows = normal(sets.members.shape)
    rows[:, : min(16, sets.size // 8)] = outlier
    check(run_kernel, sets.scatter(rows), **layout)


@pytest.mark.parametrize(
    ("shape", "layout"),
    [
        ((1, 3_000_001), {}),
        ((1, 2, 1100, 1000), {"group": 1, "begin_norm_axis": 1, "channel_axis": 1}),
        ((1, 2_000_000, 2), {"axis": [1]}),
        ((1, 1000, 1000, 4), {"group": 2, "channel_axis": -1}),
    ],
)
def test_a_set_of_millions_of_elements(shape, layout):
    x = normal(shape) + 3
    y, mean, variance = run_kernel("LayerNorm", x, outputs=["Y", "Mean", "Variance"], **layout)
    for result, expected in zip((y, mean, variance), reference.layer_norm(x, **layout), strict=False):
        assert_close(result, expected, tolerance=2e-6)


@every_runner
@every_layout
@pytest.mark.parametrize("center", [0, 1])
def test_float16_whose_squares_overflow(runner, layout, length, center):
    check(runner, (1e4 + 300 * normal(SHAPE)).astype(np.float16), center=center, **layout)


@every_runner
@pytest.mark.parametrize("layout", [{}, {"axis": [1]}, {"group": 3, "channel_axis": 2, "axis": [2]}])
def test_a_set_of_one_element(runner, layout):
    bias = np.float32(0.25)
    (y,) = runner("LayerNorm", normal((4, 1, 3, 1)), None, bias, outputs=["Y"], **layout)
    np.testing.assert_array_equal(y, np.full((4, 1, 3, 1), bias))


@every_runner
@every_layout
def test_a_dimension_of_zero(runner, layout, length):
    for axis in range(len(SHAPE)):
        check(runner, np.zeros((*SHAPE[:axis], 0, *SHAPE[axis + 1 :]), np.float32), **layout)


@every_runner
def test_an_empty_product_gives_the_bias(runner):
    bias = normal(5)
    (y,) = runner("XWPlusB", normal((3, 0)), normal((0, 5)), bias)
    np.testing.assert_array_equal(y, np.tile(bias, (3, 1)))


@every_runner
@every_layout
@pytest.mark.parametrize(("poison", "center"), [(np.nan, 1), (np.nan, 0), (np.inf, 1)])
def test_nan_and_infinity_stay_in_their_set(runner, layout, length, poison, center):
    sets = sets_of(layout)
    rows = normal(sets.members.shape)
    rows[1, -1] = rows[3, 0] = poison
    attributes = {"center": center, "activation": "relu", **layout}
    (y,) = runner("LayerNorm", sets.scatter(rows), outputs=["Y"], **attributes)
    assert np.flatnonzero(np.isnan(sets.gather(y)).all(axis=1)).tolist() == [1, 3]
    assert_close(y, reference.layer_norm(sets.scatter(rows), **attributes)[0])


@every_runner
def test_nan_and_infinity_stay_in_their_row(runner):
    x, w = normal((9, 40)), normal((40, 21))
    x[2, 39], x[7, 0] = np.nan, np.inf
    (y,) = runner("XWPlusB", x, w)
    assert np.isnan(y[2]).all() and np.isinf(y[7]).all()
    assert_close(y, reference.xw_plus_b(x, w)[0])


@every_runner
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_far_from_zero(runner, dtype, activation):
    x = typed([-1e30, -1e10, -800, -90, -20, *np.linspace(-9, 9, 73), 20, 90, 800, 1e10, 1e30], dtype)[
        :, None
    ]
    (y,) = runner("XWPlusB", x, np.ones((1, 1), dtype), activation=activation)
    expected, bound = reference.ACTIVATIONS[activation], 16 * np.finfo(dtype).eps
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(y, expected(reference.wide(x)), rtol=bound, atol=bound)


@pytest.mark.parametrize("shape", [(64, 384), (16, 4096)])
def test_float32_error_is_at_most_twice_that_of_onnxruntime(shape):
    """With these attributes the body is onnxruntime's own LayerNormalization or MatMul."""
    x, vector = normal(shape) + 0.5, normal(shape[1])
    for op_type, inputs in (("LayerNorm", (x, vector, vector)), ("XWPlusB", (x, normal((shape[1], 96))))):
        expected = reference.BY_OPERATOR[op_type](*inputs)[0]
        ours, stock = (run(op_type, *inputs, outputs=["Y"])[0] - expected for run in (run_kernel, run_body))
        assert np.linalg.norm(ours) <= 2 * np.linalg.norm(stock), op_type


@pytest.mark.parametrize("offset", [0, 24])
@pytest.mark.parametrize(
    ("op_type", "shapes"),
    [
        ("XWPlusB", [(300, 300), (300, 300), None, (300, 300)]),
        ("Attention", [(1, 2, 60, 60)] * 4),
        ("LayerNorm", [(50, 50), (50,), None, (50, 50)]),
        ("ReduceDot", [(90, 1), (90, 1)]),
    ],
)
def test_an_output_bound_to_an_inputs_buffer(op_type, shapes, offset):
    random = np.random.default_rng(0)
    inputs = [shape and random.standard_normal(shape, np.float32) for shape in shapes]
    output, attributes = ("Z", {"axis": [1], "keepdims": 1}) if op_type == "ReduceDot" else ("Y", {})
    model, feeds = build(op_type, *inputs, bodies=False, outputs=[output], **attributes)
    session = open_session(model, register_plugin, threads=2)
    (expected,) = session.run(None, feeds)
    for shared in (name for name in feeds if feeds[name].shape == expected.shape):
        buffer, binding = np.resize(feeds[shared], expected.size + offset), session.io_binding()
        for name, array in (feeds | {shared: buffer[: expected.size].reshape(expected.shape)}).items():
            binding.bind_input(name, "cpu", 0, np.float32, array.shape, array.ctypes.data)
        binding.bind_output(
            f"{output}_out", "cpu", 0, np.float32, expected.shape, buffer[offset:].ctypes.data
        )
        session.run_with_iobinding(binding)
        np.testing.assert_array_equal(buffer[offset:], expected.ravel())
