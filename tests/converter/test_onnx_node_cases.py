"""The cases that the onnx package generates for norms and products, expanded forms included."""

import importlib
import re
import warnings
from pkgutil import iter_modules

import onnx
import pytest
from converting import assert_computes, convert
from onnx.backend.test.case import node

# Their spelling changes between releases of onnx.
NORMS = [
    each.name
    for each in iter_modules(node.__path__)
    if re.match("(layer|rms|group|instance)_?norm", each.name)
]


def generated(*modules):
    """Importing a module generates its cases. `collect_testcases` would import all, which takes long."""
    known = len(node._NodeTestCases)
    with warnings.catch_warnings(action="ignore"):
        for module in modules:
            importlib.import_module(f"{node.__name__}.{module}")
    return node._NodeTestCases[known:]


def with_constant_weights(case):
    """The cases feed every operand, and only constant weights make a linear layer."""
    proto = onnx.ModelProto.FromString(case.model.SerializeToString())
    for value, array in list(zip(proto.graph.input, case.data_sets[0][0], strict=True))[1:]:
        proto.graph.initializer.append(onnx.numpy_helper.from_array(array, value.name))
    del proto.graph.input[1:]
    return proto


def assert_passes(proto, case):
    [(inputs, outputs)] = case.data_sets
    feed = {value.name: array for value, array in zip(proto.graph.input, inputs, strict=False)}
    assert_computes(proto, [feed], [outputs])


@pytest.mark.parametrize("case", generated(*NORMS), ids=lambda case: case.name)
def test_norms(case):
    converted = convert(case.model)
    assert converted.counts["LayerNorm"] == 1
    assert_passes(converted.proto, case)


def products():
    """In an opset that onnxruntime loads. There Gemm takes only matrices: of the rest, expansions remain."""
    for case in generated("gemm", "matmul"):
        case.model.opset_import[0].version = min(case.model.opset_import[0].version, 21)
        if case.model.graph.node[0].op_type != "Gemm" or case.data_sets[0][0][0].ndim == 2:
            yield case


@pytest.mark.parametrize("case", list(products()), ids=lambda case: case.name)
def test_products(case):
    assert not convert(case.model).report.replacements
    converted = convert(with_constant_weights(case))
    x, w, *c = case.data_sets[0][0]
    is_linear = (
        w.ndim == 2 and w.size > 0 and x.dtype.kind == "f" and not (c and c[0].shape == (len(x), 1) != (1, 1))
    )
    assert converted.counts["XWPlusB"] == is_linear, converted.reasons
    assert_passes(converted.proto, case)
