"""The timer, on a clock that the tests wind themselves."""

import functools
import timeit
from types import SimpleNamespace

import pytest

from tilewright.bench import Pace, timing


class Clock:
    """Reading it costs 0.1 us, and threads may be left spinning for a while."""

    def __init__(self):
        self.now = self.spinning_until = 0.0

    def read(self):
        self.now += 1e-7
        return self.now

    def spend(self, seconds):
        self.now += seconds

    def cpu_time(self):
        return min(self.now, self.spinning_until)


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    time = SimpleNamespace(perf_counter=clock.read, process_time=clock.cpu_time, sleep=clock.spend)
    monkeypatch.setattr(timing, "time", time)
    monkeypatch.setattr(timing, "Timer", functools.partial(timeit.Timer, timer=clock.read))
    return clock


@pytest.mark.parametrize("seconds", [2e-7, 3e-6, 0.004, 0.5])
def test_the_timer_does_not_swamp_the_call(clock, seconds):
    found = timing.race({"a": lambda: clock.spend(seconds)}, Pace(3, 0.002), threaded=False)
    assert found["a"] == pytest.approx(seconds, rel=0.01)


def test_a_slow_first_call_is_not_counted(clock):
    costs = iter([2.0])
    found = timing.race({"a": lambda: clock.spend(next(costs, 1e-3))}, Pace(3, 0.01), threaded=False)
    assert found["a"] == pytest.approx(1e-3, rel=0.01)


def test_a_machine_that_slows_down_slows_all_alike(clock):
    def call():
        clock.spend(1e-3 if clock.now < 0.6 else 2e-3)

    found = timing.race({"a": call, "b": call}, Pace(7, 0.1), threaded=False)
    assert found["a"] == pytest.approx(found["b"], rel=0.01)


def test_a_turn_waits_for_spinning_threads(clock):
    def spinner():
        clock.spend(1e-3)
        clock.spinning_until = clock.now + 0.11

    def victim():
        clock.spend(8e-3 if clock.now < clock.spinning_until else 1e-3)

    found = timing.race({"spinner": spinner, "victim": victim}, Pace(5, 0.01), threaded=True)
    assert found["victim"] == pytest.approx(1e-3, rel=0.01)


def test_threads_that_never_sleep_do_not_hang_the_race(clock):
    clock.spinning_until = float("inf")
    timing.race({"a": lambda: clock.spend(1e-3)}, Pace(1, 0.01), threaded=True)
    assert clock.now < 2
