"""Looks at a model's nodes with their facts at hand, and swaps pieces of it for new nodes."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike

from ..ops.bodies.builder import Body
from ..ops.graphs import opset_of, our_operator, subgraphs, unused
from ..ops.names import Names
from ..ops.schema import DOMAIN, Operator
from .analysis.fact import RESHAPES, Fact, attribute, holds, known, op
from .analysis.inference import Facts
from .analysis.sizes import Shape
from .declarations import misleads

MAX_CHAIN = 8


class Editor:
    def __init__(self, model: ir.Model) -> None:
        self.model = model
        self.opset = opset_of(model) or 0
        self.facts = Facts(model)
        self.order = {node: position for position, node in enumerate(model.graph.all_nodes())}
        """The original nodes. Only those are ever matched or removed."""
        self.removed: list[ir.Node] = []
        self._constants: dict[tuple[object, ...], ir.Value] = {}
        self.names = Names(model)

    def admit_new_nodes(self) -> bool:
        """Lets later stages match the standard nodes that earlier ones wrote, if there are any."""
        nodes = [
            node for node in self.model.graph.all_nodes() if node in self.order or not our_operator(node)
        ]
        before, self.order = self.order, {node: position for position, node in enumerate(nodes)}
        return not self.order.keys() <= before.keys()

    def nodes(self) -> Iterator[ir.Node]:
        """The original nodes that are left when their turn comes."""
        return (node for node in self.order if node.graph is not None)

    def producer(self, value: ir.Value | None, ops: Collection[str]) -> ir.Node | None:
        node = value and value.producer()
        return node if node in self.order and op(node) in ops else None

    def sole_reader(
        self, value: ir.Value, ops: Collection[str], *, ignoring: Collection[str] = ()
    ) -> ir.Node | None:
        """If it is an original node."""
        reader = sole_reader(value, ops, ignoring)
        return reader if reader in self.order else None

    def upstream(self, value: ir.Value, ops: Collection[str] = RESHAPES) -> Iterator[ir.Value]:
        """The values that `value` is made from by a short chain of `ops`, nearest first."""
        for _ in range(MAX_CHAIN):
            if (node := self.producer(value, ops)) is None:
                return
            value = known(node.inputs[0])
            yield value

    def downstream(
        self, value: ir.Value, ops: Collection[str] = RESHAPES, ignoring: Collection[str] = ()
    ) -> Iterator[ir.Value]:
        """The values that a short chain of `ops` makes of `value`, while nothing else reads any."""
        for _ in range(MAX_CHAIN):
            if (node := self.sole_reader(value, ops, ignoring=ignoring)) is None:
                return
            value = node.outputs[0]
            yield value

    def unwidened(self, value: ir.Value) -> ir.Value:
        """`value` as it was before any lossless casts."""
        for source in self.upstream(value, ("Cast", "Identity")):
            if not holds(self.facts[value].dtype, self.facts[source].dtype):
                break
            value = source
        return value

    def constant(self, key: tuple[object, ...], name: str, tensor: ir.TensorProtocol) -> ir.Value:
        """An initializer, stored once for each `key`, in the main graph, where every subgraph can read it."""
        if key not in self._constants or not self._constants[key].is_initializer():
            value = ir.Value(name=self.names.for_value(name), const_value=tensor)
            value.dtype, value.shape = tensor.dtype, ir.Shape(tensor.shape.numpy())
            self.model.graph.register_initializer(value)
            self.facts[value], self._constants[key] = Fact.of(tensor), value
        return self._constants[key]

    def array(self, name: str, array: np.ndarray) -> ir.Value:
        return self.constant((array.dtype, array.shape, array.tobytes()), name, ir.Tensor(array))

    def prune(self, values: Sequence[ir.Value]) -> list[tuple[ir.Node, ir.Value]]:
        """Removes whatever served only to compute `values`. Returns what the removed nodes read."""
        reads = list[tuple[ir.Node, ir.Value]]()
        for value in unused(values):
            if (node := value.producer()) is None:
                self._drop_initializer(value)
            elif node.graph is not None and node in self.order and not subgraphs(node):
                reads += [(node, it) for it in node.inputs if it is not None]
                node.graph.remove(node, safe=True)
                self.removed.append(node)
                self.names.release(node)
        return reads

    def _drop_initializer(self, value: ir.Value) -> None:
        graph: Any = value.graph
        if value.is_initializer() and self.facts[value].tensor is not None:
            if value.is_graph_input():
                graph.inputs.remove(value)
            del graph.initializers[value.name]


class Splice:
    """Inserts the nodes of one replacement before `place`, and hands them the old values' readers."""

    def __init__(self, editor: Editor, place: ir.Node, name: str) -> None:
        self.editor, self.facts = editor, editor.facts
        self._place, self._name = place, name
        self._nodes: list[ir.Node] = []
        self._retired: list[ir.Value] = []
        self._outputs: list[ir.Value] = []

    def standard(self, op_type: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
        return self._insert_standard(ir.node(op_type, inputs, attributes)).outputs[0]

    def adopt(self, body: Body, results: Sequence[ir.Value]) -> None:
        """Inserts those of the body's nodes that the results need."""
        for node in body.needed(results):
            self._insert_standard(node)

    def ours(
        self,
        operator: Operator,
        inputs: Mapping[str, ir.Value | None],
        attributes: Mapping[str, Any],
        outputs: Mapping[str, Fact],
    ) -> dict[str, ir.Value]:
        """Adds a node of ours. Inputs and outputs go by their ports' names."""
        given = [inputs.get(port.name) for port in operator.inputs]
        given = [value and self.shaped(self._cast_first(value), self.facts[value].shape) for value in given]
        while given[-1] is None:
            given.pop()
        ports = [port.name for port in operator.outputs]
        ports = ports[: 1 + max(map(ports.index, outputs))]
        defaults = operator.with_defaults({})
        attributes = {name: value for name, value in attributes.items() if value != defaults[name]}
        if (revision := operator.revision_for([*attributes, *filter(inputs.get, inputs)])) > 1:
            attributes["revision"] = revision
        node = ir.node(operator.name, given, attributes, domain=DOMAIN, num_outputs=len(ports))
        self.node = self._insert(node, operator.name)
        for port, value in zip(ports, node.outputs, strict=True):
            if port in outputs:
                self.facts[value] = outputs[port]
            else:
                value.name = ""
        return dict(zip(ports, node.outputs, strict=True))

    def ahead_of_readers(self, operator: Operator, x: ir.Value, constant: ir.Value, result: Fact) -> ir.Value:
        """Adds a node of ours that other pieces in this graph may read too."""
        node, graph = ir.node(operator.name, [x, constant], domain=DOMAIN), known(self._place.graph)
        node.name = self.editor.names.for_node(f"{self._name}/{operator.name}")
        node.outputs[0].name = self.editor.names.for_value(f"{node.name}_output")
        producer = x.producer()
        if producer is not None and producer.graph is graph:
            producer.append(node)
        else:
            graph.insert_before(graph[0], node)
        self.facts[node.outputs[0]] = result
        self._nodes.append(node)
        return node.outputs[0]

    def constant(self, role: str, array: ArrayLike, dtype: ir.DataType = ir.DataType.INT64) -> ir.Value:
        return self.editor.array(f"{self._name}.{role}", np.asarray(array).astype(dtype.numpy(), order="C"))

    def cast(self, value: ir.Value, dtype: ir.DataType) -> ir.Value:
        return value if self.facts[value].dtype == dtype else self.standard("Cast", value, to=int(dtype))

    def shaped(self, value: ir.Value, shape: Shape | None) -> ir.Value:
        """`value`, or a copy if it cannot be declared to have that shape, which holds only here."""
        fact = self.facts[value]
        if shape == fact.shape and not misleads(value, fact, self.editor.model):
            return value
        copy = self.standard("Identity", value)
        self.facts[copy] = Fact(fact.dtype, shape, tail=fact.tail)
        return copy

    def reroute(self, old: ir.Value, new: ir.Value) -> None:
        old.replace_all_uses_with(new, replace_graph_outputs=True)
        self._retired.append(old)

    def stand_in(self, old: ir.Value, new: ir.Value) -> None:
        """Puts `new` in the place of `old`, which holds the same numbers, name and all."""
        self.reroute(old, new)
        new.name, new.type, new.shape, new.doc_string = old.name, old.type, old.shape, old.doc_string
        new.metadata_props.update(old.metadata_props)
        self.facts[new] = self.facts[old]
        self._outputs.append(new)

    def rename(self, value: ir.Value) -> None:
        """For a value that stays but holds other numbers now."""
        value.name = self.editor.names.for_value(f"{value.name}_scaled")

    def finish(self) -> tuple[str, tuple[str, ...], tuple[str, ...]]:
        """Removes the original nodes. Returns the names of our node and of the piece's inputs and outputs."""
        reads = self.editor.prune(self._retired)
        self.node.name = self.editor.names.for_node(self._name)
        # Whether a side output is needed shows only now that the original is gone.
        last = self.node.outputs[-1]
        if len(self.node.outputs) > 1 and not last.uses() and not last.is_graph_output():
            self._outputs.remove(last)
            self.node.resize_outputs(
                1 + max(i for i, value in enumerate(self.node.outputs[:-1]) if value.name)
            )
        inputs = [v for node in self._nodes for v in node.inputs if v and v.producer() not in self._nodes]
        # The original may have taken its sizes from elsewhere.
        inputs += [v for node, v in reads if op(node) == "Shape" or self.facts[v].symbolic is not None]
        return (
            self.node.name,
            _names(v for v in inputs if self.facts[v].tensor is None),
            _names(self._outputs),
        )

    def _cast_first(self, value: ir.Value) -> ir.Value:
        """onnxruntime crashes on a MatMul, as in our bodies, that follows a Cast of a transposed batch."""
        cast = self.editor.producer(value, ("Cast",))
        swap = cast and self.editor.producer(cast.inputs[0], ("Transpose",))
        if not swap or len(order := attribute(swap, "perm", ())) < 3 or order[0] == 0:
            return value
        self._retired.append(value)
        cast_first = self.cast(known(swap.inputs[0]), known(self.facts[value].dtype))
        return self.standard("Transpose", cast_first, perm=order)

    def _insert_standard(self, node: ir.Node) -> ir.Node:
        self._insert(node, node.op_type).name = self.editor.names.for_node(f"{self._name}/{node.op_type}")
        self.facts.learn(node)
        return node

    def _insert(self, node: ir.Node, hint: str) -> ir.Node:
        for value in node.outputs:
            value.name = self.editor.names.for_value(f"{self._name}/{hint}_output")
        known(self._place.graph).insert_before(self._place, node)
        self._nodes.append(node)
        return node


def sole_reader(value: ir.Value, ops: Collection[str], ignoring: Collection[str] = ()) -> ir.Node | None:
    """The one node that needs `value`, if it is one of `ops` and lies in the same graph."""
    readers = [node for node, _ in value.uses() if op(node) not in ignoring]
    if len(readers) != 1 or value.is_graph_output() or readers[0].graph is not value.graph:
        return None
    return readers[0] if op(readers[0]) in ops else None


def other_input(node: ir.Node, value: ir.Value) -> ir.Value:
    """Of a node with two inputs."""
    return known(node.inputs[node.inputs[0] is value])


def label(node: ir.Node) -> str:
    """What the report, `only` and `skip` call a node."""
    return node.name or next((value.name for value in node.outputs if value.name), node.op_type)


def _names(values: Iterable[ir.Value]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(value.name or "" for value in values))
