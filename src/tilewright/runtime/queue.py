"""The job queue: the memory through which threads share a job, and the way they claim its tasks.

Each thread has a range of tasks in one atomic word. It takes from the front of its own, so that it meets the
same weights call after call, and then from the back of the others'. A thread reads the job only after a
claim succeeds, and the caller waits for tasks done, never for threads. So a late or missing one is harmless.
"""

import ctypes
from dataclasses import dataclass

from tilewright.dtypes import i64
from tilewright.ir import Function, Pointer, Struct, Value, Var, select
from tilewright.runtime.subroutine import Subroutine

MAX_THREADS = 1024
MAX_TASKS = (1 << 24) - 1  # in the queue at one time


def words(*names: str) -> list[tuple[str, type]]:
    """Structure fields that fill a pair of cache lines, which some CPUs fetch together."""
    padding = (f"after_{names[-1]}", ctypes.c_int64 * (16 - len(names)))
    return [*((name, ctypes.c_int64) for name in names), padding]


class Worker(ctypes.Structure):
    """One thread's place in the queue. Thread 0 is the caller."""

    _fields_ = (*words("tasks"), *words("asleep", "wake_lock"))


class JobQueue(ctypes.Structure):
    _fields_ = (
        *words("busy", "arrivals"),
        *words("kernel", "launch", "first_task", "scratch", "scratch_stride", "threads", "goal"),
        *words("done"),  # counts the tasks of all jobs, so a job has ended when this reaches its goal
        ("workers", Worker * MAX_THREADS),
    )


def worker(queue: Struct, thread: Value) -> Struct:
    return Struct(queue.workers.skip(thread * ctypes.sizeof(Worker)), Worker)


@dataclass(frozen=True)
class TaskRange:
    """A worker's word. It says how many threads the job has, since only those have scratch memory."""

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
    """Runs tasks until there are none left to claim."""

    def emit(self, fn: Function, job_queue: Pointer, thread: Value) -> None:
        queue = Struct(job_queue, JobQueue)
        threads = TaskRange(worker(queue, thread).tasks.atomic_load()).threads
        queue.kernel.prefetch()  # the job then arrives while a task is being claimed
        last_goal = Var(fn.index(0))  # tells jobs apart, since the next may be posted while we still look round
        with fn.loop(threads) as distance:
            is_own = distance.eq(0)
            owner = thread + distance
            word = worker(queue, select(owner < threads, owner, owner - threads)).tasks
            done = Var(fn.index(0))
            with fn.forever() as leave:
                tasks = TaskRange(word.atomic_load())
                leave.when(~tasks.is_open_to(thread))
                with fn.when(word.compare_and_swap(tasks.word, tasks.word + select(is_own, 1, -(1 << 24)))):
                    task = queue.first_task[0] + select(is_own, tasks.front, tasks.back - 1)
                    scratch = Pointer.at(queue.scratch[0] + thread * queue.scratch_stride[0], i64)
                    with fn.when(queue.goal[0].ne(last_goal.value)):
                        last_goal.value = queue.goal[0]
                        scratch[0] = 0
                    fn.run(Pointer.at(queue.kernel[0]), Pointer.at(queue.launch[0]), task, scratch)
                    done.value += 1
            # At once: the caller need not wait while we look at every other thread's range.
            with fn.when(done.value > 0):
                queue.done.atomic("add", done.value)
