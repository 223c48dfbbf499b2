"""Reads the attention around a Softmax.

Exporters reshape the scores between their steps. Their shape at a step, before any term could stretch it, is
that step's *frame*. The kernel works in the frame of the products, or in the one that all of Q, K, V and the
result have on the far side of their Reshapes.
"""

from collections.abc import Iterator, Sequence

import onnx_ir as ir

from ..analysis.fact import RESHAPES, Fact, attribute, known, op, permutation
from ..analysis.shapes import reshaped
from ..analysis.sizes import Shape, as_dim, fits
from ..editor import MAX_CHAIN, Editor
from ..piece import Refused, check_not_quantised
from ..ruler import Ruler
from .node import Attention, Refit
from .operands import PRODUCTS, Factor, Product, forms, head_axis, number_of, product_of
from .scores import Change, objection, trace


def around(softmax: ir.Node, editor: Editor) -> Attention | None:
    """None if no product reads the weights."""
    facts, weights = editor.facts, _without_nans(softmax.outputs[0], editor) or softmax.outputs[0]
    views = [weights, *editor.downstream(weights)]
    if (second := editor.sole_reader(views[-1], PRODUCTS)) is None:
        return None
    rank = len(facts[weights].shape or ())
    if facts[weights].dtype != ir.DataType.FLOAT:
        raise Refused("it is not float32")
    if rank < 3:
        raise Refused("its scores have fewer than three axes" if rank else "its scores' rank is not known")
    if attribute(softmax, "axis", -1 if editor.opset >= 13 else 1) not in (-1, rank - 1):
        raise Refused("its Softmax is not over the last axis")
    if (mixing := product_of(second, editor, views[-1])) is None or mixing.scale != 1:
        raise Refused("its second product is not plainly its weights times values of their rank")
    check_not_quantised(mixing.right.value, second.outputs[0], editor)
    first, scoring, changes = _scores(known(softmax.inputs[0]), editor)
    changes = (*changes, *(Change("reshape", node=view.producer()) for view in views[1:]))
    frames = _frames(known(facts[first.outputs[0]].shape), changes, editor)
    operands, output, frame = _placed(scoring, mixing, second.outputs[0], frames[0], editor)
    order = mixing.order if output is second.outputs[0] else tuple(range(len(frame)))
    if after := editor.sole_reader(output, ("Transpose",)):
        turned = tuple(order[axis] for axis in permutation(after, len(order)))
        output, order = (after.outputs[0], turned) if head_axis(turned) else (output, order)

    ruler = Ruler(editor)
    targets = (value for change in changes if change.node for value in change.node.inputs[1:] if value)
    for value in (*(it.value for it in operands), *targets, *(v for it in changes for v in it.operands)):
        ruler.note(value)
    return Attention(
        anchor=softmax,
        x=operands[0].value,
        output=output,
        operands=operands,
        changes=tuple(_fitted(changes, frames, frame, ruler, editor)),
        ruler=ruler,
        scale=scoring.scale * operands[0].scale * operands[1].scale,
        nan_to_zero=weights is not softmax.outputs[0],
        order=order,
    )


def _without_nans(weights: ir.Value, editor: Editor) -> ir.Value | None:
    """`Where(IsNaN(weights), 0, weights)`, with which PyTorch zeroes a row that is masked whole."""
    readers = {op(node): node for node, _ in weights.uses()}
    if weights.is_graph_output() or len(weights.uses()) != 2 or readers.keys() != {"IsNaN", "Where"}:
        return None
    where, nans = readers["Where"], readers["IsNaN"].outputs[0]
    if editor.sole_reader(nans, ("Where",)) is not where or where.inputs[2] is not weights:
        return None
    rank = len(editor.facts[weights].shape or ())
    return where.outputs[0] if number_of(where.inputs[1], editor, rank) == 0 else None


def _scores(value: ir.Value, editor: Editor) -> tuple[ir.Node, Product, tuple[Change, ...]]:
    reason = "its scores do not follow from a product by steps that the operator has, or are needed elsewhere"
    for node, changes in trace(value, editor):
        if (product := product_of(node, editor)) is None:
            reason = "its first product is not plainly one of Q and K of one rank"
        elif (against := objection(changes) or _objection_to_factors(changes, editor)) is None:
            return node, product, changes
        else:
            reason = against
    raise Refused(reason)


