"""The shapes of the outputs of the operators for which ONNX infers none: onnxruntime's, and our own.

A rule is given its inputs' facts. If it fails on them, or there is none, only the types are known.
"""

from collections.abc import Callable, Sequence

import onnx_ir as ir

from ...ops.schema import DOMAIN
from .fact import Fact, attribute, known
from .sizes import Dim, Shape, broadcast, unknown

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


def _layer(node: ir.Node, x: Fact, *_: Fact | None) -> Shapes:
    columns = attribute(node, "weights_shape", [unknown()])[-1]
    widths = attribute(node, "split", [columns // 2 if attribute(node, "gated") else columns])
    return [(*known(x.shape)[:-1], width) for width in widths]


def _in(domain: str, rule: Rule, names: str) -> dict[str, Rule]:
    return {f"{domain}.{name}".lstrip("."): rule for name in names.split()}


_MICROSOFT, _ML = "com.microsoft", "ai.onnx.ml"

RULES: dict[str, Rule] = {
    **_in("", _like_input, "LayerNormalization SimplifiedLayerNormalization"),
    **_in("", _like_input, "Affine ImageScaler ParametricSoftplus Scale ScaledTanh"),
    **_in("", _like_input, "MeanVarianceNormalization ThresholdedRelu"),  # before their opsets
    **_in(_ML, _like_input, "Binarizer Imputer Normalizer Scaler"),
    **_in(_ML, _table, "FeatureVectorizer LinearRegressor SVMRegressor"),
    **_in(_MICROSOFT, _like_input, "BiasAdd BiasGelu BiasSoftmax FastGelu Gelu QuickGelu RotaryEmbedding"),
    **_in(_MICROSOFT, _like_input, "DequantizeLinear QuantizeLinear QLinearSigmoid QLinearSoftmax"),
    **_in(_MICROSOFT, _like_input, "GroupNorm SkipGroupNorm MoE QMoE LongformerAttention Trilu"),
    **_in(_MICROSOFT, _skip_norm, "SkipLayerNormalization SkipSimplifiedLayerNormalization"),
    **_in(_MICROSOFT, _embedded, "EmbedLayerNormalization QEmbedLayerNormalization"),
    **_in(_MICROSOFT, _with_last(_attention_width), "Attention QAttention"),
    **_in(_MICROSOFT, _multi_head, "MultiHeadAttention DecoderMaskedMultiHeadAttention"),
    **_in(_MICROSOFT, _with_last(_grouped_width), "GroupQueryAttention SparseAttention"),
    **_in(_MICROSOFT, _with_last(_columns), "DynamicQuantizeMatMul MatMulIntegerToFloat GemmFastGelu"),
    **_in(_MICROSOFT, _with_last(lambda node, *_: attribute(node, "N")), "MatMulNBits MatMulBnb4"),
    **_in(_MICROSOFT, _with_last(_unknown), "BiasSplitGelu"),
    **_in(_MICROSOFT, _fused_product, "FusedMatMul FusedGemm TransposeMatMul"),
    **_in(_MICROSOFT, _gathered, "GatherBlockQuantized"),
    **_in(_MICROSOFT, _convolved, "FusedConv"),
    **_in(DOMAIN, _like_input, "LayerNorm"),
    **_in(DOMAIN, _layer, "XWPlusB"),
}
