"""Sizes around every vector, tile and block, on every target, with all tensors against a guard page."""

import itertools
from functools import partial

import guarded
import ml_dtypes
import numpy as np
import pytest
import reference
from harness import output_ports, signature_of

from onnxnorm.arrays import calling
from onnxnorm.ops.formats import FORMATS, INT15
from onnxnorm.ops.schema import ACTIVATIONS, COORDINATES, DTYPES

WIDTHS = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 48, 63, 64, 65, 80, 127, 128, 129]
DEPTHS = [0, 1, 2, 15, 16, 17, 255, 256, 257, 513]
# Of the largest result: what rounding to the dtype costs, or a few roundings of the arithmetic.
TOLERANCE = {"float32": 4e-6, "float64": 1e-13, "float16": 6e-4, "bfloat16": 4e-3}
ROUNDED = {"int16": 3e-4, "int15": 3e-4, "int8": 3e-2}


@pytest.fixture
def check(monkeypatch):
    """Compares all outputs with the reference, the guard page after the tensors or before, in turn."""
    sides = itertools.cycle([True, True, False])

    def run(name, *inputs, tolerance=None, first_only=False, **attributes):
        at_end = next(sides)
        monkeypatch.setattr(calling, "_empty", partial(guarded.empty, at_end=at_end))
        signature = signature_of(name, inputs)
        kept = output_ports(name, attributes)[: 1 if first_only else None]
        unwanted = tuple(port.name for port in signature.operator.outputs if port.name not in kept)
        found = calling.run(
            signature, [guarded.copy(each, at_end) for each in inputs], unwanted, **attributes
        )
        wanted = reference.BY_OPERATOR[name](*inputs, **attributes)[: 1 if first_only else None]
        where = f"{name} {[np.shape(each) for each in inputs]} {attributes}"
        for ours, expected in zip(map(reference.wide, found), wanted, strict=True):
            bound = (tolerance or TOLERANCE[signature.dtype]) * np.nanmax(np.abs(expected), initial=1)
            np.testing.assert_allclose(ours, expected, 0, bound, err_msg=where, strict=True)

    return run


@pytest.fixture(params=DTYPES)
def random(request):
    generator, dtype = np.random.default_rng(0), getattr(ml_dtypes, request.param, request.param)
    return lambda *shape: generator.standard_normal(shape).astype(dtype)


def norm_layouts():
    """The shape of X, the shape of Scale and Bias, and the attributes."""
    for width in [*WIDTHS, 1023, 1025, 4097]:
        yield (5, width), (width,), {}
        yield (2, 17, width), (17,), {"axis": 1, "channel_axis": 1}
        yield (2, 6, width), (6,), {"group": 3, "channel_axis": 1}
        yield (2, 5, 3 * width), (3 * width,), {"group": 3, "channel_axis": -1}
    yield (1100, 3), (3,), {"center": 0}
    yield (3, 4, 5, 6, 7), (4, 1, 6, 1), {"axis": (0, 2, 4)}
    yield (3, 4, 5, 6, 7), (3, 1, 5, 1, 7), {"axis": (1, 3)}
    yield (1, 40, 36, 96), (96,), {"group": 32, "channel_axis": -1}  # one block, in slices
    yield (2, 70001), (70001,), {}


def test_layer_norm(target, random, check):
    for index, (shape, of_parameters, attributes) in enumerate(norm_layouts()):
        scale, bias = random(*of_parameters), random(*of_parameters)
        residual = random(*shape) if index % 3 == 0 else None
        check("LayerNorm", random(*shape), scale, bias, residual, epsilon=0.125, **attributes)


def test_layer_norm_of_plain_rows(target, random, check):
    for width, center in itertools.product([*WIDTHS, 4096], [0, 1]):
        x, scale, bias = random(3, width), random(width), random(width) if center else None
        check("LayerNorm", x, scale, bias, epsilon=0.125, center=center, first_only=True)


def test_outputs_larger_than_the_cache(target, check):
    x, dy = np.random.default_rng(0).standard_normal((2, 4100, 1030), np.float32)
    check("LayerNorm", x, x[0], first_only=True)
    check("ReduceDotGrad", x[:, 0], x, dy, axis=1)


