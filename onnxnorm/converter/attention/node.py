"""The plan for an Attention node that replaces a spelt-out one, and how it is written."""

from dataclasses import dataclass
from typing import NamedTuple

import onnx_ir as ir

from ...ops.schema import ATTENTION
from ..analysis.fact import Fact, known
from ..analysis.sizes import Shape, padded
from ..editor import Splice
from ..piece import Piece
from ..ruler import Ruler
from .operands import Factor, Order, head_axis
from .scores import Change, Formula


class Refit(NamedTuple):
    """Brings a term from the shape that the scores had when it met them to the shape that the kernel has."""

    spread: Shape | None
    target: Shape | None

    @staticmethod
    def of(term: Shape, met: Shape, wanted: Shape) -> "Refit":
        if met == wanted:
            return Refit(None, None)
        common = next(
            (n for n, (a, b) in enumerate(zip(met[::-1], wanted[::-1], strict=False)) if a != b), None
        )
        common = min(len(met), len(wanted)) if common is None else common
        outer, inner = padded(term, len(met))[:-common], padded(term, len(met))[-common:]
        if all(size == 1 for size in outer):
            return Refit(None, inner if len(term) > len(wanted) else None)
        spread = None if outer == met[:-common] else (*met[:-common], *[1] * common)
        return Refit(spread, (*wanted[:-common], *inner))

    def apply(self, term: ir.Value, ruler: Ruler, splice: Splice) -> ir.Value:
        for op_type, sizes in zip(("Expand", "Reshape"), self, strict=True):
            if sizes is not None:
                term = splice.standard(op_type, term, ruler.vector(sizes, splice.standard))
        return term


@dataclass(frozen=True, kw_only=True)
class Attention(Piece):
    kind: str = "attention"
    operands: tuple[Factor, ...]
    """Q, K and V."""
    changes: tuple[tuple[Change, tuple[Refit, ...]], ...]
    """Each with what its operands need."""
    ruler: Ruler
    scale: float
    nan_to_zero: bool
    order: Order

    def emit(self, splice: Splice) -> None:
        formula, (q, k, v) = Formula(splice, self.scale), self.operands
        for change, refits in self.changes:
            pairs = zip(refits, change.operands, strict=True)
            operands = tuple(refit.apply(term, self.ruler, splice) for refit, term in pairs)
            if change.kind in ("times", "over"):  # the same for all keys, so it can scale the queries
                scaled = splice.standard(
                    "Mul" if change.kind == "times" else "Div", _upright(q, splice), *operands
                )
                q = Factor(scaled, tuple(sorted(q.order)))
            formula.apply(change._replace(operands=operands))
        readable = {
            port: it.value if head_axis(it.order) else _upright(it, splice)
            for port, it in zip("QKV", (q, k, v), strict=True)
        }
        axes = [head_axis(order) or 1 for order in (q.order, k.order, v.order, self.order)]
        attributes = formula.attributes | {
            "head_axes": tuple(axes),
            "group": k.group,
            "nan_to_zero": int(self.nan_to_zero),
            "precision": self.precision,
        }
        fact, is_direct = splice.facts[self.output], head_axis(self.order) is not None
        shape = tuple(known(fact.shape)[self.order.index(axis)] for axis in sorted(self.order))
        results = {"Y": fact if is_direct else Fact(fact.dtype, shape)}
        y = splice.ours(ATTENTION, {**readable, **formula.inputs()}, attributes, results)["Y"]
        splice.stand_in(
            self.output, y if is_direct else splice.standard("Transpose", y, perm=list(self.order))
        )


def _upright(factor: Factor, splice: Splice) -> ir.Value:
    axes = [factor.order.index(axis) for axis in sorted(factor.order)]
    return (
        factor.value
        if head_axis(factor.order) == 1
        else splice.standard("Transpose", factor.value, perm=axes)
    )
