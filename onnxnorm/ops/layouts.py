"""Which tensors can have their channels last, and how they are turned.

Tensors that must lie alike form a *region*: a residual and its result, or the operands and the results of a
Concat, a Split or an operator that works on each element. A region can turn if only those of our operators
write into it and read from it that take either layout on either side. So no node is added to reorder one.
"""

from collections.abc import Iterator

import onnx_ir as ir

from .elementwise import ELEMENTWISE
from .graphs import by_port, our_operator, restate_revision
from .names import Names
from .schema import CHANNELS_LAST, CONVOLUTION, OPERATORS, RESAMPLE

_SUFFIX = ".channels_last"
_ALONG_AN_AXIS = ("Concat", "Split")


def to_last(rank: int) -> list[int]:
    """The `perm` of a Transpose."""
    return [0, *range(2, rank), 1]


def to_first(rank: int) -> list[int]:
    return [0, rank - 1, *range(1, rank - 1)]


def filter_axes(rank: int, transposed: bool) -> list[int]:
    """The `perm` from our `[*kernel, C, M]` to Conv's `[M, C, ...]`, or ConvTranspose's `[C, M, ...]`."""
    return [*[rank - 2, rank - 1][:: 1 if transposed else -1], *range(rank - 2)]


def turn(model: ir.Model, channels_last: bool) -> list[ir.Value]:
    """Gives that layout to every region that can take it, and returns their values. No output changes."""
    names, turned = Names(model), _inner_values(model, not channels_last)
    for value, rank in turned:
        value.name = names.for_value(f"{value.name}{_SUFFIX}" if channels_last else _first_name(value))
        order, source = (to_last if channels_last else to_first)(rank), value.producer()
        if value.shape is not None:
            value.shape = (
                ir.Shape([value.shape[axis] for axis in order]) if len(value.shape) == rank else None
            )
        if source is not None and source.op_type in _ALONG_AN_AXIS and value.index() == 0:
            source.attributes.add(
                ir.AttrInt64("axis", order.index(source.attributes.get_int("axis", 0) % rank))
            )
        for node, attribute in _ends(value):
            node.attributes.pop(attribute, None)
            if channels_last:
                node.attributes.add(ir.AttrInt64(attribute, 1))
            restate_revision(node)
    return [value for value, _ in turned]


def expose(model: ir.Model) -> None:
    """Passes each turned tensor through its first layout and name, so that it can be compared."""
    names = Names(model)
    for value, rank in _inner_values(model, channels_last=True):
        first = ir.node("Transpose", [None], {"perm": to_first(rank)})
        last = ir.node("Transpose", first.outputs, {"perm": to_last(rank)})
        value.replace_all_uses_with(last.outputs[0])
        first.replace_input_with(0, value)
        for node, name in ((first, _first_name(value)), (last, value.name or "")):
            node.name, node.outputs[0].name = names.for_node("Transpose"), names.for_value(name)
            node.outputs[0].type = value.type
        producer = value.producer()
        assert producer is not None
        producer.append([first, last])


def _first_name(value: ir.Value) -> str:
    return (value.name or "").rpartition(_SUFFIX)[0] or f"{value.name}.channels_first"


def _inner_values(model: ir.Model, channels_last: bool) -> list[tuple[ir.Value, int]]:
    """Those of the regions that lie so and could turn, each with its rank."""
    found, seen = list[tuple[ir.Value, int]](), set[ir.Value]()
    for node in model.graph.all_nodes():
        if not _takes_either(node) or node.outputs[0] in seen:
            continue
        seen.update(region := _region(node.outputs[0]))
        kinds = {
            (_rank(end), bool(end.attributes.get_int(attribute)))
            for value in region
            for end, attribute in _ends(value)
        }
        (rank, is_last), *others = kinds
        if not others and is_last == channels_last and all(map(_is_inner, region)):
            found += ((value, rank) for value in region)
    return found


def _takes_either(node: ir.Node) -> bool:
    return our_operator(node) in (CONVOLUTION, RESAMPLE)


def _rank(end: ir.Node) -> int:
    return 4 if our_operator(end) == RESAMPLE else len(end.attributes.get_ints("kernel_shape", ())) + 2


def _ends(value: ir.Value) -> Iterator[tuple[ir.Node, str]]:
    """Those of our nodes whose Y or X it is, with the attribute that gives its layout."""
    ports = [(value.producer(), "Y"), *((node, "X") for node, index in value.uses() if index == 0)]
    return ((node, CHANNELS_LAST[port]) for node, port in ports if node and _takes_either(node))


def _alike(node: ir.Node | None) -> list[ir.Value]:
    """Those of its values that must lie alike."""
    if node is not None and _takes_either(node):
        return list(filter(None, (node.outputs[0], by_port(node).get("Residual"))))
    if node is None or node.domain or node.op_type not in (*ELEMENTWISE, *_ALONG_AN_AXIS):
        return []
    inputs = node.inputs[:1] if node.op_type == "Split" else node.inputs
    operands = [value for value in inputs if value and not _is_scalar(value)]
    return operands and [*operands, *node.outputs]


def _is_scalar(value: ir.Value) -> bool:
    tensor = None if value.is_graph_input() else ir.convenience.get_const_tensor(value)
    return tensor is not None and tensor.size == 1 and len(tensor.shape) <= 3


def _region(start: ir.Value) -> list[ir.Value]:
    found, visited = {start: None}, set[ir.Node | None]()
    pending = [start]
    for value in pending:
        for node in (value.producer(), *value.consumers()):
            if node not in visited and value in (values := _alike(node)):
                visited.add(node)
                pending += (it for it in values if it not in found)
                found |= dict.fromkeys(values)
    return list(found)


def _is_inner(value: ir.Value) -> bool:
    def is_understood(node: ir.Node | None, index: int = 0) -> bool:
        if node is None or node.graph is not value.graph:
            return False
        if _takes_either(node):
            return OPERATORS[node.op_type].inputs[index].name in ("X", "Residual")
        return value in _alike(node)

    is_read_well = bool(value.uses()) and all(is_understood(*use) for use in value.uses())
    return not value.is_graph_output() and is_understood(value.producer()) and is_read_well
