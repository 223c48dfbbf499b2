import ml_dtypes
import numpy as np
import onnx_ir as ir
import pytest

from onnxnorm import OnnxNormError
from onnxnorm.trials.guesses import Scale
from onnxnorm.trials.inputs import Interface

TEXT = "int64[batch, sequence] input_ids, int64[batch, sequence] attention_mask"


def sample(inputs, body="y = Constant<value_float=1.0>()", initializers="", **chosen):
    text = f'<ir_version: 10, opset_import: ["": 18]> g ({inputs}) => (y) <{initializers}> {{ {body} }}'
    return Interface(ir.from_onnx_text(text)).sample(Scale(batch=2, sequence=7), **chosen)


def test_token_ids_stay_within_their_table():
    body = "narrow = Cast<to=6>(input_ids)  y = Gather(table, narrow)"
    feeds = sample(TEXT, body, "float[3] table = {1, 2, 3}", dims={"sequence": 99}).feeds
    assert set(feeds["input_ids"].flat) == {0, 1, 2}
    assert feeds["attention_mask"].all()


@pytest.mark.parametrize("total", ["total_sequence_length", '"past_sequence_length + 1"'])
@pytest.mark.parametrize("dims", [{}, {"past_sequence_length": 5}])
def test_mask_and_positions_follow_the_cache(total, dims):
    inputs = f"""int64[batch, sequence_length] position_ids, int64[batch, {total}] attention_mask,
        float[batch, 4, past_sequence_length, 8] past_key, bool[1] use_cache_branch"""
    feeds, past = sample(inputs, dims=dims).feeds, dims.get("past_sequence_length", 0)
    assert feeds["past_key"].shape == (2, 4, past, 8)
    assert feeds["attention_mask"].shape == (2, past + 7)
    assert feeds["position_ids"].tolist() == [list(range(past, past + 7))] * 2
    assert feeds["use_cache_branch"].tolist() == [past > 0]


@pytest.mark.parametrize(
    ("declared", "shape"),
    [
        ("float[n, channels, height, width] pixel_values", (2, 3, 224, 224)),
        ("float[?, ?, ?, 3] image", (2, 224, 224, 3)),
        ("float[n, 320, h, w] latent", (2, 320, 32, 32)),
        ("float[n, feature_size, encoder_sequence_length] input_features", (2, 80, 3000)),
        ("float[n, sequence_length] input_values", (2, 16000)),
        ("float[-1, -1, 8] x", (2, 7, 8)),
        ("string[batch] text", (2,)),
        ("bfloat16 x", ()),
    ],
)
def test_shapes_are_guessed(declared, shape):
    (array,) = sample(declared).feeds.values()
    assert array.shape == shape


def test_a_speech_synthesiser_gets_its_settings():
    feeds = sample(
        "int64[batch, phonemes] input, int64[batch] input_lengths, float[3] scales, float[1] speed"
    ).feeds
    assert feeds["input_lengths"].tolist() == [7, 7]
    assert feeds["scales"].tolist() == pytest.approx([0.667, 1, 0.8])
    assert feeds["speed"].tolist() == [1]


def test_given_arrays_size_the_rest_and_only_guesses_count_as_defaults(tmp_path):
    np.savez(tmp_path / "in.npz", input_ids=np.ones((3, 5), np.int32))
    found = sample(f"{TEXT}, float[k] x", given=tmp_path / "in.npz")
    assert found.feeds["input_ids"].dtype == np.int64
    assert found.feeds["attention_mask"].shape == (3, 5)
    assert found.defaults == {"k": 5}


def test_given_inputs_may_differ_in_a_size_of_one_name():
    given = {"input_ids": np.ones((3, 5), int), "attention_mask": np.ones((3, 9), int)}
    assert sample(TEXT, given=given).feeds["attention_mask"].shape == (3, 9)


def test_bfloat16_survives_an_npz_file(tmp_path):
    np.savez(tmp_path / "in.npz", x=np.array([1.5, -2], ml_dtypes.bfloat16))
    assert sample("bfloat16[2] x", given=tmp_path / "in.npz").feeds["x"].tolist() == [1.5, -2]


def test_an_input_with_a_default_keeps_it():
    assert list(sample("float[1] x, float[1] w", initializers="float[1] w = {1}").feeds) == ["x"]


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({"dims": {"length": 3}}, "no open dimension called 'length'; it has batch, sequence$"),
        ({"shapes": {"ids": (1, 2)}}, "no input called 'ids'; it has input_ids, attention_mask"),
        ({"dims": {"batch": -1}}, "at least 0, not -1"),
        ({"dims": {"batch": 10**12}}, "too large"),
        ({"shapes": {"input_ids": (4,)}}, "shape batchxsequence, not 4"),
        ({"dims": {"batch": 1}, "shapes": {"input_ids": (2, 4)}}, "shape 1x4, not 2x4"),
        ({"given": {"input_ids": np.ones((1, 2))}}, "must hold int64, not float64"),
        ({"given": __file__}, "not an .npz file"),
        ({"given": "absent.npz"}, "cannot read absent.npz"),
    ],
)
def test_mistakes_are_named(chosen, message):
    with pytest.raises(OnnxNormError, match=message):
        sample(TEXT, **chosen)


def test_an_input_without_a_shape_asks_for_one():
    with pytest.raises(OnnxNormError, match="--shape x="):
        sample("float[] x")
    assert sample("float[] x", shapes={"x": (2, 3)}).feeds["x"].shape == (2, 3)
