"""Any chain of scalings, terms and selections between the two products, and what may surround it."""

import itertools

import numpy as np
import pytest
from converting import checked, convert, model

LOWEST = float(np.finfo(np.float32).min)
CONSTANTS = {"half": 0.5, "three": 3.0, "lowest": LOWEST, "mild": -3.0, "zero": 0.0, "heads": (4, 1, 1)}
CHANGES = [
    "{1} = Mul(half, {0})",
    "{1} = Div({0}, three)",
    "{1} = Add({0}, bias)",
    "{1} = Add(padding, {0})",
    "{1} = Sub({0}, bias)",
    "{1} = Sum(bias, {0}, padding)",
    "{1} = Where(causal, {0}, mild)",
    "{1} = Where(causal, bias, {0})",
    "{1}s = Shape({0})  {1}e = Expand(padded, {1}s)  {1} = Where({1}e, lowest, {0})",
    "{1} = Cast<to=1>({0})",
    "{1}c = CastLike(half, {0})  {1} = Mul({0}, {1}c)",
    "{1} = Dropout({0}, half)",
]


def normal(**shapes):
    random = np.random.default_rng(0)
    return {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def chain(changes):
    steps = "  ".join(change.format(f"x{index}", f"x{index + 1}") for index, change in enumerate(changes))
    text = f"""(float[B,4,S,8] q, float[B,4,T,8] k, float[B,4,T,8] v, float[4,S,T] bias,
        float[B,1,1,T] padding, bool[S,T] causal) => (float[?,?,?,?] y) {{
        padded = Less(padding, zero)  t = Transpose<perm=[0,1,3,2]>(k)  x0 = MatMul(q, t)  {steps}
        w = Softmax(x{len(changes)})  y = MatMul(w, v)
    }}"""
    feed = normal(q=(2, 4, 15, 8), k=(2, 4, 19, 8), v=(2, 4, 19, 8), bias=(4, 15, 19), padding=(2, 1, 1, 19))
    return checked(model(text, **CONSTANTS), feed | {"causal": np.tri(15, 19, dtype=bool)})


@pytest.mark.parametrize("seed", range(40))
def test_changes_in_any_order(seed):
    random = np.random.default_rng(seed)
    changes = [CHANGES[index] for index in random.integers(len(CHANGES), size=1 + seed % 6)]
    changes = [change for change in changes if "Div" not in change or seed % 2]
    cap = ["{1} = Div({0}, heads)"] * (seed % 7 == 0) + ["{1}t = Tanh({0})  {1} = Mul({1}t, three)"] * (
        seed % 3 == 0
    )
    converted = chain([*cap, *changes, *["{1} = Max({0}, mild)"] * (seed % 5 == 0)])
    assert converted.counts["Attention"] == 1 and not converted.counts["MatMul"], converted.reasons


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        (["{1} = Add({0}, bias)", "{1} = Tanh({0})"], "capped after a mask"),
        (["{1} = Max({0}, mild)", "{1} = Add({0}, bias)"], "after they are clipped"),
        (["{1} = Mul({0}, bias)"], "differs from key to key"),
        (["{1} = Add({0}, bias)", "{1} = Mul({0}, heads)"], "after they are masked"),
        (["{1} = Sub(bias, {0})"], "do not follow from a product"),
        (["{1} = Add({0}, {0})"], "needed elsewhere"),
    ],
)
def test_what_the_operator_lacks_is_named(changes, reason):
    assert reason in chain(changes).reasons


@pytest.mark.parametrize(
    ("shape", "first", "second", "ops"),
    [
        ("B,5,5,5", "bqhd,bkhd->bhqk", "bhqk,bkhd->bqhd", "Attention"),
        ("B,5,5,5", "...qd,...kd->...qk", "...qk,...kd->...qd", "Attention"),
        ("B,5,5,5", "bhkd,bhqd->bhqk", "bhqk,bhkd->bhdq", "Attention Transpose"),
        ("B,5,5", "bqd,bkd->bqk", "bqk,bkd->bqd", "Attention"),
        ("B,2,5,5,5", "bwhqd,bwhkd->bwhqk", "bwhqk,bwhkd->bwhqd", "Attention"),
        ("B,5,5,5", "bhqd,bhkd->bhqk", "bhkq,bhkd->bhqd", "Einsum Softmax Einsum"),
    ],
)
def test_einsum(shape, first, second, ops):
    text = f"""(float[{shape}] q, float[{shape}] k, float[{shape}] v) => (float[{shape}] y) {{
        s = Einsum<equation="{first}">(q, k)  w = Softmax(s)  y = Einsum<equation="{second}">(w, v)
    }}"""
    converted = checked(model(text))
    assert converted.ops == ops and bool(converted.reasons) == ("Softmax" in ops)


