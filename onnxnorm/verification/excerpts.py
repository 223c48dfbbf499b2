"""Part of a graph, cut out so that it runs as a model of its own."""

from collections.abc import Collection, Iterable, Sequence
from typing import cast

import numpy as np
import onnx_ir as ir

from .. import files
from ..ops.graphs import reads
from ..support.scratch import scratch_folder
from ..trials.comparison import Results, is_float
from ..trials.sessions import Outputs, Session, session_options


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

    def to_model(self, feeds: Results) -> ir.Model:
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
                value.shape = ir.Shape([None] * array.ndim)
        for node in graph:
            for value in node.outputs:
                value.shape = None  # declared for the whole model's inputs, not for these
                if value.name in feeds:
                    value.name = f"{value.name} (unused)"
        # Up to version 3, an initializer would have to be an input too.
        version = max(self.model.ir_version, 4)
        return ir.Model(graph, ir_version=version, functions=list(self.model.functions.values()))

    def feeds(self, values: Results) -> dict[str, np.ndarray]:
        """Its inputs, taken from `values`. A value may be float16 in one model and float32 in the other."""
        feeds = {value.name or "": values[value.name or ""] for value in self.inputs}
        for value in self.inputs:
            if isinstance(array := feeds[value.name or ""], np.ndarray) and is_float(array) and value.dtype:
                with np.errstate(over="ignore"):
                    feeds[value.name or ""] = array.astype(value.dtype.numpy(), copy=False)
        return cast(dict[str, np.ndarray], feeds)

    def run(self, values: Results) -> Outputs:
        return self.run_each([values])[0]

    def run_each(self, values: Sequence[Results]) -> list[Outputs]:
        feeds = list(map(self.feeds, values))
        return run_unoptimised(self.to_model(feeds[0]), feeds)


def run_unoptimised(model: ir.Model, feeds: Sequence[dict[str, np.ndarray]]) -> list[Outputs]:
    with scratch_folder() as folder:
        path = files.write_scratch(model, folder)
        return list(map(Session(path, session_options(optimize=False)).run, feeds))


def names(values: Iterable[ir.Value | None]) -> list[str]:
    return [value.name for value in values if value and value.name]
