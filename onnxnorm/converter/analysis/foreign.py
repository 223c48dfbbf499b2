"""The shapes of the outputs of the operators for which ONNX infers none: onnxruntime's, and our own.

A rule is given its inputs' facts. If it fails on them, or there is none, only the types are known.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import onnx_ir as ir

from ...ops.schema import DOMAIN
from .fact import Fact, attribute, known
from .sizes import Dim, Shape, broadcast, unknown

T = TypeVar("T")
Shapes = Sequence[Shape | None]
Rule = Callable[..., Shapes]


def _like_input(node: ir.Node, x: Fact, *_: Fact | None) -> Shapes:
    return [x.shape]


def _skip_norm(node: ir.Node, x: Fact, *_: Fact | None) -> Shapes:
    return [x.shape, None, None, x.shape]


def _with_last(size: Callable[..., Dim]) -> Rule:
    return lambda node, x, *others: [(*x.shape[:-1], size(node, x, *others))]


def _unknown(*_: object) -> Dim:
    return unknown()


def _columns(node: ir.Node, x: Fact, w: Fact, *_: Fact | None) -> Dim:
    return known(w.shape)[1] if len(known(w.shape)) == 2 else unknown()


def _attention_width(node: ir.Node, x: Fact, w: Fact, *_: Fact | None) -> Dim:
    return attribute(node, "qkv_hidden_sizes", [known(w.shape)[1] // 3])[-1]


def _grouped_width(node: ir.Node, q: Fact, k: Fact | None, *_: Fact | None) -> Dim:
    heads, size = attribute(node, "num_heads"), known(q.shape)[-1]
    return size if k else size // (heads + 2 * attribute(node, "kv_num_heads")) * heads


def _multi_head(node: ir.Node, q: Fact, k: Fact | None = None, v: Fact | None = None, *_: object) -> Shapes:
    width = v.shape[-1] if v and v.shape and len(v.shape) == 3 else unknown()
    return [(*known(q.shape)[:2], width)]


def _embedded(node: ir.Node, ids: Fact, segments: Fact | None, words: Fact, *_: Fact | None) -> Shapes:
    rows = (*known(ids.shape), known(words.shape)[1])
    return [rows, rows[:1], rows]


def _gathered(node: ir.Node, table: Fact, indices: Fact, *_: Fact | None) -> Shapes:
    if attribute(node, "gather_axis", 0) != 0:
        return []
    return [(*known(indices.shape), *(unknown() for _ in known(table.shape)[1:]))]


def _fused_product(node: ir.Node, a: Fact, b: Fact, *_: Fact | None) -> Shapes:
    left, right = known(a.shape), known(b.shape)
    if min(len(left), len(right)) < 2 or attribute(node, "transBatchA") or attribute(node, "transBatchB"):
        return []
    rows, columns = (
        left[-1 if attribute(node, "transA") else -2],
        right[-2 if attribute(node, "transB") else -1],
    )
    return [(*broadcast(left[:-2], right[:-2]), rows, columns)]


def _convolved(node: ir.Node, x: Fact, w: Fact, *_: Fact | None) -> Shapes:
    channels, kernel = known(w.shape)[0], known(w.shape)[2:]
    return [(known(x.shape)[0], channels, *(unknown() for _ in kernel))]


def _table(node: ir.Node, x: Fact, *_: Fact | None) -> Shapes:
    """One row of features for each sample."""
    return [(unknown(), unknown())]


def _layer(node: ir.Node, x: Fact, *others: Fact | None) -> Shapes:
    residual = [*others, None, None][2]
    rows = broadcast(known(x.shape)[:-1], known(residual.shape)[:-1] if residual else ())
    columns = attribute(node, "weights_shape", [unknown()])[-1]
    widths = attribute(node, "split", [columns // 2 if attribute(node, "gated") else columns])
    return [(*rows, width) for width in widths]


def swapped(shape: Shape, condition: bool) -> Shape:
    """With axes 1 and 2 the other way round."""
    return (shape[0], shape[2], shape[1], *shape[3:]) if condition else shape


def rows_first(attention: ir.Node) -> list[bool]:
    """Whether the rows come before the heads, in Q, K, V and Y."""
    return [axis == 2 for axis in attribute(attention, "head_axes", [1] * 4)]


def scores_of(attention: ir.Node, *inputs: Fact | None) -> Shape:
    q, k, v = (
        swapped(known(known(it).shape), swap)
        for it, swap in zip(inputs[:3], rows_first(attention), strict=False)
    )
    terms = (known(term.shape) for term in inputs[3:7] if term)
    return broadcast((*q[:-1], k[-2]), (*k[:-3], 1, 1, 1), (*v[:-3], 1, 1, 1), *terms)


def _attended(node: ir.Node, q: Fact, k: Fact, v: Fact, *others: Fact | None) -> Shapes:
    return [swapped((*scores_of(node, q, k, v, *others)[:-1], known(v.shape)[-1]), rows_first(node)[3])]


def _turned(node: ir.Node, x: Fact, cos: Fact, sin: Fact) -> Shapes:
    return [
        broadcast(swapped(known(x.shape), attribute(node, "transposed")), known(cos.shape), known(sin.shape))
    ]


def _looked_up(node: ir.Node, indices: Fact, *_: Fact | None) -> Shapes:
    return [(*known(indices.shape), attribute(node, "weights_shape")[0])]


def _filtered(node: ir.Node, x: Fact, *others: Fact | None) -> Shapes:
    residual, sizes = [*others, None, None][2], (unknown() for _ in attribute(node, "kernel_shape"))
    samples = broadcast(known(x.shape)[:1], known(residual.shape)[:1] if residual else ())
    return [_image(node, samples[0], attribute(node, "weights_shape")[1], sizes)]


def _resampled(node: ir.Node, x: Fact, *_: Fact | None) -> Shapes:
    shape, sizes = known(x.shape), (unknown(), unknown())
    samples, channels = shape[0], shape[3 if attribute(node, "x_channels_last") else 1]
    return [_image(node, samples, channels, sizes)]


def _image(node: ir.Node, samples: Dim, channels: Dim, sizes: Iterable[Dim]) -> Shape:
    return (samples, *sizes, channels) if attribute(node, "y_channels_last") else (samples, channels, *sizes)


def _normalised(node: ir.Node, x: Fact, *others: Fact | None) -> Shapes:
    residual = [*others, None, None, None][2]
    shape = broadcast(known(x.shape), known(residual.shape)) if residual else x.shape
    return [shape, None, None, shape]


def named(domain: str, rule: T, names: str) -> dict[str, T]:
    return {f"{domain}.{name}".lstrip("."): rule for name in names.split()}


_MICROSOFT, _ML = "com.microsoft", "ai.onnx.ml"

RULES: dict[str, Rule] = {
    **named("", _like_input, "LayerNormalization SimplifiedLayerNormalization"),
    **named("", _like_input, "Affine ImageScaler ParametricSoftplus Scale ScaledTanh"),
    **named("", _like_input, "MeanVarianceNormalization ThresholdedRelu"),  # before their opsets
    **named(_ML, _like_input, "Binarizer Imputer Normalizer Scaler"),
    **named(_ML, _table, "FeatureVectorizer LinearRegressor SVMRegressor"),
    **named(_MICROSOFT, _like_input, "BiasAdd BiasGelu BiasSoftmax FastGelu Gelu QuickGelu RotaryEmbedding"),
    **named(_MICROSOFT, _like_input, "DequantizeLinear QuantizeLinear QLinearSigmoid QLinearSoftmax"),
    **named(_MICROSOFT, _like_input, "GroupNorm SkipGroupNorm MoE QMoE LongformerAttention Trilu"),
    **named(_MICROSOFT, _skip_norm, "SkipLayerNormalization SkipSimplifiedLayerNormalization"),
    **named(_MICROSOFT, _embedded, "EmbedLayerNormalization QEmbedLayerNormalization"),
    **named(_MICROSOFT, _with_last(_attention_width), "Attention QAttention"),
    **named(_MICROSOFT, _multi_head, "MultiHeadAttention DecoderMaskedMultiHeadAttention"),
    **named(_MICROSOFT, _with_last(_grouped_width), "GroupQueryAttention SparseAttention"),
    **named(_MICROSOFT, _with_last(_columns), "DynamicQuantizeMatMul MatMulIntegerToFloat GemmFastGelu"),
    **named(_MICROSOFT, _with_last(lambda node, *_: attribute(node, "N")), "MatMulNBits MatMulBnb4"),
    **named(_MICROSOFT, _with_last(_unknown), "BiasSplitGelu"),
    **named(_MICROSOFT, _fused_product, "FusedMatMul FusedGemm TransposeMatMul"),
    **named(_MICROSOFT, _gathered, "GatherBlockQuantized"),
    **named(_MICROSOFT, _convolved, "FusedConv"),
    **named(DOMAIN, _normalised, "LayerNorm"),
    **named(DOMAIN, _attended, "Attention"),
    **named(DOMAIN, _filtered, "Convolution"),
    **named(DOMAIN, _resampled, "Resample"),
    **named(DOMAIN, _turned, "Rotary"),
    **named(DOMAIN, _looked_up, "Embedding"),
    **named(DOMAIN, _layer, "XWPlusB"),
}