def test_layer_norm_grad(target, random, check):
    for shape, of_parameters, attributes in norm_layouts():
        check(
            "LayerNormGrad",
            random(*shape),
            random(*shape),
            random(*of_parameters),
            epsilon=0.125,
            **attributes,
        )


def test_reduce_dot(target, random, check):
    for width, axis in itertools.product([*WIDTHS, 4097], [(0,), (1,), (2,), (0, 2), (0, 1, 2)]):
        x, y = random(3, 18, width), random(3, 18, width)
        check("ReduceDot", x, y, axis=axis)
        check("ReduceDotGrad", random(*np.delete(x.shape, axis)), x, y, axis=axis)


def product_sizes():
    yield from zip(itertools.cycle(range(1, 15)), itertools.cycle([3, 17, 40]), WIDTHS * 7)
    yield from itertools.product([1, 7], DEPTHS, [17, 64])
    yield from [(193, 20, 70), (400, 260, 5), (1, 19, 1024), (1, 9, 2049)]
    yield from [
        (3, 70, 1030),
        (16, 600, 2),
        (17, 1100, 10),
        (300, 513, 3),
        (23, 900, 17),
    ]  # few rows, few columns


def check_products(check, random, layout):
    for index, (rows, depth, columns) in enumerate(product_sizes()):
        w, *scales = layout.pack(random(depth, columns)).values()
        if layout.element and not scales and index % 4 == 1:
            scales = [random(columns)]
        bias, residual = random(columns) if index % 2 else None, random(rows, columns) if index % 3 else None
        check(
            "XWPlusB",
            *(random(rows, depth), w, bias, residual, *scales),
            tolerance=ROUNDED.get(layout.products),
            activation=ACTIVATIONS[index % 7 % 5] if layout.products == "floats" else "none",
            weights_format=layout.number,
            weights_shape=(depth, columns) if layout.is_packed else None,
        )


def formats(condition):
    return pytest.mark.parametrize(
        "layout", [*filter(condition, FORMATS.values())], ids=lambda each: each.name
    )


def normal():
    generator = np.random.default_rng(0)
    return lambda *shape: generator.standard_normal(shape, np.float32)


@formats(lambda layout: not layout.element)
def test_xw_plus_b_of_each_type(target, random, check, layout):
    check_products(check, random, layout)


@formats(lambda layout: layout.is_packed)
def test_xw_plus_b_of_each_packed_format(any_tiles, check, layout):
    check_products(check, normal(), layout)


def test_rows_that_were_rounded_before_give_the_same_bits(any_tiles):
    random = normal()
    for rows, depth, columns in product_sizes():
        x, (w, steps, factors) = (
            guarded.copy(random(rows, depth)),
            INT15.pack(random(depth, columns)).values(),
        )
        (rounded,) = calling.run(signature_of("RoundRows", [x, factors]), [x, factors], ())
        product = partial(
            calling.run,
            signature_of("XWPlusB", [x, w]),
            unwanted=("Y2", "Y3"),
            weights_format=6,
            weights_shape=(depth, columns),
        )
        inputs = [x, w, None, None, steps, factors]
        np.testing.assert_array_equal(product([0 * x, *inputs[1:], guarded.copy(rounded)]), product(inputs))


@formats(lambda layout: layout.is_packed and layout.products != "int8")
def test_embedding(target, check, layout):
    for depth, columns in zip(DEPTHS, WIDTHS[::2], strict=False):
        stored, indices = (
            layout.pack(normal()(depth, columns)).values(),
            np.arange(-columns, columns).reshape(2, -1),
        )
        check("Embedding", indices, *stored, weights_format=layout.number, weights_shape=(depth, columns))


def test_xw_plus_b_grad(target, random, check):
    for index, (rows, depth, columns) in enumerate(product_sizes()):
        w = random(columns, depth) if index % 2 else random(depth, columns)
        check("XWPlusBGrad", random(rows, columns), random(rows, depth), w, weights_format=index % 2)


