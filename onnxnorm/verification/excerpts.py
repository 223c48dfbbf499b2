"""Part of a graph, cut out so that it runs as a model of its own."""

import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from ..ops.graphs import subgraphs
from .sessions import Session, session_options


class Excerpt:
    """What `model` does to get from the values named `inputs` to `outputs`."""

    def __init__(self, model: ir.Model, inputs: Collection[str], outputs: Sequence[ir.Value]) -> None:
        self.model, self.outputs = model, outputs
        self.inputs: list[ir.Value] = []
        """Those of the named inputs that it reads, and any graph input that they leave it needing."""
        self.initializers: list[ir.Value] = []
        self.nodes: list[ir.Node] = []

        seen: set[ir.Value | ir.Node] = set()
        pending: list[tuple[ir.Value | ir.Node, bool]] = [(value, False) for value in outputs]
        while pending:
            item, ready = pending.pop()
            if ready and isinstance(item, ir.Node):
                self.nodes.append(item)
            elif item in seen:
                continue
            elif isinstance(item, ir.Node):
                pending += [(item, True), *((value, False) for value in reads(item))]
            elif item.name not in inputs and (producer := item.producer()) is not None:
                pending.append((producer, False))
            elif item.name not in inputs and item.is_initializer():
                self.initializers.append(item)
            else:
                self.inputs.append(item)
            seen.add(item)

    def to_model(self, feeds: Mapping[str, np.ndarray]) -> ir.Model:
        """A model that takes `feeds`. It shares the weights."""
        view = ir.GraphView(
            self.inputs,
            self.outputs,
            nodes=self.nodes,
            initializers=self.initializers,
            opset_imports=self.model.opset_imports,
            name="excerpt",
        )
        graph = view.clone()
        for value in graph.inputs:
            if isinstance(array := feeds[value.name or ""], np.ndarray):
                value.type = ir.TensorType(ir.DataType.from_numpy(array.dtype))
                value.shape = ir.Shape(array.shape)
        for node in graph:
            for value in node.outputs:
                value.shape = None  # declared for the whole model's inputs, not for these
                if value.name in feeds:
                    value.name = f"{value.name} (unused)"
        # Up to version 3, an initializer would have to be an input too.
        version = max(self.model.ir_version, 4)
        return ir.Model(graph, ir_version=version, functions=list(self.model.functions.values()))

    def run(self, values: Mapping[str, np.ndarray]) -> dict[str, Any]:
        """Runs on onnxruntime without its optimisations, taking the inputs from `values`."""
        feeds = {name: values[name] for name in names(self.inputs)}
        with tempfile.TemporaryDirectory(prefix="onnxnorm-") as folder:
            path = Path(folder, "excerpt.onnx")
            ir.save(self.to_model(feeds), path, external_data="weights", size_threshold_bytes=2**20)
            return Session(path, session_options(optimize=False)).run(feeds)


def names(values: Iterable[ir.Value]) -> list[str]:
    return [value.name for value in values if value.name]


def reads(node: ir.Node) -> Iterator[ir.Value]:
    """The node's inputs, and what its subgraphs take from outside."""
    yield from (value for value in node.inputs if value is not None)
    for graph in subgraphs(node).values():
        used = (*(value for inner in graph for value in reads(inner)), *graph.outputs)
        yield from (value for value in used if value.graph is not graph)
