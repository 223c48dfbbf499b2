"""Each gradient kernel gives the slope of its forward kernel."""

import numpy as np
import pytest
from harness import build, open_session, register_plugin, run_kernel, run_session
from operator_cases import cases

STEP = 1e-6


def assert_slopes(op_type, inputs, attributes, upstream, gradients):
    """Along a random direction in each input, a central difference of `sum(output * upstream)` matches."""
    first_output = "Z" if op_type == "ReduceDot" else "Y"
    model, feeds = build(op_type, *inputs, outputs=[first_output], bodies=False, **attributes)
    session, random = open_session(model, register_plugin), np.random.default_rng(0)
    for name in sorted(gradients.keys() & feeds.keys()):
        direction = random.standard_normal(feeds[name].shape)
        after, before = (
            run_session(session, feeds | {name: feeds[name] + step * direction})[0] for step in (STEP, -STEP)
        )
        slope = np.sum((after - before) * upstream) / (2 * STEP)
        assert np.sum(gradients[name] * direction) == pytest.approx(slope, rel=1e-6, abs=1e-6), name


def test_layer_norm_grad():
    for case in cases("LayerNormGrad", 24, ["float64"]):
        dy, *inputs = case.inputs[:4]
        attributes = case.attributes | {"epsilon": 0.125}  # at 0, a constant set has no derivative
        results = run_kernel("LayerNormGrad", dy, *inputs, **attributes)
        assert_slopes(
            "LayerNorm", inputs, attributes, dy, dict(zip(("X", "Scale", "Bias"), results, strict=True))
        )


def test_xw_plus_b_grad():
    for case in cases("XWPlusBGrad", 16, ["float64"]):
        dy, x, w = case.inputs
        results = run_kernel("XWPlusBGrad", *case.inputs, **case.attributes)
        gradients = dict(zip("XWB", results, strict=True))
        assert_slopes("XWPlusB", (x, w, np.ones(dy.shape[-1])), case.attributes, dy, gradients)


def test_reduce_dot_grad():
    for case in cases("ReduceDotGrad", 16, ["float64"]):
        dz, *inputs = case.inputs
        assert_slopes(
            "ReduceDot", inputs, case.attributes, dz, dict(zip("XY", case.run(run_kernel), strict=True))
        )