@pytest.mark.parametrize(("precision", "tolerance"), [("full", None), ("fast", 2 * 3e-4)])  # of two products
def test_attention(any_tiles, check, precision, tolerance):
    random, queries = normal(), itertools.cycle([1, 5, 6, 3, 48, 7, 25, 2, 49, 101, 55])
    sizes = zip(
        queries, [0, *WIDTHS, 255, 256, 257, 300, 515] * 2, itertools.cycle([8, 0, 17, 64, 1, 32, 270])
    )
    for (queries, keys, depth), width in zip(sizes, itertools.cycle(WIDTHS[::-3])):
        q, k, v = random(2, queries, 3, depth), random(2, keys, 3, depth), random(2, 3, keys, width)
        attributes = {"head_axes": (2, 2, 1, 2), "scale": max(depth, 16) ** -0.5, "precision": precision}
        check("Attention", q, k, v, random(2, 1, 1, keys), tolerance=tolerance, **attributes)


@formats(lambda layout: layout.is_packed)
def test_parts(any_tiles, check, layout):
    random = normal()
    for rows, depth, widths in zip(
        [1, 2, 5, 17, 200], [300, 7, 64, 530, 33], itertools.cycle([(16, 48, 80), (112, 5)])
    ):
        for parts in ({"split": widths}, {"gated": 1, "activation": "relu"}):
            columns = sum(widths) if "split" in parts else 2 * widths[0]
            w, *scales = layout.pack(random(depth, columns)).values()
            stored = {"weights_format": layout.number, "weights_shape": (depth, columns)}
            tolerance = ROUNDED.get(layout.products)
            check(
                "XWPlusB",
                random(rows, depth),
                w,
                random(columns),
                None,
                *scales,
                tolerance=tolerance,
                **stored,
                **parts,
            )


def convolutions():
    """The shape of X, the filters and the attributes: each plan, cut by channels, blocks and edges."""
    same = {"kernel_shape": (3, 3), "pads": (1, 1, 1, 1)}
    for size, channels, filters in zip(
        [*range(1, 19), 67], itertools.cycle(WIDTHS[::2]), itertools.cycle(WIDTHS[::-3])
    ):
        yield (1 + size % 2, channels, size, 20 - size % 19), filters, same
    yield (1, 300, 9, 7), 70, same
    yield (2, 17, 45, 130), 33, same
    yield from (
        ((1, channels, 21, 17), 65, same) for channels in (97, 128, 150)
    )  # large enough to be rounded
    for side, taps, stride in ((9, 1, 1), (17, 1, 2), (38, 3, 2), (5, 2, 2)):
        for channels in (19, 64):
            yield (2, channels, side, 41), 70, {"kernel_shape": (taps, taps), "strides": (stride, stride)}
    yield (1, 32, 301), 40, {"kernel_shape": (3,), "strides": (2,), "pads": (1, 0)}
    for taps in range(2, 12):
        yield (1, 19, 1100 + taps), 20, {"kernel_shape": (taps,), "dilations": (1 + taps % 3,)}
    generator = np.random.default_rng(0)
    for index in range(60):
        rank, transposed = 1 + index % 2, index % 3 == 2
        taps, dilations = (
            generator.integers(1, [12, 6][rank - 1], rank),
            generator.choice([1, 1, 2, 3], rank) ** (not transposed),
        )
        strides = generator.choice([1, 2, 3, 8] if transposed else [1, 1, 1, 2], rank)
        sizes = (
            (taps - 1) * dilations + 1 + generator.integers([900, 30][rank - 1], size=rank) + 4 * transposed
        )
        given = {
            "kernel_shape": taps,
            "strides": strides,
            "dilations": dilations,
            "pads": generator.integers(3, size=2 * rank),
        }
        given |= {"output_padding": generator.integers(strides)} if transposed else {}
        given = {name: tuple(numbers.tolist()) for name, numbers in given.items()}
        yield (
            (1, generator.choice(WIDTHS[:15]), *sizes),
            int(generator.choice(WIDTHS)),
            given | {"transposed": int(transposed)},
        )


