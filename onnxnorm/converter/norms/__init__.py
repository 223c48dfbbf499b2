"""Norms: recognised as one node or by their algebra, then grown over their neighbours."""

from collections.abc import Iterator

from ..editor import Editor
from ..piece import Finding, Objection, Refused, check_not_quantised, grow
from . import native
from .absorb import RULES
from .decomposed import Search
from .norm import Norm


def find_norms(editor: Editor) -> Iterator[Finding]:
    search = Search(editor)
    for node in editor.nodes():
        for found in (*native.recognise(node, editor),) or search.around(node):
            yield _grown(found, editor) if isinstance(found, Norm) else found
    yield from search.refusals()


def _check_not_half_centred(norm: Norm, editor: Editor) -> None:
    """Without the plugin, onnxruntime would take that Sub and our function body for one layer norm."""
    difference = editor.producer(editor.unwidened(norm.x), ("Sub",))
    if not norm.centred and difference and editor.producer(difference.inputs[1], ("ReduceMean",)):
        raise Refused("the mean that it subtracts is not over the elements that its variance is over")


def _grown(norm: Norm, editor: Editor) -> Finding:
    try:
        check_not_quantised(norm.x, norm.output, editor)
        _check_not_half_centred(norm, editor)
    except Refused as reason:
        return Objection(norm.anchor, norm.kind, str(reason))
    return norm if norm.epilogue else grow(norm, editor, RULES)
