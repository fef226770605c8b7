"""The work is a grid of like pieces, such as rows. Each task takes a stretch of them, in C order."""

from collections.abc import Iterator
from contextlib import contextmanager

from tilewright.ir import Value, Var, ceil_div, maximum, minimum, select
from tilewright.runtime import Job, Machine

_TASKS_PER_THREAD = 4  # so that a thread which starts late holds the others up only a little
_LONGEST_TASK_NANOSECONDS = 50_000


def share_grid(machine: Machine, height: Value, width: Value, nanoseconds: Value) -> Job:
    """The job for `height` x `width` pieces that take so long in all."""
    threads = machine.threads_for(nanoseconds)
    wanted = maximum(select(threads > 1, threads * _TASKS_PER_THREAD, 1), nanoseconds // _LONGEST_TASK_NANOSECONDS)
    pieces = height * width
    stretch = ceil_div(pieces, wanted)
    values = {"pieces": pieces, "width": width, "stretch": stretch}
    return Job(ceil_div(pieces, stretch), nanoseconds, threads, values=values)


@contextmanager
def walk_grid(job: Job, task: Value) -> Iterator[tuple[Value, Value]]:
    """A loop over the two indices of each of a task's pieces."""
    pieces, width, stretch = (job.values[name] for name in ("pieces", "width", "stretch"))
    first = task * stretch
    outer, inner = map(Var, divmod(first, width))  # counted on from here, since a division is slow beside a short row
    with task.fn.loop(minimum(stretch, pieces - first)):
        yield outer.value, inner.value
        wraps = inner.value + 1 == width
        outer.value = select(wraps, outer.value + 1, outer.value)
        inner.value = select(wraps, 0, inner.value + 1)
