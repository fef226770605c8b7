"""The parallel loop of generated code: it lets go of the GIL, shares out tasks, and hears Ctrl-C."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tilewright.dtypes import i32, i64
from tilewright.ir import Function, Pointer, Ptr, Struct, Value, Var, ceil_div, clamp, minimum, select
from tilewright.isa import baseline
from tilewright.runtime.board import MAX_TASKS, Board, Drain, TaskRange, seat
from tilewright.runtime.linker import Subroutine
from tilewright.runtime.pool import WAKE_NANOSECONDS, shared_state, wake

_NANOSECONDS_PER_THREAD = 4_000  # less work than this does not repay handing it to a spinning worker
_NANOSECONDS_WITH_GIL = 5_000  # a job this short keeps the GIL, which may take 5 ms to get back
_NANOSECONDS_PER_WAVE = 40_000_000  # between two looks at Python's signals; a job may take ten times its estimate
_SPINS_BEFORE_NAP = 1 << 16


def threads_for(fn: Function, nanoseconds: Value, team: Value | int = 0) -> Value:
    """How many threads a job of about this length should have."""
    limit, team = shared_state(fn).limit.atomic_load(), fn.index(team)
    return clamp(nanoseconds // _NANOSECONDS_PER_THREAD, 1, select(team > 0, minimum(team, limit), limit))


@contextmanager
def parallel(
    fn: Function, tasks: Value, threads: Value, nanoseconds: Value, team: Value | int = 0
) -> Iterator[tuple[Value, Value]]:
    """Run the body once for each task, as `(task, thread)`, with `thread < threads`.

    `nanoseconds` is a rough time for the whole job on one thread. A `team` above 0 is the size of the caller's
    OpenMP team, whose threads are then used instead of ours. The kernel lists `RUN` among its callees.
    """
    with fn.closure(i64, i64) as body:
        yield body.args[0], body.args[1]
    RUN.call(fn, body.code, body.environment, tasks, minimum(threads, tasks), nanoseconds, team)


@dataclass(frozen=True)
class Run(Subroutine):
    """(code, environment, tasks, threads, nanoseconds, team). It may leave a Python exception set."""

    parameters = (Ptr(), Ptr(), i64, i64, i64, i64)

    @property
    def callees(self) -> tuple[Subroutine, ...]:
        return (Drain(self.isa),)

    def emit(self, fn: Function) -> None:
        code, environment, tasks, threads, nanoseconds, team = fn.args
        pool = shared_state(fn)
        with fn.branch((nanoseconds < _NANOSECONDS_WITH_GIL) | tasks.eq(0)) as (tiny, large):
            with tiny, fn.loop(tasks) as task:
                fn.run(code, environment, task, 0)
            with large:
                borrowed = (team > 0) & pool.gomp_parallel[0].ne(0)
                with fn.when(~borrowed & (threads > pool.hired[0]), likely=False):
                    fn.run("Py_DecRef", fn.call("PyObject_CallNoArgs", Ptr(), Pointer.at(pool.hire[0])))
                waves = nanoseconds // (threads * _NANOSECONDS_PER_WAVE) + 1
                wave = clamp(ceil_div(tasks, waves), threads, MAX_TASKS)
                with fn.loop(0, tasks, wave) as first:
                    with fn.when(fn.call("PyErr_Occurred", Ptr()).address.eq(0)):
                        python = fn.call("PyEval_SaveThread", Ptr())
                        self._emit_wave(fn, first, minimum(wave, tasks - first), borrowed)
                        fn.run("PyEval_RestoreThread", python)
                        with fn.when(first + wave < tasks):
                            fn.call("PyErr_CheckSignals", i32)

    def _emit_wave(self, fn: Function, first: Value, count: Value, borrowed: Value) -> None:
        code, environment, _, threads, _, team = fn.args
        pool = shared_state(fn)
        board = Struct(Pointer.at(select(borrowed, pool.borrowed.address, pool.own.address)), Board)
        shared = Var(threads > 1)
        with fn.when(shared.value):
            shared.value = board.busy.compare_and_swap(0, 1)  # a caller that finds the pool busy works alone
        with fn.branch(shared.value) as (together, alone):
            with alone, fn.loop(first, first + count) as task:
                fn.run(code, environment, task, 0)
            with together:
                board.code[0], board.environment[0] = code.address, environment.address
                board.first_task[0], board.done[0], board.arrivals[0] = first, 0, 0
                with fn.loop(threads) as countdown:
                    thread = threads - 1 - countdown  # ours last: the others' words have further to go
                    share = TaskRange.of(count * thread // threads, count * (thread + 1) // threads, threads)
                    seat(board, thread).tasks.atomic("xchg", share.word)
                with fn.branch(borrowed) as (on_openmp, on_ours):
                    with on_openmp:
                        self._emit_openmp(fn, board, threads, team)
                    with on_ours:
                        self._emit_wake(fn, board)
                        Drain(self.isa).call(fn, board.base, 0)
                        self._emit_wait(fn, board, count)
                board.busy.atomic("xchg", 0)

    def _emit_openmp(self, fn: Function, board: Struct, threads: Value, team: Value) -> None:
        with fn.closure() as member:
            thread = board.arrivals.atomic("add", 1)
            with fn.when(thread < threads):
                Drain(self.isa).call(fn, board.base, thread)
        # Always the whole team: libgomp ends the threads that a smaller one leaves out.
        gomp_parallel = Pointer.at(shared_state(fn).gomp_parallel[0])
        fn.run(gomp_parallel, member.code, member.environment, team.to(i32), fn.const(i32, 0))

    def _emit_wake(self, fn: Function, board: Struct) -> None:
        """Wake the sleepers once the work that they have missed would have paid for it."""
        _, _, _, threads, nanoseconds, _ = fn.args
        missed, sleepers = shared_state(fn).missed_nanoseconds, Var(fn.index(0))
        with fn.loop(1, threads) as thread:
            sleepers.value += seat(board, thread).asleep.atomic_load()
        missed[0] = select(sleepers.value > 0, missed[0] + nanoseconds, 0)
        with fn.when(missed[0] >= WAKE_NANOSECONDS):
            missed[0] = 0
            with fn.loop(1, threads) as thread:
                wake(fn, seat(board, thread))

    def _emit_wait(self, fn: Function, board: Struct, count: Value) -> None:
        spins = Var(fn.index(0))
        with fn.forever() as leave:
            leave.when(board.done.atomic_load().eq(count))
            self.isa.architecture.pause(fn)
            spins.value += 1
            with fn.when(spins.value > _SPINS_BEFORE_NAP):  # the worker may be waiting for this very core
                nap = Pointer.at(shared_state(fn).nap[0])
                fn.call("PyThread_acquire_lock_timed", i32, nap, 50, fn.const(i32, 0))


RUN = Run(baseline())
