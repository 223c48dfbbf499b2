"""Random nodes of each operator, and what it means for a result to agree with the reference."""

import math
from typing import NamedTuple

import ml_dtypes
import numpy as np
import reference
from harness import output_ports

from onnxnorm.ops.formats import FORMATS
from onnxnorm.ops.schema import ACTIVATIONS, COORDINATES, DTYPES, OPERATORS, Role, arithmetic_dtype

# Several roundings of arithmetic in the wide types, and one of storage in the 16-bit ones.
TOLERANCES = {"float64": 1e-13, "float32": 1e-5, "float16": 2.0**-10, "bfloat16": 2.0**-7}
# Both operands are rounded to about 1/3000 of a typical element.
ROUNDED_TOLERANCES = {"fast": 1e-3, "int8": 3e-2}

# Layouts of a norm over [2, 6, 4, 8], each with the length of a 1-D Scale that suits it.
SHAPE = (2, 6, 4, 8)
LAYOUTS = {
    "last": ({}, 8),
    "trailing": ({"begin_norm_axis": 2}, 32),
    "channels_first": ({"axis": [1], "channel_axis": 1}, 6),
    "group_nchw": ({"group": 3, "channel_axis": 1}, 6),
    "group_nhwc": ({"group": 2, "channel_axis": -1}, 8),
    "instance": ({"axis": [2, 3], "channel_axis": 1}, 6),
    "scattered": ({"axis": [0, 2], "channel_axis": 2}, 4),
}


def typed(values, dtype):
    return np.asarray(values, ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)


def assert_close(actual, expected, tolerance=None, magnitude=1.0):
    """Each element is within the tolerance, relative to the largest one or to `magnitude`."""
    assert actual.shape == expected.shape
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=magnitude)
    tolerance = tolerance or TOLERANCES[actual.dtype.name]
    np.testing.assert_allclose(reference.wide(actual), expected, rtol=0, atol=tolerance * largest)


class Case(NamedTuple):
    op_type: str
    dtype: str
    inputs: tuple
    attributes: dict
    outputs: list
    magnitude: float = 1.0
    """How large the terms get that cancel in a result."""

    def __repr__(self):
        shapes = [None if array is None else array.shape for array in self.inputs]
        return f"{self.op_type} {self.dtype} {shapes} {self.attributes} -> {self.outputs}"

    @property
    def oldest_opset(self):
        if any(each is not None and each.dtype.name == "bfloat16" for each in self.inputs):
            return 13
        return 11 if self.op_type == "Resample" else 9

    def run(self, runner, **options):
        return runner(self.op_type, *self.inputs, outputs=self.outputs, **options, **self.attributes)

    def check(self, runner, tolerance=None, **options):
        """Runs the node and holds its results to the reference."""
        try:
            self._compare(self.run(runner, **options), tolerance)
        except Exception as error:
            error.add_note(f"{self!r} with {options}")
            raise

    def _compare(self, results, tolerance):
        ports = OPERATORS[self.op_type].outputs
        expected = reference.BY_OPERATOR[self.op_type](*self.inputs, **self.attributes)
        wanted = [pair for pair in zip(ports, expected, strict=False) if pair[0].name in self.outputs]
        for (port, value), result in zip(wanted, results, strict=True):
            dtype = arithmetic_dtype(self.dtype) if port.role == Role.STATISTIC else self.dtype
            assert result.dtype.name == dtype
            assert_close(result, value, tolerance, self.magnitude)


