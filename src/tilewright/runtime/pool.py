"""The worker threads: Python daemon threads, parked in a generated loop, and started when first needed."""

import contextlib
import ctypes
import os
import sys
import threading
import time
from dataclasses import dataclass
from typing import Any

import threadpoolctl

from tilewright.dtypes import i32, i64
from tilewright.ir import Function, Pointer, Struct, Value, Var, select
from tilewright.isa import baseline, host
from tilewright.runtime.capi import keep_forever, python_api, zeroed_forever
from tilewright.runtime.linker import Subroutine, address_of, define
from tilewright.runtime.queue import MAX_THREADS, Drain, JobQueue, TaskRange, words, worker

WAKE_NANOSECONDS = 100_000  # about what it takes to wake a sleeper, and so also how long a worker spins


class Pool(ctypes.Structure):
    _fields_ = (
        # `spawn` is the Python function that starts workers. `nap` is a lock that stays held, to sleep on.
        *words("limit", "spawned", "spawn", "stopping", "spins", "nap", "gomp_parallel", "cache_bytes"),
        *words("missed_nanoseconds"),
        ("own", JobQueue),
        ("borrowed", JobQueue),  # for jobs on another library's OpenMP threads
    )


def _held_lock() -> int:
    lock: int = python_api("PyThread_allocate_lock", ctypes.c_void_p)()
    python_api("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(lock, 0)
    return lock


_state = Pool.from_address(zeroed_forever(ctypes.sizeof(Pool)))
define("tilewright_pool", ctypes.addressof(_state))
_workers: list[threading.Thread] = []
_lock = threading.RLock()


def shared_state(fn: Function) -> Struct:
    return Struct(fn.symbol("tilewright_pool"), Pool)


def wake(fn: Function, sleeper: Struct) -> None:
    """Whoever clears `asleep` releases the wake lock, so it is released once for each sleep."""
    with fn.when(sleeper.asleep.atomic("xchg", 0).ne(0)):
        fn.run("PyThread_release_lock", Pointer.at(sleeper.wake_lock[0]))


@dataclass(frozen=True)
class Work(Subroutine):
    """(thread): a worker's life. It spins while jobs keep coming, and sleeps when they stop."""

    parameters = (i64,)

    def emit(self, fn: Function) -> None:
        thread, pool = fn.args[0], shared_state(fn)
        queue = Struct(pool.own, JobQueue)
        mine = worker(queue, thread)

        def has_tasks() -> Value:
            return TaskRange(mine.tasks.atomic_load()).is_open_to(thread)

        architecture = self.isa.architecture  # a thread starts with the mode of whoever started it
        architecture.set_float_mode(fn.index(architecture.default_float_mode))
        idle = Var(fn.index(0))
        with fn.forever() as leave:
            leave.when(pool.stopping.atomic_load().ne(0))
            with fn.when(has_tasks()):
                Drain(self.isa).call(fn, pool.own, thread)
                idle.value = 0
            self.isa.architecture.pause(fn)
            idle.value += 1
            with fn.when(idle.value > pool.spins[0]):  # a call that has the queue has more launches to come
                idle.value = select(queue.busy.atomic_load().ne(0), 0, idle.value)
            with fn.when(idle.value > pool.spins[0]):
                mine.asleep.atomic("xchg", 1)
                with fn.when(has_tasks() | pool.stopping.atomic_load().ne(0)):  # it came as we lay down
                    wake(fn, mine)
                fn.call("PyThread_acquire_lock", i32, Pointer.at(mine.wake_lock[0]), fn.const(i32, 1))
                idle.value = 0


@dataclass(frozen=True)
class Dismiss(Subroutine):
    """(workers): tell them to end."""

    parameters = (i64,)

    def emit(self, fn: Function) -> None:
        pool = shared_state(fn)
        pool.stopping.atomic("xchg", 1)
        with fn.loop(1, fn.args[0] + 1) as thread:
            wake(fn, worker(Struct(pool.own, JobQueue), thread))


@dataclass(frozen=True)
class Spin(Subroutine):
    """(count): pause that often. A pause takes from 1 to 50 ns, depending on the CPU."""

    parameters = (i64,)

    def emit(self, fn: Function) -> None:
        with fn.loop(fn.args[0]):
            self.isa.architecture.pause(fn)


def _without_gil(routine: type[Subroutine]) -> Any:
    return ctypes.CFUNCTYPE(None, ctypes.c_int64)(address_of(routine(baseline())))


def _spins_in(nanoseconds: int) -> int:
    spin, count, times = _without_gil(Spin), 2000, []
    for _ in range(3):
        start = time.perf_counter_ns()
        spin(count)
        times.append(time.perf_counter_ns() - start)
    return count * nanoseconds // max(min(times), 1000)


def _spawn() -> None:
    """Generated code calls this when a job could use more threads than there are."""
    if sys.is_finalizing():  # a new thread would never start, and the caller takes the tasks of those missing
        return
    work, _ = _without_gil(Work), _without_gil(Dismiss)  # now, so that a fork has nothing to compile
    _state.spins = _state.spins or _spins_in(WAKE_NANOSECONDS)
    with _lock:
        with contextlib.suppress(RuntimeError):  # the system has no more threads: the others take their tasks
            while (thread := len(_workers) + 1) < _state.limit:
                place = _state.own.workers[thread]
                place.wake_lock = place.wake_lock or _held_lock()
                new = threading.Thread(target=work, args=(thread,), name=f"tilewright-{thread}", daemon=True)
                _workers.append(new)  # first, so that an interrupt cannot leave two workers in one place
                new.start()
        _state.spawned = _state.limit


def _before_fork() -> None:
    _lock.acquire()
    if _workers:
        _without_gil(Dismiss)(len(_workers))
        for thread in filter(threading.Thread.is_alive, _workers):
            thread.join()
        _workers.clear()
    _state.stopping, _state.spawned = 0, 1


def _after_fork_in_child() -> None:
    # Another thread of the parent may have been in the middle of a job. OpenMP does not survive a fork.
    if _state.own.busy:
        for place in _state.own.workers:
            place.tasks = 0
    _state.own.busy = _state.gomp_parallel = 0
    _lock.release()


def settle() -> None:
    """Fill in what generated code reads."""
    get_limit()
    _state.cache_bytes = host.level2_bytes()


def get_limit() -> int:
    if not _state.limit:
        set_limit(_default_limit())
    return int(_state.limit)


def set_limit(threads: int) -> None:
    _state.limit = max(1, min(threads, MAX_THREADS))


def _default_limit() -> int:
    if ours := os.environ.get("TILEWRIGHT_NUM_THREADS", "").strip():
        if not ours.isdecimal() or int(ours) < 1:
            raise ValueError(f"TILEWRIGHT_NUM_THREADS is {ours!r}; it must be a whole number, 1 or more")
        return int(ours)
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()  # it may list nested levels
    return int(outermost) if outermost.isdecimal() and int(outermost) else host.usable_cores()


def borrow_openmp(gomp_parallel: int) -> None:
    """Give the address of the `GOMP_parallel` on which jobs that name a team are to run."""
    if os.getpid() == _first_pid:
        _state.gomp_parallel = gomp_parallel


class _Controller(threadpoolctl.LibController):  # type: ignore[misc]
    """threadpoolctl finds only shared libraries, so the pool goes by the one that compiles it."""

    user_api = internal_api = "tilewright"
    filename_prefixes = ("libllvmlite", "llvmlite")

    def get_num_threads(self) -> int:
        return get_limit()

    def set_num_threads(self, num_threads: int) -> None:
        set_limit(num_threads)

    def get_version(self) -> None:
        return None


_first_pid = os.getpid()
keep_forever(_spawn)
_state.spawned, _state.spawn, _state.nap = 1, id(_spawn), _held_lock()
threadpoolctl.register(_Controller)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_lock.release, after_in_child=_after_fork_in_child)
