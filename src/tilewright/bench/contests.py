"""One row of a table: prepare each contender, judge its answer, and time them all in turns."""

import statistics
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from threadpoolctl import threadpool_limits

import tilewright as tw
from tilewright.bench.results import Result, Row
from tilewright.bench.settings import Settings
from tilewright.bench.timing import Call, Pace, race
from tilewright.dtypes import Array

OURS = "tilewright"

PeakLoops: TypeAlias = Mapping[str, Callable[[int], int]]  # instruction -> (threads -> operations done)


@dataclass(frozen=True)
class Contender:
    """`prepare` does what is not timed, its imports included, and returns the call that is."""

    name: str
    prepare: Callable[[], Call]
    unscored: str = field(default="", kw_only=True)  # the reason, if this one is only shown


def contest(
    label: str,
    work: float,
    contenders: Sequence[Contender],
    settings: Settings,
    *,
    threads: int = 1,
    judge: Callable[[Any], dict[str, float]] = lambda answer: {},
    peak_loops: PeakLoops | None = None,
    pace: Pace | None = None,
) -> Row:
    """Race the first contender against the others. `judge` turns an answer into relative errors, by name.

    Our pool, BLAS and OpenMP are held to `threads`; a peer with a pool of its own sets it in `prepare`.
    """
    settings.announce(label)
    pace, (calls, absent) = pace or settings.pace, prepare_all(contenders)
    setups = [calls, *(prepare_all(contenders)[0] for _ in range(pace.setups - 1))]
    loops = {name: partial(loop, threads) for name, loop in (peak_loops or {}).items()}
    with thread_limit(threads):
        errors = {name: judge(call()) for name, call in calls.items()}
        loop_work = {name: loop() for name, loop in loops.items()}
        races = [race(calls | loops, pace, threaded=threads > 1) for calls in setups]
    seconds = {name: statistics.median(times[name] for times in races) for name in races[0]}
    results = {c.name: Result(seconds[c.name], errors[c.name], c.unscored) for c in contenders if c.name in calls}
    return Row(label, work, results, {name: loop_work[name] / seconds[name] for name in loops}, absent)


def prepare_all(contenders: Sequence[Contender]) -> tuple[dict[str, Call], dict[str, str]]:
    """The calls, and the reason for each peer that has none. Only the first contender must work."""
    subject, *peers = contenders
    calls, absent = {subject.name: subject.prepare()}, {}
    for peer in peers:
        try:
            with warnings.catch_warnings(action="ignore"):  # PyTorch's int8 layers are deprecated
                calls[peer.name] = peer.prepare()
        except ModuleNotFoundError as error:
            absent[peer.name] = f"{error.name} is not installed"
        except Exception as error:  # each library has exceptions of its own
            absent[peer.name] = f"it failed with {type(error).__name__}: {error}"
    return calls, absent


@contextmanager
def thread_limit(threads: int) -> Iterator[None]:
    """Holds our pool, and every BLAS and OpenMP library that is loaded by now, to `threads`."""
    before = tw.get_num_threads()
    try:
        with threadpool_limits(threads):
            tw.set_num_threads(threads)
            yield
    finally:
        tw.set_num_threads(before)


def relative_error(answer: Any, expected: Array) -> float:
    """The norm of the difference, over the norm of what was expected."""
    with np.errstate(all="ignore"):
        difference = np.linalg.norm(np.asarray(answer, np.float64) - expected)
        return float(difference and difference / np.linalg.norm(expected.astype(np.float64)))
