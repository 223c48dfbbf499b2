"""Which keys a mask leaves to some queries, before any score is known."""

from collections.abc import Callable
from math import inf

from ...jit import (
    FLOAT32,
    INT32,
    Pointer,
    Value,
    Variable,
    lanes_of,
    lift,
    loop,
    loop_while,
    maximum,
    round_up,
    select,
    vectors,
    when,
)
from ..resources import Resources
from .scores import Terms

_ROUNDING = 2.0**-20  # of a large term, into which a score is added


def flag_keys(
    resources: Resources,
    out: Pointer,
    keys: Value,
    wanted: Pointer,
    queries: Value,
    heads: Value,
    terms_of: Callable[[Value], Terms],
    margin: Value,
    closed: Value,
) -> None:
    """For one sample. If it is `closed`, each flagged key is a wanted query too, and the other way round."""
    with resources.borrow(INT32, round_up(keys, lanes_of(INT32)) + queries) as seen:
        flagged, is_full, again = seen + queries, Variable(False), Variable(True)
        seen.clear(queries + keys)
        for query in loop(select(closed, queries, 0)):
            flagged[query] = wanted[query].to(INT32)
        with loop_while(lambda: again.value):
            again.value = False
            for back in loop(queries):
                query = queries - 1 - back  # under a causal mask, the last tells the most
                is_wanted = select(closed, flagged[select(closed, query, 0)] != 0, wanted[query] != 0)
                with when(is_wanted & (seen[query] == 0) & ~is_full.value):
                    seen[query], again.value = 1, closed
                    for head in loop(heads):
                        is_full.value = _flag_row(flagged, keys, terms := terms_of(head), query, margin)
                        is_full.value |= ~terms.have_rows & (head == heads - 1)
        for key in loop(keys):
            out[key] = (flagged[key] != 0).to(out.dtype)


def _flag_row(flagged: Pointer, keys: Value, terms: Terms, query: Value, margin: Value) -> Value:
    """Those whose terms are within the margin of the highest. It gives whether all are flagged now."""
    width = lanes_of(FLOAT32)
    zero, highest = lift(0, FLOAT32, width), Variable(lift(-inf, FLOAT32, width))
    for lanes in vectors(keys, FLOAT32):
        highest.value = maximum(highest.value, lanes.only(terms.added(zero, query, lanes), otherwise=-inf))
    best, missing = highest.value.fold(maximum), Variable(lift(0, INT32, width))
    dead = best - margin - abs(best) * _ROUNDING
    for lanes in vectors(keys, FLOAT32):
        whole = lanes._replace(mask=None)
        flagged[whole] = marks = select(terms.added(zero, query, lanes) < dead, flagged[whole], 1)
        missing.value |= lanes.only((marks == 0).to(INT32))
    return ~(missing.value != 0).any()
