"""softmax(Q @ K.T * scale + mask) @ V for each head, in bands of queries whose scores stay in cache."""

from typing import NamedTuple

from ...jit import (
    FLOAT32,
    INT64,
    Number,
    Pointer,
    Value,
    Variable,
    cases,
    ceil_div,
    clamp,
    lift,
    loop,
    maximum,
    minimum,
    parallel,
    round_up,
    stack,
    when,
)
from ...ops.packing import PANEL
from ..products.block import Lines
from ..resources import STREAMING_ROWS, TASK_WORK, WANTED_TASKS, Resources
from .integers import InIntegers, is_safe
from .softmax import Weighting, softmax
from .ways import BAND, Head, InFloats, InPlace, Room, Way

TASK_QUERIES = 192  # fewer would not repay a task's own packing of K and V
FEW_QUERIES = 12  # then K and V are read in place
ROUNDED_QUERIES = 64  # from so many queries and keys on, rounding pays
_TILES = 24  # a multiple of every tile's height, but for NEON's


class Heads(NamedTuple):
    """A tensor `[batch, head, row, column]`, by its strides."""

    data: Pointer
    batch: Value
    head: Value
    row: Value
    column: Number = 1

    def of(self, batch: Value, head: Value) -> Lines:
        return Lines(self.data + batch * self.batch + head * self.head, self.row)


class Job(NamedTuple):
    batches: Value
    heads: Value
    queries: Value
    keys: Value
    depth: Value  # of Q and K
    width: Value  # of V and Y
    scale: Value
    nan_to_zero: Value
    may_round: bool


def attend(resources: Resources, job: Job, q: Heads, k: Heads, v: Heads, mask: Heads, y: Heads) -> None:
    """Y has at least one element. The mask's data is null if there is none."""
    heads = job.batches * job.heads
    parts = clamp(job.queries // TASK_QUERIES, 1, ceil_div(WANTED_TASKS, heads))
    share = round_up(ceil_div(job.queries, parts), _TILES)
    work = heads * maximum(job.queries, STREAMING_ROWS) * job.keys * (job.depth + job.width)
    ways: list[type[Way]] = [InPlace, InFloats, *[InIntegers] * job.may_round]

    for task in parallel(resources.pool, heads * parts, work >= 2 * TASK_WORK):
        place, first = (task // parts // job.heads, task // parts % job.heads), task % parts * share
        count, head = (
            minimum(job.queries - first, share),
            Head(k.of(*place), v.of(*place), job.keys, job.depth, job.width),
        )
        queries, results = q.of(*place).below(first), y.of(*place).below(first)
        masks = mask.of(*place)._replace(start=mask.of(*place).start.where(mask.data.present, mask.data))
        weighting = Weighting(job.keys, job.scale, job.nan_to_zero, masks, lift(mask.column)).below(first)
        choice = Variable((job.queries > FEW_QUERIES).to(INT64))
        if job.may_round:
            with when((minimum(job.queries, job.keys) >= ROUNDED_QUERIES) & (job.depth > 0)):
                choice.value += is_safe(head, queries, count, job.scale).to(INT64)
        for chosen in cases(choice.value, range(len(ways))):
            _attend(resources, ways[chosen], head, weighting, queries, count, results)


def _attend(
    resources: Resources, kind: type[Way], head: Head, weighting: Weighting, q: Lines, count: Value, y: Lines
) -> None:
    def laid_out(room: Room) -> tuple[Way, Lines]:
        stride = round_up(head.keys, PANEL) | PANEL
        return kind(head, room), Lines(room.take(clamp(count, 1, BAND) * stride), stride)

    laid_out(measured := Room())
    with resources.borrow(FLOAT32, measured.used) as block:
        (way, scores), shares = laid_out(Room(block)), stack(FLOAT32, BAND)
        way.prepare()
        for top in loop(0, count, BAND):
            rows = minimum(count - top, BAND)
            way.score(scores, q.below(top), rows)
            softmax(weighting.below(top), scores, rows, shares)
            way.mix(y.below(top), scores, rows, shares)
