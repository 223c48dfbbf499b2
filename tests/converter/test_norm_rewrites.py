"""Each kind of norm that must be fused, beside the near misses that must not."""

import numpy as np
import onnx
import pytest
from converting import assert_computes, checked, convert, model, random_feed

LINES = {
    "mean": "m = ReduceMean(x, last)",
    "centre": "d = Sub(x, m)",
    "square": "q = Pow(d, two)",
    "variance": "v = ReduceMean(q, last)",
    "root": "e = Add(v, eps)  s = Sqrt(e)",
    "divide": "n = Div(d, s)",
    "affine": "g = Mul(n, gamma)  y = Add(g, beta)",
}


def decomposed(shape="B,6,6", inputs="", outputs="", result=None, constants=(), **lines):
    """PyTorch's spelling of a layer norm, with some `lines` or `constants` changed."""
    defaults = {"last": [-1], "middle": [1], "two": 2.0, "eps": 0.1, "gamma": (6,), "beta": (6,)}
    constants = {name: value for name, value in (defaults | dict(constants)).items() if value is not None}
    body = "  ".join((LINES | lines).values())
    signature = f"(float[{shape}] x{inputs}) => (float[{result or shape}] y{outputs})"
    return model(f"{signature} {{ {body} }}", **constants)


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"square": "q = Mul(d, d)"},
        {"variance": "t = ReduceSum(q, last)  v = Div(t, six)", "constants": {"six": 6.0}},
        {"variance": "t = Mul(q, sixth)  v = ReduceSum(t, last)", "constants": {"sixth": 1 / 6}},
        {"variance": "t = ReduceMean<keepdims=0>(q, last)  v = Unsqueeze(t, last)"},
        {"square": "q = Mul(x, x)", "variance": "a = ReduceMean(q, last)  b = Mul(m, m)  v = Sub(a, b)"},
        {"root": "e = Add(eps, v)", "divide": "r = Pow(e, p)  n = Mul(r, d)", "constants": {"p": -0.5}},
        {"root": "e = Add(v, eps)  i = Reciprocal(e)  s = Sqrt(i)", "divide": "n = Mul(d, s)"},
        {"divide": "a = Mul(gamma, d)  g = Div(a, s)", "affine": "y = Add(beta, g)"},
        {
            "divide": "r = Reciprocal(s)  a = Mul(r, gamma)  b = Mul(m, a)  c = Sub(beta, b)",
            "affine": "g = Mul(x, a)  y = Add(g, c)",
        },
        {"affine": "a = Mul(n, gamma)  b = Sub(a, beta)  c = Div(b, two)  y = Add(c, gamma)"},
        {"shape": "6"},
        {"constants": {"gamma": (6, 1), "beta": (6, 1)}},
        {"constants": {"gamma": (6, 1)}},
        {"constants": {"gamma": 3.0}},
        {"constants": {"last": [1], "gamma": (6,)}},
        {"constants": {"last": [0, 2]}},
    ],
    ids=str,
)
def test_any_spelling_becomes_one_node(change):
    assert checked(decomposed(**change)).ops == "LayerNorm"


def test_a_count_that_is_computed_from_the_shape():
    count = "h = Shape(x)  i = Gather(h, last)  k = Cast<to=1>(i)  t = ReduceSum(x, last)  m = Div(t, k)"
    proto = decomposed("B,T,C", mean=count, affine="y = Identity(n)")
    assert checked(proto, random_feed(proto, C=5), random_feed(proto, C=40)).ops == "LayerNorm"


