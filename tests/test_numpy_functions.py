import sys
import threading

import ml_dtypes
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal

import onnxnorm
from onnxnorm import OnnxNormError
from onnxnorm.arrays.threads import pool_for

GENERATOR = np.random.default_rng(0)
X, Y, W, ROW = (GENERATOR.standard_normal(shape) for shape in ((3, 4, 6), (3, 4, 6), (6, 5), 6))


def assert_all_close(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, 1e-11, 1e-12, strict=True)


def test_layer_norm_gives_what_is_asked_for():
    options = {"group": 2, "channel_axis": -1, "epsilon": 0.25, "activation": "silu"}
    y, mean, variance, total = reference.layer_norm(X, ROW, ROW, Y, **options)
    assert_all_close([onnxnorm.layer_norm(X, ROW, ROW, Y, **options)], [y])
    assert_all_close(onnxnorm.layer_norm(X, ROW, ROW, Y, return_sum=True, **options), [y, total])
    assert_all_close(onnxnorm.layer_norm(X, ROW, ROW, Y, return_stats=True, **options), [y, mean, variance])


def test_the_other_functions():
    _, mean, variance, _ = reference.layer_norm(X, axis=[0, 2])
    expected = reference.layer_norm_grad(Y, X, ROW, axis=[0, 2], epsilon=0)
    assert_all_close(onnxnorm.layer_norm_grad(Y, X, ROW, axis=[0, 2], epsilon=0), expected)
    assert_all_close(
        onnxnorm.layer_norm_grad(Y, X, ROW, None, mean, variance, axis=[0, 2], epsilon=0), expected
    )
    assert_all_close([onnxnorm.xw_plus_b(X, W, W[0], activation="relu")], [np.maximum(X @ W + W[0], 0)])
    assert_all_close(onnxnorm.xw_plus_b_grad(X @ W, X, W), reference.xw_plus_b_grad(X @ W, X, W))
    assert_all_close([onnxnorm.reduce_dot(X, Y, 1, keepdims=True)], [(X * Y).sum(1, keepdims=True)])
    assert_all_close(onnxnorm.reduce_dot_grad(2, X, Y), [2 * Y, 2 * X])


@pytest.mark.parametrize(
    ("x", "scale", "dtype"),
    [
        ([1, 3], [2, 2], np.float64),
        (np.array([1, 3], np.uint8), np.array([2, 2], np.float16), np.float64),
        (np.array([1, 3], np.float32), [2.0, 2.0], np.float32),
        (np.array([1, 3], ">f4"), np.array([2, 2]), np.float32),
        (np.array([1, 3], np.float32), np.array([2.0, 2.0]), np.float64),
        (np.array([1, 3], ml_dtypes.bfloat16), 2, ml_dtypes.bfloat16),
        (np.array([1, 3], ml_dtypes.bfloat16), np.array([2, 2], np.float16), np.float32),
    ],
)
def test_the_result_takes_the_widest_float_type(x, scale, dtype):
    assert_array_equal(onnxnorm.layer_norm(x, scale, epsilon=0), np.array([-2, 2], dtype), strict=True)


@pytest.mark.parametrize("view", [np.asfortranarray, lambda a: a[::-1], lambda a: a.repeat(2, -1)[..., ::2]])
def test_arrays_need_not_be_contiguous(view):
    x, w = view(X), view(W)
    assert_all_close([onnxnorm.xw_plus_b(x, w), onnxnorm.xw_plus_b(x, w.T, weights_format=1)], [x @ w] * 2)
    assert_all_close([onnxnorm.layer_norm(x, epsilon=0)], reference.layer_norm(x, epsilon=0)[:1])


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((X, ROW[:5]), {}, r"Scale has shape \[5\], expected .* \[3, 4, 6\]"),
        ((X,), {"axis": 1.5}, "axis is 1.5, expected an int"),
        ((X,), {"axis": []}, r"axis is \[\], expected at least one"),
        ((X,), {"group": 2**70}, "group is 1180591620717411303424, expected an int"),
        ((X,), {"activation": "tanh"}, "activation is 'tanh', expected one of none, relu"),
        ((X,), {"epsilon": -1}, "epsilon is -1, expected"),
        ((X * 1j,), {}, "dtype complex128, expected real numbers"),
        ((None,), {}, "None, expected an array"),
        ((np.ones([1] * 33),), {}, "X has rank 33, expected at most 32"),
    ],
)
def test_faults_are_named(arguments, keywords, message):
    with pytest.raises(OnnxNormError, match=message):
        onnxnorm.layer_norm(*arguments, **keywords)


def test_an_output_too_large_to_allocate_raises():
    with pytest.raises((MemoryError, ValueError)):
        onnxnorm.xw_plus_b(np.ones((2**29, 0)), np.ones((0, 2**29)))


def test_other_threads_run_meanwhile():
    """Python is told not to switch threads, so the other gets a turn only if a call releases the GIL."""
    x, started, turns = np.ones((512, 512), np.float32), threading.Event(), []
    onnxnorm.xw_plus_b(x, x)
    other = threading.Thread(target=lambda: (started.wait(), turns.append(1)))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        other.start()
        started.set()
        assert any(onnxnorm.xw_plus_b(x, x) is not None and turns for _ in range(2000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


@pytest.mark.parametrize("threads", ["2", "5"])
def test_large_calls_use_threads_and_give_the_same_bits(monkeypatch, threads):
    x, w = (GENERATOR.standard_normal(shape, np.float32) for shape in ((4, 2600, 1024), (1024, 40)))

    def results():
        return [
            onnxnorm.layer_norm(x, x[0, 0]),
            *onnxnorm.layer_norm_grad(x[::-1], x, axis=(1, 2)),
            onnxnorm.reduce_dot(x, x),
            onnxnorm.xw_plus_b(x, w),
        ]

    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert pool_for(x.size) == (0, 0)
    alone = results()
    monkeypatch.setenv("OMP_NUM_THREADS", threads)
    assert pool_for(x.size)[1] == int(threads) and pool_for(1000) == (0, 0)
    for found, expected in zip(results(), alone, strict=True):
        assert_array_equal(found, expected)
