import gc

import pytest

from onnxnorm.bench import timing
from onnxnorm.bench.timing import MIN_ROUNDS, Timing, race


class Machine:
    """Stands in for the `time` module. Its workers spin for a while after a call, and slow other calls."""

    def __init__(self):
        self.now = self.workers = self.spinning_until = 0.0
        self.spinner = None
        self.log = []

    def perf_counter(self):
        return self.now

    def process_time(self):
        return self.workers

    def thread_time(self):
        return 0.0

    def sleep(self, seconds):
        self.workers += max(0, min(seconds, self.spinning_until - self.now))
        self.now += seconds

    def contender(self, name, seconds, *, spin=0.0, cold=1, drift=0.0):
        def call():
            crowded = self.spinner != name and self.now < self.spinning_until
            cost = seconds * (1 + crowded) * (1 if self.log[-1:] == [name] else cold) * (1 + drift * self.now)
            if spin:
                self.spinner, self.spinning_until = name, self.now + cost + spin
            self.sleep(cost)
            self.log.append(name)

        return call


@pytest.fixture
def machine(monkeypatch):
    monkeypatch.setattr(timing, "time", machine := Machine())
    return machine


def test_times_ratio_and_budget(machine):
    done = []
    timings = race(
        {"a": machine.contender("a", 3e-3), "b": machine.contender("b", 1e-3)}, 2, progress=done.append
    )
    assert timings["a"].median == pytest.approx(3e-3)
    assert timings["b"].throughput == pytest.approx(1000)
    assert timings["b"].speedup_over(timings["a"]) == pytest.approx((3, 3, 3))
    assert 2 <= machine.now <= 2.4
    assert done == sorted(done) and done[-1] == 1
    assert gc.isenabled()


def test_cold_calls_do_not_count(machine):
    timings = race({name: machine.contender(name, 1e-3, cold=5) for name in "ab"}, 1)
    assert max(timings["a"].calls) == pytest.approx(1e-3)


def test_spinning_workers_do_not_slow_the_next_contender(machine):
    timings = race({"a": machine.contender("a", 1e-3, spin=0.1), "b": machine.contender("b", 1e-3)}, 1)
    assert max(timings["b"].calls) == pytest.approx(1e-3)


def test_a_machine_that_slows_down_favours_nobody(machine):
    timings = race({name: machine.contender(name, 1e-3, drift=0.5) for name in "ab"}, 2)
    assert timings["b"].speedup_over(timings["a"]).within_noise


def test_long_calls_get_enough_rounds_and_no_more(machine):
    race({"a": machine.contender("a", 10)}, 1)
    assert len(machine.log) == 1 + MIN_ROUNDS


def test_the_interval_is_that_of_the_sign_test():
    ratio = Timing([[1.0]] * 20).speedup_over(Timing([[float(time)] for time in range(1, 21)]))
    assert ratio == (10.5, 6, 15)
    assert not ratio.within_noise


def test_p95():
    assert Timing([list(range(100, 0, -1))]).p95 == 95