def test_a_mean_in_two_steps():
    proto = decomposed(
        mean="t = ReduceMean(x, last)  m = ReduceMean(t, middle)",
        variance="u = ReduceMean(q, last)  v = ReduceMean(u, middle)",
    )
    assert checked(proto).attributes("LayerNorm")["axis"] == (1, 2)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"constants": {"two": 4.0}}, "exponent is not 2"),
        ({"root": "e = Sqrt(v)  s = Add(e, eps)"}, "epsilon may be outside"),
        ({"inputs": ", float[1] z", "root": "a = Abs(z)  e = Add(v, a)  s = Sqrt(e)"}, "not one constant"),
        ({"constants": {"eps": np.linspace(1, 2, 6, dtype=np.float32)[:, None]}}, "not one constant"),
        ({"constants": {"eps": -1e-4}}, "negative"),
        ({"variance": "t = ReduceSum(q, last)  v = Div(t, k)", "constants": {"k": 5.0}}, "unbiased"),
        ({"shape": "6,6,6", "variance": "v = ReduceMean<keepdims=0>(q, last)"}, "misaligned"),
        ({"divide": "n = Div(x, s)"}, "centred input"),
        ({"divide": "n = Mul(d, s)"}, "centred input"),
    ],
    ids=str,
)
def test_a_near_miss_is_left_with_its_reason(change, reason):
    converted = checked(decomposed(**change))
    assert not converted.report.replacements
    assert reason in converted.reasons


@pytest.mark.parametrize(
    "change",
    [
        {"variance": "v = ReduceMean(q, middle)"},
        {"shape": "6,6,6", "mean": "m = ReduceMean<keepdims=0>(x, last)"},
        {"mean": "b = Cast<to=9>(x)  c = Cast<to=1>(b)  m = ReduceMean(c, last)"},
        {"mean": "b = Cast<to=10>(x)  c = Cast<to=1>(b)  m = ReduceMean(c, last)"},
    ],
    ids=str,
)
def test_a_norm_around_another_mean_is_left(change):
    converted = checked(decomposed(**change))
    assert not converted.report.replacements
    assert "the mean that it subtracts" in converted.reasons


@pytest.mark.parametrize(
    ("change", "ops"),
    [
        ({"shape": "6,6", "result": "3,6,6", "constants": {"beta": (3, 1, 6)}}, "LayerNorm Add"),
        ({"shape": "6,6", "result": "3,6,6", "constants": {"gamma": (3, 1, 6)}}, "LayerNorm Mul Add"),
        ({"shape": "B,6,C", "result": "B,6,6", "constants": {"last": [1]}}, "LayerNorm"),
        (
            {
                "shape": "6,6",
                "result": "3,6,6",
                "constants": {"gamma": (3, 1, 6)},
                "divide": "a = Mul(gamma, d)  g = Div(a, s)",
                "affine": "y = Add(beta, g)",
            },
            "LayerNorm Mul Add",
        ),
        ({"outputs": ", float[B,6,6] n"}, "LayerNorm Mul Add"),
        ({"outputs": ", float[B,6,6] g"}, "LayerNorm Add"),
        ({"outputs": ", float[B,6,1] m"}, "ReduceMean LayerNorm"),
        ({"outputs": ", float[B,6,6] d"}, "ReduceMean Sub LayerNorm"),
        ({"outputs": ", float[B,6,6] z", "extra": "z = Neg(n)"}, "LayerNorm Mul Add Neg"),
        (
            {
                "inputs": ", bool c",
                "outputs": ", float[B,6,6] z",
                "extra": "z = If(c) <then_branch = a () => (float[B,6,6] p) { p = Neg(g) },"
                "else_branch = b () => (float[B,6,6] r) { r = Abs(g) }>",
            },
            "LayerNorm Add If Neg Abs",
        ),
    ],
    ids=str,
)
def test_what_enlarges_or_is_needed_elsewhere_stays(change, ops):
    proto = decomposed(**change)
    assert checked(proto, random_feed(proto, C=1)).ops == ops


def test_two_norms_that_share_their_statistics():
    woven = "r = Reciprocal(s)  a = Mul(r, gamma)  y = Mul(d, a)  b = Mul(r, beta)  z = Mul(d, b)"
    assert (
        checked(decomposed(outputs=", float[B,6,6] z", divide=woven, affine="")).ops == "LayerNorm LayerNorm"
    )


