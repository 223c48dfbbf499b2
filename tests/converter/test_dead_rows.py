"""Rows that cannot reach an output are not computed, and no output changes."""

import numpy as np
import onnx
import pytest
from converting import assert_close, checked, convert, model
from encoders import EVERY_POSITION, HEADS, MASKS, WIDTH, batch, encoder
from harness import open_kernels, open_session

import onnxnorm
from onnxnorm.verification import MismatchError

MIXED = batch("1" * 37, "1" * 9, "0" * 20 + "1" * 17, "101" * 9, "1", length=37)
WITH_NO_TEXT = batch("1111100", "0000000", "1000000")
UNPADDED = batch("11111", "11111")


def computed(proto, name, feed):
    """Which rows of a value inside the converted model are not 0."""
    exposed = onnx.ModelProto.FromString(proto.SerializeToString())
    exposed.graph.output.add(name=name)
    return open_kernels(exposed).run([name], feed)[0].any(axis=-1)


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("mask", MASKS)
def test_pooled_outputs_stay_the_same(head, mask):
    feeds = [MIXED, UNPADDED] + [WITH_NO_TEXT] * (head != "flat")
    converted = checked(encoder(head, mask), *feeds)
    assert converted.report.skipping.nodes == 13 + (head == "unscaled")
    assert not computed(converted.proto, "g1", MIXED).all()


def test_a_classifier_computes_its_tokens_and_then_one_row():
    converted = convert(encoder("first"))
    real, first = MIXED["mask"] != 0, np.broadcast_to(np.arange(37) == 0, (5, 37))
    for name, wanted in (("n1", real | first), ("g1", real | first), ("c2", first), ("out", first)):
        np.testing.assert_array_equal(computed(converted.proto, name, MIXED), wanted)
    assert converted.counts["AttendedKeys"] == 1


def test_a_text_that_is_all_padding_attends_to_all_of_it():
    assert computed(convert(encoder("first")).proto, "g1", WITH_NO_TEXT).sum(axis=1).tolist() == [5, 7, 1]


@pytest.mark.parametrize("head", ["first", "mean"])
def test_sequence_first(head):
    converted = checked(encoder(head, sequence_first=True), MIXED, WITH_NO_TEXT)
    assert computed(converted.proto, "g1", MIXED).T[1].sum() == 9


@pytest.mark.parametrize("sizes", ["1, 9", "1, S", "3, 9"])
def test_fixed_sizes(sizes):
    feed = batch(*["111100000"] * int(sizes[0]))
    assert computed(checked(encoder("mean", sizes=sizes), feed).proto, "g1", feed).mean() == 4 / 9


@pytest.mark.parametrize(
    ("options", "is_skipped"),
    [
        ({"hide": -1e4}, True),
        ({"hide": -np.inf, "mask": "causal"}, True),
        ({"hide": -1e9, "normalised": False}, True),
        ({"hide": -10.0}, False),
        ({"hide": -1e4, "scores": 3e3}, False),
        ({"hide": -1e4, "normalised": False}, False),
    ],
)
def test_a_mask_counts_only_if_no_score_can_outweigh_it(options, is_skipped):
    feed = batch("1" * 9, "111", length=9)
    converted = checked(encoder("first", **options), feed)
    assert computed(converted.proto, "g1", feed).all() != is_skipped
    assert bool(converted.report.skipping.caveat) == (options == {"hide": -1e4, "normalised": False})


@pytest.mark.parametrize(
    "head",
    [
        EVERY_POSITION,
        "y = ReduceMean(h, axis1)",
        "y = Slice(h, axis1, end, axis1)",
        "soft = Softmax<axis = 1>(h)  y = Gather<axis = 1>(soft, axis1)",
        "size = ReduceL2(h, axis2)  unit = Div(h, size)  " + HEADS["product"].replace(", h)", ", unit)"),
        """top = ReduceMax<keepdims = 0>(h, axis2)  at = ArgMax<axis = 1>(top)
           z = GatherND<batch_dims = 1>(h, at)  y = Unsqueeze(z, axis1)""",
    ],
)
def test_near_misses(head):
    assert not checked(encoder(head), MIXED).report.skipping.nodes


def test_inputs_that_only_broadcast_are_computed_in_full():
    one_mask, one_text = MIXED | {"mask": MIXED["mask"][1:2]}, MIXED | {"x": MIXED["x"][:1]}
    for head in ("first", "mean"):
        converted = checked(encoder(head), one_mask, one_text)
        assert computed(converted.proto, "g1", one_text).all()


def test_an_empty_batch():
    empty = {name: array[:0] for name, array in MIXED.items()}
    proto = encoder("first")
    for tensor in (it for it in proto.graph.initializer if it.name in ("heads", "joined")):
        sizes = [0, 0, 4, 16] if tensor.name == "heads" else [0, 0, WIDTH]
        tensor.CopyFrom(onnx.numpy_helper.from_array(np.array(sizes), tensor.name))
    assert open_kernels(convert(proto).proto).run(None, empty)[0].shape == (0, WIDTH)


