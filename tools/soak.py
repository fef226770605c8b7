"""Operations, programs and models on many threads, with forks, Ctrl-C and new thread counts. For Linux.

    python tools/soak.py --seconds 600

It fails on a wrong bit, on a call or a child that hangs, on a Ctrl-C that is lost, and on memory that keeps growing.
Then it loads, calls and drops models, keeps a few small things made among them, and sits idle. Memory must come back.
"""

import argparse
import faulthandler
import gc
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from random import Random

import damage_onnx
import numpy as np
import tiny_models

import tilewright as tw
from tilewright import reference
from tilewright.models.context import Context

HANG_SECONDS = 60
MOST_GROWTH = 16 << 20  # in the second half of the run; by then, malloc's arenas have their size
MOST_LEFT = 24 << 20  # of some 200 MiB of dropped models, in malloc's arenas and a slab's last huge page
MODELS = 30
CORES = len(os.sched_getaffinity(0))
Job = tuple[str, Callable[[], np.ndarray], np.ndarray]


def operation_jobs(rng: np.random.Generator) -> list[Job]:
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


def image_jobs(rng: np.random.Generator) -> list[Job]:
    """Convolutions alone, in a program and in ONNX sessions. Each must give what it gave on one thread."""
    dense = tw.nn.pack_filter(rng.standard_normal((48, 16, 3, 3), np.float32), bits=8)
    by_channel = tw.nn.pack_filter(rng.standard_normal((48, 1, 3, 3), np.float32), groups=48)
    codes = rng.integers(256, size=(20, 16, 3, 3), dtype=np.uint8)

    def network(x: np.ndarray) -> np.ndarray:
        y = tw.nn.conv(x, dense, padding=1, activation="relu")
        return tw.nn.max_pool(tw.nn.conv(y, by_channel, padding=1) + y, 2)

    functions = {
        "convolutions": network,
        "integer convolution": lambda x: tw.nn.integer_conv((x > 0).view(np.uint8), codes, filter_zero=7),
        "program": tw.program(network),
        "new program": lambda x: tw.program(network)(x),
    }
    images = [rng.standard_normal((1, size, size + 1, 16), np.float32) for size in (4, 60)]
    calls = {f"{name} of {x.shape}": partial(function, x) for name, function in functions.items() for x in images}
    for model in damage_onnx.good_models():
        if operators := {"Conv", "NonZero", "Loop"} & {node.op_type for node in model.graph.node}:
            session = tw.onnx.InferenceSession(model)
            for batch in (1, 200):
                feed = {"x": rng.standard_normal((batch, 4, 5, 6), np.float32)}
                calls[f"session {len(calls)}, of {operators}"] = partial(session.run, None, feed)
    tw.set_num_threads(1)
    return [(name, call, call()) for name, call in calls.items()]


def model_jobs(rng: np.random.Generator) -> list[Job]:
    """Each must give what it gave on one thread, with no other caller."""
    with tempfile.TemporaryDirectory() as folder:
        encoder = tw.models.load(tiny_models.write_encoder(Path(folder, "encoder"), rng))
        decoder = tw.models.load(tiny_models.write_decoder(Path(folder, "decoder"), rng), bits=4)
    texts = [" ".join(rng.choice(tiny_models.WORDS, length)) for length in (1, 9, 40, 140)]
    ids = decoder.tokenize(texts[-1])
    kept = threading.local()

    def context() -> Context:
        """It outlives its thread's calls, so one that an interrupt left locked or half changed would show."""
        if not hasattr(kept, "context"):
            kept.context = decoder.context()
        return kept.context

    def next_logits(length: int) -> np.ndarray:
        context().truncate(min(len(context()), length - 1))
        return context().feed(ids[len(context()) : length])

    def answers(prompts: list[str]) -> np.ndarray:
        return np.array([str(text) for text in decoder.generate(prompts, max_tokens=6, temperature=1.0, seed=1)])

    calls = {
        "encode": partial(encoder.encode, texts),
        "generate": partial(answers, texts[:3]),
        "stream": lambda: np.array(list(decoder.stream(texts[1], max_tokens=12))),
        **{f"encode text {number}": partial(encoder.encode, text) for number, text in enumerate(texts[:3])},
        **{f"logits of {length} tokens": partial(next_logits, length) for length in (1, 127, 128, 129, 140)},
    }
    tw.set_num_threads(1)
    return [(name, call, call()) for name, call in calls.items()]