def _objection_to_factors(changes: Sequence[Change], editor: Editor) -> str | None:
    for index, change in enumerate(changes):
        if change.kind in ("times", "over"):
            if (editor.facts[change.operands[0]].shape or (1,))[-1] != 1:
                return "its scores are multiplied by a tensor that differs from key to key"
            if any(earlier.kind not in ("scale", "times", "over") for earlier in changes[:index]):
                return "its scores are multiplied by a tensor after they are masked or reshaped"
    return None


def _frames(product: Shape, changes: Sequence[Change], editor: Editor) -> list[Shape]:
    """That of each change, and then that of the second product."""
    frames = [product]
    for change in changes:
        frames.append(_after(change.node, frames[-1], editor) if change.node else frames[-1])
    # The same number of scores, with all sizes but one the same.
    if any(frame[-1:] != product[-1:] for frame in frames) or frames[-1][1:] != product[1:]:
        raise Refused("its scores are reshaped in a way that may not keep each query's keys together")
    return frames


def _after(view: ir.Node, shape: Shape, editor: Editor) -> Shape:
    if op(view) != "Reshape":
        return editor.facts[view.outputs[0]].shape or ()
    return reshaped(view, Fact(shape=shape), editor.facts[view.inputs[1]]) or ()


def _placed(
    scoring: Product, mixing: Product, output: ir.Value, product: Shape, editor: Editor
) -> tuple[tuple[Factor, ...], ir.Value, Shape]:
    """Q, K and V, the result, and the kernel's frame."""
    given = (scoring.left, scoring.right.turned(), mixing.right)
    candidates = [forms(factor, editor, scaled=factor is not mixing.right) for factor in given]
    view = editor.sole_reader(output, RESHAPES) if head_axis(mixing.order) == 1 else None
    result = (*product[:-1], mixing.right.shape(editor)[-1])
    if view and (outer := _after(view, result, editor))[-2:] == result[-2:] and len(outer) > len(result):
        beyond = [[form for form in each if form.frame == outer[:-2]] for each in candidates]
        if all(beyond):
            return _best(beyond, editor), view.outputs[0], (*outer[:-2], *product[-2:])
    own = [(None, factor.shape(editor)[:-2]) for factor in given]
    within = [[it for it in each if it.frame in frames] for each, frames in zip(candidates, own, strict=True)]
    return _best(within, editor), output, product


def _best(candidates: Sequence[Sequence[Factor]], editor: Editor) -> tuple[Factor, ...]:
    """The earliest that can be read in place, else the latest. K and V must repeat their heads alike."""
    queries, keys, values = candidates
    groups = [{form.group for form in each if head_axis(form.order)} for each in (keys, values)]
    group, chosen = max(groups[0] & groups[1], default=1), []
    for each, wanted in ((queries, 1), (keys, group), (values, group)):
        alike = [form for form in each if form.group == wanted]
        chosen.append(next((form for form in alike if head_axis(form.order)), alike[-1]))
    if any(not head_axis(form.order) and _is_cache(form.value, editor) for form in chosen):
        raise Refused("its cache is stored transposed, and turning it at each step would lose time")
    return tuple(chosen)


def _is_cache(value: ir.Value, editor: Editor) -> bool:
    joined = editor.producer(value, ("Concat",))
    return joined is not None and any(part and part.is_graph_input() for part in joined.inputs)


def _fitted(
    changes: Sequence[Change], frames: Sequence[Shape], wanted: Shape, ruler: Ruler, editor: Editor
) -> Iterator[tuple[Change, tuple[Refit, ...]]]:
    for change, met in zip(changes, frames, strict=False):
        terms = tuple(_unexpanded(term, met, editor) for term in change.operands)
        shapes = [editor.facts[term].shape for term in terms]
        if any(shape is None or len(shape) > len(met) for shape in shapes):
            raise Refused("a mask may have more axes than its scores")
        for term in terms:
            ruler.note(term)
        refits = tuple(Refit.of(known(shape), met, wanted) for shape in shapes)
        if not all(ruler.has(sizes or ()) for refit in refits for sizes in refit):
            raise Refused("its scores are reshaped to sizes that only they have")
        yield change._replace(operands=terms), refits


def _unexpanded(term: ir.Value, frame: Shape, editor: Editor) -> ir.Value:
    """The kernel broadcasts for nothing."""
    for _ in range(MAX_CHAIN):
        node = editor.producer(term, ("Expand",))
        sizes = editor.facts[node.inputs[1]].elements if node else None
        if not node or sizes is None or not fits(tuple(map(as_dim, sizes)), frame):
            break
        term = known(node.inputs[0])
    return term