@pytest.mark.parametrize(
    ("batch", "ops"), [("B", "LayerNorm"), ("1", "LayerNorm"), ("A", "LayerNorm Mul Add")]
)
def test_scale_and_bias_at_run_time(batch, ops):
    given = f", float[{batch},1,6] gamma, float[{batch},1,6] beta"
    proto = decomposed(inputs=given, constants={"gamma": None, "beta": None})
    assert checked(proto).ops == ops


@pytest.mark.parametrize(
    ("forth", "back", "ops"),
    [
        ("0,2,3,1", "0,3,1,2", "LayerNorm"),
        ("0,1,2,3", "0,1,2,3", "LayerNorm"),
        ("0,2,3,1", "0,2,3,1", "Transpose LayerNorm Transpose"),
        ("0,2,3,1", "0,1,2,3", "Transpose LayerNorm Transpose"),
    ],
)
@pytest.mark.parametrize("inputs", ["", ", float[4] gamma"])
def test_only_transposes_that_undo_each_other_are_absorbed(forth, back, ops, inputs):
    text = f"""(float[4,4,4,4] x{inputs}) => (float[4,4,4,4] y) {{
        t = Transpose<perm=[{forth}]>(x)  n = LayerNormalization(t, gamma, beta)
        y = Transpose<perm=[{back}]>(n)
    }}"""
    assert checked(model(text, beta=(4,), **({} if inputs else {"gamma": (4,)}))).ops == ops


@pytest.mark.parametrize(
    ("channels", "groups", "ops", "group"),
    [(6, 3, "LayerNorm", 3), (6, 6, "LayerNorm", None), (6, 4, "Reshape LayerNorm Reshape", None)],
)
def test_reshapes_become_groups_only_where_they_cut_whole_channels(channels, groups, ops, group):
    text = f"""(float[B,{channels},2,5] x) => (float[B,{channels},2,5] y) {{
        t = Reshape(x, cut)  n = InstanceNormalization(t, gamma, beta)  y = Reshape(n, back)
    }}"""
    converted = checked(
        model(text, cut=[0, groups, -1], back=[0, channels, 2, 5], gamma=(groups,), beta=(groups,))
    )
    assert (converted.ops, converted.attributes("LayerNorm").get("group")) == (ops, group)


@pytest.mark.parametrize(
    ("gamma", "ops"),
    [(np.float32([1, 2, 0.5, 3]), "LayerNorm"), (np.float32([0.1] * 4), "Cast LayerNorm Cast")],
)
def test_casts_go_only_if_the_weights_survive_them(gamma, ops):
    text = """(float16[B,4] x) => (float16[B,4] y) {
        w = Cast<to=1>(x)  n = LayerNormalization(w, gamma)  y = Cast<to=10>(n)
    }"""
    assert checked(model(text, gamma=gamma)).ops == ops


def test_a_round_trip_through_a_narrower_type_stays():
    text = """(float[B,4] x) => (float[B,4] y) {
        w = Cast<to=10>(x)  n = LayerNormalization(w, gamma)  y = Cast<to=1>(n)
    }"""
    converted = checked(model(text, gamma=np.float16([1, 2, 3, 4])), tolerance=4e-3)
    assert converted.ops == "Cast Cast LayerNorm Cast"
    assert converted.proto.graph.node[0].attribute[0].i == onnx.TensorProto.FLOAT16


@pytest.mark.parametrize(
    ("other", "outputs", "ops", "results"),
    [
        ("B,6", "", "LayerNorm", 1),
        ("B,6", ", float[B,6] x", "LayerNorm", 4),
        ("A,6", "", "Add LayerNorm", 1),
        ("1,6", "", "Add LayerNorm", 1),
    ],
)
def test_a_residual_must_have_the_same_shape(other, outputs, ops, results):
    body = "  ".join(["x = Add(a, b)", *LINES.values()])
    text = f"(float[B,6] a, float[{other}] b) => (float[B,6] y{outputs}) {{ {body} }}"
    proto = model(text, last=[-1], two=2.0, eps=0.1, gamma=(6,), beta=(6,))
    converted = checked(proto, random_feed(proto, A=1))
    assert (converted.ops, len(converted.proto.graph.node[-1].output)) == (ops, results)


