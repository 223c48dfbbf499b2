"""The stages of a conversion, in order."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace

import onnx_ir as ir

from ..ops.bodies import define
from ..ops.graphs import all_nodes, subgraphs
from ..ops.schema import check_precision
from ..ops.skipping import blanked_outputs, compute_all_rows, skips_rows
from ..support.errors import OnnxNormError
from .accounts import left_over, outlook
from .attention import find_attentions, may_attend
from .convolution import find_convolutions
from .convolution.layout import put_channels_last
from .declarations import declare
from .dequantizing import dequantize
from .editor import Editor, Splice, label
from .functions import check_nesting, inline_where_useful
from .linear import find_linears
from .linear.narrowing import Narrowing
from .norms import find_norms
from .piece import Finding, Objection
from .reduce_dot import find_dots
from .report import DEAD_ROWS, LAYOUT, SELECTORS, Refusal, Replacement, Report, Skipping
from .resizing import find_resizes
from .rotary import find_rotaries
from .rows import skip_dead_rows
from .tidying import tidy
from .upgrading import is_outdated, upgrade
from .widening import has_float16, widen


def rewrite(
    model: ir.Model,
    *,
    precision: str = "full",
    skip_padding: bool = False,
    only: Collection[str] = (),
    skip: Collection[str] = (),
    wide: Collection[str] = (),
    progress: Callable[[str], None] | None = None,
) -> Report:
    """Converts `model` in place. One with nothing to replace stays as it is.

    `only` and `skip` take kinds and node names, and `wide` the nodes that keep more bits. `progress`
    is told each stage as it begins. Weights are packed when they are read, so
    the model's external data must stay in place until it has been saved.
    """
    check_precision(precision)
    check_nesting(model)
    options = _Options(precision, _names(only), _names(skip), _names(wide))
    known = {*SELECTORS, *map(label, all_nodes(model))}

    def replaced_in(trial: ir.Model) -> list[ir.Node]:
        widen(trial)
        return _replace(trial, options, lambda stage: None)[1].removed

    inline_where_useful(model, replaced_in)
    known.update(map(label, all_nodes(model)))
    if unknown := sorted((options.only | options.skip) - known):
        raise OnnxNormError(
            f"{unknown[0]!r} is neither a node of the model nor one of {', '.join(SELECTORS)}"
        )

    if precision == "int8":
        dequantize(model, lambda node: options.selects("linear", label(node)))
    if (is_outdated(model) or has_float16(model)) and replaced_in(model.clone()):
        upgrade(model)
        widen(model)
    skipped, zeroed = any(map(skips_rows, model.graph)), len(blanked_outputs(model))
    untidied = model.graph.clone() if may_attend(model) or skipped else model.graph
    compute_all_rows(model)
    report, editor = _replace(model, options, progress or (lambda step: None))
    if options.selects(DEAD_ROWS, DEAD_ROWS):
        report.skipping = skip_dead_rows(editor, skip_padding)
    else:
        report.skipping = Skipping(obstacle=f"{DEAD_ROWS} is left out")
    is_new = (report.skipping.nodes and not skipped) or len(report.skipping.zeroed) > zeroed
    report.changed = bool(report.replacements or is_new)
    if report.changed:
        declare(model, editor.facts)
        if LAYOUT not in options.skip:
            report.replacements = put_channels_last(model, report.replacements)
        define(model)
    else:
        model.graph = untidied
    return report


@dataclass(frozen=True)
class _Options:
    precision: str
    only: frozenset[str]
    skip: frozenset[str]
    wide: frozenset[str]

    def selects(self, kind: str, node: str) -> bool:
        return (not self.only or bool(self.only & {kind, node})) and not self.skip & {kind, node}


def _names(given: Collection[str]) -> frozenset[str]:
    return frozenset([given] if isinstance(given, str) else given)


def _findings(editor: Editor, options: _Options, progress: Callable[[str], None]) -> Iterator[Finding]:
    progress("Replacing attention")
    yield from find_attentions(editor, "full" if options.precision == "full" else "fast")
    yield from find_rotaries(editor)
    if editor.admit_new_nodes():
        tidy(editor)
    # Linear layers go before norms, as a residual is cheaper in their epilogue than in a norm's prologue.
    progress("Replacing linear layers")
    narrowing = Narrowing(editor, options.precision, options.wide)
    yield from find_linears(editor, narrowing, lambda node: options.selects("linear", label(node)))
    yield from find_convolutions(
        editor, lambda node: options.precision != "full" and label(node) not in options.wide
    )
    progress("Replacing norms")
    yield from find_norms(editor)
    yield from find_dots(editor)
    yield from find_resizes(editor)


def _replace(model: ir.Model, options: _Options, progress: Callable[[str], None]) -> tuple[Report, Editor]:
    progress("Inferring shapes")
    editor, report = Editor(model), Report()
    if may_attend(model):
        tidy(editor)
    paths: dict[object, tuple[str, ...]] = {model.graph: ()}
    for node in editor.nodes():
        paths |= {
            graph: (*paths[node.graph], f"{label(node)}/{name}") for name, graph in subgraphs(node).items()
        }
    originals = {node: (label(node), paths[node.graph]) for node in editor.nodes()}
    reasons: dict[ir.Node, Objection] = {}

    for found in _findings(editor, options, progress):
        if isinstance(found, Objection):
            reasons.setdefault(found.node, found)
        elif options.selects(found.kind, label(found.anchor)):
            path, splice = paths[found.place.graph], Splice(editor, found.place, label(found.anchor))
            found.emit(splice)
            replacement = Replacement(found.kind, *splice.finish(), path, found.precision)
            report.replacements += [replacement for anchor in found.anchors if anchor in originals]
    for objection in left_over(editor):
        reasons.setdefault(objection.node, objection)
    report.refusals = [
        Refusal(originals[node][0], kind, reason, originals[node][1])
        for node, kind, reason in reasons.values()
        if node in originals and options.selects(kind, originals[node][0])
    ]
    report.outlook = outlook(editor) if report.replacements and not (options.only or options.skip) else ""

    # What a piece only took its sizes from may have vanished into another.
    read = {value.name for node in model.graph.all_nodes() for value in node.inputs if value}
    report.replacements = [
        replace(each, inputs=tuple(name for name in each.inputs if name in read))
        for each in report.replacements
    ]
    return report, editor
