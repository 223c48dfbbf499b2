"""Makes a float16 model compute in float32, as onnxruntime's CPU provider would.

That provider keeps float32 between the nodes of such a model, so values may pass 65,504 there. Our nodes
would interrupt it and round. So the graph is widened first: inputs, outputs and stored weights stay float16.
"""

from collections.abc import Sequence

import onnx
import onnx_ir as ir

from ..ops.graphs import opset_of, subgraphs
from ..ops.names import Names
from .analysis.fact import RESHAPES, attribute, op
from .analysis.inference import Facts
from .analysis.rounding import WIDENED

_HALF, _SINGLE = ir.DataType.FLOAT16, ir.DataType.FLOAT
_SELECTIONS = {"Concat", "Expand", "Gather", "GatherElements", "GatherND", "Slice", "Split", "Tile"}
_MOVES = {*_SELECTIONS, *RESHAPES, "Transpose"}
_SEE_THE_TYPE = {"BitCast", "IsInf"}
_MICROSOFT = (
    *(
        "Attention",
        "MultiHeadAttention",
        "BiasGelu",
        "FastGelu",
        "Gelu",
        "QuickGelu",
        "FusedMatMul",
        "GroupNorm",
    ),
    *("EmbedLayerNormalization", "SkipLayerNormalization", "SkipSimplifiedLayerNormalization"),
)
_WITHOUT_SCHEMA = {
    "LayerNormalization",
    "SimplifiedLayerNormalization",
    *(f"com.microsoft.{it}" for it in _MICROSOFT),
}


def has_float16(model: ir.Model) -> bool:
    """Whether a float16 value can arise: from an input, a constant or a Cast."""
    for graph in model.graphs():
        attributes = (attr for node in graph for attr in node.attributes.values() if not attr.is_ref())
        if any(value.dtype == _HALF for value in (*graph.inputs, *graph.initializers.values())) or any(
            attr.value == _HALF if attr.name == "to" else getattr(attr.value, "dtype", None) == _HALF
            for attr in attributes
        ):
            return True
    return False


def widen(model: ir.Model) -> bool:
    """Whether any arithmetic was float16. A widened value keeps its name, unless it is a graph's output."""
    if not has_float16(model):
        return False
    widener = _Widener(model)
    widener.visit(model.graph)
    return any(op(value.producer()) not in _MOVES for value in widener.widened)


class _Widener:
    def __init__(self, model: ir.Model) -> None:
        self._opset, self._facts, self._names = opset_of(model) or 1, Facts(model), Names(model)
        self._casts: dict[tuple[ir.Value, ir.Graph], ir.Value] = {}
        self._idle_casts: set[ir.Node] = set()
        self.widened: set[ir.Value] = set()
        """The values that were float16."""

    def visit(self, graph: ir.Graph) -> None:
        for node in list(graph):
            for inner in subgraphs(node).values():
                self.visit(inner)
            self._widen(node, graph)
        for index, value in enumerate(graph.outputs):
            if value in self.widened:
                graph.outputs[index] = self._narrow_output(value, graph)
        for node in reversed(list(graph)):
            if op(node) == "Cast" and not (result := node.outputs[0]).is_graph_output():
                if node in self._idle_casts and (source := node.inputs[0]):
                    result.replace_all_uses_with(source)
                if not result.uses():
                    graph.remove(node, safe=True)

    def _widen(self, node: ir.Node, graph: ir.Graph) -> None:
        halves = {index: v for index, v in enumerate(node.inputs) if v and self._facts[v].dtype == _HALF}
        # What only selects or casts real float16 values rounds nothing, and keeps a table at half the size.
        if self.widened.isdisjoint(halves.values()) and op(node) in (*_SELECTIONS, "Cast", "Shape", "Size"):
            return
        can_widen = bool(halves) and self._takes_float32(node)
        for index, value in halves.items():
            if can_widen and value not in self.widened:
                is_native = (
                    op(node) in _MOVES or "LayerNorm" in node.op_type
                )  # onnxruntime has these in float16
                wide = not is_native and self._unrounded(value, node, graph)
                node.replace_input_with(index, wide or self._cast(value, _SINGLE, node, graph))
            elif not can_widen and value in self.widened:
                node.replace_input_with(index, self._cast(value, _HALF, node, graph))
        if can_widen and op(node) == "Cast" and attribute(node, "to") in (_HALF, _SINGLE):
            node.attributes.add(ir.AttrInt64("to", _SINGLE))
            self._idle_casts.add(node)
        for value in node.outputs if can_widen else ():
            if self._facts[value].dtype == _HALF:
                value.type, value.meta[WIDENED] = ir.TensorType(_SINGLE), True
                self.widened.add(value)

    def _takes_float32(self, node: ir.Node) -> bool:
        """Whether its float16 outputs become float32 if its float16 inputs do, and nothing else changes."""
        inputs = [value for value in node.inputs if value]
        if subgraphs(node) or op(node) in _SEE_THE_TYPE or not all(self._facts[v].dtype for v in inputs):
            return False
        if op(node) == "Cast" or op(node) in _WITHOUT_SCHEMA:
            return True
        if node.domain or not onnx.defs.has(node.op_type, self._opset):
            return False
        schema = onnx.defs.get_schema(node.op_type, self._opset)

        def half_ports(
            ports: Sequence[onnx.defs.OpSchema.FormalParameter], values: Sequence[ir.Value | None]
        ) -> dict[str, bool]:
            pairs = zip([*ports, *[ports[-1]] * len(values)], values, strict=False)
            return {
                port.type_str: "tensor(float)" in port.types
                for port, value in pairs
                if self._facts[value].dtype == _HALF
            }

        taken, given = half_ports(schema.inputs, node.inputs), half_ports(schema.outputs, node.outputs)
        typed = all(self._facts[value].dtype for value in node.outputs if value.name)
        return typed and all(taken.values()) and given.keys() <= taken.keys()

    def _unrounded(self, value: ir.Value, reader: ir.Node, graph: ir.Graph) -> ir.Value | None:
        """onnxruntime skips a Cast to float16 whose result goes straight into arithmetic."""
        source = cast.inputs[0] if (cast := value.producer()) and op(cast) == "Cast" else None
        if source is None or self._facts[source].dtype not in (_SINGLE, ir.DataType.DOUBLE):
            return None
        return source if self._facts[source].dtype == _SINGLE else self._cast(source, _SINGLE, reader, graph)

    def _cast(self, value: ir.Value, dtype: ir.DataType, reader: ir.Node, graph: ir.Graph) -> ir.Value:
        if (value, graph) not in self._casts:
            result = ir.val(self._names.for_value(f"{value.name}.{dtype.numpy().name}"), dtype)
            graph.insert_before(reader, ir.node("Cast", [value], {"to": int(dtype)}, outputs=[result]))
            self._casts[value, graph] = result
        return self._casts[value, graph]

    def _narrow_output(self, value: ir.Value, graph: ir.Graph) -> ir.Value:
        output = ir.val(value.name or "", _HALF, value.shape, metadata_props=dict(value.metadata_props))
        output.doc_string = value.doc_string
        value.name, value.shape = self._names.for_value(f"{value.name}.float32"), None
        graph.append(ir.node("Cast", [value], {"to": int(_HALF)}, outputs=[output]))
        return output
