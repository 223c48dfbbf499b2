"""On random nodes, the kernel, the function body and float64 NumPy compute the same."""

import numpy as np
import pytest
import reference
from harness import run_body, run_kernel
from operator_cases import LAYOUTS, ROUNDED_TOLERANCES, assert_close, cases

from onnxnorm import OnnxNormError
from onnxnorm.ops.formats import FORMATS
from onnxnorm.ops.schema import OPERATORS

# On each side of every change in a standard operator that the bodies use, and the newest.
OPSETS = (9, 10, 11, 13, 14, 17, 18, 20, 26)
PARAMETERS = ("Scale", "Bias", "W", "B", "WScale", "XScale", "axes")


def count(op_type):
    return 40 if op_type.startswith("LayerNorm") else 24


@pytest.mark.parametrize("op_type", reference.BY_OPERATOR)
def test_kernel_agrees_with_numpy(op_type):
    for number, case in enumerate(cases(op_type, count(op_type))):
        precision = FORMATS[case.attributes["weights_format"]].precision if op_type == "XWPlusB" else "full"
        case.check(run_kernel, ROUNDED_TOLERANCES.get(precision), constants=PARAMETERS * (number % 3 == 0))


@pytest.mark.parametrize("op_type", reference.BY_OPERATOR)
def test_body_agrees_with_numpy(op_type):
    random = np.random.default_rng(0)
    for case in cases(op_type, 2 * count(op_type)):
        case.check(
            run_body,
            opset=max(
                int(random.choice(OPSETS)),
                case.oldest_opset,
            ),
            shapes=random.choice(["static", "symbolic"]),
            optimize=random.random() < 0.75,
            constants=PARAMETERS * (random.random() < 0.5),
        )


@pytest.mark.parametrize("opset", OPSETS)
def test_norm_body_with_open_dimensions(opset):
    x = np.random.default_rng(0).standard_normal((2, 6, 4, 8), np.float32)
    for layout, _ in LAYOUTS.values():
        (y,) = run_body("LayerNorm", x, outputs=["Y"], opset=opset, shapes="symbolic", **layout)
        assert_close(y, reference.layer_norm(x, **layout)[0])


@pytest.mark.parametrize("op_type", reference.BY_OPERATOR)
def test_body_needs_a_rank_only_to_place_listed_axes(op_type):
    for case in cases(op_type, 24, ["float32"]):
        try:
            case.check(run_body, shapes="unranked", opset=13)
        except OnnxNormError as error:
            assert "the rank of X is unknown" in str(error)
            assert op_type.startswith("LayerNorm") and "axis" in case.attributes


@pytest.mark.parametrize("runner", [run_kernel, run_body])
@pytest.mark.parametrize("op_type", ["LayerNorm", "LayerNormGrad", "XWPlusBGrad"])
def test_no_output_depends_on_which_others_are_wanted(op_type, runner):
    names = [port.name for port in OPERATORS[op_type].outputs]
    for case in cases(op_type, 8, ["float32"]):
        together = dict(zip(names, case._replace(outputs=names).run(runner), strict=True))
        for name, result in zip(case.outputs, case.run(runner), strict=True):
            if runner is run_kernel:
                np.testing.assert_array_equal(result, together[name])
            else:  # without the statistics, the body may be onnxruntime's own norm
                assert_close(result, reference.wide(together[name]), magnitude=case.magnitude)


def large_nodes():
    random = np.random.default_rng(0)

    def normal(*shape):
        return random.standard_normal(shape, np.float32)

    x, dy = normal(2, 3, 6, 500, 48)
    for name, (layout, _) in LAYOUTS.items():
        scale = normal(x.shape[layout["channel_axis"]] if "channel_axis" in layout else 48)
        yield pytest.param("LayerNorm", (x, scale, scale), layout, id=f"LayerNorm-{name}")
        yield pytest.param("LayerNormGrad", (dy, x, scale, scale), layout, id=f"LayerNormGrad-{name}")
    yield pytest.param("LayerNorm", (x,), {"begin_norm_axis": 0}, id="LayerNorm-one_set")
    yield pytest.param("Attention", tuple(normal(3, 1, 2, 500, 48)), {"scale": 0.125}, id="Attention")
    for rows in (1, 301):
        a, w = normal(rows, 700), normal(700, 1123)
        yield pytest.param("XWPlusB", (a, w, normal(1123)), {}, id=f"XWPlusB-{rows}")
        yield pytest.param("XWPlusBGrad", (normal(rows, 1123), a, w), {}, id=f"XWPlusBGrad-{rows}")
    for axis in (None, [0, 1, 2], [3], [1]):
        (z,) = reference.reduce_dot(x, dy, axis=axis)
        yield pytest.param("ReduceDot", (x, dy), {"axis": axis}, id=f"ReduceDot-{axis}")
        yield pytest.param(
            "ReduceDotGrad", (z.astype(x.dtype), x, dy), {"axis": axis}, id=f"ReduceDotGrad-{axis}"
        )


@pytest.mark.parametrize(("op_type", "inputs", "attributes"), list(large_nodes()))
def test_results_do_not_depend_on_the_thread_count(op_type, inputs, attributes):
    alone = run_kernel(op_type, *inputs, **attributes)
    for result, expected in zip(alone, reference.BY_OPERATOR[op_type](*inputs, **attributes), strict=True):
        assert_close(result, expected)
    for threads in (2, 3):
        np.testing.assert_equal(run_kernel(op_type, *inputs, threads=threads, **attributes), alone)
