"""softmax(scores of Q and K) @ V for each head, in bands of queries whose scores stay in cache."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from ...jit import (
    FLOAT32,
    INT64,
    Pointer,
    Value,
    Variable,
    cases,
    ceil_div,
    choose,
    clamp,
    lift,
    loop,
    maximum,
    minimum,
    parallel,
    round_up,
    select,
    stack,
    subroutine,
    when,
)
from ...ops.packing import PANEL
from ...ops.schema import MAX_RANK
from ..flags import Flags
from ..products.block import Lines
from ..resources import STREAMING_ROWS, TASK_WORK, WANTED_TASKS, Resources
from .integers import InIntegers, is_safe
from .scores import Scoring, Span, Term, Terms, dead_below, may_remove_keys, needed_keys
from .softmax import softmax
from .ways import BAND, Head, InFloats, InPlace, Room, Way, peak

TASK_QUERIES = 192  # fewer would not repay a task's own packing of K and V
FEW_QUERIES = 12  # then K and V are read in place
ROUNDED_QUERIES = 64  # from so many queries and keys on, rounding pays
_TILES = 24  # a multiple of every tile's height, but for NEON's


class Heads(NamedTuple):
    """A tensor `[..., head, row, column]`. Its data is null if it is absent."""

    data: Pointer
    strides: Pointer
    """From the last axis backwards."""
    shared: Value
    """By how many heads each of its own is."""

    def of(self, place: Pointer, axes: Value, stacked: Value) -> Lines:
        """The head with those indices, from the last backwards. If `stacked`, the next heads are its rows."""
        start = self.data.unless_null(_offset(self.strides + 2, self.shared, place, axes))
        return Lines(start, self.strides[select(stacked, 2, 1)])


class Job(NamedTuple):
    sizes: Pointer
    """Of the axes up to that of the heads."""
    axes: Value
    queries: Value
    keys: Value
    depth: Value  # of Q and K
    width: Value  # of V and Y
    scoring: Scoring
    may_round: bool
    wanted_queries: Flags
    wanted_keys: Flags


class Queries(NamedTuple):
    """Those of one task."""

    q: Lines
    y: Lines
    size: Value
    terms: Terms
    dead: Value
    """Keys whose terms are below this need not be computed. It is -inf if all must."""


def attend(
    resources: Resources, job: Job, qkv: tuple[Heads, Heads, Heads], terms: Sequence[Heads], y: Heads
) -> None:
    """Y has at least one element. The terms are the mask, the bias, the flags to keep and the fill."""
    (q, k, v), total = qkv, Variable(1)
    for axis in loop(job.axes):
        total.value *= job.sizes[axis]
    # The single queries of the heads that share K and V pass over those together.
    is_one_head = (k.strides[2] == 0) & (v.strides[2] == 0)
    together = select(job.queries == 1, select(is_one_head, job.sizes[job.axes - 1], k.shared), 1)
    together = select(total.value // job.wanted_keys.samples % together == 0, together, 1)
    heads, rows, stacked = total.value // together, job.queries * together, together > 1
    parts = clamp(rows // TASK_QUERIES, 1, maximum(WANTED_TASKS // heads, 1))
    share = round_up(ceil_div(rows, parts), _TILES)
    parts = ceil_div(rows, share)
    work = heads * maximum(rows, STREAMING_ROWS) * job.keys * (job.depth + job.width)

    for task in parallel(resources.pool, heads * parts, work >= 2 * TASK_WORK):
        number = task // parts * together
        place = locate(job.sizes, job.axes, number)
        top, bottom = job.wanted_queries.span(number, total.value, job.queries)
        top, bottom = select(stacked, 0, top), select(stacked, rows, bottom)
        first_key, stop = job.wanted_keys.span(number, total.value, job.keys)
        first = top + task % parts * share
        of_k, of_v = (each.of(place, job.axes, lift(False)).below(first_key) for each in (k, v))
        head = Head(of_k, of_v, stop - first_key, job.depth, job.width)
        own = terms_at(terms, place, job.axes, stacked, job.scoring).moved(first, first_key)
        of_q, of_y = (each.of(place, job.axes, stacked).below(first) for each in (q, y))
        with when(first < bottom):
            _task(resources, job, head, of_q, of_y, minimum(bottom - first, share), own, bottom - top)


def locate(sizes: Pointer, axes: Value, number: Value) -> Pointer:
    """The indices of the head with that number, from the last backwards."""
    place, rest = stack(INT64, MAX_RANK), Variable(number)
    for back in loop(axes):
        size = sizes[axes - 1 - back]
        place[back], rest.value = rest.value % size, rest.value // size
    return place


def terms_at(terms: Sequence[Heads], place: Pointer, axes: Value, stacked: Value, scoring: Scoring) -> Terms:
    return Terms._make((*(Term(*it.of(place, axes, stacked), it.strides[0]) for it in terms), scoring))


@subroutine
def _offset(strides: Pointer, shared: Value, place: Pointer, axes: Value) -> Value:
    offset = Variable(choose(shared == 1, lambda: place[0], lambda: place[0] // shared) * strides[0])
    for back in loop(1, axes):
        offset.value += place[back] * strides[back]
    return offset.value


def _task(
    resources: Resources, job: Job, head: Head, q: Lines, y: Lines, count: Value, terms: Terms, rows: Value
) -> None:
    """`count` of the head's `rows` of queries."""
    packs = rows > FEW_QUERIES
    skips = choose(
        packs & (head.keys > PANEL), lambda: may_remove_keys(terms, count, head.keys), lambda: lift(False)
    )
    rounds = (minimum(rows, head.keys) >= ROUNDED_QUERIES) & (job.depth > 0) & job.may_round
    dead, choice = Variable(lift(-inf, FLOAT32)), Variable(packs.to(INT64))
    with when(skips | rounds):
        largest = peak(q, count, job.depth) * peak(head.k, head.keys, job.depth) * abs(job.scoring.scale)
        of_values = peak(head.v, head.keys, job.width)
        choice.value += (rounds & is_safe(largest, of_values)).to(INT64)
        # A weight of 0 does not hide a NaN or an infinity.
        with when(skips & (largest < inf) & (of_values < inf)):
            dead.value = dead_below(largest * job.depth.to(FLOAT32))

    # Padding is the same for all queries, so those keys are not even packed.
    first, keys = Variable(0), Variable(head.keys)
    with when((dead.value > -inf) & ~terms.have_rows):
        first.value, keys.value = needed_keys(terms, lift(1), head.keys, dead.value, 1)
        dead.value = -inf
    head = head._replace(k=head.k.below(first.value), v=head.v.below(first.value), keys=keys.value)
    queries = Queries(q, y, count, terms.moved(0, first.value), dead.value)
    ways: list[type[Way]] = [InPlace, InFloats, *[InIntegers] * job.may_round]
    for chosen in cases(choice.value, range(len(ways))):
        _attend(resources, ways[chosen], head, queries)


def _attend(resources: Resources, kind: type[Way], head: Head, queries: Queries) -> None:
    def laid_out(room: Room) -> tuple[Way, Lines]:
        stride = round_up(head.keys, PANEL) | PANEL
        return kind(head, room), Lines(room.take(clamp(queries.size, 1, BAND) * stride), stride)

    laid_out(measured := Room())
    with resources.borrow(FLOAT32, measured.used) as block:
        (way, scores), shares = laid_out(Room(block)), stack(FLOAT32, BAND)
        way.prepare()
        for top in loop(0, queries.size, BAND):
            rows, terms = minimum(queries.size - top, BAND), queries.terms.moved(top)
            first, keys = Variable(0), Variable(head.keys)
            with when(queries.dead > -inf):
                first.value, keys.value = needed_keys(terms, rows, head.keys, queries.dead, way.keys_apart)
            span = Span(first.value, keys.value)
            way.score(scores, queries.q.below(top), rows, span)
            softmax(terms.moved(0, span.first), scores, rows, span.size, shares)
            way.mix(queries.y.below(top), scores, rows, span, shares)
