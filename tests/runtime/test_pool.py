"""Threads, forks, signals and exits."""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest

import tilewright as tw
from tilewright.calls import Trace, run_once
from tilewright.dtypes import i64
from tilewright.isa import baseline, host
from tilewright.runtime import InOut, Job, Kernel, Scalar
from tilewright.runtime.interpreter import entry

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="threads are counted in /proc")

# Threads beyond the cores sit short jobs out, so a small machine must pass for a large one.
MANY_CORES = """
        import os
        os.sched_getaffinity = {0: range(16)}.get  # a lambda would keep the script's globals alive
"""


@pytest.fixture
def many_cores(monkeypatch):
    monkeypatch.setattr(host, "schedulable_cores", lambda: 16)


@dataclass(frozen=True)
class Tally(Kernel):
    """Each task takes a moment, counts itself, and notes the scratch memory of the thread that ran it."""

    signature = (InOut("notes", i64, "2 tasks"), Scalar("threads", i64), Scalar("nanoseconds", i64))

    def plan(self, fn, args, machine):
        return Job(args.tasks, args.nanoseconds, args.threads)

    def task(self, fn, args, job, index, scratch):
        with fn.loop(200):
            self.isa.architecture.pause(fn)
        args.notes.at(0, index).atomic("add", 1)
        args.notes.at(1, index).store(scratch.address)


@dataclass(frozen=True)
class Relay(Kernel):
    """Each task counts itself, if the last step's tasks all have and its scratch memory holds nothing of theirs."""

    signature = (InOut("counts", i64, "tasks"), Scalar("step", i64), Scalar("threads", i64))

    def plan(self, fn, args, machine):
        return Job(args.tasks, 10**5, args.threads)

    def task(self, fn, args, job, index, scratch):
        mark = scratch.view(i64)
        opposite = args.counts.at(args.tasks - 1 - index).atomic_load()
        with fn.when((opposite >= args.step) & (mark[0].eq(0) | mark[0].eq(args.step + 1))):
            args.counts.at(index).atomic("add", 1)
        mark[0] = args.step + 1
        with fn.loop(index % 3 * 10):
            self.isa.architecture.pause(fn)


@pytest.mark.parametrize("nanoseconds", [10**6, 10**10], ids=["one wave", "many waves"])
def test_each_task_runs_once_and_workers_take_part(many_cores, nanoseconds):
    tw.set_num_threads(5)
    most_threads = 0
    for threads, tasks in [(5, 1000), (2, 2), (3, 77), (5, 5), (2, 20_000)] * 5:
        counts, places = notes = np.zeros((2, tasks), np.int64)
        run_once(Tally(baseline()), notes=notes, threads=threads, nanoseconds=nanoseconds)
        assert (counts == 1).all()
        assert len(set(places)) <= threads
        most_threads = max(most_threads, len(set(places)))
    assert most_threads > 1


def test_each_step_of_a_call_waits_for_the_last_and_starts_afresh(many_cores):
    tw.set_num_threads(16)
    trace, counts, steps = Trace(), np.zeros(37, np.int64), 100
    view = trace.constant(counts)
    for step in range(steps):
        trace.launch(Relay(baseline()), counts=view, step=step, threads=[16, 2, 5, 16][step % 4])
    prepared = [trace.finish(None)]
    for _ in range(30):
        counts[:] = 0
        entry()(prepared, (), None, 0)
        assert (counts == steps).all()


def test_many_callers_at_once(many_cores):
    rng = np.random.default_rng(0)
    x, w = (
        rng.standard_normal((8, 9, 300), np.float32),
        tw.pack(tw.quantize(rng.standard_normal((300, 500)), "column")),
    )
    want = x @ w

    def call(i):
        tw.set_num_threads(1 + i % 4)
        return np.array_equal(x[i % 8] @ w, want[i % 8])

    with ThreadPoolExecutor(8) as callers:
        assert all(callers.map(call, range(3000)))


@on_linux
def test_idle_workers_sleep(python):
    script = """
        import os, time
        x @ layer()
        start = time.process_time()
        time.sleep(1)
        print(len(os.listdir("/proc/self/task")), time.process_time() - start < 0.02)
    """
    assert python(MANY_CORES + script, TILEWRIGHT_NUM_THREADS=4, OPENBLAS_NUM_THREADS=1).stdout == "4 True\n"