class _Maker:
    """Draws the parts of a case."""

    def __init__(self, seed, dtype):
        self.dtype, self.random = dtype, np.random.default_rng(seed)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def shape(self, lowest_rank, highest_rank=4):
        rank = self.pick(*range(lowest_rank, highest_rank + 1))
        shape = [self.pick(0, 1, 1, 2, 2, 3, 3, 3, 4, 4, 5, 5, 7, 16, 17, 35) for _ in range(rank)]
        return shape if math.prod(shape) < 3000 else self.shape(lowest_rank, highest_rank)

    def normal(self, shape):
        return typed(self.random.standard_normal(shape), self.dtype)

    def maybe(self, shape):
        return self.normal(shape) if self.pick(True, False) else None

    def eighths(self, shape):
        """Values whose sums are exact in every type, so that a small set is constant or clearly not."""
        return typed(self.random.integers(-24, 40, shape) / 8, self.dtype)

    def spelt(self, axis, rank):
        return axis - rank * self.pick(0, 1)

    def axes(self, rank, at_least):
        return self.random.permutation(rank)[: self.pick(*range(at_least, rank + 1))].tolist()

    def outputs(self, op_type):
        ports = OPERATORS[op_type].outputs
        return [port.name for port in ports if not port.optional or self.pick(False, True)] or [ports[0].name]

    def case(self, op_type, inputs, attributes, magnitude=1.0):
        given = {name: value for name, value in attributes.items() if value is not None}
        return Case(op_type, self.dtype, inputs, given, self.outputs(op_type), magnitude)


def _norm(make):
    """The shape of X, the attributes, Scale and Bias."""
    shape = make.shape(1)
    rank = len(shape)
    group = make.pick(1, 1, 2, 3) if rank > 1 else 1
    match make.pick("default", "axis", "begin"):
        case "default":
            axes, layout = list(range(1 if group > 1 else rank - 1, rank)), {}
        case "axis":
            axes = make.axes(rank, 1)
            layout = {"axis": [make.spelt(axis, rank) for axis in axes]}
        case "begin":
            axes = list(range(make.pick(*range(rank)), rank))
            layout = {"begin_norm_axis": make.spelt(axes[0], rank)}
    channel = make.pick(*(axes if group > 1 else range(rank)))
    if (group > 1 and channel != 1) or make.pick(False, True):
        layout["channel_axis"] = make.spelt(channel, rank)
    shape[channel] *= group
    sets = reference.Sets(shape, group=group, **layout)

    def parameter():
        lengths = [shape[channel]] if "channel_axis" in layout else [sets.size] * sets.trailing
        if "channel_axis" not in layout and group == 1 and rank - 1 in axes:
            lengths += [shape[-1], 1]
        form = make.pick("vector", "absent", "broadcast")
        if form == "vector" and lengths:
            return make.normal(make.pick(*lengths))
        kept = make.pick(0, *range(2, rank + 1))
        return None if form == "absent" else make.normal([make.pick(n, 1) for n in shape[rank - kept :]])

    numbers = {"group": group, "epsilon": make.pick(None, 0.0, 0.1), "center": make.pick(None, None, 0)}
    return shape, layout | numbers, parameter(), parameter()


def _layer_norm_case(make):
    shape, attributes, scale, bias = _norm(make)
    residual = make.eighths(shape) if make.pick(False, True) else None
    attributes["activation"] = make.pick(None, None, *ACTIVATIONS)
    return make.case("LayerNorm", (make.eighths(shape), scale, bias, residual), attributes)


def _layer_norm_grad_case(make):
    shape, attributes, scale, bias = _norm(make)
    x, given = make.eighths(shape), {name: value for name, value in attributes.items() if value is not None}
    _, mean, variance, _ = reference.layer_norm(x, **given)
    roots = np.sqrt(variance + given.get("epsilon", 1e-5))
    # Statistics that are not X's own show that they are used.
    statistics = make.pick((None, None), (mean, variance), (mean + 0.25, variance + 1))
    statistics = [None if s is None else s.astype(arithmetic_dtype(make.dtype)) for s in statistics]
    magnitude = max(1 / roots[roots > 0].min(initial=1), x.size**0.25)
    return make.case(
        "LayerNormGrad", (make.normal(shape), x, scale, bias, *statistics), attributes, magnitude
    )


def _product(make):
    """The shape of X without its last axis, K and N."""
    return make.shape(0, 2), make.pick(3, 1, 2, 16, 33, 300, 0), make.pick(5, 1, 16, 17, 70, 0)