@pytest.mark.parametrize("shape", [(5, 36), (5, 38), (4, 37)])
def test_a_mask_that_does_not_fit_is_an_error(shape):
    with pytest.raises(Exception, match=r"has shape .* expected one that"):
        open_kernels(convert(encoder("first")).proto).run(None, MIXED | {"mask": np.ones(shape, np.int64)})


def test_the_keys_of_cross_attention():
    text = f"""(float[B, 4, T, 16] q, float[B, S, {WIDTH}] x, int64[B, S] mask) => (float[B, 4, T, 16] y) {{
        {MASKS["keys"]}  e = MatMul(x, w)  kp = MatMul(e, wk)  vp = MatMul(e, wv)
        kr = Reshape(kp, heads)  vr = Reshape(vp, heads)
        k = Transpose<perm = [0, 2, 3, 1]>(kr)  v = Transpose<perm = [0, 2, 1, 3]>(vr)
        s = MatMul(q, k)  t = Add(s, term)  p = Softmax(t)  y = MatMul(p, v) }}"""
    w, wk, wv = np.random.default_rng(0).standard_normal((3, WIDTH, WIDTH), np.float32) / 8
    proto = model(text, w=w, wk=wk, wv=wv, heads=[0, 0, 4, 16], axes12=[1, 2], one=1.0, hide=-1e30)
    feeds = [MIXED | {"q": MIXED["x"][:, :length].reshape(5, 4, length, 16)} for length in (1, 20)]
    np.testing.assert_array_equal(computed(checked(proto, *feeds).proto, "e", feeds[0]), MIXED["mask"] != 0)


def test_it_can_be_left_out_and_added_later():
    plain = convert(encoder("first"), skip=["dead_rows"])
    assert not plain.report.skipping.nodes and not plain.counts["AttendedKeys"]
    later = convert(plain.proto)
    fast = convert(later.proto, precision="fast")
    assert later.report.skipping.nodes == fast.report.skipping.nodes == 13
    assert fast.counts["AttendedKeys"] == 1
    assert_close(
        open_kernels(fast.proto).run(None, MIXED), open_session(encoder("first")).run(None, MIXED), 2e-3
    )


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize(("precision", "tolerance"), [("full", 1e-5), ("fast", 3e-3)])
@pytest.mark.parametrize("head", [EVERY_POSITION, "length = ReduceL2(h, axis2)  y = Div(h, length)"])
def test_skip_padding(tmp_path, mask, precision, tolerance, head):
    source, converted, plain = (tmp_path / f"{name}.onnx" for name in "abc")
    onnx.save(encoder(head, mask), source)
    report = onnxnorm.convert(source, converted, precision, skip_padding=True)
    assert report.skipping.zeroed == ("y",) and report.verification.verified
    assert "real positions" in str(report.verification)
    onnxnorm.restore(converted, plain)
    assert not any(node.domain for node in onnx.load(plain).graph.node)
    for session in (open_kernels(converted, threads=2), open_session(converted), open_session(plain)):
        for feed in (MIXED, WITH_NO_TEXT, UNPADDED):
            (y,), real = session.run(None, feed), feed["mask"] != 0
            assert not y[~real].any()
            assert_close(
                [y[real]], [open_session(source, optimize=False).run(None, feed)[0][real]], tolerance
            )
    assert not computed(onnx.load(converted), "g1", MIXED)[1, 9:].any()


def test_skip_padding_leaves_a_pooled_output_as_it_is():
    proto = encoder("y = Identity(h)  z = Gather<axis = 1>(h, first)", outputs="float[] y, float[B, 64] z")
    y, z = open_kernels(convert(proto, skip_padding=True).proto).run(None, MIXED)
    assert not y[2, 0].any()
    assert_close([z], open_session(proto).run(["z"], MIXED))


@pytest.mark.parametrize(
    ("head", "outputs", "reason"),
    [
        ("first", "float[] y", "no output has a row for each position"),
        (
            "y = Identity(h)  z = ReduceMean(h, axis1)",
            "float[] y, float[] z",
            "the output 'z' needs the padded",
        ),
    ],
)
def test_skip_padding_says_why_not(head, outputs, reason):
    skipping = checked(encoder(head, outputs=outputs), MIXED, skip_padding=True).report.skipping
    assert reason in skipping.obstacle and not skipping.zeroed and not skipping.padded


def test_verification_notices_a_real_position_that_is_zeroed(tmp_path):
    source, converted = tmp_path / "a.onnx", tmp_path / "b.onnx"
    onnx.save(encoder(EVERY_POSITION), source)
    proto = convert(onnx.load(source), skip_padding=True).proto
    next(node for node in proto.graph.node if node.op_type == "Greater").op_type = "Less"
    onnx.save(proto, converted)
    with pytest.raises(MismatchError):
        onnxnorm.verify(source, converted)


def test_verification_notices_a_needed_row_that_is_skipped(tmp_path):
    source, converted = tmp_path / "a.onnx", tmp_path / "b.onnx"
    onnx.save(encoder("first"), source)
    proto = convert(onnx.load(source)).proto
    node = next(node for node in proto.graph.node if node.op_type == "AttendedKeys")
    next(each for each in node.attribute if each.name == "margin").f = -1
    onnx.save(proto, converted)
    with pytest.raises(MismatchError, match="skipping rows changes the result"):
        onnxnorm.verify(source, converted)