@pytest.mark.parametrize(("axis", "spread", "group"), [(2, [1, 1, 3, 1, 1], 3), (1, [1, 3, 1, 1, 1], None)])
@pytest.mark.parametrize("how", ["Expand", "Tile"])
def test_heads_are_shared_only_if_each_is_repeated_in_a_row(axis, spread, group, how):
    repeat = (
        f"{{0}}1 = Unsqueeze({{0}}, axis)  {{0}}2 = {how}({{0}}1, spread)  {{0}}3 = Reshape({{0}}2, merged)"
    )
    text = f"""(float[2,6,S,8] q, float[2,2,T,8] k, float[2,2,T,8] v) => (float[2,6,S,8] y) {{
        {repeat.format("k")}  {repeat.format("v")}
        t = Transpose<perm=[0,1,3,2]>(k3)  s = MatMul(q, t)  w = Softmax(s)  y = MatMul(w, v3)
    }}"""
    feeds = [normal(q=(2, 6, queries, 8), k=(2, 2, 9, 8), v=(2, 2, 9, 8)) for queries in (1, 20)]
    converted = checked(model(text, axis=[axis], spread=spread, merged=[2, 6, -1, 8]), *feeds)
    assert converted.attributes("Attention").get("group") == group


@pytest.mark.parametrize("flattened", [True, False])
def test_heads_in_the_batch_with_a_mask_in_four_axes(flattened):
    flat = "{0}s = Concat<axis=0>(bh, minus, eight)  {0}3 = Reshape({0}, {0}s)" + "  {0}4 = Relu({0}3)" * (
        not flattened
    )
    q, k, v = (f"{name}{4 - flattened}" for name in "qkv")
    text = f"""(float[3,B,4,S,8] x, float[B,1,S,S] mask) => (float[?,?,?,?] y) {{
        q = Gather(x, i0)  k = Gather(x, i1)  v = Gather(x, i2)  b = Shape<end=1>(q)
        n = Shape<start=2, end=3>(q)  bh = Mul(b, four)  {"  ".join(map(flat.format, "qkv"))}
        t = Transpose<perm=[0,2,1]>({k})  p = MatMul({q}, t)
        wide = Concat<axis=0>(b, four, n, n)  p4 = Reshape(p, wide)  m4 = Add(p4, mask)
        narrow = Concat<axis=0>(bh, n, n)  m = Reshape(m4, narrow)  w = Softmax(m)  o = MatMul(w, {v})
        back = Concat<axis=0>(b, four, n, eight)  y = Reshape(o, back)
    }}"""
    indices = {f"i{index}": np.int64(index) for index in range(3)}
    feeds = [normal(x=(3, 2, 4, 7, 8), mask=(batch, 1, 7, 7)) for batch in (2, 1)]
    converted = checked(model(text, four=[4], minus=[-1], eight=[8], **indices), *feeds)
    assert converted.counts["Attention"] == 1 and converted.counts["Expand"] == (not flattened)


def test_heads_among_the_rows():
    text = """(float[2,20,8] q, float[2,7,8] k, float[2,7,8] v, bool[2,5,1,7] keep) => (float[2,20,8] y) {
        t = Transpose<perm=[0,2,1]>(k)  p = MatMul(q, t)  a = Reshape(p, wide)  m = Where(keep, a, lowest)
        s = Softmax(m)  w = Reshape(s, narrow)  y = MatMul(w, v)
    }"""
    feed = normal(q=(2, 20, 8), k=(2, 7, 8), v=(2, 7, 8), keep=(2, 5, 1, 7))
    proto = model(text, wide=[2, 5, 4, 7], narrow=[2, 20, 7], lowest=LOWEST)
    assert checked(proto, feed | {"keep": feed["keep"] > 0}).ops == "Expand Reshape Attention"


def test_weights_that_are_changed_are_reported():
    text = """(float[B,4,5,5] q, float[B,4,5,5] k) => (float[B,4,5,5] y) {
        s = MatMul(q, k)  w = Softmax(s)  h = Mul(w, heads)  y = MatMul(h, k)
    }"""
    assert "pass through Mul" in checked(model(text, **CONSTANTS)).reasons


def one_node(node, feed, outputs="y", opset=18, **constants):
    kinds = {"f": "float", "b": "bool", "i": "int32"}
    inputs = (
        f"{kinds[it.dtype.kind]}[{','.join(['B', *map(str, it.shape[1:])])}] {name}"
        for name, it in feed.items()
    )
    rank = feed["q"].ndim
    results = (f"float[{','.join('?' * (rank if name == 'y' else 4))}] {name}" for name in outputs.split(","))
    text = f"({', '.join(inputs)}) => ({', '.join(results)}) {{ {outputs} = {node} }}"
    second_sample = {name: array[1::2] for name, array in feed.items()}
    return checked(model(text, opset, **constants), feed, *[second_sample] * ("lengths" not in constants))


