"""The memory through which threads share a job, and the way they claim its tasks.

Each thread has a range of tasks in one atomic word. It takes from the front of its own, so that it meets the
same weights call after call, and then from the back of the others'. A thread reads the job only after a
claim succeeds, and the caller waits for tasks done, never for threads. So a late or missing one is harmless.
"""

import ctypes
from dataclasses import dataclass

from tilewright.dtypes import i64
from tilewright.ir import Function, Pointer, Ptr, Struct, Value, Var, select
from tilewright.runtime.linker import Subroutine

MAX_THREADS = 1024
MAX_TASKS = (1 << 24) - 1  # on the board at one time


def words(*names: str) -> list[tuple[str, type]]:
    """Structure fields that fill a pair of cache lines, which some CPUs fetch together."""
    padding = (f"after_{names[-1]}", ctypes.c_int64 * (16 - len(names)))
    return [*((name, ctypes.c_int64) for name in names), padding]


class Seat(ctypes.Structure):
    _fields_ = (*words("tasks"), *words("asleep", "bed"))  # `bed` is the lock that a worker sleeps on


class Board(ctypes.Structure):
    _fields_ = (
        *words("busy", "arrivals"),
        *words("code", "environment", "first_task"),
        *words("done"),
        ("seats", Seat * MAX_THREADS),
    )


def seat(board: Struct, thread: Value) -> Struct:
    return Struct(board.seats.skip(thread * ctypes.sizeof(Seat)), Seat)


@dataclass(frozen=True)
class TaskRange:
    """The word on a seat. It says how many threads the job has, since only those have scratch memory."""

    word: Value

    @classmethod
    def of(cls, front: Value, back: Value, threads: Value) -> "TaskRange":
        return cls(front | back << 24 | threads << 48)

    @property
    def front(self) -> Value:
        return self.word & MAX_TASKS

    @property
    def back(self) -> Value:
        return self.word >> 24 & MAX_TASKS

    @property
    def threads(self) -> Value:
        return self.word >> 48

    def is_open_to(self, thread: Value) -> Value:
        return (self.front < self.back) & (thread < self.threads)


@dataclass(frozen=True)
class Drain(Subroutine):
    """(board, thread): run tasks until there are none left to claim."""

    parameters = (Ptr(), i64)

    def emit(self, fn: Function) -> None:
        board, thread = Struct(fn.args[0], Board), fn.args[1]
        threads = TaskRange(seat(board, thread).tasks.atomic_load()).threads
        done = Var(fn.index(0))
        with fn.loop(threads) as distance:
            own, owner = distance.eq(0), thread + distance
            word = seat(board, select(owner < threads, owner, owner - threads)).tasks
            with fn.forever() as leave:
                tasks = TaskRange(word.atomic_load())
                leave.when(~tasks.is_open_to(thread))
                with fn.when(word.compare_and_swap(tasks.word, tasks.word + select(own, 1, -(1 << 24)))):
                    task = board.first_task[0] + select(own, tasks.front, tasks.back - 1)
                    fn.run(Pointer.at(board.code[0]), Pointer.at(board.environment[0]), task, thread)
                    done.value += 1
        with fn.when(done.value > 0):
            board.done.atomic("add", done.value)