@on_linux
@pytest.mark.parametrize("order", ["patch; import tilewright", "import tilewright; patch"])
def test_workers_are_real_threads_under_gevent(python, order):
    pytest.importorskip("gevent")
    script = f"""
        import os, gevent.monkey, numpy as np
        {order.replace("patch", "gevent.monkey.patch_all()")}
        greenlets = [gevent.spawn(tilewright.max, np.arange(10**7, dtype=np.float32)) for _ in range(2)]
        print(*(int(greenlet.get()) for greenlet in greenlets), len(os.listdir("/proc/self/task")))
    """
    result = python(MANY_CORES + script, prelude="", TILEWRIGHT_NUM_THREADS=2, OPENBLAS_NUM_THREADS=1)
    assert (result.stdout, result.stderr) == ("9999999 9999999 2\n", "")


@on_linux
def test_threads_beyond_the_cores_sleep_through_short_jobs(python):
    script = """
        import os, pathlib
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        tw.set_num_threads(8)
        def turns_on_the_core():
            others = [task for task in pathlib.Path("/proc/self/task").iterdir() if int(task.name) != os.getpid()]
            lines = [line for task in others for line in (task / "status").read_text().splitlines()]
            return sum(int(line.split()[1]) for line in lines if "ctxt_switches" in line)
        w = layer()
        np.tile(x, (256, 1)) @ w  # long enough to take turns at
        before = turns_on_the_core()
        for _ in range(500):
            x @ w
        print(len(os.listdir("/proc/self/task")) > 4, turns_on_the_core() - before < 100)
    """
    assert python(script, OPENBLAS_NUM_THREADS=1).stdout == "True True\n"


@on_linux
def test_forks_while_another_thread_multiplies(python):
    script = """
        import os, threading
        w = layer()
        want, wrong, done = x @ w, [], threading.Event()
        def multiply():
            while not done.is_set():
                wrong.append(not np.array_equal(x @ w, want))
        other = threading.Thread(target=multiply)
        other.start()
        for _ in range(20):
            if not (child := os.fork()):
                os._exit(not (np.array_equal(x @ w, want) and len(os.listdir("/proc/self/task")) == 3))
            wrong.append(os.waitpid(child, 0)[1])
        done.set()
        other.join()
        print(any(wrong))
    """
    assert python(MANY_CORES + script, TILEWRIGHT_NUM_THREADS=3, OPENBLAS_NUM_THREADS=1).stdout == "False\n"


ENDLESS = """
        import signal, threading, time
        w = tw.pack(tw.Quantized(np.ones((1 << 16, 512), np.int8), 1.0))
        rows = np.broadcast_to(np.ones(1 << 16, np.float32), (1 << 17, 1 << 16))  # minutes of work
        rows[:64] @ w
"""


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_ends_a_long_product(python, threads):
    script = """
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
        threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
        out = np.zeros((len(rows), 512), np.float32)
        try:
            tw.matmul(rows, w, out=out)
        except KeyboardInterrupt:
            print(out[:, 0].any(), out[:, 0].all(), round((rows[:64] @ w).mean()))
    """
    assert python(ENDLESS + script, TILEWRIGHT_NUM_THREADS=threads).stdout == "True False 65536\n"


def test_exit_in_the_middle_of_a_product_is_clean(python):
    script = """
        threading.Thread(target=lambda: rows @ w, daemon=True).start()
        time.sleep(0.2)
    """
    assert python(ENDLESS + script, TILEWRIGHT_NUM_THREADS=3).stderr == ""


@pytest.mark.parametrize("threads", [1, 2], ids=["no workers yet", "too few workers"])
def test_a_product_during_shutdown(python, threads):
    script = """
        import os
        w = layer()
        x @ w
        class Last:
            def __del__(self, x=x, w=w, tw=tw, write=os.write):
                tw.set_num_threads(4)
                write(1, b"%d" % len(x @ w))
        last = Last()
        last.cycle = last
    """
    result = python(MANY_CORES + script, timeout=60, TILEWRIGHT_NUM_THREADS=threads)
    assert (result.stdout, result.stderr) == ("64", "")


def test_workers_do_not_inherit_a_flush_to_zero_mode(python):
    pytest.importorskip("torch")
    script = """
        import torch
        a, w = np.full((600, 600), 1e-20, np.float32), tw.pack(np.full((600, 600), 1e-22, np.float32))
        torch.set_flush_denormal(True)
        a @ w
        torch.set_flush_denormal(False)
        print(all((a @ w).all() for _ in range(10)))
    """
    assert python(MANY_CORES + script, TILEWRIGHT_NUM_THREADS=4).stdout == "True\n"
