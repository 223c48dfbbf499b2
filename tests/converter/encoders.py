"""Small transformers with a padding mask, in the spellings and with the heads that users have."""

import numpy as np
from converting import model

WIDTH, LOWEST = 64, float(np.finfo(np.float32).min)
_PLACES = "size = Shape(mask)  n = Gather(size, second)  k = Range(first, n, second)  q = Unsqueeze(k, axis1)"
# Each makes `term`, which is added to the scores.
MASKS = {
    "keys": "m = Cast<to = 1>(mask)  row = Unsqueeze(m, axes12)  off = Sub(one, row)  term = Mul(off, hide)",
    "pairs": """m = Cast<to = 1>(mask)  row = Unsqueeze(m, axes12)  column = Unsqueeze(m, axes13)
        both = Mul(row, column)  off = Sub(one, both)  term = Mul(off, hide)""",
    "causal": f"""m = Cast<to = 9>(mask)  row = Unsqueeze(m, axes12)  {_PLACES}  seen = LessOrEqual(k, q)
        both = And(row, seen)  term = Where(both, zero, hide)""",
    "window": f"""m = Cast<to = 9>(mask)  row = Unsqueeze(m, axes12)  {_PLACES}  d = Sub(k, q)  far = Abs(d)
        seen = LessOrEqual(far, second)  both = And(row, seen)  term = Where(both, zero, hide)""",
}
_WEIGHTS = "f = Cast<to = 1>(mask)  weights = Unsqueeze(f, axis2)"
_LAST = "count = ReduceSum(mask, axis1)  last = Sub(count, second)"
# Each makes `y` of `h`.
HEADS = {
    "first": "y = Gather<axis = 1>(h, first)",
    "slice": "y = Slice(h, minus1, end, axis1)",
    "mean": f"""{_WEIGHTS}  full = Shape(h)  wide = Expand(weights, full)  kept = Mul(h, wide)
        y = ReduceSum(kept, axis1)""",
    "product": "f = Cast<to = 1>(mask)  weights = Unsqueeze(f, axis1)  y = MatMul(weights, h)",
    "einsum": 'f = Cast<to = 1>(mask)  y = Einsum<equation = "bsd,bs->bd">(h, f)',
    "unscaled": f"""{_WEIGHTS}  ones = Constant<value_floats = [1.0]>()  bare = LayerNormalization(h, ones)
        kept = Mul(bare, weights)  y = ReduceSum(kept, axis1)""",
    "max": f"""{_WEIGHTS}  full = Shape(h)  wide = Expand(weights, full)  gone = Equal(wide, zero)
        kept = Where(gone, low, h)  y = ReduceMax(kept, axis1)""",
    "elements": f"""{_LAST}  cell = Unsqueeze(last, axis2)  at = Expand(cell, one_row)
        y = GatherElements<axis = 1>(h, at)""",
    "nd": f"{_LAST}  y = GatherND<batch_dims = 1>(h, last)",
    "flat": f"""{_LAST}  all = Shape(mask)  b = Gather(all, first)  s = Gather(all, second)
        i = Range(first, b, second)  start = Mul(i, s)  own = Squeeze(last, axis1)  at = Add(start, own)
        rows = Flatten<axis = 2>(h)  y = Gather(rows, at)""",
}
EVERY_POSITION = "y = Identity(h)"


def _layer(x, n, sequence_first, normalised):
    """From `x` to `h{n}`."""
    perms = (
        ["1, 2, 0, 3", "1, 2, 3, 0", "2, 0, 1, 3"]
        if sequence_first
        else ["0, 2, 1, 3", "0, 2, 3, 1", "0, 2, 1, 3"]
    )
    source = f"LayerNormalization({x}, gain, bias)" if normalised else f"Identity({x})"
    heads = "".join(
        f"{it}p{n} = MatMul(n{n}, w{it})  {it}r{n} = Reshape({it}p{n}, heads) "
        f"{it}{n} = Transpose<perm = [{perm}]>({it}r{n}) "
        for it, perm in zip("qkv", (perms[0], perms[1], perms[0]), strict=True)
    )
    return f"""n{n} = {source}  {heads}
        s{n} = MatMul(q{n}, k{n})  t{n} = Add(s{n}, term)  p{n} = Softmax(t{n})  a{n} = MatMul(p{n}, v{n})
        b{n} = Transpose<perm = [{perms[2]}]>(a{n})  c{n} = Reshape(b{n}, joined)
        o{n} = MatMul(c{n}, wo)  r{n} = Add(o{n}, {x})
        u{n} = MatMul(r{n}, wu)  g{n} = Relu(u{n})  d{n} = MatMul(g{n}, wd)  h{n} = Add(d{n}, r{n})"""


def encoder(
    head,
    mask="keys",
    hide=LOWEST,
    scores=1.0,
    sequence_first=False,
    normalised=True,
    outputs="float[] y",
    sizes="B, S",
):
    turn = "Transpose<perm = [1, 0, 2]>" if sequence_first else "Identity"
    layers = " ".join(_layer(f"h{n - 1}", n, sequence_first, normalised) for n in (1, 2))
    text = f"""(float[{sizes}, {WIDTH}] x, int64[{sizes.lower()}] mask) => ({outputs}) {{
        {MASKS[mask]}  h0 = {turn}(x)  {layers}
        out = LayerNormalization(h2, gain, bias)  h = {turn}(out)  {HEADS.get(head, head)} }}"""
    random = np.random.default_rng(0)
    weights = {f"w{it}": random.standard_normal((WIDTH, WIDTH), np.float32) / 8 for it in "qkvoud"}
    weights["wq"] *= scores / 4
    lists = {"axes12": [1, 2], "axes13": [1, 3], "axis1": [1], "axis2": [2], "minus1": [-1], "end": [2**62]}
    lists |= {"heads": [0, 0, 4, -1], "joined": [0, 0, -1], "one_row": [1, 1, WIDTH]}
    numbers = {
        "one": 1.0,
        "zero": 0.0,
        "low": -1e9,
        "hide": hide,
        "first": np.int64(0),
        "second": np.int64(1),
    }
    proto = model(text, gain=(WIDTH,), bias=(WIDTH,), **weights, **lists, **numbers)
    for output in proto.graph.output:
        for _ in range(0 if output.type.tensor_type.shape.dim else RANKS.get(head, 3)):
            output.type.tensor_type.shape.dim.add()
    return proto


RANKS = {"first": 2, "nd": 2, "einsum": 2, "flat": 2}


def batch(*rows, length=None):
    """A row is a string of 1 for a token and 0 for padding."""
    mask = np.array([[int(it) for it in row.ljust(length or 0, "0")] for row in rows], np.int64)
    return {"x": np.random.default_rng(1).standard_normal((*mask.shape, WIDTH), np.float32), "mask": mask}
