"""Times callables against each other, fairly.

Contenders take turns, so that a change in the machine's speed reaches all of them. A turn starts only when
the last one's worker threads have stopped spinning, and with a call that refills the caches.
"""

import math
import statistics
import time
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise
from typing import NamedTuple, TypeVar

from ..support.collector import collector_paused

Key = TypeVar("Key", bound=Hashable)

MIN_ROUNDS = 6
"""The fewest that give a 95% interval without assuming a distribution."""

_TURNS = 20  # the number that each contender gets if the budget allows
_LONG_CALL = 0.25  # seconds, beside which cold caches do not show
_POLL = 0.005  # seconds: other threads' CPU time advances only at the scheduler's tick
_PATIENCE = 100  # polls, after which busy threads are taken to be someone else's
_RESOLUTION = 0.02  # two copies of one model differ by this much, steadily, through where their memory lies


class Ratio(NamedTuple):
    """A speed-up and its 95% confidence interval."""

    value: float
    low: float
    high: float

    @property
    def within_noise(self) -> bool:
        return self.low <= 1 <= self.high or abs(self.value - 1) <= _RESOLUTION


@dataclass(frozen=True)
class Timing:
    rounds: list[list[float]]
    """The seconds that each call took, round by round."""

    @property
    def calls(self) -> list[float]:
        return sorted(chain.from_iterable(self.rounds))

    @property
    def median(self) -> float:
        """Of the rounds' medians, so that a slow spell weighs the same for every contender."""
        return statistics.median(map(statistics.median, self.rounds))

    @property
    def p95(self) -> float:
        calls = self.calls
        return calls[math.ceil(0.95 * len(calls)) - 1]

    @property
    def throughput(self) -> float:
        """Calls per second, one after another."""
        return 1 / statistics.fmean(self.calls)

    def speedup_over(self, baseline: "Timing") -> Ratio:
        """The ratio of the medians. Its interval also covers the sign test's, for the rounds' own ratios."""
        pairs = zip(baseline.rounds, self.rounds, strict=True)
        ratios = sorted(statistics.median(theirs) / statistics.median(ours) for theirs, ours in pairs)
        count = len(ratios)
        tails = accumulate(math.comb(count, k) / 2**count for k in range(count))
        trimmed = max(sum(tail <= 0.025 for tail in tails) - 1, 0)
        value = baseline.median / self.median
        return Ratio(value, min(ratios[trimmed], value), max(ratios[-1 - trimmed], value))


def race(
    contenders: Mapping[Key, Callable[[], object]],
    budget: float,
    *,
    progress: Callable[[float], None] | None = None,
) -> dict[Key, Timing]:
    """Times the contenders for about `budget` seconds in all, or as long as `MIN_ROUNDS` rounds take.

    `progress` is told the fraction that is done, between rounds.
    """
    turn = budget / len(contenders) / _TURNS
    with collector_paused():
        # The first call allocates, and perhaps compiles.
        first = {key: _take_turn(call, turn, rewarm=False) for key, call in contenders.items()}
        timings = {key: Timing([]) for key in contenders}
        order, start, rounds, done = list(contenders), time.perf_counter(), 0, 0.0
        while done < 1:
            for key in order:
                rewarm = min(first[key]) < _LONG_CALL
                timings[key].rounds.append(_take_turn(contenders[key], turn, rewarm))
            order.append(order.pop(0))
            rounds += 1
            done = min(rounds / MIN_ROUNDS, (time.perf_counter() - start) / budget, 1.0)
            if progress:
                progress(done)
    return timings


def _take_turn(call: Callable[[], object], seconds: float, rewarm: bool) -> list[float]:
    clock, busy = time.perf_counter, _other_threads_time()
    if rewarm:
        warm = clock() + seconds / 5
        call()
        while clock() < warm:
            call()
    marks = [clock()]
    while len(marks) == 1 or marks[-1] - marks[0] < seconds:
        call()
        marks.append(clock())
    for _ in range(_PATIENCE):
        before, busy = busy, _other_threads_time()
        if busy - before < _POLL / 10:
            break
        time.sleep(_POLL)
    return [end - start for start, end in pairwise(marks)]


def _other_threads_time() -> float:
    return time.process_time() - time.thread_time()
