"""The int8 products give the same exact sums on every target, whatever the data."""

import numpy as np
import pytest
import reference
from harness import signature_of

from onnxnorm.arrays import calling
from onnxnorm.jit.targets import host_targets
from onnxnorm.ops import rotation
from onnxnorm.ops.formats import INT8
from onnxnorm.runtime.compiled import use_target

RANDOM = np.random.default_rng(0)


def product(x, stored, columns, **attributes):
    inputs = [
        np.ascontiguousarray(x, np.float32),
        stored["W"],
        None,
        None,
        stored["WScale"],
        stored["XScale"],
    ]
    attributes |= {"weights_format": INT8.number, "weights_shape": (x.shape[1], columns)}
    return calling.run(signature_of("XWPlusB", inputs), inputs, ("Y2", "Y3"), **attributes)[0]


def worst_rows(depth):
    """What these are turned into is flat, a spike, a pair or one half run: each meets one of the limits."""
    places = np.arange(depth)
    shapes = [np.ones(depth), places == 5, places < 2, (places < 32) & (places % 4 < 2), (-1.0) ** places]
    turned = np.array([sign * np.asarray(each, float) for each in shapes for sign in (1, -1)]).T
    return rotation.turned(turned), rotation.feature_factors(np.ones(depth))[:, None]


@pytest.mark.parametrize("depth", [32, 256, 480])
def test_no_sum_saturates(any_tiles, depth):
    rows, factors = worst_rows(depth)
    x, w = np.tile((rows / factors).T, (2, 1)), np.tile(rows * factors, 8)
    stored = INT8.pack_for(w, factors[:, 0])
    expected = x @ INT8.unpack(stored, *w.shape)
    lengths = np.outer(np.linalg.norm(x, axis=1), np.linalg.norm(w, axis=0))
    assert (np.abs(product(x, stored, w.shape[1]) - expected) <= 0.015 * lengths).all()


def test_stored_weights_keep_their_limits():
    rows, factors = worst_rows(256)
    w = np.hstack([rows * factors, RANDOM.standard_cauchy((256, 150))])
    words = INT8.pack_for(w, factors[:, 0])["W"].astype(int).reshape(10, 8, 8, 16, 2, 2)
    assert np.abs(words).max() == 127 and np.abs(words.sum(axis=-1)).max() * 255 < 2**15
    assert np.sqrt(np.square(words).sum(axis=(2, 5))).max() * (rotation.X_LENGTH + 2) < 2**15


@pytest.mark.parametrize("depth", [1, 33, 100, 224, 256])
def test_every_target_and_every_batch_gives_the_same_bits(target, depth):
    x, w = RANDOM.standard_t(2, (2000, depth)), RANDOM.standard_normal((depth, 70))
    stored = INT8.pack(w)
    found = product(x, stored, 70)
    for count in range(1, 14):
        np.testing.assert_array_equal(product(x[count : 2 * count], stored, 70), found[count : 2 * count])
    use_target(host_targets()[-1].name)
    np.testing.assert_array_equal(product(x, stored, 70), found)


@pytest.mark.parametrize("depth", [96, 300])
def test_each_row_has_a_scale_and_a_nan_of_its_own(target, depth):
    w, sizes = RANDOM.standard_normal((depth, 20)), np.array([1, 0, 1e35, 1e-35, 1e19, 1e-19, 1, 1, 1, 1])
    x, stored = RANDOM.standard_normal((10, depth)) * sizes[:, None], INT8.pack(w)
    x[6, 3], x[7, -1], x[8, 0] = np.nan, np.inf, -np.inf
    found, fine = product(x, stored, 20), [0, 2, 3, 4, 5, 9]
    assert np.isnan(found[6:9]).all() and not found[1].any()
    assert (
        np.linalg.norm(found[fine] - x[fine] @ w, axis=1) < 0.025 * np.linalg.norm(x[fine] @ w, axis=1)
    ).all()


@pytest.mark.parametrize("weight", [0, 1e-6])
def test_a_huge_feature_that_the_layer_ignores_costs_no_bits(weight):
    x, w = RANDOM.standard_normal((9, 128)), RANDOM.standard_normal((128, 64))
    x[:, 7], w[7] = 1e6, weight * w[7]
    assert np.linalg.norm(product(x, INT8.pack(w), 64) - x @ w) < 0.02 * np.linalg.norm(x @ w)


@pytest.mark.parametrize("name", ["gelu", "gelu_tanh"])
def test_the_coarse_activations(target, name):
    x, stored = np.linspace(-9, 9, 999)[:, None] ** 3, INT8.pack(np.array([[1, 0.1, 0.01, 1e-3]]))
    sums = reference.wide(product(x, stored, 4))
    np.testing.assert_allclose(
        product(x, stored, 4, activation=name), reference.ACTIVATIONS[name](sums), 1e-4, 4e-4
    )