@pytest.mark.parametrize(
    ("in_heads", "mask", "causal", "past"),
    list(itertools.product([0, 1], ["", "flags", "added"], [0, 1], [0, 4])),
)
def test_the_standard_operator(in_heads, mask, causal, past):
    shapes = {"q": (2, 6, 3, 8), "k": (2, 2, 5, 8), "v": (2, 2, 5, 4)}
    feed = normal(**{name: it if in_heads else (2, it[2], it[1] * it[3]) for name, it in shapes.items()})
    terms = normal(added=(2, 1, 3, 5 + past))
    terms["flags"] = (terms["added"] > 0) | (np.arange(5 + past) == 0)
    feed |= ({mask: terms[mask]} if mask else {}) | (
        normal(a=(2, 2, past, 8), b=(2, 2, past, 4)) if past else {}
    )
    heads = "" if in_heads else ", q_num_heads=6, kv_num_heads=2"
    inputs = "q, k, v" + (f", {mask or chr(34) * 2}, a, b" if past else f", {mask}" * bool(mask))
    node = f"Attention<is_causal={causal}, softcap={2.0 * (not mask and not causal)}{heads}>({inputs})"
    assert one_node(node, feed, "y,pk,pv" if past else "y", 23).report.counts == {"attention": 1}


MASKS = [
    None,
    [3, 5],
    [4, 5, 1, 2],
    [[0, 1, 1, 0, 2], [1, 1, -1, 0, 0]],
    np.tri(5)[None, ::-1].repeat(2, 0) + np.eye(5),
]


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("extra", ["", ", unidirectional=1", ", scale=0.5, qkv_hidden_sizes=[32, 32, 16]"])
def test_onnxruntimes_attention(mask, extra):
    feed = normal(q=(2, 5, 12), added=(2, 4, 5, 5)) | ({} if mask is None else {"mask": np.int32(mask)})
    if "unidirectional" in extra and mask is not None:  # a row without keys would only compare roundings
        feed["mask"] = np.int32([3, 5])
    name = "mask" if "mask" in feed else '""'
    node = f'com.microsoft.Attention<num_heads=4{extra}>(q, w, b, {name}, "", added)'
    columns = 80 if "qkv" in extra else 96
    converted = one_node(node, feed, w=np.float32(0.3) * normal(w=(12, columns))["w"], b=(columns,))
    assert converted.report.counts == {"attention": 1} and converted.counts["XWPlusB"] == 1


@pytest.mark.parametrize("case", ["plain", "cache", "heads"])
@pytest.mark.parametrize("causal", [0, 1])
def test_multi_head_attention(case, causal):
    keys = 5 if case == "cache" else 3
    feed = normal(q=(2, 3, 32), **dict.fromkeys("kv", (2, 4, 3, 8) if case == "heads" else (2, 3, 32)))
    feed |= normal(added=(2, 4, 3, keys)) | {"mask": np.int32(np.arange(keys) < [[2], [keys]])}
    feed |= normal(a=(2, 4, 2, 8), c=(2, 4, 2, 8)) if case == "cache" else {}
    inputs = "q, k, v, b, mask, added" + ", a, c" * (case == "cache")
    node = f"com.microsoft.MultiHeadAttention<num_heads=4, unidirectional={causal}>({inputs})"
    converted = one_node(node, feed, "y,pk,pv" if case == "cache" else "y", b=(96,))
    assert converted.report.counts == {"attention": 1}


def test_what_a_single_node_has_beyond_ours_is_named():
    feed = normal(q=(2, 2, 3, 8), k=(2, 2, 3, 8), v=(2, 2, 3, 8))
    lengths = np.int64([3, 2])
    assert (
        "input 6"
        in one_node('Attention(q, k, v, "", "", "", lengths)', feed, opset=24, lengths=lengths).reasons
    )


@pytest.mark.parametrize(
    ("between", "reason"),
    [
        ("h = Dropout(w, half, training)", "pass through Dropout"),
        ("d = Cast<to=16>(w)  h = Cast<to=1>(d)", "pass through Cast"),
    ],
)
def test_a_dropout_or_a_cast_that_changes_the_weights_stays(between, reason):
    text = f"""(float[B,4,5,5] q, float[B,4,5,5] k) => (float[B,4,5,5] y) {{
        s = MatMul(q, k)  w = Softmax(s)  {between}  y = MatMul(h, k)
    }}"""
    converted = convert(model(text, half=0.5, training=np.array(True)))
    assert not converted.report.replacements and reason in converted.reasons


def test_a_second_product_that_is_not_read_is_named():
    text = "(float[5,5] q, float[5,5] k) => (float[5,5] y) { s = Gemm(q, k)  w = Softmax(s)  y = Gemm(w, k) }"
    assert "a Gemm, is not read" in checked(model(text)).reasons


@pytest.mark.parametrize(("outputs", "adds"), [("", 0), (", float[B,T,6] p", 1)])
def test_a_bias_leaves_a_norm_only_for_a_product_that_nothing_else_reads(outputs, adds):
    text = f"""(float[B,T,6] x) => (float[B,T,6] y{outputs}) {{
        s = Softmax(x)  p = MatMul(s, w)  y = com.microsoft.SkipLayerNormalization(p, x, g, b, c)
    }}"""
    proto = model(text, w=(6, 6), g=(6,), b=(6,), c=(6,))
    assert checked(proto, normal(x=(2, 3, 6)), normal(x=(1, 20, 6))).counts["Add"] == adds
