"""Builds small models from ONNX text, converts them, and compares what they compute."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
from harness import open_kernels, open_session

from onnxnorm.converter import Report, rewrite

TOLERANCES = {"float16": 4e-3, "float32": 1e-5, "float64": 1e-12}
"""Of the largest error, relative to the largest element."""


def model(text, opset=18, ir_version=10, **constants):
    """A constant is an array, a list of int64, a float32 number, or a tuple: the shape of random weights."""
    header = f'<ir_version: {ir_version}, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]>'
    proto = onnx.parser.parse_model(f"{header} main {text}")
    random = np.random.default_rng(0)
    for name, value in constants.items():
        if isinstance(value, tuple):
            value = random.standard_normal(value, np.float32)
        array = np.asarray(value, {list: np.int64, float: np.float32}.get(type(value)))
        proto.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return proto


class Converted(NamedTuple):
    proto: onnx.ModelProto
    report: Report

    @property
    def ops(self):
        """The operators, subgraphs included, in order."""
        nodes = ir.from_proto(self.proto).graph.all_nodes()
        return " ".join(node.op_type for node in nodes if node.op_type != "Constant")

    @property
    def counts(self):
        return Counter(self.ops.split())

    @property
    def reasons(self):
        return " | ".join(refusal.reason for refusal in self.report.refusals)

    def attributes(self, op_type):
        [node] = [node for node in self.proto.graph.node if node.op_type == op_type]
        return {attr.name: attr.value for attr in map(ir.from_proto, node.attribute)}


def convert(proto, **options):
    converted = ir.from_proto(onnx.ModelProto.FromString(proto.SerializeToString()))
    report = rewrite(converted, **options)
    return Converted(ir.to_proto(converted), report)


def random_feed(proto, seed=0, **sizes):
    """Symbolic dimensions are 3 unless given."""
    random = np.random.default_rng(seed)
    feed = {}
    for value in ir.from_proto(proto).graph.inputs:
        if not value.is_initializer():
            shape = [dim if isinstance(dim, int) else sizes.get(dim.value, 3) for dim in value.shape]
            feed[value.name] = np.asarray(random.standard_normal(shape) + 0.5, value.dtype.numpy())
    return feed


def assert_close(actual, expected, tolerance=None):
    for found, wanted in zip(actual, expected, strict=True):
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
        bound = tolerance or TOLERANCES.get(wanted.dtype.name, 0)
        found, wanted = found.astype(np.float64), wanted.astype(np.float64)
        largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(found, wanted, rtol=0, atol=bound * largest)


def assert_computes(proto, feeds, expected, tolerance=None):
    for running in (open_session(proto), open_kernels(proto)):
        for feed, wanted in zip(feeds, expected, strict=True):
            assert_close(running.run(None, feed), wanted, tolerance)


def checked(proto, *feeds, tolerance=None, **options):
    """Converts, and asserts that the result is valid, final, and computes what the original does."""
    converted = convert(proto, **options)
    feeds = feeds or [random_feed(proto)]
    original = open_session(proto, optimize=False)
    expected = [original.run(None, feed) for feed in feeds]
    if converted.report.replacements:
        onnx.checker.check_model(converted.proto)
        assert_computes(converted.proto, feeds, expected, tolerance)
        if not options:
            assert convert(converted.proto).proto == converted.proto
    else:
        assert converted.proto == ir.to_proto(ir.from_proto(proto))
    return converted
