"""Presses Ctrl-C, or forks from another thread, at every step of a process's first call. For Linux.

    python tools/first_call.py interrupt
    python tools/first_call.py fork

A step is a place where Python looks for signals or switches threads: the start of a function, or the return of a
built-in one. Each trial runs in a child. It fails if the interrupt is lost, or a later call hangs or is wrong.
"""

import argparse
import os
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from types import FrameType

import numpy as np

import tilewright as tw
from tilewright.runtime import linker

HANG_SECONDS = 60
FORK_SECONDS = 0.2  # a fork that takes longer is waiting for the call to get on
PAIRS = np.full((1 << 17, 2), [3, 4], np.int16)  # enough to start a worker


def call() -> None:
    if not (tw.square_abs(PAIRS) == 25).all():
        raise AssertionError("the result is wrong")


def compile_little() -> None:
    """Fills the cache, and then hides one small function of it. A trial so meets every step, and is quick."""
    if os.fork() == 0:
        end_child(call)
    os.wait()
    load = linker._load
    linker._load = lambda symbol: (symbol in linker._addresses or "_Spin_" not in symbol) and load(symbol)


def end_child(trial: Callable[[], object]) -> None:
    signal.alarm(HANG_SECONDS)
    try:
        trial()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


class Walk:
    """Makes the first call, and a trial when it first comes to each step."""

    def __init__(self, stride: int) -> None:
        self.stride = stride
        self.seen: set[object] = set()
        self.trials = 0
        self.failures: list[str] = []

    def run(self) -> None:
        sys.setprofile(self._step)
        try:
            call()
        finally:
            sys.setprofile(None)

    def _step(self, frame: FrameType, event: str, _: object) -> None:
        code = frame.f_code
        if event in ("call", "c_return") and (place := (code, frame.f_lasti)) not in self.seen:
            self.seen.add(place)
            is_delicate = event == "call" and code.co_name in ("__del__", "__enter__", "__exit__", "cb", "symbol")
            if is_delicate or len(self.seen) % self.stride == 0:
                self.try_at(f"{code.co_filename}:{frame.f_lineno} in {code.co_name}")

    def try_at(self, place: str) -> None:
        raise NotImplementedError

    def judge(self, child: int, place: str) -> None:
        self.trials += 1
        if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            self.failures.append(f"{'a hang' if status == -signal.SIGALRM else f'status {status}'} at {place}")


class Interrupts(Walk):
    def run(self) -> None:
        parent = os.getpid()
        try:
            super().run()
        except KeyboardInterrupt:
            if os.getpid() == parent:
                raise
            end_child(lambda: ThreadPoolExecutor(1).submit(call).result())  # to which a lock left held matters
        except BaseException:
            if os.getpid() == parent:
                raise
            traceback.print_exc()
        if os.getpid() != parent:
            print("no KeyboardInterrupt came", file=sys.stderr)
            os._exit(1)

    def try_at(self, place: str) -> None:
        if child := os.fork():
            self.judge(child, place)
        else:
            sys.setprofile(None)
            signal.alarm(HANG_SECONDS)
            signal.raise_signal(signal.SIGINT)


class Forks(Walk):
    forker: threading.Thread | None = None

    def run(self) -> None:
        super().run()
        self.forker.join()

    def try_at(self, place: str) -> None:
        def fork() -> None:
            if not (child := os.fork()):
                end_child(call)
            has_forked.set()
            self.judge(child, place)

        if self.forker and self.forker.is_alive():
            if not self.has_forked.wait(0.001):
                return
            self.forker.join()
        self.has_forked = has_forked = threading.Event()
        self.forker = threading.Thread(target=fork)
        self.forker.start()
        has_forked.wait(FORK_SECONDS)


def main() -> None:
    walks = {"interrupt": Interrupts, "fork": Forks}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("event", choices=walks)
    parser.add_argument("--stride", type=int, default=1, help="try one step in so many, and all finalizers and locks")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "This process .* is multi-threaded")  # that is the point
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    os.sched_getaffinity = lambda _: range(2)  # else a machine with one core would start no worker
    tw.set_num_threads(2)
    compile_little()
    walk = walks[args.event](args.stride)
    walk.run()
    print(*walk.failures, f"{walk.trials - len(walk.failures)} of {walk.trials} trials were right", sep="\n")
    sys.exit(bool(walk.failures))


if __name__ == "__main__":
    main()
