"""The corners of the arithmetic: 16-bit conversions, activations and int16 products."""

from functools import partial

import ml_dtypes
import numpy as np
import onnx
import pytest
import reference
from harness import open_kernels, open_session
from onnx.reference import ReferenceEvaluator

import onnxnorm
from onnxnorm.arrays import calling
from onnxnorm.ops.formats import INT15, INT16
from onnxnorm.ops.schema import ACTIVATIONS, XW_PLUS_B
from onnxnorm.runtime.signatures import Signature


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("factor", [1, 1.5, 0.0317, 77.5])
def test_every_16_bit_value_loads_and_rounds_as_in_numpy(target, dtype, factor):
    x = np.arange(2**16, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        expected = (x.astype(np.float32) * np.float32(dtype(factor))).astype(dtype)
    found, _ = onnxnorm.reduce_dot_grad(factor, x, x)
    np.testing.assert_array_equal(found.astype(np.float32), expected.astype(np.float32))


def activate(x, activation):
    return onnxnorm.xw_plus_b(np.zeros(0, x.dtype), np.zeros((0, len(x)), x.dtype), x, activation=activation)


@pytest.mark.parametrize(("dtype", "roundings"), [(np.float32, 2), (np.float64, 12)])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_are_accurate_everywhere(target, activation, dtype, roundings):
    powers = 10.0 ** np.arange(-30, 31)
    x = np.concatenate([np.linspace(-20, 20, 40_001), powers, -powers]).astype(dtype)
    with np.errstate(all="ignore"):
        expected = reference.ACTIVATIONS[activation](x.astype(np.float64))
    found = activate(x, activation)
    assert np.all(np.abs(found - expected) <= roundings * np.finfo(dtype).eps * np.abs(x))
    assert activation == "none" or np.all(found[x < -1e3] == 0)
    np.testing.assert_array_equal(activate(np.array([np.nan, np.inf], dtype), activation), [np.nan, np.inf])


def rounded_product(layout, x, w):
    stored, *scales = layout.pack(w.astype(np.float32)).values()
    inputs, signature = (
        [x.astype(np.float32), stored, None, None, *scales],
        Signature(XW_PLUS_B, "float32", "int16"),
    )
    return calling.run(signature, inputs, ("Y2", "Y3"), weights_format=layout.number, weights_shape=w.shape)[
        0
    ]


@pytest.fixture(params=[INT16, INT15], ids=lambda layout: layout.name)
def fast_product(request):
    return partial(rounded_product, request.param)


@pytest.mark.parametrize("spikes", [0, 1, 2, 3, 256])
def test_int16_products_of_parallel_vectors_do_not_overflow(any_tiles, fast_product, spikes):
    x = np.random.default_rng(0).standard_normal((20, 1024))
    x[:, :spikes] = 1e4
    x = np.concatenate([x, -x])
    np.testing.assert_allclose(np.diag(fast_product(x, x.T)), (x * x).sum(axis=1), 3e-4)


def test_int16_products_keep_each_row_to_itself(any_tiles, fast_product):
    generator = np.random.default_rng(0)
    x, w = generator.standard_normal((9, 700)), generator.standard_normal((700, 40))
    x *= np.array([1, 0, 1e-34, 1e-20, 1e20, 1e35, 1, 1, 1])[:, None]
    x[6, 300], x[7, 699] = np.nan, -np.inf
    found, finite = fast_product(x, w), [0, 1, 2, 3, 4, 5, 8]
    expected = x[finite] @ w
    assert np.all(np.linalg.norm(found[finite] - expected, axis=1) <= 3e-4 * np.linalg.norm(expected, axis=1))
    assert not np.isfinite(found[6:8]).any()


@pytest.mark.parametrize("weight", [0, 1e-30, 1e-6, 1e-3, 0.03, 0.3])
@pytest.mark.parametrize("value", [1e2, 1e4, 1e6, 1e12])
def test_a_huge_feature_that_the_weights_barely_use(weight, value):
    x, w = np.random.default_rng(0).standard_normal((2, 300, 300))
    x[:, 7], w[7] = value, w[7] * weight
    assert np.linalg.norm(rounded_product(INT15, x, w) - x @ w) <= 1e-3 * np.linalg.norm(x @ w)


@pytest.mark.parametrize("depth", [1, 5, 6, 7, 255, 256, 300, 1030])
def test_paired_steps_give_the_bits_of_plain_ones(any_tiles, depth):
    """A row on its own takes plain steps."""
    generator = np.random.default_rng(depth)
    x, w = generator.standard_normal((9, depth)), generator.standard_normal((depth, 70))
    x[1], x[2], w[:, :3] = np.sign(x[1]), np.eye(depth)[-1], np.eye(depth)[-1, :, None] * [1, -1, 0]
    alone = np.concatenate([rounded_product(INT15, row[None], w) for row in x])
    np.testing.assert_array_equal(rounded_product(INT15, x, w), alone)


@pytest.mark.parametrize(
    ("node", "shapes"),
    [
        ("y = LayerNormalization(x, w)", [(64, 768), (768,)]),
        ("y = InstanceNormalization(x, w, w)", [(2, 8, 40, 40), (8,)]),
        ("y = MatMul(x, w)", [(40, 3072), (3072, 96)]),
        ("p = MatMul(x, w)  y = Gelu(p)", [(40, 384), (384, 96)]),
        ("p = Mul(x, x)  y = ReduceSum(p, last)", [(300, 5000), (1,)]),
    ],
)
def test_float32_errs_at_most_twice_as_much_as_onnxruntime(target, node, shapes, tmp_path):
    x, w = (
        np.random.default_rng(seed).standard_normal(shape, np.float32) for seed, shape in enumerate(shapes)
    )

    def model(name, dtype):
        open_shape = ",".join("?" * x.ndim)
        signature = f"({name}{list(x.shape)} x) => ({name}[{open_shape}] y) <int64[1] last = {{-1}}>"
        proto = onnx.parser.parse_model(
            f'<ir_version: 10, opset_import: ["": 20]> g {signature} {{ {node} }}'
        )
        proto.graph.initializer.append(onnx.numpy_helper.from_array(w.astype(dtype), "w"))
        return proto

    (exact,) = ReferenceEvaluator(model("double", np.float64)).run(None, {"x": x.astype(np.float64)})
    onnx.save(model("float", np.float32), tmp_path / "model.onnx")
    assert onnxnorm.convert(tmp_path / "model.onnx", tmp_path / "converted.onnx", verify=False).counts
    stock, ours = (
        np.linalg.norm(session.run(None, {"x": x})[0] - exact)
        for session in (open_session(tmp_path / "model.onnx"), open_kernels(tmp_path / "converted.onnx"))
    )
    assert ours <= 2 * stock
