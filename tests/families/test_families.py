"""Real exporters' transformers get all their attention replaced, and compute what they did."""

from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from harness import open_kernels, open_session

from onnxnorm import convert, restore

FOLDER = Path(__file__).parent


def operators(path):
    return Counter((node.domain, node.op_type) for node in ir.load(path).graph.all_nodes())


def stored_feeds(path):
    feeds = defaultdict(dict)
    with np.load(path.with_suffix(".npz")) as arrays:
        for key, array in arrays.items():
            case, name = key.split("/", 1)
            feeds[case][name] = array
    return feeds.values()


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.onnx")), ids=lambda path: path.stem)
def test_family(path, tmp_path):
    converted, plain = tmp_path / "converted.onnx", tmp_path / "plain.onnx"
    report = convert(path, converted, verify=False)
    onnx.checker.check_model(converted)
    before, after = operators(path), operators(converted)
    attentions = [("", "Softmax"), ("", "Attention"), ("com.microsoft", "Attention")]
    assert after["ai.onnx.contrib", "Attention"] == sum(before[each] for each in attentions)
    assert not any(after[each] for each in attentions)
    assert {each.kind for each in report.refusals} <= {"conv"} or "int" in path.stem
    restore(converted, plain)
    original = open_session(path, optimize=False)
    for session in (open_kernels(converted), open_session(converted), open_session(plain)):
        for feed in stored_feeds(path):
            for found, wanted in zip(session.run(None, feed), original.run(None, feed), strict=True):
                assert found.shape == wanted.shape
                assert np.linalg.norm(found - wanted) <= 1e-5 * np.linalg.norm(wanted)
    assert not convert(converted, plain, verify=False).replacements
    assert convert(path, plain, verify=False) and plain.read_bytes() == converted.read_bytes()


def test_a_decoder_repeats_no_head_and_copies_its_cache_once(tmp_path):
    report = convert(FOLDER / "llama-optimum-sdpa.onnx", tmp_path / "lean.onnx")
    graph = ir.load(tmp_path / "lean.onnx").graph
    attentions = [node for node in graph if node.op_type == "Attention"]
    assert report.counts["rotary"] == 2 * len(attentions) == 4
    assert all(value.is_graph_output() for node in attentions for value in node.inputs[1:3])
    assert len([node for node in graph if node.op_type != "Constant"]) < 110


def test_what_stays_is_accounted_for(tmp_path):
    source = FOLDER / "llama-genai-int4.onnx"
    report, before = convert(source, tmp_path / "same.onnx", verify=False), operators(source)
    assert Counter(refusal.kind for refusal in report.refusals) == {
        "linear": before["com.microsoft", "MatMulNBits"],
        "attention": before["com.microsoft", "GroupQueryAttention"],
    }
    assert "little gain" in report.outlook and "MatMulNBits" in report.outlook
