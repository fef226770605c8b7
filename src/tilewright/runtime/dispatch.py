"""Runs one launch of a call: plans it, finds its scratch memory and threads, lets go of the GIL, and hears Ctrl-C."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tilewright.dtypes import i32, i64
from tilewright.ir import (
    Function,
    Pointer,
    Ptr,
    Struct,
    Value,
    Var,
    ceil_div,
    clamp,
    maximum,
    minimum,
    round_up,
    select,
)
from tilewright.isa import Architecture
from tilewright.runtime.kernel import PLAN, REFUSAL_VALUES, Launch
from tilewright.runtime.pool import WAKE_NANOSECONDS, Spawn, shared_state, sleep, wake
from tilewright.runtime.queue import MAX_TASKS, Drain, JobQueue, TaskRange, worker
from tilewright.runtime.subroutine import Subroutine
from tilewright.runtime.workspace import Block, Workspace

_NANOSECONDS_WITH_GIL = 5_000  # a call this short keeps the GIL, which may take 5 ms to get back
_NANOSECONDS_PER_WAVE = 40_000_000  # between two looks at Python's signals; a job may take ten times its estimate
_NANOSECONDS_TO_TAKE_TURNS = 3_000_000  # about a scheduler's time slice
# The least work that repays a thread. Sharing a step costs about 500 ns; a call's first must also find the workers.
_NANOSECONDS_FOR_A_FIRST_SHARE = 4_000
_NANOSECONDS_FOR_A_LATER_SHARE = 2_000


class Call(ctypes.Structure):
    """What lasts from one launch of a native call to the next."""

    _fields_ = (
        ("workspace", ctypes.c_int64),
        ("team", ctypes.c_int64),  # above 0, the size of the caller's OpenMP team, which is used instead of our workers
        ("thread_state", ctypes.c_int64),  # Python's, while the GIL is let go
        ("queue", ctypes.c_int64),  # the job queue, while this call has it
        ("nanoseconds", ctypes.c_int64),  # of work since the last look at the signals
        ("failed", ctypes.c_int64),  # a Python exception is set, and the GIL is held
    )


def return_to_python(fn: Function, call: Struct) -> None:
    """Give the job queue up, so that the workers may sleep, and take the GIL."""
    with fn.when(call.queue[0].ne(0)):
        Struct(Pointer.at(call.queue[0]), JobQueue).busy.atomic("xchg", 0)
        call.queue[0] = 0
    with fn.when(call.thread_state[0].ne(0)):
        fn.run("PyEval_RestoreThread", Pointer.at(call.thread_state[0]))
        call.thread_state[0] = 0


def run_out_of_memory(fn: Function, call: Struct, size: Value) -> None:
    return_to_python(fn, call)
    error = Pointer.at(fn.symbol("PyExc_MemoryError").view(i64)[0])
    fn.run_variadic("PyErr_Format", (error, fn.text("there is no memory for %lld bytes of temporary values")), [size])
    call.failed[0] = 1


@contextmanager
def default_float_mode(fn: Function, architecture: Architecture) -> Iterator[None]:
    """A caller may flush subnormals to zero, or round another way. Results must not depend on that."""
    callers = architecture.float_mode(fn)
    differs = callers.ne(architecture.default_float_mode)
    with fn.when(differs, likely=False):
        architecture.set_float_mode(fn.index(architecture.default_float_mode))
    yield
    with fn.when(differs, likely=False):
        architecture.set_float_mode(callers)


@dataclass(frozen=True)
class TeamMember(Subroutine):
    """What each thread of a borrowed OpenMP team does."""

    def emit(self, fn: Function, job_queue: Pointer) -> None:
        queue = Struct(job_queue, JobQueue)
        thread = queue.arrivals.atomic("add", 1)
        with fn.when(thread < queue.threads[0]), default_float_mode(fn, self.isa.architecture):
            Drain(self.isa).call(fn, job_queue=job_queue, thread=thread)


@dataclass(frozen=True)
class Dispatch(Subroutine):
    """Plans and runs a kernel, whose arguments the launch holds."""

    def emit(self, fn: Function, call: Pointer, kernel: Pointer, launch: Pointer) -> None:
        _Dispatcher(self, fn, Struct(call, Call), kernel, Struct(launch, Launch)).emit()


@dataclass(frozen=True)
class _Dispatcher:
    routine: Dispatch
    fn: Function
    call: Struct
    kernel: Pointer
    launch: Struct

    def emit(self) -> None:
        fn, launch = self.fn, self.launch
        self._plan()
        with fn.when(launch.refusal[0].ne(0), likely=False):
            self._refuse()
        with fn.when(launch.tasks[0] > 0):
            threads = self._threads()
            self._spawn_workers(threads)
            self._reserve_scratch(threads)
            self._run_in_waves(threads)

    @property
    def _scratch(self) -> Block:
        return Block(Struct(Pointer.at(self.call.workspace[0]), Workspace).scratch)

    @property
    def _borrows_team(self) -> Value:
        return (self.call.team[0] > 0) & shared_state(self.fn).gomp_parallel[0].ne(0)

    def _plan(self) -> None:
        pool = shared_state(self.fn)
        limit = pool.limit.atomic_load()
        team = self.call.team[0]
        self.launch.thread_limit[0] = select(team > 0, minimum(team, limit), limit)
        has_workers = self.call.queue[0].eq(pool.own.address)
        self.launch.least_share[0] = select(has_workers, _NANOSECONDS_FOR_A_LATER_SHARE, _NANOSECONDS_FOR_A_FIRST_SHARE)
        self.launch.cache_bytes[0] = pool.cache_bytes[0]
        self.fn.run(self.kernel, self.launch.base, PLAN, Pointer.at(self.fn.index(0)))

    def _threads(self) -> Value:
        """Those beyond the cores must take turns with the others, which only a long job has time for."""
        launch = self.launch
        threads = clamp(launch.threads[0], 1, minimum(launch.tasks[0], launch.thread_limit[0]))
        is_long = launch.nanoseconds[0] >= threads * _NANOSECONDS_TO_TAKE_TURNS
        return select(is_long | self._borrows_team, threads, minimum(threads, shared_state(self.fn).cores[0]))

    def _refuse(self) -> None:
        fn, launch = self.fn, self.launch
        return_to_python(fn, self.call)
        values = [launch.refusal_values.view(i64)[place] for place in range(REFUSAL_VALUES)]
        fn.run_variadic("PyErr_Format", (Pointer.at(launch.refusal_error[0]), Pointer.at(launch.refusal[0])), values)
        self.call.failed[0] = 1

    def _spawn_workers(self, threads: Value) -> None:
        fn = self.fn
        are_too_few = threads > maximum(shared_state(fn).spawned[0], 1)
        with fn.when(are_too_few & ~self._borrows_team, likely=False):
            return_to_python(fn, self.call)
            Spawn(self.routine.isa).call(fn, threads=threads)

    def _reserve_scratch(self, threads: Value) -> None:
        each = round_up(clamp(self.launch.scratch_bytes[0], 8, 1 << 52), 128)
        with self.fn.when(~self._scratch.reserve(threads * each), likely=False):
            run_out_of_memory(self.fn, self.call, threads * each)

    def _run_in_waves(self, threads: Value) -> None:
        fn, call = self.fn, self.call
        tasks = self.launch.tasks[0]
        nanoseconds = maximum(self.launch.nanoseconds[0], 0) // threads
        waves = nanoseconds // _NANOSECONDS_PER_WAVE + 1
        wave = clamp(ceil_div(tasks, waves), threads, MAX_TASKS)
        with fn.loop(0, tasks, wave) as first:
            with fn.when((call.nanoseconds[0] >= _NANOSECONDS_PER_WAVE // 2) & call.failed[0].eq(0), likely=False):
                return_to_python(fn, call)
                call.failed[0] = fn.call("PyErr_CheckSignals", i32).to(i64)
                call.nanoseconds[0] = 0
            with fn.when(call.failed[0].eq(0)):
                call.nanoseconds[0] += minimum(nanoseconds, _NANOSECONDS_PER_WAVE) + 20
                is_long = (call.nanoseconds[0] >= _NANOSECONDS_WITH_GIL) | (threads > 1)
                with fn.when(is_long & call.thread_state[0].eq(0)):
                    call.thread_state[0] = fn.call("PyEval_SaveThread", Ptr()).address
                self._run_wave(first, minimum(wave, tasks - first), threads)

    def _run_wave(self, first: Value, count: Value, threads: Value) -> None:
        fn, call, pool = self.fn, self.call, shared_state(self.fn)
        queue = Struct(Pointer.select(self._borrows_team, pool.borrowed, pool.own), JobQueue)
        with fn.when((threads > 1) & call.queue[0].eq(0)):
            # A caller that finds the queue busy works alone.
            call.queue[0] = select(queue.busy.compare_and_swap(0, 1), queue.base.address, 0)
        with fn.branch((threads > 1) & call.queue[0].eq(queue.base.address)) as (together, alone):
            with alone:
                scratch = self._scratch.start
                scratch.view(i64)[0] = 0
                with fn.loop(first, first + count) as task:
                    fn.run(self.kernel, self.launch.base, task, scratch)
            with together:
                self._post(queue, first, count, threads)
                with fn.branch(queue.base.address.eq(pool.borrowed.address)) as (on_openmp, on_ours):
                    with on_openmp:
                        self._run_team(queue, threads)
                    with on_ours:
                        self._wake_workers(queue, threads)
                        Drain(self.routine.isa).call(fn, job_queue=queue.base, thread=0)
                        self._wait(queue, threads)

    def _post(self, queue: Struct, first: Value, count: Value, threads: Value) -> None:
        queue.kernel[0] = self.kernel.address
        queue.launch[0] = self.launch.base.address
        queue.first_task[0] = first
        queue.scratch[0] = self._scratch.start.address
        # All of the block is shared out, so that a thread's lines stay in its own cache from launch to launch.
        queue.scratch_stride[0] = self._scratch.capacity // threads & -128
        queue.goal[0] += count
        each, extra = divmod(count, threads)

        def share(thread: Value) -> Value:
            front = each * thread + minimum(thread, extra)
            return TaskRange.of(front, front + each + (thread < extra).to(i64), threads).word

        with self.fn.loop(1, threads) as thread:
            worker(queue, thread).tasks.publish(share(thread))
        # One wait for all those stores, so that a worker either sees its tasks or is seen to be asleep.
        caller = self.fn.index(0)
        worker(queue, caller).tasks.atomic("xchg", share(caller))

    def _run_team(self, queue: Struct, threads: Value) -> None:
        fn = self.fn
        queue.arrivals[0] = 0
        queue.threads[0] = threads
        gomp_parallel = Pointer.at(shared_state(fn).gomp_parallel[0])
        member = TeamMember(self.routine.isa).address(fn)
        # Always the whole team: libgomp ends the threads that a smaller one leaves out.
        fn.run(gomp_parallel, member, queue.base, self.call.team[0].to(i32), fn.const(i32, 0))

    def _wake_workers(self, queue: Struct, threads: Value) -> None:
        """Wake the sleepers once the work that they have missed would have paid for it."""
        fn, pool = self.fn, shared_state(self.fn)
        nanoseconds = self.launch.nanoseconds[0]
        sleepers = Var(fn.index(0))
        with fn.loop(1, threads) as thread:
            sleepers.value += worker(queue, thread).asleep.atomic_load()
        missed = pool.missed_nanoseconds
        missed[0] = select(sleepers.value > 0, missed[0] + nanoseconds, 0)
        with fn.when(missed[0] >= WAKE_NANOSECONDS):
            missed[0] = 0
            with fn.loop(1, threads) as thread:
                wake(fn, worker(queue, thread))

    def _wait(self, queue: Struct, threads: Value) -> None:
        """Spin for as long as a worker's last task should take. After that, it may be waiting for this very core."""
        fn = self.fn

        def is_done() -> Value:
            return queue.done.atomic_load().eq(queue.goal[0])

        share = minimum(self.launch.nanoseconds[0] // threads, _NANOSECONDS_TO_TAKE_TURNS)
        spins = Var(shared_state(fn).spins[0] * (share // WAKE_NANOSECONDS + 2))
        with fn.forever() as leave:
            leave.when(is_done())
            self.routine.isa.architecture.pause(fn)
            spins.value -= 1
            with fn.when(spins.value < 0):
                sleep(fn, worker(queue, fn.index(0)), is_done)
