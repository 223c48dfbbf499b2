"""Takes the inputs' sizes that meet in a broadcast to be equal, as they nearly always are.

That makes one `batch` and one `sequence` of the many that a transformer has. Each run checks it.
"""

import numpy as np
import onnx_ir as ir

from ...ops.bodies.builder import Body
from ...ops.graphs import our_operator
from ...ops.schema import ATTENTION
from ..analysis.fact import Fact, known
from ..analysis.foreign import scores_of
from ..analysis.inference import Facts
from ..analysis.polynomial import as_atom, atom, atoms, terms
from ..analysis.sizes import Dim, Symbol
from ..editor import Editor


class Assumption:
    def __init__(self, editor: Editor) -> None:
        model, facts = editor.model, editor.facts
        self._inputs = [
            value for value in model.graph.inputs if facts[value].tensor is None and facts[value].shape
        ]
        self._shapes = {value: known(facts[value].shape) for value in self._inputs}
        self._groups = {dim: [dim] for shape in self._shapes.values() for dim in shape if as_atom(dim)}
        for dim in _sizes_in(editor):
            members = (as_atom(dim) or Symbol()).broadcast_of
            # Heads may be merged with the batch.
            plain = [
                (*terms(it).values(), atom(*atoms(it)))
                for it in members
                if len(atoms(it)) == len(terms(it)) == 1
            ]
            for factor in {factor for factor, _ in plain}:
                self._join([size for times, size in plain if times == factor and size in self._groups])
        assumed = {
            value: Fact(facts[value].dtype, tuple(self._groups.get(dim, [dim])[0] for dim in shape))
            for value, shape in self._shapes.items()
        }
        self.facts = Facts(model, assumed)
        self.groups = [group for dim, group in self._groups.items() if len(group) > 1 and dim == group[0]]

    def _join(self, sizes: list[Dim]) -> None:
        joint = {member for size in sizes for member in self._groups[size]}
        self._groups |= dict.fromkeys(joint, sorted(joint, key=lambda size: as_atom(size).age))

    def check(self, body: Body) -> tuple[ir.Value, ir.Value]:
        """Writes the largest size of each group, and a bool that says if any differs from it."""
        members = {dim for group in self.groups for dim in group}
        inputs = [value for value, shape in self._shapes.items() if not members.isdisjoint(shape)]
        places = {
            dim: place for place, dim in enumerate(dim for value in inputs for dim in self._shapes[value])
        }
        table = [
            [places[group[row % len(group)]] for group in self.groups]
            for row in range(max(map(len, self.groups)))
        ]
        sizes = body.Gather(
            body.Concat(*map(body.Shape, inputs), axis=0),
            body.array(np.array(table, np.int64)),
        )
        largest = body.reduce("Max", sizes, [0], keepdims=0)
        return largest, body.Cast(body.reduce("Max", body.Sub(largest, sizes), []), to=ir.DataType.BOOL)


def _sizes_in(editor: Editor) -> set[Dim]:
    sizes = set[Dim]()
    for node in editor.model.graph:
        sizes.update(dim for value in node.outputs for dim in editor.facts[value].shape or ())
        inputs = editor.facts.of_inputs(node)
        if our_operator(node) == ATTENTION and all(it is None or it.shape is not None for it in inputs):
            sizes.update(scores_of(node, *inputs))
    return sizes