def check(job: Job) -> None:
    name, call, want = job
    if not np.array_equal(call(), want):
        raise AssertionError(f"{name} gave a wrong result")


def check_in_child(job: Job) -> None:
    if child := os.fork():
        if status := os.waitpid(child, 0)[1]:
            raise AssertionError(f"a child that ran {job[0]} ended with status {status}")
        return
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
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
                # Threads beyond the cores sit short jobs out, so a small machine must at times pass for a larger one.
                os.sched_getaffinity = {0: range(random.choice([CORES, 8]))}.get
                tw.set_num_threads(random.choice([1, 2, 3, 8, 32]))
            in_child = random.random() < 0.002
            (check_in_child if in_child else check)(random.choice(jobs))
            calls, forks = calls + 1, forks + in_child
    finally:
        stop.set()
    return calls, forks


def interrupt(jobs: list[Job], random: Random) -> None:
    """Runs jobs until a timer raises what Ctrl-C does. Unlike a thread that sends a signal, it needs no GIL."""
    try:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 0.03))
        while signal.getitimer(signal.ITIMER_REAL)[0]:
            check(random.choice(jobs))
        for _ in range(1000):  # the system may have given it to a thread that is waiting for a core
            time.sleep(0.01)
    except KeyboardInterrupt:
        return
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    raise AssertionError("a Ctrl-C was lost")


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def left_by_dropped_models(rng: np.random.Generator, idle_seconds: float) -> int:
    """The memory that is taken afterwards, beyond that of what was kept. The cycle collector gives no help."""
    codes = rng.integers(-127, 128, (512, 300), np.int8)
    with tempfile.TemporaryDirectory() as folder:
        encoder = tiny_models.write_encoder(Path(folder, "encoder"), rng)
        decoder = tiny_models.write_decoder(Path(folder, "decoder"), rng)

        def use_and_drop() -> tw.Packed:
            tw.models.load(encoder).encode("w1 w2 w3")
            tw.models.load(decoder, bits=4).context().feed(range(200))
            return tw.pack(codes)

        use_and_drop()
        gc.collect()
        gc.disable()
        before = resident_bytes()
        kept = [use_and_drop() for _ in range(MODELS)]
    time.sleep(idle_seconds)  # in which Linux may fill holes with huge pages
    return resident_bytes() - before - sum(packed.nbytes for packed in kept)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--callers", type=int, default=8, help="threads that call at once")
    parser.add_argument("--idle", type=float, help="seconds of rest at the end; by default, half of --seconds")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "This process .* is multi-threaded")  # that is the point
    rng, random = np.random.default_rng(args.seed), Random(args.seed)
    operations, models = operation_jobs(rng), model_jobs(rng)
    jobs = operations + image_jobs(rng) + models * (len(operations) // len(models))
    stop, sizes = threading.Event(), []
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for job in jobs:
        check(job)
    faulthandler.enable()
    faulthandler.dump_traceback_later(args.seconds + HANG_SECONDS, exit=True)
    with ThreadPoolExecutor(args.callers) as callers:
        results = [callers.submit(work, jobs, Random(f"{args.seed} {n}"), stop) for n in range(args.callers)]
        end = time.monotonic() + args.seconds
        try:
            while time.monotonic() < end and not stop.is_set():
                interrupt(jobs, random)
                sizes.append(resident_bytes())
        finally:
            stop.set()
        calls, forks = map(sum, zip(*(result.result() for result in results), strict=True))
    before, after = max(sizes[: len(sizes) // 2 + 1]), max(sizes)
    faulthandler.cancel_dump_traceback_later()
    left = left_by_dropped_models(rng, args.seconds / 2 if args.idle is None else args.idle)
    print(f"{2 * MODELS} dropped models left {left >> 20} MiB")
    counts = f"{calls} calls, {forks} forks and {len(sizes)} interrupts"
    print(f"{counts} were right; memory went from {before >> 20} to {after >> 20} MiB")
    if after - before > MOST_GROWTH:
        sys.exit("memory keeps growing")
    if left > MOST_LEFT:
        sys.exit("dropped models keep their memory")


if __name__ == "__main__":
    main()
