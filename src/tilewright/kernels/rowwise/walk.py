"""The work is a grid of like pieces, such as rows. Each task takes a stretch of them, in C order."""

from collections.abc import Iterator
from contextlib import contextmanager

from tilewright.ir import Value, Var, ceil_div, maximum, minimum, select
from tilewright.runtime import Job, Machine

_TASKS_PER_THREAD = 4  # so that a thread which starts late holds the others up only a little
_LONGEST_TASK_NANOSECONDS = 50_000


def share_grid(machine: Machine, down: Value, across: Value, nanoseconds: Value, **values: Value) -> Job:
    """The job for `down` x `across` pieces that take so long in all. It hands any other `values` to its tasks."""
    threads = machine.threads_for(nanoseconds)
    wanted = maximum(select(threads > 1, threads * _TASKS_PER_THREAD, 1), nanoseconds // _LONGEST_TASK_NANOSECONDS)
    pieces = down * across
    stretch = ceil_div(pieces, wanted)
    values |= {"pieces": pieces, "across": across, "stretch": stretch}
    return Job(ceil_div(pieces, stretch), nanoseconds, threads, values=values)


@contextmanager
def walk_grid(job: Job, task: Value) -> Iterator[tuple[Value, Value]]:
    """A loop over the two indices of each of a task's pieces."""
    pieces, across, stretch = (job.values[name] for name in ("pieces", "across", "stretch"))
    first = task * stretch
    outer, inner = map(Var, divmod(first, across))  # counted on from here, since a division is slow beside a short row
    with task.fn.loop(minimum(stretch, pieces - first)):
        yield outer.value, inner.value
        wraps = inner.value + 1 == across
        outer.value = select(wraps, outer.value + 1, outer.value)
        inner.value = select(wraps, 0, inner.value + 1)
