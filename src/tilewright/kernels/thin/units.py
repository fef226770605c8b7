"""Groups a job's units of work into tasks, since one tiny matrix would not repay a task of its own."""

from collections.abc import Iterator
from contextlib import contextmanager

from tilewright.ir import Value, ceil_div, maximum, minimum
from tilewright.runtime import Job

_TASK_NANOSECONDS = 4_000


def job_of_units(units: Value, nanoseconds: Value, scratch_bytes: Value | int = 0, **values: Value) -> Job:
    units_in_task = ceil_div(_TASK_NANOSECONDS * units, maximum(nanoseconds, 1))
    values |= {"units": units, "units_in_task": units_in_task}
    return Job(ceil_div(units, units_in_task), nanoseconds, scratch_bytes=scratch_bytes, values=values)


@contextmanager
def units_of(job: Job, task: Value) -> Iterator[Value]:
    """A loop over the task's units."""
    first = task * job.values["units_in_task"]
    with task.fn.loop(first, minimum(first + job.values["units_in_task"], job.values["units"])) as unit:
        yield unit
