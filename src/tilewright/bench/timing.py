"""Side-by-side timing: contenders take turns, so that drift in the machine hits them all alike."""

import math
import random
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from timeit import Timer
from typing import Any, TypeAlias

Call: TypeAlias = Callable[[], Any]

# A sample repeats the call for this long, which is a thousand times the cost of reading the clock.
_SAMPLE_SECONDS = 100e-6
# A woken thread often shares its waker's core until the scheduler moves it, a few ticks later.
_WAKING_SECONDS = 0.012
# Windows counts a process's CPU time in ticks of 15.6 ms, and Linux in finer ones.
_TICK_SECONDS = 0.016


@dataclass(frozen=True)
class Pace:
    """Each contender gets `rounds` turns. In each, it warms up for `turn` seconds and is timed for as long.

    Large weights take some 25 calls to settle in a shared L3 cache, so short turns favor the fastest.
    The whole race is run `setups` times, on new buffers: near a cache's size, the luck of their pages is worth 20%.
    """

    rounds: int
    turn: float
    setups: int = 1


def race(calls: Mapping[str, Call], pace: Pace, *, threaded: bool) -> dict[str, float]:
    """The median seconds per call of each. A `threaded` turn waits for the last one's threads to sleep."""
    timers = {name: Timer(call) for name, call in calls.items()}
    turns: dict[str, list[float]] = {name: [] for name in calls}
    order = random.Random(0)  # nobody always inherits the same rival's caches
    warm_up = max(pace.turn, _WAKING_SECONDS if threaded else 0)
    _wait_for_quiet()
    for _ in range(pace.rounds):
        for name in order.sample(list(calls), len(calls)):
            turns[name].append(_take_turn(timers[name], warm_up, pace.turn))
            if threaded:
                _wait_for_quiet()
    return {name: statistics.median(seconds) for name, seconds in turns.items()}


def _wait_for_quiet() -> None:
    """Waits, for half a second at most, until our threads idle. OpenBLAS's spin for 0.1 s after a call."""
    for _ in range(round(0.5 / _TICK_SECONDS)):
        before = time.process_time()
        time.sleep(_TICK_SECONDS)
        if time.process_time() - before < _TICK_SECONDS / 4:
            return


def _take_turn(timer: Timer, warm_up: float, seconds: float) -> float:
    fastest = min(_sample(timer, 1, warm_up))
    if fastest > 0.1:  # cold caches and sleeping threads are lost in a call this long
        return fastest
    return statistics.median(_sample(timer, math.ceil(_SAMPLE_SECONDS / max(fastest, 1e-7)), seconds))


def _sample(timer: Timer, repeats: int, seconds: float) -> list[float]:
    samples: list[float] = []
    end = time.perf_counter() + seconds
    while not samples or time.perf_counter() < end:
        samples.append(timer.timeit(repeats) / repeats)
    return samples