def _weights(make, depth, columns, layouts):
    """W, WScale and XScale, then the attributes."""
    w = typed(make.random.standard_normal((depth, columns)) / max(depth, 1) ** 0.5, make.dtype)
    layout = make.pick(*(each for each in layouts if not each.element or (make.dtype == "float32" and depth)))
    stored = dict(layout.pack(w))
    if "WScale" in layout.shapes(depth, columns) and layout.is_optional("WScale"):
        stored["WScale"] = make.maybe(columns)
    attributes = {
        "weights_format": layout.number,
        "weights_shape": [depth, columns] if layout.is_packed else None,
    }
    return (stored["W"], stored.get("WScale"), stored.get("XScale")), attributes


def _linear_case(make):
    rows, depth, columns = _product(make)
    (w, *scales), attributes = _weights(make, depth, columns, FORMATS.values())
    inputs = make.normal([*rows, depth]), w, make.maybe(columns), make.maybe([*rows, columns]), *scales
    attributes |= {"activation": make.pick(None, *ACTIVATIONS)}
    if make.dtype not in ("float32", "float64") or make.pick(0, 0, 1) == 0:
        return make.case("XWPlusB", inputs, attributes)._replace(outputs=["Y"])
    parts = make.pick({"gated": 1}, {"split": [16, 80]}, {"split": [32, 48, 16]})
    (w, *scales), layout = _weights(make, depth, 96, [each for each in FORMATS.values() if each.is_packed])
    inputs = inputs[0], w, make.maybe(96), make.maybe([*rows, 48]) if "gated" in parts else None, *scales
    case = make.case("XWPlusB", inputs, attributes | layout | parts)
    return case._replace(outputs=output_ports("XWPlusB", parts))


def _rotary_case(make):
    x = make.normal([*make.shape(3, 3), size := make.pick(2, 8, 34, 64)])
    transposed = make.pick(0, 1)
    leading = np.swapaxes(x, 1, 1 + transposed).shape[:3]
    tables = [
        make.normal([*(make.pick(n, 1) for n in leading[make.pick(0, 2, 3) :]), size]) for _ in range(2)
    ]
    return make.case("Rotary", (x, *tables), {"interleaved": make.pick(0, 1), "transposed": transposed})


def _embedding_case(make):
    rows, depth, columns = _product(make)
    stored, attributes = _weights(
        make,
        depth,
        columns + 1,
        [each for each in FORMATS.values() if each.is_packed and each.products != "int8"],
    )
    return make.case(
        "Embedding", (make.random.integers(-columns - 1, columns + 1, rows), *stored), attributes
    )


def _linear_grad_case(make):
    rows, depth, columns = _product(make)
    layout = make.pick(0, 1)
    w = make.normal((columns, depth) if layout else (depth, columns))
    inputs = make.normal([*rows, columns]), make.normal([*rows, depth]), w
    return make.case("XWPlusBGrad", inputs, {"weights_format": layout})


def _dot(make):
    """X, Y and the input `axes`, then the attributes."""
    shape = make.shape(0)
    axes = [make.spelt(axis, len(shape)) for axis in make.axes(len(shape), 0)]
    attributes = {"keepdims": make.pick(0, 1)}
    if make.pick("attribute", "input") == "attribute":
        return (make.normal(shape), make.normal(shape), None), {"axis": axes or None, **attributes}
    return (make.normal(shape), make.normal(shape), np.array(axes, np.int64)), attributes


def _dot_case(make):
    inputs, attributes = _dot(make)
    return make.case("ReduceDot", inputs, attributes, max(inputs[0].size, 1) ** 0.25)


def _dot_grad_case(make):
    inputs, attributes = _dot(make)
    (z,) = reference.reduce_dot(*inputs, **attributes)
    return make.case("ReduceDotGrad", (make.normal(make.pick(z.shape, z.shape, ())), *inputs), attributes)


