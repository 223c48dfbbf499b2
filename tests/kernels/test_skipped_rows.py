"""Flagged rows are what they would be, and all others 0, on every target and against guard pages."""

from functools import partial

import guarded
import numpy as np
import pytest
from harness import output_ports

from onnxnorm import OnnxNormError
from onnxnorm.arrays import calling
from onnxnorm.ops.formats import FORMATS
from onnxnorm.ops.schema import OPERATORS
from onnxnorm.runtime.signatures import Signature

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def patterns(samples, length):
    """Some, nearly all, one, none, and padding at either end."""
    places, shape = np.arange(length), (samples, length)
    lengths = RANDOM.integers(length + 1, size=(samples, 1))
    one = np.arange(samples * length).reshape(shape) == length // 2
    return [RANDOM.random(shape) < 0.5, ~one, one, np.zeros(shape, bool), places < lengths, places >= lengths]


@pytest.fixture
def run(monkeypatch):
    monkeypatch.setattr(calling, "_empty", partial(guarded.empty))

    def run(name, inputs, element=None, outputs=None, **attributes):
        operator = OPERATORS[name]
        kept = outputs or output_ports(name, attributes)
        unwanted = tuple(port.name for port in operator.outputs if port.name not in kept)
        arrays = [guarded.copy(inputs.get(port.name)) for port in operator.inputs]
        return calling.run(Signature(operator, "float32", element), arrays, unwanted, **attributes)

    return run


def assert_skips(compute, inputs, samples, length, spread=lambda flags: flags[..., None]):
    whole = compute(inputs)
    for flags in patterns(samples, length):
        for found, wanted in zip(compute(inputs | {"Rows": flags}), whole, strict=True):
            np.testing.assert_allclose(found, wanted * spread(flags), 0, 4e-6 * np.abs(wanted).max())
            assert not (found * ~spread(flags)).any()


@pytest.mark.parametrize("layout", FORMATS.values(), ids=lambda layout: layout.name)
def test_linear_layers(target, run, layout):
    options = [{}, {"activation": "gelu"}, {"gated": 1}, {"split": (16, 48)}]
    sizes = [(3, 150, 300, 64), (2, 5, 17, 70), (4, 9, 33, 64), (1, 40, 20, 64), (2, 200, 600, 3)]
    for (samples, length, depth, columns), given in zip(sizes, [*options, {}], strict=True):
        attributes = {"weights_format": layout.number}
        attributes |= {"weights_shape": (depth, columns), **given} if layout.is_packed else {}
        stored = {port: np.ascontiguousarray(it) for port, it in layout.pack(normal(depth, columns)).items()}
        inputs = {"X": normal(samples, length, depth), "B": normal(columns), **stored}
        if not {"gated", "split"} & attributes.keys():
            inputs["Residual"] = normal(1 if columns == 3 else samples, length, columns)
        assert_skips(partial(run, "XWPlusB", element=layout.element, **attributes), inputs, samples, length)


@pytest.mark.parametrize("attributes", [{}, {"center": 0}, {"activation": "relu"}])
def test_norms(target, run, attributes):
    compute = partial(run, "LayerNorm", outputs=["Y", "Sum"], **attributes)
    for width in (1, 7, 384, 4100):
        inputs = {
            "X": normal(3, 20, width),
            "Scale": normal(width),
            "Bias": normal(width),
            "Residual": normal(3, 20, width),
        }
        assert_skips(compute, inputs, 3, 20)
    assert_skips(compute, {"X": normal(3, 20, 4, 16)}, 3, 20, lambda flags: flags[..., None, None])


@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize(("queries", "keys", "group"), [(1, 40, 2), (7, 7, 1), (70, 100, 2), (400, 30, 1)])
def test_attention(target, run, swapped, queries, keys, group):
    def heads(count, rows):
        return normal(3, rows, count, 8) if swapped else normal(3, count, rows, 8)

    compute = partial(run, "Attention", head_axes=(1 + swapped,) * 4, group=group)
    inputs = {"Q": heads(4, queries), "K": heads(4 // group, keys), "V": heads(4 // group, keys)}
    assert_skips(
        compute, inputs, 3, queries, lambda it: it[..., None, None] if swapped else it[:, None, :, None]
    )
    for flags in patterns(3, keys):
        flags[:, keys // 2] = True
        masked = inputs | {"Mask": np.where(flags, 0, -1e30).astype("f")[:, None, None]}
        np.testing.assert_allclose(compute(masked | {"Keys": flags})[0], compute(masked)[0], 0, 4e-6)


@pytest.mark.parametrize("closed", [0, 1])
@pytest.mark.parametrize("shape", [(3, 1, 1, 37), (3, 2, 37, 37), (1, 1, 37, 37), (6, 37, 37)])
def test_attended_keys(target, run, closed, shape):
    mask = np.where(RANDOM.random(shape) < 0.03, normal(*shape), -np.inf if closed else -1e4).astype("f")
    left = np.broadcast_to(
        mask >= mask.max(axis=-1, keepdims=True) - 100, (3, 2, 37, 37) if len(shape) == 4 else shape
    )
    left = left.reshape(3, 2, 37, 37).any(axis=1)
    for queries in patterns(3, 37):
        wanted = (queries[..., None] & left).any(axis=1)
        for _ in range(37 * closed):
            wanted |= queries | (wanted[..., None] & left).any(axis=1)
        (found,) = run("AttendedKeys", {"Queries": queries, "Mask": mask}, margin=100, closed=closed)
        np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize(
    ("name", "inputs", "message"),
    [
        ("XWPlusB", {"X": normal(6, 4), "W": normal(4, 4), "Rows": np.zeros(4, bool)}, "divides the 6 rows"),
        ("LayerNorm", {"X": normal(6, 4), "Rows": np.zeros(6, bool)}, "without Mean or Variance"),
        ("Attention", dict.fromkeys("QKV", normal(2, 5, 4)) | {"Keys": np.zeros((2, 4), bool)}, r"\[n, 5\]"),
        ("Attention", dict.fromkeys("QKV", normal(2, 5, 4)) | {"Rows": np.zeros(5, bool)}, r"\[n, 5\]"),
        ("AttendedKeys", {"Queries": np.ones((2, 5), bool), "Mask": normal(3, 1, 5)}, "fits scores"),
    ],
)
def test_flags_that_do_not_fit(run, name, inputs, message):
    with pytest.raises(OnnxNormError, match=message):
        run(name, inputs)
