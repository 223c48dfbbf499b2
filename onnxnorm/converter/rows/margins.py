"""How far a key's terms must lie below another's for its weight to be 0, whatever the two scores are.

A skipped key has no score to check, so the scores are bounded in advance: a norm bounds the length of a row,
and a layer's largest singular value bounds what becomes of it.
"""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from ...ops.formats import FORMATS, PORTS
from ...ops.graphs import by_port
from ...ops.schema import DOMAIN
from ..analysis.fact import RESHAPES, attribute, known, op, permutation, read
from ..analysis.sizes import quotient
from .survey import Survey

UNPROVED = 2.0**28
"""Scores beyond half of this are rounded by more than 16, so that their softmax means nothing."""
_UNDERFLOW = 200
_ROUNDING = 1.1  # covers that of every precision


def margin_for(attentions: Sequence[ir.Node], survey: Survey) -> float:
    """They have the same terms."""
    if has_strong_mask(attentions[0], survey):
        return UNPROVED
    return min(
        2 * _ROUNDING * max(_largest_score(node, survey) for node in attentions) + _UNDERFLOW, UNPROVED
    )


def has_strong_mask(attention: ir.Node, survey: Survey) -> bool:
    """A guess, which only saves the work on the weights."""
    seen, pending = set[ir.Value](), list(filter(None, attention.inputs[3:7]))
    while pending:
        fact = survey.facts[value := pending.pop()]
        if (
            fact.constant is not None
            and fact.constant.dtype.kind == "f"
            and (abs(fact.constant) > np.float64(UNPROVED)).any()
        ):
            return True
        if value not in seen and (node := value.producer()) and survey.after(value) < 0:
            if (
                op(node) == "ConstantOfShape"
                and "value" in node.attributes
                and abs(attribute(node, "value").numpy().item()) > UNPROVED
            ):
                return True
            pending += filter(None, node.inputs)
        seen.add(value)
    return False


def _largest_score(attention: ir.Node, survey: Survey) -> float:
    if cap := attribute(attention, "softcap"):
        return abs(cap)
    q, k = (_longest_row(known(value), survey) for value in attention.inputs[:2])
    largest = abs(attribute(attention, "scale", 1.0)) * q * k
    return math.inf if math.isnan(largest) else largest


def _longest_row(heads: ir.Value, survey: Survey) -> float:
    """A bound on the Euclidean length of the rows of any head."""
    facts = survey.facts
    size = known(facts[heads].shape)[-1]
    product = _rows_source(heads, size, survey)
    layer = product.producer()
    if not isinstance(size, int) or layer is None or op(layer) != f"{DOMAIN}.XWPlusB":
        return math.inf
    inputs, shape = by_port(layer), attribute(layer, "weights_shape")
    normalised = _rows_source(inputs["X"], shape and shape[0], survey)
    norm = None if normalised.index() else normalised.producer()
    is_affine = not {"activation", "gated"} & layer.attributes.keys() and "Residual" not in inputs
    if not shape or not is_affine or norm is None or not _is_plain_norm(norm, shape[0], survey):
        return math.inf
    operands = {
        port: value
        for port, value in (inputs | by_port(norm)).items()
        if port in (*PORTS, "B", "Scale", "Bias")
    }
    if any(facts[value].tensor is None for value in operands.values()):
        return math.inf
    arrays = {port: read(known(facts[value].tensor)) for port, value in operands.items()}
    widths, part = attribute(layer, "split", shape[1:]), known(product.index())
    columns = slice(sum(widths[:part]), sum(widths[: part + 1]))
    matrix = FORMATS[attribute(layer, "weights_format")].unpack(arrays, *shape)[:, columns].astype(np.float64)
    with np.errstate(all="ignore"):
        offset = (
            np.resize(arrays.get("Bias", 0), shape[0]) @ matrix
            + np.resize(arrays.get("B", 0), shape[1])[columns]
        )
        by_head = (matrix * np.resize(arrays.get("Scale", 1), shape[0])[:, None]).T.reshape(
            -1, size, shape[0]
        )
        grams = by_head @ by_head.swapaxes(1, 2)
    if not np.isfinite(grams).all():
        return math.inf
    stretches = np.sqrt(np.linalg.eigvalsh(grams)[:, -1].clip(0))
    return float(np.max(math.sqrt(shape[0]) * stretches + np.linalg.norm(offset.reshape(-1, size), axis=1)))


def _rows_source(value: ir.Value, size: int, survey: Survey) -> ir.Value:
    """The earliest value whose runs of `size` elements are only moved about to make this one."""
    for source in survey.editor.upstream(value, (*RESHAPES, "Transpose")):
        node, shape = known(value.producer()), survey.facts[source].shape
        if not size or not shape or quotient(shape[-1], size) is None:
            break
        if op(node) == "Transpose" and permutation(node, len(shape))[-1] != len(shape) - 1:
            break
        value = source
    return value


def _is_plain_norm(node: ir.Node, size: int, survey: Survey) -> bool:
    if op(node) != f"{DOMAIN}.LayerNorm" or not node.attributes.keys() <= {"epsilon", "center", "revision"}:
        return False
    shapes = [survey.facts[value].shape for port, value in by_port(node).items() if port in ("Scale", "Bias")]
    return (
        all(shape in ((size,), (1,), ()) for shape in shapes)
        and (survey.facts[node.inputs[0]].shape or [0])[-1] == size
    )
