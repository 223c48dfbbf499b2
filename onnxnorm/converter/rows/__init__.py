"""Rows that cannot reach an output: padding, and all but the pooled position of a last layer.

The graph works out flags from its own masks and indices as it runs, and the kernels skip what is not flagged.
"""

from collections.abc import Mapping

import onnx_ir as ir

from ...ops.graphs import drop_unused
from ...ops.schema import ROWS
from ...ops.skipping import blanked_outputs
from ..editor import Editor
from ..piece import Refused
from ..report import Skipping
from .margins import UNPROVED, has_strong_mask
from .needs import Need, Needs, terms_of
from .padding import blank, padded_outputs
from .survey import Survey, can_skip
from .writing import FlagWriter


def skip_dead_rows(editor: Editor, skip_padding: bool) -> Skipping:
    graph = editor.model.graph
    if not any(map(can_skip, graph)):
        return Skipping(obstacle="none of the main graph's layers was replaced")
    constants, survey = set(graph.initializers.values()), Survey(editor)
    padded, obstacle = dict[ir.Value, ir.Node](), ""
    try:
        padded = {} if blanked_outputs(editor.model) else padded_outputs(survey)
    except Refused as reason:
        obstacle = str(reason)
    names = tuple(output.name or "" for output in padded)
    if padded and skip_padding:
        blank(padded, editor, survey)
        survey = Survey(editor)
    wanted, caveat = _worthwhile(Needs(survey, {}).flags), ""
    if wanted:
        (writer := FlagWriter(editor, survey, wanted)).write()
        for node in wanted:
            if (
                writer.margins.get(terms_of(node)) == UNPROVED
                and not caveat
                and not has_strong_mask(node, survey)
            ):
                caveat = f"the scores of {node.name!r} have no known bound, so its mask must be below -3e8"
    drop_unused(set(graph.initializers.values()) - constants)
    blanked = tuple(output.name or "" for output in blanked_outputs(editor.model))
    return Skipping(len(wanted), blanked, () if blanked else names, obstacle, caveat)


def _worthwhile(flags: Mapping[ir.Node, dict[str, Need]]) -> dict[ir.Node, dict[str, Need]]:
    """A norm alone would not repay the flags, and an attention skips masked keys without them."""
    used = {
        mark for node, ports in flags.items() if node.op_type == "XWPlusB" for mark in ports[ROWS.name].marks
    }
    return {
        node: ports
        for node, ports in flags.items()
        if used and (ROWS.name in ports or not used.isdisjoint(ports["Keys"].marks))
    }