def _attention_case(make):
    batch, heads, queries, keys = (
        make.pick(1, 2, 3),
        make.pick(1, 3),
        make.pick(1, 3, 5, 26),
        make.pick(1, 7, 70),
    )
    depth, width, group = make.pick(1, 8, 33), make.pick(1, 32, 70), make.pick(1, 1, 2, 3)
    leading = make.pick([batch], [batch], [], [2, batch])
    axes = [make.pick(1, 2) if len(leading) == 1 else 1 for _ in range(4)]
    shapes = ((heads * group, queries, depth), (heads, keys, depth), (heads, keys, width))
    inputs = [
        np.moveaxis(make.normal((*leading, *it)), 1, axis) for it, axis in zip(shapes, axes, strict=False)
    ]

    def shape():
        return [
            make.pick(size, 1) for size in (*leading, heads * group, queries, keys)[make.pick(0, 0, 2, 4) :]
        ]

    selection = make.pick((), (make.normal(shape()) > -0.5, make.normal(shape()) - np.float32(3)))
    attributes = {"head_axes": axes, "scale": make.pick(None, 0.25), "nan_to_zero": make.pick(0, 1)}
    attributes |= {
        "group": group,
        "softcap": make.pick(None, None, 3.0),
        "floor": make.pick(None, None, -1.0),
    }
    return make.case("Attention", (*inputs, make.maybe(shape()), make.maybe(shape()), *selection), attributes)


def _convolution_case(make):
    rank, transposed, channels, filters = (
        make.pick(1, 2),
        make.pick(0, 0, 1),
        make.pick(1, 3, 20),
        make.pick(1, 17, 32),
    )
    window, strides = ([make.pick(*choices) for _ in range(rank)] for choices in ((1, 3, 3, 4), (1, 1, 2)))
    x = make.normal([make.pick(1, 2), channels, *(make.pick(8, 13) for _ in window)])
    (w, *_), attributes = _weights(make, channels * math.prod(window), filters, [FORMATS[2]])
    attributes |= {"kernel_shape": window, "strides": strides, "pads": [make.pick(0, 1) for _ in 2 * window]}
    attributes |= {
        "transposed": transposed,
        "residual_first": make.pick(0, 1),
        "slope": 0.25,
        "before_slope": 0.5,
    }
    attributes |= {name: make.pick("none", "relu", "leaky_relu", "silu") for name in ("before", "activation")}
    attributes |= {"x_channels_last": make.pick(0, 1), "y_channels_last": make.pick(0, 1), "revision": 5}
    x = np.ascontiguousarray(np.moveaxis(x, 1, -1)) if attributes["x_channels_last"] else x
    shape = reference.convolution(x, w, **attributes)[0].shape
    snake, affine = (make.pick([None] * 2, [make.normal([channels]) for _ in range(2)]) for _ in range(2))
    inputs = (x, w, make.maybe(filters), make.maybe(shape), None, None, *snake, *affine)
    return make.case("Convolution", inputs, attributes)


def _resample_case(make):
    x = make.normal([make.pick(1, 2), make.pick(1, 20), make.pick(1, 7), make.pick(2, 19)])
    sizes = make.pick(None, np.array([*x.shape[:2], make.pick(1, 12), make.pick(5, 31)]))
    attributes = {name: make.pick(0, 1) for name in ("nearest", "x_channels_last", "y_channels_last")}
    attributes |= {"coordinates": make.pick(*COORDINATES)} | ({"scales": [3, 2]} if sizes is None else {})
    x = np.ascontiguousarray(np.moveaxis(x, 1, -1)) if attributes["x_channels_last"] else x
    return make.case("Resample", (x, sizes), attributes)


_MAKERS = {
    "Convolution": _convolution_case,
    "Attention": _attention_case,
    "Embedding": _embedding_case,
    "Resample": _resample_case,
    "Rotary": _rotary_case,
    "LayerNorm": _layer_norm_case,
    "LayerNormGrad": _layer_norm_grad_case,
    "XWPlusB": _linear_case,
    "XWPlusBGrad": _linear_grad_case,
    "ReduceDot": _dot_case,
    "ReduceDotGrad": _dot_grad_case,
}


def cases(op_type, count, dtypes=DTYPES):
    """The same random nodes every time."""
    dtypes = [dtype for dtype in dtypes if dtype in OPERATORS[op_type].dtypes]
    return [_MAKERS[op_type](_Maker(seed, dtypes[seed % len(dtypes)])) for seed in range(count)]