def test_a_residual_that_onnxruntime_folds_into_a_convolution_stays():
    text = """(float[1,4,3,3] x) => (float[1,4,3,3] y) {
        c = Conv(x, w)  a = Add(c, x)  y = InstanceNormalization(a, gamma, beta)
    }"""
    assert checked(model(text, w=(4, 4, 1, 1), gamma=(4,), beta=(4,))).ops == "Conv Add LayerNorm"


def test_the_statistics_of_a_layer_normalization():
    text = """(float[B,4,6] x) => (float[B,4,6] y, float[B,1,1] m, float[B,1,1] i) {
        y, m, i = LayerNormalization<axis=1>(x, gamma)
    }"""
    assert checked(model(text, gamma=(4, 6))).counts["LayerNorm"] == 1


@pytest.mark.parametrize(
    ("node", "ops"),
    [
        ("y = SimplifiedLayerNormalization<epsilon=0.1>(x, g)  s = Neg(r)", "LayerNorm Neg"),
        ('y, "", "", s = com.microsoft.SkipLayerNormalization(x, r, g, b)', "LayerNorm"),
        ('y, "", "", s = com.microsoft.SkipLayerNormalization(x, r, g, b, c)', "Add LayerNorm"),
        ('y, "", "", s = com.microsoft.SkipSimplifiedLayerNormalization(x, r, g, c)', "Add LayerNorm"),
    ],
)
def test_onnxruntimes_own_norms(node, ops):
    text = f"(float[B,T,6] x, float[B,T,6] r) => (float[B,T,6] y, float[B,T,6] s) {{ {node} }}"
    assert checked(model(text, g=(6,), b=(6,), c=(6,))).ops == ops


def grouped(x, groups):
    sets = x.astype(np.float64).reshape(len(x), groups, -1)
    return ((sets - sets.mean(2, keepdims=True)) / np.sqrt(sets.var(2, keepdims=True) + 1e-5)).reshape(
        x.shape
    )


@pytest.mark.parametrize("channels_last", [0, 1])
def test_microsofts_group_norm_which_has_no_cpu_kernel(channels_last):
    gamma, beta = np.random.default_rng(0).standard_normal((2, 6), np.float32)
    text = f"""(float[2,6,6,6] x) => (float[2,6,6,6] y) {{
        y = com.microsoft.GroupNorm<groups=3, activation=1, channels_last={channels_last}>(x, gamma, beta)
    }}"""
    proto = model(text, gamma=gamma, beta=beta)
    feed, axis = random_feed(proto), 3 if channels_last else 1
    y = grouped(np.moveaxis(feed["x"], axis, 1), 3) * gamma[:, None, None] + beta[:, None, None]
    assert_computes(convert(proto).proto, [feed], [[np.moveaxis(y / (1 + np.exp(-y)), 1, axis).astype("f")]])


@pytest.mark.parametrize(("opset", "length"), [(18, 3), (21, 6)])
def test_group_normalizations_scale_is_per_group_before_opset_21(opset, length):
    gamma, beta = np.random.default_rng(0).standard_normal((2, length, 1), np.float32)
    text = "(float[2,6,5] x) => (float[2,6,5] y) { y = GroupNormalization<num_groups=3>(x, gamma, beta) }"
    proto = model(text, opset, gamma=gamma[:, 0], beta=beta[:, 0])
    feed = random_feed(proto)
    y = grouped(feed["x"], 3) * gamma.repeat(6 // length, 0) + beta.repeat(6 // length, 0)
    assert_computes(convert(proto).proto, [feed], [[y.astype("f")]])
