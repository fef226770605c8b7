"""Makes a call, and holds its result against the reference, and its time and memory against its shapes.

The limits are far above what any call should take, so that a busy machine does not trip them. They catch a cost that
grows with the wrong power of a size, or a vector loop that has become a call for each element.
"""

import time
import tracemalloc
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from math import prod

import numpy as np

import tilewright as tw
from fuzzing.dice import Dice
from fuzzing.workspaces import renew_workspace
from tilewright.calls.operation import Callee
from tilewright.runtime import linker, pool
from tilewright.testing.case import Case

_CALL_SECONDS = 0.01
_PREPARING_SECONDS = 1.0  # more for a first call, which runs in Python and may load code
_ELEMENT_SECONDS = 100e-9
_MULTIPLY_SECONDS = 2e-9
_CALL_BYTES = 16 << 20
_ELEMENT_BYTES = 200
_REPEATS = 3  # of a call that seems slow; the fastest counts
_MACHINES = list(
    product([1, 2, 3, 5, 16], [16 << 10, 64 << 10, 512 << 10, 2 << 20])
)  # threads, and the bytes of a core's cache


class Fault(Exception):
    """A call has failed a check."""


class Judge:
    def __init__(self, dice: Dice, slowness: float, placements: int, machines: int) -> None:
        self.counts = Counter(calls=0, references=0, lowerings=0)
        self._dice = dice
        self._slowness = slowness
        self._placements = placements
        self._machines = machines

    def check(self, note: str, call: partial, want, *, read: Callable = lambda x: x, tolerance=None, multiplies=0):
        """Gives the call's result. `read` turns that into what is wanted: an array, or a tuple of them.

        The reference takes far longer than the call, so its answer serves again for the same values in other places,
        and with their work cut for other machines.
        """
        for _ in range(self._placements - 1):  # first, since `call` itself may write over an input
            moved = self._moved(call)
            for machine in self._dice.rng.permutation(_MACHINES)[: self._machines].tolist():
                if isinstance(out := call.keywords.get("out"), np.ndarray):
                    moved.keywords["out"][...] = out
                self._check_once(note, moved, machine, want, read, tolerance, multiplies)
        self.counts["references"] += 1
        self._dice.change_layout()
        return self._check_once(note, call, self._dice.pick(*_MACHINES), want, read, tolerance, multiplies)

    def _moved(self, call: partial) -> partial:
        self._dice.change_layout()

        def move(x: object) -> object:
            return self._dice.place(_in_native_order(x)) if isinstance(x, np.ndarray) else x

        return partial(call.func, *map(move, call.args), **{name: move(x) for name, x in call.keywords.items()})

    def _check_once(self, note: str, call: partial, machine: list[int], want, read: Callable, tolerance, multiplies):
        threads, cache_bytes = machine
        tw.set_num_threads(threads)
        pool._state.cache_bytes = cache_bytes
        renew_workspace()
        meter = _Meter()
        result = meter.run(call)
        self.counts["lowerings"] += meter.lowerings
        got = read(result)
        pairs = zip(got, want, strict=True) if isinstance(want, tuple) else [(got, want)]
        self.compare(*(Case(note, _in_native_order(x), y, tolerance) for x, y in pairs))

        elements = sum(map(_elements, _leaves((call.args, list(call.keywords.values()), result))))
        most_bytes = _CALL_BYTES + elements * _ELEMENT_BYTES
        if meter.peak_bytes > most_bytes:
            raise Fault(f"{note}: took {meter.peak_bytes:,} bytes, and its shapes allow {most_bytes:,}")
        most_seconds = _CALL_SECONDS + (elements * _ELEMENT_SECONDS + multiplies * _MULTIPLY_SECONDS) * self._slowness
        seconds = meter.seconds
        if most_seconds < seconds < most_seconds + _PREPARING_SECONDS:
            seconds = min(_seconds_of(call) for _ in range(_REPEATS))
        if seconds > most_seconds:
            raise Fault(f"{note}: took {seconds:.3f} s, and its shapes allow {most_seconds:.3f}")
        return result

    def compare(self, *cases: Case) -> None:
        """The results of one call."""
        self.counts["calls"] += 1
        for case in cases:
            if fault := case.fault():
                raise Fault(f"{case.description}: {fault}")


class _Meter:
    """The calling thread's CPU time, and the peak of all that Python, NumPy and generated code allocate.

    Compiling is left out of the time. Lowering makes no arrays and is slow to trace, so its memory is left out.
    """

    def __init__(self) -> None:
        self.seconds = 0.0
        self.peak_bytes = 0
        self.lowerings = 0

    def run(self, call: partial) -> object:
        originals = linker._compile, Callee._prepare  # mock.patch would take longer than most calls
        linker._compile, Callee._prepare = self._untimed(linker._compile), self._untraced(Callee._prepare)
        tracemalloc.start()
        start = time.thread_time()
        try:
            return call()
        finally:
            self.seconds += time.thread_time() - start
            self._stop_tracing()
            linker._compile, Callee._prepare = originals

    def _stop_tracing(self) -> None:
        self.peak_bytes = max(self.peak_bytes, tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()

    def _untimed(self, function: Callable) -> Callable:
        def untimed(*args: object) -> object:
            start = time.thread_time()
            result = function(*args)
            self.seconds -= time.thread_time() - start
            return result

        return untimed

    def _untraced(self, function: Callable) -> Callable:
        def untraced(*args: object) -> object:
            self.lowerings += 1
            self._stop_tracing()
            result = function(*args)
            tracemalloc.start()
            return result

        return untraced


def _seconds_of(call: partial) -> float:
    start = time.thread_time()
    call()
    return time.thread_time() - start


def _leaves(nest: object) -> Iterator[object]:
    if isinstance(nest, tuple | list):
        for item in nest:
            yield from _leaves(item)
    else:
        yield nest


def _elements(x: object) -> int:
    """Of an array, a `Quantized` or a `Packed`. An empty axis counts as one, since the others may still be walked."""
    shape = getattr(x, "shape", None)
    return prod(max(extent, 1) for extent in shape) if isinstance(shape, tuple) else 0


def _in_native_order(x: np.ndarray) -> np.ndarray:
    return x if x.dtype.isnative else x.astype(x.dtype.newbyteorder())
