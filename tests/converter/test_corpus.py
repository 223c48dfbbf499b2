"""Small models as real exporters write them."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from converting import checked

CORPUS = Path(__file__).parents[1] / "corpus"
MANIFEST = json.loads((CORPUS / "manifest.json").read_text())
LEFTOVERS = {
    "ReduceMean",
    "ReduceSumSquare",
    "GlobalAveragePool",
    "Sqrt",
    "Transpose",
    "Reshape",
    "Erf",
    "Tanh",
}


def feed(entry, growth):
    random = np.random.default_rng(growth)
    arrays = {}
    for name, given in entry["inputs"].items():
        dims = zip(given["shape"], given["declared"], strict=True)
        shape = [size if isinstance(declared, int) else size + growth for size, declared in dims]
        # The two feeds differ in sign, so that each branch of an If runs.
        values = random.standard_normal(shape) + (-1 if growth else 1)
        arrays[name] = np.asarray(np.abs(values) if "eps_input" in entry["file"] else values, given["dtype"])
    return arrays


def compute_in_float64(proto):
    """By default a GroupNormalization rounds float64 to float32, and would be no reference for ours."""
    for node in proto.graph.node:
        for attribute in node.attribute:
            if attribute.name == "stash_type":
                attribute.i = onnx.TensorProto.DOUBLE


@pytest.mark.parametrize("entry", MANIFEST, ids=lambda entry: entry["file"])
def test_fuses_everything_and_changes_nothing(entry):
    original = onnx.load(CORPUS / entry["file"])
    if "fp64" in entry["file"]:
        compute_in_float64(original)
    converted = checked(original, feed(entry, 0), feed(entry, 2))
    assert converted.proto.graph.input == original.graph.input
    assert converted.proto.graph.output == original.graph.output
    if not entry["near_miss"]:
        assert (converted.counts["LayerNorm"], converted.counts["XWPlusB"]) == (
            entry["norms"],
            entry["linears"],
        )
        assert not LEFTOVERS & converted.counts.keys()
        assert not converted.report.refusals
