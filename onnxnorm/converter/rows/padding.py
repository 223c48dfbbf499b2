"""Sets the padded positions of outputs to 0, after which nothing needs them.

A position is padded if the mask of a self-attention hides it from every query: no name or spelling matters.
"""

from collections.abc import Mapping

import onnx_ir as ir

from ...ops.bodies.builder import Body
from ...ops.graphs import by_port, our_operator
from ...ops.schema import ATTENTION, KEYS, ROWS
from ...ops.skipping import mark_as_blanking
from ..analysis.fact import FLOATS, known, op
from ..analysis.sizes import broadcast
from ..editor import Editor, label
from ..piece import Refused
from .layout import leading
from .marks import Masked
from .needs import Needs, Whole
from .origins import Origin
from .survey import Survey, can_skip
from .writing import add_nodes

_MOST_OUTPUTS = 64  # each costs a pass over the model
_HIDDEN = -1000.0  # a term below this is meant to hide its key


def padded_outputs(survey: Survey) -> dict[ir.Value, ir.Node]:
    """Those that have a row for each position, each with the attention whose mask says which are real."""
    graph, facts = survey.model.graph, survey.facts
    masked = [
        node for node in graph if our_operator(node) == ATTENTION and survey.may_be_mask(*node.inputs[3:7])
    ]
    if not masked:
        raise Refused("no attention that was replaced has a mask that depends on an input")
    candidates = {
        output: Origin(0, Masked(output, 2, 2), leading(shape), (), shape[:2], finite=False)
        for output in graph.outputs
        if facts[output].dtype in FLOATS
        and len(shape := facts[output].shape or ()) >= 2
        and shape[1] != 1
        and output.producer()
    }
    found: dict[ir.Value, ir.Node] = {}
    for output, origin in list(candidates.items())[:_MOST_OUTPUTS]:
        alone = Needs(survey, {output: origin}, others=False)
        if own := next((it for it in reversed(masked) if _has_rows_of(origin, it, alone)), None):
            found[output] = own
    if not found and not any(map(Needs(survey, {}, others=False).attends_to_itself, masked)):
        raise Refused("its masks are for a cache or another sequence, not for the outputs' positions")
    if not found:
        raise Refused("no output has a row for each position of a masked self-attention")
    together = Needs(survey, {output: candidates[output] for output in found})
    last = max(found.values(), key=survey.places.__getitem__)
    if isinstance(need := together.of.get(last.outputs[0]), Whole) or isinstance(
        need := together.of.get(known(last.inputs[1])), Whole
    ):
        reader = (
            f"the {op(it)} node {label(it)!r}"
            if isinstance(it := need.reader, ir.Node)
            else f"the output {it.name!r}"
        )
        raise Refused(f"{reader} needs the padded positions too")
    return found


def _has_rows_of(origin: Origin, attention: ir.Node, needs: Needs) -> bool:
    rows, keys = (needs.flags.get(attention, {}).get(port.name) for port in (ROWS, KEYS))
    if rows is None or keys is None or not rows.grid == keys.grid == origin.sizes:
        return False
    return origin.mark in rows.marks and needs.attends_to_itself(attention)


def blank(outputs: Mapping[ir.Value, ir.Node], editor: Editor, survey: Survey) -> None:
    body, results, reals = Body(editor.opset, ir.DataType.FLOAT), list[ir.Value](), dict[object, ir.Value]()
    for output, attention in outputs.items():
        fact = editor.facts[output]
        terms = tuple(attention.inputs[3:7])
        if terms not in reals:
            reals[terms] = _real_positions(attention, body, survey)
        flags = body.Reshape(reals[terms], [0, 0, *[1] * (len(known(survey.facts[output].shape)) - 2)])
        # A kernel of ours leaves nothing there that a product, which is faster, would turn into NaN.
        if can_skip(known(output.producer())):
            blanked = body.Mul(body.Cast(flags, to=fact.dtype), output)
        else:
            blanked = body.Where(flags, output, body.Cast(0.0, to=fact.dtype))
        mark_as_blanking(known(blanked.producer()))
        results.append(blanked)
    add_nodes(editor, body, results, "padding")
    for output, blanked in zip(outputs, results, strict=True):
        name, graph = known(output.name), editor.model.graph
        graph.outputs[:] = [blanked if each is output else each for each in graph.outputs]
        output.name = editor.names.for_value(f"{name}_padded")
        blanked.name, blanked.type, blanked.shape, blanked.doc_string = (
            name,
            output.type,
            output.shape,
            output.doc_string,
        )
        editor.facts[blanked] = editor.facts[output]


def _real_positions(attention: ir.Node, body: Body, survey: Survey) -> ir.Value:
    """`[batch, sequence]`."""
    inputs = by_port(attention)
    terms = [inputs[port] for port in ("Mask", "Bias") if survey.may_be_mask(inputs.get(port))]
    used = list(terms)
    if survey.may_be_mask(inputs.get("Keep"), inputs.get("Fill")):
        terms.append(body.Where(inputs["Keep"], 0.0, inputs["Fill"]))
        used += (inputs["Keep"], inputs["Fill"])
    rank = len(broadcast(*(known(survey.facts[each].shape) for each in used)))
    total = terms[0] if len(terms) == 1 else body.Sum(*terms)
    return body.Greater(body.reduce("Max", total, range(1, rank - 1), keepdims=0), _HIDDEN)
