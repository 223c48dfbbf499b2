"""The converted models here are written by hand, so that they can be wrong."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from onnxnorm import OnnxNormError, verify
from onnxnorm.ops.bodies import define
from onnxnorm.ops.packing import quantize
from onnxnorm.verification import MismatchError

NORM = "n = LayerNormalization(x, scale)"
SOUND = "n = ai.onnx.contrib.LayerNorm(x, scale)"
WRONG = "n = ai.onnx.contrib.LayerNorm<epsilon=0.01>(x, scale)"

PLAIN = "{} y = Relu(n)"
RANDOM = "{} noise = RandomNormalLike(n)  y = Add(n, noise)"
CHAOTIC = "{} big = Mul(n, thousand)  huge = Mul(big, thousand)  y = Sin(huge)"
UNGUESSABLE = "{} y = Reshape(n, wanted)"
UNTAKEN = """y = If(never) <
    then_branch = taken () => (float[batch, 32] n) {{ {} }},
    else_branch = other () => (float[batch, 32] same) {{ same = Identity(x) }}>"""

random = np.random.default_rng(0)
WEIGHTS = random.standard_normal((32, 32), np.float32)
CONSTANTS = {
    "scale": random.uniform(0.5, 2, 32),
    "bias": random.uniform(-1, 1, 32),
    "thousand": np.array(1e3),
    "w": WEIGHTS,
}
EXACT = dict(zip(("w16", "steps"), quantize(WEIGHTS), strict=True), never=np.array(False))


@pytest.fixture
def write(tmp_path):
    def write(body, dtype="float", shape="batch, 32", output=None):
        inputs = f"{dtype}[{shape}] x" + ", int64[3] wanted" * ("wanted" in body)
        model = onnx.parser.parse_model(
            f"""<ir_version: 10, opset_import: ["": 17, "ai.onnx.contrib": 1, "com.microsoft": 1]>
            g ({inputs}) => ({output or dtype}[] y) {{ {body} }}"""
        )
        element = onnx.helper.tensor_dtype_to_np_dtype(model.graph.input[0].type.tensor_type.elem_type)
        for name, array in (
            {name: array.astype(element) for name, array in CONSTANTS.items()} | EXACT
        ).items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        defined = ir.from_proto(onnx.shape_inference.infer_shapes(model))
        define(defined)
        ir.save(defined, path := tmp_path / f"{len(list(tmp_path.iterdir()))}.onnx")
        return path

    return write


@pytest.mark.parametrize("dtype", ["float", "double", "float16"])
def test_a_sound_conversion_is_verified(write, dtype):
    outcome = verify(write(PLAIN.format(NORM), dtype), write(PLAIN.format(SOUND), dtype))
    assert outcome.verified
    assert outcome.error <= outcome.bound
    assert str(outcome).startswith("Verified: outputs agree on generated inputs with batch=2")


@pytest.mark.parametrize("model", [PLAIN, RANDOM, CHAOTIC, UNGUESSABLE, UNTAKEN])
def test_a_wrong_conversion_is_caught(write, model):
    with pytest.raises(MismatchError, match="'n' has a relative error"):
        verify(write(model.format(NORM)), write(model.format(WRONG)))


@pytest.mark.parametrize(
    ("model", "reason"),
    [(RANDOM, "random numbers"), (CHAOTIC, "amplifies rounding"), (UNGUESSABLE, "pass --inputs")],
)
def test_pieces_are_checked_where_outputs_cannot_be(write, model, reason):
    outcome = verify(write(model.format(NORM)), write(model.format(SOUND)))
    assert (outcome.scope, outcome.pieces, outcome.verified) == ("pieces", 1, False)
    assert reason in str(outcome)
    assert "verified" not in str(outcome).lower()


@pytest.mark.parametrize("model", [RANDOM, CHAOTIC])
def test_damage_between_sound_pieces_is_caught(write, model):
    damaged = model.format(SOUND).replace("Add", "Sub").replace("Sin", "Cos")
    with pytest.raises(MismatchError, match="outside the replaced pieces"):
        verify(write(model.format(NORM)), write(damaged))


def test_a_branch_that_is_not_taken_is_checked_on_its_own(write):
    outcome = verify(write(UNTAKEN.format(NORM)), write(UNTAKEN.format(SOUND)))
    assert (outcome.verified, outcome.pieces) == (True, 1)


def test_labels_that_change_wholesale_are_not_excused(write):
    ties = "{} rows = Mul(n, n)  power = ReduceSum(rows, last)  y = ArgMax(power)"
    model = "last = Constant<value_ints=[1]>()  ones = Div(scale, scale) " + ties
    norms = "n = LayerNormalization<epsilon=0.0>(x, ones)", "n = ai.onnx.contrib.LayerNorm<epsilon=0.0>(x)"
    a, b = (write(model.format(norm), output="int64") for norm in norms)
    with pytest.raises(MismatchError, match="labels differ"):
        verify(a, b, dims={"batch": 5000})


def test_labels_that_agree_do_not_hide_a_wrong_piece(write):
    a, b = (write(f"{norm} y = ArgMax<axis=1>(n)", output="int64") for norm in (NORM, WRONG))
    with pytest.raises(MismatchError, match="differs from what it replaced"):
        verify(a, b)


def test_an_original_that_cancels_is_judged_in_float64(write):
    cancelling = """far = Add(x, thousand)  mean = ReduceMean<axes=[1]>(far)  squares = Mul(far, far)
        power = ReduceMean<axes=[1]>(squares)  square = Mul(mean, mean)  variance = Sub(power, square)
        deviation = Sqrt(variance)  centred = Sub(far, mean)  y = Div(centred, deviation)"""
    outcome = verify(write(cancelling), write("far = Add(x, thousand)  y = ai.onnx.contrib.LayerNorm(far)"))
    assert (outcome.scope, outcome.pieces) == ("pieces", 1)


def test_a_mean_with_other_readers_is_not_made_up(write):
    mean = "mean = ReduceMean<axes=[1]>(x) "
    rest = " sum = Add(n, mean)  y = Reshape(sum, wanted)"
    norm = """centred = Sub(x, mean)  squares = Mul(centred, centred)
        variance = ReduceMean<axes=[1]>(squares)  deviation = Sqrt(variance)  n = Div(centred, deviation)"""
    ours = "n = ai.onnx.contrib.LayerNorm<epsilon=0.0>(x)"
    assert verify(write(mean + norm + rest), write(mean + ours + rest)).pieces == 1


def test_an_original_without_a_cpu_kernel(write):
    original = write(
        "y = com.microsoft.GroupNorm<groups=4, activation=1>(x, scale, bias)", shape="2, 3, 3, 32"
    )
    ours = 'y = ai.onnx.contrib.LayerNorm<group={}, channel_axis=-1, activation="silu">(x, scale, bias)'
    assert "cannot load the original" in verify(original, write(ours.format(4), shape="2, 3, 3, 32")).reason
    with pytest.raises(MismatchError):
        verify(original, write(ours.format(8), shape="2, 3, 3, 32"))


def test_bfloat16_is_compared(write):
    original = write(
        "wide = Cast<to=1>(x)  n = MeanVarianceNormalization<axes=[1]>(wide)  y = Cast<to=16>(n)", "bfloat16"
    )
    assert verify(original, write("y = ai.onnx.contrib.LayerNorm(x)", "bfloat16")).verified
    with pytest.raises(MismatchError):
        verify(original, write("y = ai.onnx.contrib.LayerNorm(x, scale)", "bfloat16"))


def test_fast_precision_is_held_to_its_bound(write):
    fast = 'n = ai.onnx.contrib.XWPlusB<weights_format=3, weights_shape=[32, 32]>(x, w16, "", "", steps)'
    a, b = write(PLAIN.format("n = MatMul(x, w)")), write(PLAIN.format(fast))
    assert verify(a, b).bound == 2e-3
    with pytest.raises(MismatchError, match="bound 1e-07"):
        verify(a, b, tolerance=1e-7)

    sensitive = "{} big = Mul(n, thousand)  y = Sin(big)"
    a, b = write(sensitive.format("n = MatMul(x, w)")), write(sensitive.format(fast))
    with pytest.raises(MismatchError, match="accept the error with --tolerance"):
        verify(a, b)
    assert verify(a, b, tolerance=0.9).verified


def test_nothing_checked_is_said(write):
    model = write(UNGUESSABLE.format(NORM))
    assert str(verify(model, model)).startswith("Nothing was checked")
    assert verify(model, model, inputs={"wanted": [2, -1, 4]}).verified


def test_given_inputs_that_fail_are_an_error(write):
    model = write(UNGUESSABLE.format(NORM))
    with pytest.raises(OnnxNormError, match="fails on the given inputs"):
        verify(model, model, inputs={"wanted": [7, 7, 7]})


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("y = Abs(x)", "outputs differ"),
        ("y = Reshape(x, wanted)", "different inputs"),
        ("y = com.microsoft.Absent(x)", "fails where the original runs"),
    ],
)
def test_unrelated_models(write, other, message):
    with pytest.raises(MismatchError, match=message):
        verify(write("y = Relu(x)"), write(other))
