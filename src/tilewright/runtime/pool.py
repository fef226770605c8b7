"""The worker threads, which are started when first needed, and run nothing but generated code.

Python does not know of them. So they never take the GIL, gevent cannot turn them into greenlets, and there is no
Python step in starting or stopping them at which a signal or a fork could fall.
"""

import ctypes
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import threadpoolctl

from tilewright.dtypes import i32, i64
from tilewright.ir import Function, Pointer, Ptr, Struct, Value, Var, select
from tilewright.isa import baseline, host
from tilewright.runtime.capi import zeroed_forever
from tilewright.runtime.linker import address_of, define
from tilewright.runtime.queue import MAX_THREADS, Drain, JobQueue, TaskRange, words, worker
from tilewright.runtime.subroutine import Subroutine

WAKE_NANOSECONDS = 100_000  # about what it takes to wake a sleeper, and so also how long a worker spins


class Pool(ctypes.Structure):
    _fields_ = (
        *words("limit", "cores", "spins", "cache_bytes"),
        ("borrowed", JobQueue),  # for jobs on another library's OpenMP threads
        # The rest is about threads, so a forked child starts with zeros. OpenMP does not survive a fork either.
        *words("spawned", "stopping", "gomp_parallel"),  # `spawned` counts the caller, and workers that failed to start
        *words("alive", "missed_nanoseconds"),
        ("own", JobQueue),
    )


_state = Pool.from_address(zeroed_forever(ctypes.sizeof(Pool)))


def shared_state(fn: Function) -> Struct:
    return Struct(fn.symbol("tilewright_pool"), Pool)


def place_of(thread: Value) -> Struct:
    return worker(Struct(shared_state(thread.fn).own, JobQueue), thread)


def wake(fn: Function, sleeper: Struct) -> None:
    """Whoever clears `asleep` releases the wake lock, so it is released once for each sleep."""
    with fn.when(sleeper.asleep.atomic_load().ne(0)), fn.when(sleeper.asleep.atomic("xchg", 0).ne(0)):
        fn.run("PyThread_release_lock", Pointer.at(sleeper.wake_lock[0]))


def sleep(fn: Function, sleeper: Struct, is_needed: Callable[[], Value]) -> None:
    """Until another thread calls `wake`, which it must do after it makes `is_needed` true."""
    sleeper.asleep.atomic("xchg", 1)
    with fn.when(is_needed()):  # it came as we lay down
        wake(fn, sleeper)
    fn.call("PyThread_acquire_lock", i32, Pointer.at(sleeper.wake_lock[0]), fn.const(i32, 1))


@dataclass(frozen=True)
class Work(Subroutine):
    """A worker's life. It spins while jobs keep coming, and sleeps when they stop."""

    def emit(self, fn: Function, thread: Value) -> None:
        pool = shared_state(fn)
        mine = place_of(thread)
        architecture = self.isa.architecture

        def has_tasks() -> Value:
            return TaskRange(mine.tasks.atomic_load()).is_open_to(thread)

        def must_stop() -> Value:
            return pool.stopping.atomic_load().ne(0)

        # A thread starts with the mode of whoever started it.
        architecture.set_float_mode(fn.index(architecture.default_float_mode))
        idle = Var(fn.index(0))
        with fn.forever() as leave:
            leave.when(must_stop())
            with fn.when(has_tasks()):
                Drain(self.isa).call(fn, job_queue=pool.own, thread=thread)
                wake(fn, place_of(fn.index(0)))
                idle.value = 0
            architecture.pause(fn)
            idle.value += 1
            has_core = thread < pool.cores[0]  # one that has none would spin in the place of one that works
            with fn.when(idle.value > select(has_core, pool.spins[0], 0)):
                idle.value = 0
                more_launches = Struct(pool.own, JobQueue).busy.atomic_load().ne(0)
                with fn.branch(has_core & more_launches) as (stay, rest):
                    with stay:
                        fn.call("tilewright_yield", i32)
                    with rest:
                        sleep(fn, mine, lambda: has_tasks() | must_stop())
        pool.alive.atomic("add", -1)


@dataclass(frozen=True)
class Spawn(Subroutine):
    """Starts workers until there are so many `threads`, with the caller. It needs the GIL."""

    def emit(self, fn: Function, threads: Value) -> None:
        pool = shared_state(fn)
        with fn.loop(pool.spawned[0], threads) as thread:
            place = place_of(thread)
            with fn.when(place.wake_lock[0].eq(0)):
                lock = fn.call("PyThread_allocate_lock", Ptr())
                fn.call("PyThread_acquire_lock", i32, lock, fn.const(i32, 0))
                place.wake_lock[0] = lock.address
            with fn.when(thread > 0):
                # If the system has no more threads, the others take this one's tasks.
                identity = fn.call("PyThread_start_new_thread", i32, Work(self.isa).address(fn), thread)
                pool.alive.atomic("add", identity.ne(-1).to(i64))
            pool.spawned[0] = thread + 1


@dataclass(frozen=True)
class Dismiss(Subroutine):
    """Ends the workers. It needs the GIL."""

    def emit(self, fn: Function) -> None:
        pool = shared_state(fn)
        pool.stopping.atomic("xchg", 1)
        with fn.loop(1, pool.spawned[0]) as thread:
            wake(fn, place_of(thread))
        with fn.forever() as leave:
            leave.when(pool.alive.atomic_load().eq(0))
            fn.call("tilewright_yield", i32)
        pool.stopping.atomic("xchg", 0)
        pool.spawned[0] = 0


@dataclass(frozen=True)
class Spin(Subroutine):
    """Pauses `count` times. A pause takes from 1 to 50 ns, depending on the CPU."""

    def emit(self, fn: Function, count: Value) -> None:
        with fn.loop(count):
            self.isa.architecture.pause(fn)


def _spins_in(nanoseconds: int) -> int:
    spin = ctypes.PYFUNCTYPE(None, ctypes.c_int64)(address_of(Spin(baseline())))
    count, times = 2000, []
    for _ in range(3):
        start = time.perf_counter_ns()
        spin(count)
        times.append(time.perf_counter_ns() - start)
    return count * nanoseconds // max(min(times), 1000)


def settle() -> None:
    """Fill in what generated code reads."""
    get_limit()
    _state.cache_bytes = host.level2_bytes()
    _state.spins = _spins_in(WAKE_NANOSECONDS)
    if hasattr(os, "register_at_fork"):  # Python warns of a fork that other threads are alive for
        os.register_at_fork(before=ctypes.PYFUNCTYPE(None)(address_of(Dismiss(baseline()))))


def get_limit() -> int:
    if not _state.limit:
        set_limit(_default_limit())
    return int(_state.limit)


def set_limit(threads: int) -> None:
    _state.cores = host.schedulable_cores()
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
_yield = ctypes.CDLL("kernel32").SwitchToThread if os.name == "nt" else ctypes.CDLL(None).sched_yield
define("tilewright_yield", ctypes.c_size_t.from_buffer(_yield).value)
define("tilewright_pool", ctypes.addressof(_state))
threadpoolctl.register(_Controller)
if hasattr(os, "register_at_fork"):
    _about_threads = ctypes.addressof(_state) + Pool.spawned.offset
    _size = ctypes.sizeof(Pool) - Pool.spawned.offset
    os.register_at_fork(after_in_child=partial(ctypes.memset, _about_threads, 0, _size))
