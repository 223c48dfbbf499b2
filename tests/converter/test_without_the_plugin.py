"""What a converted file costs on onnxruntime alone."""

import numpy as np
import pytest
from converting import convert, model, random_feed
from harness import open_session


def body_of(converted):
    [function] = [it for it in converted.proto.functions if it.overload != "guard"]
    return [node.op_type for node in function.node if not node.op_type.startswith("Constant")]


@pytest.mark.parametrize("shape", ["1, 8, 5, 6", "N, 8, L"])
@pytest.mark.parametrize("scale", [(8,), np.ones(8, "f")])
def test_an_instance_norm_runs_as_it_did(shape, scale):
    text = f"(float[{shape}] x) => (float[{shape}] y) {{ y = InstanceNormalization(x, s, b) }}"
    converted = convert(
        proto := model(text, s=scale, b=(8,) if isinstance(scale, tuple) else np.zeros(8, "f"))
    )
    assert body_of(converted) == ["InstanceNormalization"]
    feed = random_feed(proto)
    np.testing.assert_array_equal(*(open_session(it).run(None, feed) for it in (proto, converted.proto)))


@pytest.mark.parametrize(("dtype", "last"), [("float32", []), ("float16", ["Cast"])])
def test_weights_are_copied_as_seldom_and_as_narrow_as_can_be(dtype, last):
    w = np.random.default_rng(0).standard_normal((64, 48)).astype(dtype).astype("f")
    converted = convert(model("(float[N, 64] x) => (float[N, 48] y) { y = MatMul(x, w) }", w=w))
    assert body_of(converted) == ["Transpose", "Reshape", *last, "MatMul"]


def test_a_norm_over_the_same_axes_from_another_operator_is_not_marked():
    text = "(float[2, 8, 5] x) => (float[2, 8, 5] y) { y = LayerNormalization(x, s) }"
    converted = convert(model(text, s=(5,)))
    assert "was_instance_norm" not in converted.attributes("LayerNorm")
    assert body_of(converted) == ["LayerNormalization"]