@pytest.mark.parametrize(("precision", "number"), [("full", 2), ("fast", 2), ("full", 6)])
def test_convolution(any_tiles, check, precision, number):
    random, kinds = normal(), (*ACTIVATIONS, "leaky_relu", "none", "relu")
    tolerance = None if (precision, number) == ("full", 2) else 2e-3
    for index, (shape, filters, given) in enumerate(convolutions()):
        if number == 6 and given.get("transposed"):
            continue
        x, w = random(*shape), random(int(shape[1] * np.prod(given["kernel_shape"])), filters)
        attributes = given | {"weights_format": number, "weights_shape": w.shape, "residual_first": index % 2}
        attributes |= {
            "before": kinds[index % 4 and index % 7],
            "activation": kinds[index % 9],
            "before_slope": 0.25,
            "slope": -2.0,
            "x_channels_last": int(index % 11 < 6),
            "y_channels_last": int(index % 13 % 2),
        }
        x = np.ascontiguousarray(np.moveaxis(x, 1, -1)) if attributes["x_channels_last"] else x
        (stored, *scales), bias = FORMATS[number].pack(w).values(), random(filters) if index % 3 else None
        sizes = (
            len(x),
            *reference.convolution(x[:0], stored, None, None, *scales, **attributes)[0].shape[1:],
        )
        shapes = [None, sizes, sizes, (1, *sizes[1:-1], 1), (2, *sizes[1:])]
        residual = shapes[index % 5] and random(*shapes[index % 5])
        prologue = [
            random(shape[1]) if is_given else None for is_given in [index % 6 == 2] * 2 + [index % 5 == 2] * 2
        ]
        inputs = (x, stored, bias, residual, *(scales or [None, None]), *prologue)
        check("Convolution", *inputs, tolerance=tolerance, precision=precision, revision=5, **attributes)


def test_resample(target, check):
    random, kinds = normal(), itertools.cycle(itertools.product(COORDINATES, (0, 1), (0, 1), (0, 1)))
    shapes = [((2, width, 5, 4), (9, 11)) for width in WIDTHS] + [
        ((1, 9, 3, width), (2, 33)) for width in WIDTHS
    ]
    shapes += [((1, 17, 2, 7), (3, width)) for width in WIDTHS] + [((1, 3, 300, 20), (170, 40))] * 8
    for (shape, sizes), (coordinates, nearest, x_last, y_last) in zip(shapes, kinds, strict=False):
        x = np.ascontiguousarray(np.moveaxis(random(*shape), 1, -1 if x_last else 1))
        attributes = {"nearest": nearest, "x_channels_last": x_last, "y_channels_last": y_last}
        check("Resample", x, np.array([*shape[:2], *sizes]), coordinates=coordinates, **attributes)


def test_rotary(target, check):
    random = normal()
    for width, interleaved in itertools.product(WIDTHS, (0, 1)):
        tables = random(2, 1, 5, 2 * width), random(5, 2 * width)
        check("Rotary", random(2, 5, 3, 2 * width), *tables, interleaved=interleaved, transposed=1)


def kept_keys(queries, keys):
    distance = np.arange(keys - queries, keys)[:, None] - np.arange(keys)
    yield from (distance >= 0, abs(distance) < 40, (distance >= 0) & (distance < 70))
    yield from (np.arange(keys) < keys // 3, np.arange(keys) > keys - 20, np.arange(keys) % 50 == 49)
    yield (distance >= 0) & (
        np.arange(keys) > keys - queries + 60
    )  # padded on the left, so some rows have none


@pytest.mark.parametrize(("precision", "tolerance"), [("full", None), ("fast", 2 * 3e-4)])
def test_attention_skips_only_what_is_masked(any_tiles, check, precision, tolerance):
    random, fills = normal(), itertools.cycle(np.float32([np.finfo("f").min, -np.inf, -1e30]))
    for queries, keys in ((13, 77), (130, 130), (101, 645)):
        q, k, v = random(1, 4, queries, 9), random(1, 2, keys, 9), random(1, 2, keys, 19)
        attributes = {
            "group": 2,
            "scale": 0.25,
            "precision": precision,
            "nan_to_zero": 1,
            "tolerance": tolerance,
        }
        for keep, fill in zip(kept_keys(queries, keys), fills, strict=False):
            check("Attention", q, k, v, np.where(keep, np.float32(0), fill), **attributes)
            check("Attention", q, k, v, None, random(4, 1, keys), keep, np.array(fill), **attributes)


@pytest.mark.parametrize("hidden", ["k", "v", "score"])
def test_a_mask_hides_neither_a_nan_nor_a_huge_score(target, check, hidden):
    q, k, v = (abs(normal()(1, 1, 100, 8)) for _ in range(3))
    (v if hidden == "v" else k)[..., -1, 0] = 1e7 if hidden == "score" else np.nan
    check("Attention", q + 1, k, v, np.triu(np.full((100, 100), -1e4, "f"), 1))
