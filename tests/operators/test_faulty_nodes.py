"""A faulty node raises an exception that names the operator, the value found and the value expected."""

import re

import numpy as np
import pytest
from harness import build, run_kernel

from onnxnorm import OnnxNormError


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


X = ones(2, 6, 8)
INTEGERS = ones(2, 4, 16, 2, dtype=np.int16)
PACKED = {"weights_format": 2, "weights_shape": [8, 20]}
INT16 = {"weights_format": 3, "weights_shape": [8, 20]}

# The operator, its inputs and attributes, then what the message says before and after "expected".
FAULTY_ATTRIBUTES = [
    ("Attention", [X[None]] * 3, {"head_axes": [1, 3]}, "[1, 3]", "1 or 2"),
    ("LayerNorm", [X], {"axis": [3]}, "3", "-3 to 2"),
    ("LayerNorm", [X], {"axis": [1, -2]}, "[1, -2]", "once"),
    ("LayerNorm", [X], {"axis": []}, "axis", "at least one"),
    ("LayerNorm", [X], {"axis": [1], "begin_norm_axis": 1}, "begin_norm_axis", "one"),
    ("LayerNorm", [X], {"begin_norm_axis": -4}, "-4", "-3 to 2"),
    ("LayerNorm", [X], {"channel_axis": 7}, "7", "-3 to 2"),
    ("LayerNorm", [X], {"group": 0}, "group is 0", "at least 1"),
    ("LayerNorm", [X], {"group": 2, "axis": [2]}, "axis 1", "normalised"),
    ("LayerNorm", [X], {"epsilon": -1.0}, "epsilon is -1", "at least 0"),
    ("LayerNorm", [X], {"epsilon": float("inf")}, "epsilon is inf", "finite"),
    ("LayerNorm", [X], {"epsilon": "small"}, "epsilon", "float"),
    ("LayerNorm", [X], {"group": 2.0}, "group", "int"),
    ("LayerNorm", [X], {"axis": 1.0}, "axis", "int"),
    ("LayerNorm", [X], {"activation": "swish"}, "swish", "gelu_tanh"),
    ("LayerNorm", [X], {"revision": 4}, "revision is 4", "3"),
    ("LayerNormGrad", [X, X], {"axis": [-4]}, "-4", "-3 to 2"),
    ("XWPlusB", [X, ones(8, 3)], {"activation": "tanh"}, "tanh", "relu"),
    ("XWPlusB", [X, ones(8, 3)], {"weights_format": 9}, "weights_format is 9", "0"),
    ("XWPlusB", [X, ones(2, 8, 16)], {"weights_format": 2}, "weights_shape", "[K, N]"),
    ("XWPlusB", [X, INTEGERS], INT16, "WScale", ""),
    ("XWPlusBGrad", [ones(2, 6, 3), X, ones(8, 3)], {"weights_format": 2}, "weights_format is 2", "0 or 1"),
    ("ReduceDot", [X, X], {"axis": [0, 0]}, "[0, 0]", "once"),
]
FAULTY_SHAPES = [
    ("LayerNorm", [X, ones(5)], {}, "[5]", "8"),
    ("LayerNorm", [X, None, ones(24)], {"begin_norm_axis": 1}, "[24]", "48"),
    ("LayerNorm", [X, ones(8)], {"channel_axis": 1}, "[8]", "6"),
    ("LayerNorm", [X, ones(3, 2, 6, 8)], {}, "[3, 2, 6, 8]", "[2, 6, 8]"),
    ("LayerNorm", [X], {"group": 4}, "group is 4", "6"),
    ("LayerNorm", [X, None, None, ones(6, 8)], {}, "[6, 8]", "[2, 6, 8]"),
    ("LayerNorm", [ones()], {}, "rank 0", "1"),
    ("LayerNormGrad", [ones(2, 6), X], {}, "[2, 6]", "[2, 6, 8]"),
    ("LayerNormGrad", [X, X, None, None, ones(11), ones(12)], {}, "11", "12"),
    ("XWPlusB", [X, ones(7, 3)], {}, "K = 8", "7"),
    ("XWPlusB", [X, ones(8)], {}, "[8]", "rank 2"),
    ("XWPlusB", [X, ones(8, 3), ones(4)], {}, "[4]", "[3]"),
    ("XWPlusB", [X, ones(8, 3), None, ones(6, 3)], {}, "[6, 3]", "[2, 6, 3]"),
    ("XWPlusB", [X, ones(1, 8, 16)], PACKED, "[1, 8, 16]", "[2, 8, 16]"),
    ("XWPlusB", [X, ones(2, 7, 16)], PACKED, "[2, 7, 16]", "[2, 8, 16]"),
    ("XWPlusB", [X, ones(2, 8, 16)], PACKED | {"weights_shape": [8, -20]}, "[8, -20]", "[K, N]"),
    ("XWPlusB", [X, INTEGERS[:1], None, None, ones(2, 1, 16)], INT16, "[1, 4, 16, 2]", "[2, 4, 16, 2]"),
    ("XWPlusB", [X, INTEGERS, None, None, ones(1, 1, 16)], INT16, "[1, 1, 16]", "[2, 1, 16]"),
    ("XWPlusB", [X, INTEGERS, None, None, ones(2, 1, 16)], PACKED, "weights_format is 2", "3"),
    ("XWPlusBGrad", [ones(2, 6, 4), X, ones(8, 3)], {}, "[2, 6, 4]", "[2, 6, 3]"),
    ("Attention", [X[0], X[0], X[0]], {}, "[6, 8]", "rank 3"),
    ("Attention", [X, X, X], {"head_axes": [2, 2, 2, 2]}, "[2, 6, 8]", "rank 4"),
    ("Attention", [X, X, X], {"group": 0}, "group is 0", "at least 1"),
    ("Attention", [X, X, X], {"group": 3}, "[2, 6, 8]", "times 3"),
    ("Attention", [X, X, X, None, None, ones(6, dtype=bool)], {}, "Keep and Fill", "both"),
    ("Resample", [X], {"scales": [2, 2]}, "[2, 6, 8]", "rank 4"),
    ("Resample", [X[None]], {"scales": [2, 0]}, "[2, 0]", "2 numbers"),
    ("Resample", [X[None], np.array([9, 9])], {}, "[2]", "[4]"),
    ("Resample", [X[None], np.array([1, 3, 9, 9])], {}, "[1, 2, 6, 8]", "[1, 3, 9, 9]"),
    ("Resample", [X[None], np.array([1, 2, -9, 9])], {}, "[1, 2, 6, 8]", "[1, 2, -9, 9]"),
    ("Resample", [X[None, :, :0], np.array([1, 2, 9, 9])], {}, "[1, 2, 0, 8]", "[1, 2, 9, 9]"),
    ("Rotary", [X, X, X], {}, "[2, 6, 8]", "rank 4"),
    ("Rotary", [X[None, ..., :7], ones(7), ones(7)], {}, "[1, 2, 6, 7]", "even"),
    ("Rotary", [X[None], ones(8), ones(5, 8)], {}, "[5, 8]", "[1, 2, 6, 8]"),
    ("XWPlusB", [X, ones(2, 8, 16)], PACKED | {"split": [8, 12]}, "[8, 12]", "multiples of 16"),
    ("XWPlusB", [X, ones(2, 8, 16)], PACKED | {"split": [16, 8]}, "[16, 8]", "add up to 20"),
    ("XWPlusB", [X, ones(2, 8, 16)], PACKED | {"gated": 1}, "20", "multiple of 32"),
    ("XWPlusB", [X, ones(8, 32)], {"gated": 1}, "gated", "packed"),
    ("Attention", [X[None], X[None, :, :, :7], X[None]], {}, "[1, 2, 6, 7]", "[1, 2, 6, 8]"),
    ("Attention", [X[None], X[None], X[None, :, :5]], {}, "[1, 2, 5, 8]", "[1, 2, 6, 8]"),
    ("Attention", [X[None], X[None], X[None], ones(6, 8)], {}, "[6, 8]", "[1, 2, 6, 6]"),
    ("ReduceDot", [X, ones(6, 8)], {}, "[6, 8]", "[2, 6, 8]"),
    ("ReduceDot", [X, X, np.array([5])], {}, "5", "-3 to 2"),
    ("ReduceDotGrad", [ones(5), X, X], {"axis": [1, 2]}, "[5]", "2"),
]
FIELDS = ("op_type", "inputs", "attributes", "found", "expected")


def message(op_type, found, expected):
    found = re.escape(found).replace("inf", "(inf|1.#INF)")  # as Windows spells it
    return f"{op_type}(:| node ').*{found}.*expected .*{re.escape(expected)}"


@pytest.mark.parametrize(FIELDS, FAULTY_ATTRIBUTES + FAULTY_SHAPES)
def test_the_kernel_refuses(op_type, inputs, attributes, found, expected):
    with pytest.raises(Exception, match=message(op_type, found, expected)):
        run_kernel(op_type, *inputs, **attributes)


@pytest.mark.parametrize("runner", [run_kernel, build])
@pytest.mark.parametrize("layout", [{"axis": [1]}, {"axis": [0, 1]}])
def test_a_scale_whose_axis_is_ambiguous(runner, layout):
    with pytest.raises(Exception, match=r"LayerNorm.*Scale.*ambiguous: set channel_axis"):
        runner("LayerNorm", X, ones(6), **layout)


@pytest.mark.parametrize(FIELDS, FAULTY_ATTRIBUTES)
def test_no_body_is_written(op_type, inputs, attributes, found, expected):
    with pytest.raises(OnnxNormError, match=message(op_type, found, expected)):
        build(op_type, *inputs, **attributes)
