"""Makes sure that each heavy node that stays is in the report, and says how much of the weights stays."""

from collections import Counter
from collections.abc import Iterator

import onnx_ir as ir

from ..ops.graphs import by_port, our_operator
from .analysis.fact import RESHAPES, known, op
from .dequantizing import is_quantised
from .editor import Editor
from .linear.products import READERS
from .piece import Objection

_QUANTISED = (
    *("MatMulInteger", "QLinearMatMul", "MatMulNBits", "MatMulBnb4", "MatMulFpQ4", "MatMulIntegerToFloat"),
    *("DynamicQuantizeMatMul", "QGemm", "MatMulInteger16"),
)
_OTHER_PRODUCTS = ("MatMul", "Gemm", "Einsum", "FusedMatMul", "FusedGemm", "GemmFastGelu", "TransposeMatMul")
_MOVES = (*RESHAPES, "Transpose", "Cast", "DequantizeLinear")
_SEARCH = 12  # nodes between a Softmax and a product
_NEXT_TO_NOTHING = 0.1


def left_over(editor: Editor) -> Iterator[Objection]:
    """Why each stays, unless a recogniser knew better."""
    for node in editor.nodes():
        if not our_operator(node) and (found := _kind_and_reason(node, editor)):
            yield Objection(node, *found)


def _kind_and_reason(node: ir.Node, editor: Editor) -> tuple[str, str] | None:
    name = node.op_type
    if name == "GroupQueryAttention":
        return "attention", "GroupQueryAttention can update its cache in place, which ours cannot"
    if "Attention" in name:
        return "attention", f"{name} is not one of the operators that are read"
    if name.endswith("Softmax") and name != "LogSoftmax" and (reason := _between_products(node, editor)):
        return "attention", reason
    if name not in (*_QUANTISED, *_OTHER_PRODUCTS) or not _weights(node, editor):
        return None
    if name in _QUANTISED:
        return "linear", f"its weights are quantised ({name})" + "; see --precision int8" * is_quantised(node)
    return "linear", "its weights are not a plain second operand" if op(
        node
    ) in READERS else f"{name} is not read"


def outlook(editor: Editor) -> str:
    """A warning if nearly all the weights are in nodes that stay, else nothing."""
    sizes: Counter[str] = Counter()
    for node in editor.model.graph.all_nodes():
        if our_operator(node):
            weights = by_port(node).get("W") if node.op_type in ("XWPlusB", "Convolution") else None
            sizes[""] += tensor.size if (tensor := editor.facts[weights].tensor) is not None else 0
        elif node.op_type in (*_QUANTISED, *_OTHER_PRODUCTS) or any(
            it in node.op_type for it in ("Conv", "LSTM", "GRU", "MoE", "Attention")
        ):
            sizes[node.op_type] += _weights(node, editor)
    if sizes[""] >= _NEXT_TO_NOTHING * sizes.total():
        return ""
    share, ((most, _),) = 1 - sizes[""] / sizes.total(), sizes.most_common(1)
    return f"Expect little gain: {share:.0%} of the weights are in nodes that stay, mostly {most}."


def _weights(node: ir.Node, editor: Editor) -> int:
    """The elements of its largest constant matrix."""
    sources = (each for value in node.inputs if value for each in (value, *editor.upstream(value, _MOVES)))
    tensors = (editor.facts[source].tensor for source in sources)
    return max(
        (it.size for it in tensors if it is not None and it.size > max(it.shape.numpy(), default=1)),
        default=0,
    )


def _between_products(softmax: ir.Node, editor: Editor) -> str | None:
    def is_product(node: ir.Node) -> bool:
        return node.op_type in (*_OTHER_PRODUCTS, *_QUANTISED) and not _weights(node, editor)

    before, after = [softmax], [softmax]
    for node in before:
        if len(before) < 4 * _SEARCH and not is_product(node):
            before += (it for it in node.predecessors() if it not in before and it.op_type != "Constant")
    for node in after:
        if len(after) < _SEARCH and not is_product(node):
            after += (it for it in node.successors() if op(it) != "Shape")
    if not any(map(is_product, after)) or not any(map(is_product, before)):
        return None
    if op(softmax) != "Softmax":
        return f"{softmax.op_type} is not read"
    views = [softmax.outputs[0], *editor.downstream(softmax.outputs[0])]
    if views[-1].is_graph_output() or len(views[-1].uses()) > 1:
        return "its weights are needed elsewhere too"
    reader = known(next(iter(views[-1].consumers()), None))
    if is_product(reader):
        return f"its second product, a {reader.op_type}, is not read"
    return f"its weights pass through {reader.op_type} on their way to the values"
