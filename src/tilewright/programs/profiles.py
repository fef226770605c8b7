"""Kernel by kernel: where the time of operations and programs goes, and what a program launches."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tilewright.calls import Trace, intercepting, run_once
from tilewright.calls.launches import Launch
from tilewright.calls.operation import Callee
from tilewright.calls.script import Prepared
from tilewright.calls.symbols import is_constant
from tilewright.dtypes import Array
from tilewright.graph import Graph, Node
from tilewright.isa import baseline
from tilewright.kernels.stopwatch import Lap


class KernelTime(NamedTuple):
    kernel: str  # its name, its types and options, and a product's K and N where they are fixed
    launches: int
    seconds: float


class Profile:
    """What `profile` found. It is filled in when the `with` block ends."""

    def __init__(self) -> None:
        self.kernels: list[KernelTime] = []  # the slowest first
        self.seconds = 0.0  # of the whole block, Python and compiling included

    def __str__(self) -> str:
        rest = self.seconds - sum(row.seconds for row in self.kernels)
        lines = [f"{'share':>6} {'ms':>10} {'launches':>9}  kernel"]
        for row in (*self.kernels, KernelTime("(outside kernels)", 0, rest)):
            share = row.seconds / (self.seconds or 1)
            lines.append(f"{share:6.1%} {row.seconds * 1e3:10.3f} {row.launches or '':>9}  {row.kernel}")
        return "\n".join(lines)


@contextmanager
def profile() -> Iterator[Profile]:
    """Time every kernel that this thread runs inside a `with` block, those of programs and models too.

    Results do not change. The first call of each operation or program is prepared afresh, outside the kernels' times.
    """
    report, stopwatch = Profile(), _Stopwatch()
    first_tick, start = stopwatch.now(), time.perf_counter()
    try:
        with intercepting(stopwatch.run):
            yield report
    finally:
        ticks, report.seconds = stopwatch.now() - first_tick, time.perf_counter() - start
        tick = report.seconds / max(ticks, 1)
        rows = (KernelTime(name, int(laps), float(spent * tick)) for name, (spent, laps) in stopwatch.tallies.items())
        report.kernels = sorted((row for row in rows if row.launches), key=lambda row: -row.seconds)


class _Stopwatch:
    def __init__(self) -> None:
        self.clock = np.zeros(1, np.int64)
        self.tallies: dict[str, Array] = defaultdict(_new_tally)
        self._prepared: dict[Callee, list[Prepared]] = defaultdict(list)

    def now(self) -> int:
        run_once(Lap(baseline()), clock=self.clock, tally=_new_tally())
        return int(self.clock[0])

    def run(self, callee: Callee, args: tuple[Any, ...]) -> Any:
        return callee.run(args, self._prepared[callee], partial(_TimedTrace, self))


class _TimedTrace(Trace):
    """Puts a lap before the first launch, and after each."""

    def __init__(self, stopwatch: _Stopwatch) -> None:
        super().__init__()
        self._stopwatch = stopwatch

    def finish(self, result: object) -> Prepared:
        timed = [self._lap(_new_tally())]
        for launch in self.launches:
            timed += (launch, self._lap(self._stopwatch.tallies[_describe(launch)]))
        self.launches = timed
        return super().finish(result)

    def _lap(self, tally: Array) -> Launch:
        views = {"clock": self.constant(self._stopwatch.clock), "tally": self.constant(tally)}
        return Launch(Lap(baseline()), views, {}, ())


def _new_tally() -> Array:
    return np.zeros(2, np.int64)


def table_of_launches(graph: Graph, launches: Sequence[Launch], makers: Sequence[Node]) -> str:
    """Each launch's kernel, beside the steps of the function that it takes."""
    steps: dict[Node, list[str]] = defaultdict(list)
    for node in graph.nodes:
        steps[graph.fused_into.get(node, node)].append(node.operator.name)
    rows = [("", "steps", "kernel")]
    for number, (launch, node) in enumerate(zip(launches, makers, strict=True), 1):
        rows.append((str(number), ", ".join(steps.pop(node, ["(the same)"])), _describe(launch)))
    number_width, steps_width = (max(len(row[column]) for row in rows) for column in (0, 1))
    return "\n".join(f"{number:>{number_width}}  {steps:<{steps_width}}  {kernel}" for number, steps, kernel in rows)


def _describe(launch: Launch) -> str:
    words = [word for word in launch.kernel.label.split() if word != launch.kernel.isa.name]
    sizes: dict[str, int] = {}
    for array in launch.kernel.parameters.arrays:
        extents = zip(array.named_axes[::-1], launch.views[array.name].shape[::-1], strict=False)
        sizes |= {axis: extent for axis, extent in extents if is_constant(extent) and extent > 1}
    return " ".join([*words, *(f"{axis}={sizes[axis]}" for axis in sorted(sizes) if axis in ("k", "n"))])
