"""Names for what is added to a model."""

import onnx_ir as ir


class Names:
    """Hands out names that none of the model's nodes, or none of its values, has."""

    def __init__(self, model: ir.Model) -> None:
        nodes = list(model.graph.all_nodes())
        self._nodes = {node.name for node in nodes}
        self._values = {value.name for node in nodes for value in node.outputs}
        for graph in model.graphs():
            self._values.update(graph.initializers, (value.name for value in graph.inputs))
        self._suffixes: dict[str, int] = {}

    def for_value(self, wanted: str) -> str:
        return self._unique(wanted, self._values)

    def for_node(self, wanted: str) -> str:
        return self._unique(wanted, self._nodes)

    def release(self, node: ir.Node) -> None:
        self._nodes.discard(node.name)

    def _unique(self, wanted: str, taken: set[str | None]) -> str:
        name = wanted
        while name in taken:
            self._suffixes[wanted] = self._suffixes.get(wanted, 0) + 1
            name = f"{wanted}_{self._suffixes[wanted]}"
        taken.add(name)
        return name
