"""Mixed load from many threads, with forks and changes of thread count. For Linux.

    python tools/soak.py --seconds 600

It fails on a wrong bit, on a call or a child that hangs, and on memory that keeps growing.
"""

import argparse
import faulthandler
import os
import pickle
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import numpy as np

import tilewright as tw
from tilewright import reference

HANG_SECONDS = 60
MOST_GROWTH = 16 << 20  # in the second half of the run; by then, malloc's arenas have their size
Job = tuple[str, Callable[[], np.ndarray], np.ndarray]


def make_jobs(rng: np.random.Generator) -> list[Job]:
    """Calls, each with the result that it must give. The sizes take the stack, the heap and the pool."""

    def of_shape(m: int, n: int, k: int) -> list[Job]:
        x, b = rng.standard_normal((m, k), np.float32), rng.standard_normal((k, n), np.float32)
        q, codes = tw.quantize(b, "column"), reference.quantize(x, "row")[0]
        w, grouped, saved = tw.pack(q), tw.pack(q, inputs="group"), pickle.dumps(tw.pack(q))
        y = reference.quantized_matmul(*reference.quantize(x, "row"), q.codes, q.scales)
        pairs = rng.integers(-32768, 32768, (m * n, 2), np.int16)
        jobs = [
            ("packed", lambda: x @ w, y),
            ("grouped", lambda: x @ grouped, reference.grouped_matmul(x, q.codes, q.scales)),
            ("unpickled", lambda: x @ pickle.loads(saved), y),
            ("on the fly", lambda: tw.quantize(x, "row") @ b, y),
            ("gelu", lambda: tw.gemm(x, w, b[0], activation="gelu"), reference.epilogue(y, b[0], activation="gelu")),
            ("integer", lambda: tw.matmul(codes, q.codes), reference.integer_matmul(codes, q.codes)),
            ("float", lambda: tw.matmul(x, b), tw.matmul(x, b)),
            ("minmax", lambda: np.stack(tw.minmax(b, 0)), np.stack(reference.minmax(b, 0))),
            ("square_abs", lambda: tw.square_abs(pairs), reference.square_abs(pairs)),
            ("layout", lambda: tw.layout.interleave4x4(b), reference.interleave4x4(b)),
        ]
        return [(f"{name} {m}x{n}x{k}", call, want) for name, call, want in jobs]

    return [job for shape in [(3, 20, 17), (1, 900, 700), (37, 300, 555), (300, 200, 400)] for job in of_shape(*shape)]


def check(job: Job) -> None:
    name, call, want = job
    if not np.array_equal(call(), want):
        raise AssertionError(f"{name} gave a wrong result")


def check_in_child(job: Job) -> None:
    if child := os.fork():
        if status := os.waitpid(child, 0)[1]:
            raise AssertionError(f"a child that ran {job[0]} ended with status {status}")
        return
    signal.alarm(HANG_SECONDS)
    status = 1
    try:
        check(job)
        status = 0
    finally:
        os._exit(status)


def work(jobs: list[Job], random: Random, stop: threading.Event) -> tuple[int, int]:
    """The counts of calls and of forks."""
    calls = forks = 0
    try:
        while not stop.is_set():
            if random.random() < 0.02:
                tw.set_num_threads(random.choice([1, 2, 3, 8, 32]))
            in_child = random.random() < 0.002
            (check_in_child if in_child else check)(random.choice(jobs))
            calls, forks = calls + 1, forks + in_child
    finally:
        stop.set()
    return calls, forks


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--callers", type=int, default=8, help="threads that call at once")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "This process .* is multi-threaded")  # that is the point
    jobs, stop, sizes = make_jobs(np.random.default_rng(args.seed)), threading.Event(), []
    for job in jobs:
        check(job)
    faulthandler.enable()
    faulthandler.dump_traceback_later(args.seconds + HANG_SECONDS, exit=True)
    with ThreadPoolExecutor(args.callers) as callers:
        results = [callers.submit(work, jobs, Random(f"{args.seed} {n}"), stop) for n in range(args.callers)]
        end = time.monotonic() + args.seconds
        try:
            while time.monotonic() < end and not stop.wait(args.seconds / 100):
                sizes.append(resident_bytes())
        finally:
            stop.set()
        calls, forks = map(sum, zip(*(result.result() for result in results), strict=True))
    before, after = max(sizes[: len(sizes) // 2]), max(sizes)
    print(f"{calls} calls and {forks} forks were right; memory went from {before >> 20} to {after >> 20} MiB")
    if after - before > MOST_GROWTH:
        sys.exit("memory keeps growing")


if __name__ == "__main__":
    main()
