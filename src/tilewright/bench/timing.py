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
# OpenBLAS and XNNPACK keep their threads spinning for about 25 ms after a call.
_SPIN_SECONDS = 0.03


@dataclass(frozen=True)
class Pace:
    """Each contender gets `rounds` turns of at least `turn` seconds."""

    rounds: int
    turn: float


def race(calls: Mapping[str, Call], pace: Pace, *, threaded: bool) -> dict[str, float]:
    """The median seconds per call of each. A `threaded` turn waits for the last one's threads to sleep."""
    timers = {name: Timer(call) for name, call in calls.items()}
    repeats = {name: _repeats_per_sample(timer) for name, timer in timers.items()}
    turns: dict[str, list[float]] = {name: [] for name in calls}
    order = random.Random(0)  # nobody always inherits the same rival's caches
    for _ in range(pace.rounds):
        for name in order.sample(list(calls), len(calls)):
            if threaded:
                time.sleep(_SPIN_SECONDS)
            turns[name].append(_take_turn(timers[name], repeats[name], pace.turn))
    return {name: statistics.median(seconds) for name, seconds in turns.items()}


def _repeats_per_sample(timer: Timer) -> int:
    once = timer.timeit(1)  # may include a compilation or a first touch of memory
    if once < 1000 * _SAMPLE_SECONDS:
        once = min(timer.repeat(3 if once < 10 * _SAMPLE_SECONDS else 1, 1))
    return math.ceil(_SAMPLE_SECONDS / max(once, 1e-8))


def _take_turn(timer: Timer, repeats: int, seconds: float) -> float:
    warm_up = timer.timeit(repeats) / repeats
    if warm_up > 0.05:  # cold caches and sleeping threads are lost in a call this long
        return warm_up
    samples: list[float] = []
    end = time.perf_counter() + seconds
    while not samples or time.perf_counter() < end:
        samples.append(timer.timeit(repeats) / repeats)
    return statistics.median(samples)
