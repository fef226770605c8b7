"""Cuts a kernel's work into tasks. The work is a grid of like *units*, and a task takes a stretch of them, in C order.

    def plan(...):  return cut_into_tasks(machine, (args.batch, Split(args.n, 1024)), nanoseconds)
    def task(...):  with units_of(job, index) as (row, columns): ...

A kernel says only what cannot be cut further. How many units make a task is decided here, for all of them.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

from tilewright.ir import Value, Var, ceil_div, clamp, maximum, minimum, round_up, select
from tilewright.runtime.kernel import Job, Machine

TASKS_PER_THREAD = 4  # at least, so that a thread which starts late holds the others up only a little
_TASK_NANOSECONDS = 8_000  # at most: threads then end together, and starting a task costs under 1% of it


class Split(NamedTuple):
    """An axis of the grid on which a unit has `size` elements. The last one may have fewer."""

    extent: Value | int
    size: Value | int


@dataclass(frozen=True)
class Run:
    """Neighbouring elements along one axis."""

    start: Value
    length: Value

    @property
    def stop(self) -> Value:
        return self.start + self.length


def cut_into_tasks(
    machine: Machine,
    grid: Sequence[Value | int | Split],
    nanoseconds: Value | int,
    scratch_bytes: Value | int = 0,
    **values: Any,
) -> Job:
    """The job for a grid of these extents that takes about so long on one thread. Its tasks get the other `values`."""
    fn = machine.threads.fn
    counts = [ceil_div(fn.index(axis.extent), axis.size) if isinstance(axis, Split) else axis for axis in grid]
    units = fn.index(prod(counts))
    threads = machine.threads_for(nanoseconds)
    tasks_wanted = maximum(_least_tasks(threads), nanoseconds // _TASK_NANOSECONDS)
    units_in_task = maximum(units // tasks_wanted, 1)

    values |= {"grid.axes": len(grid), "grid.units": units, "grid.units_in_task": units_in_task}
    for number, (axis, count) in enumerate(zip(grid, counts, strict=True)):
        values[f"grid.count{number}"] = count
        if isinstance(axis, Split):
            values |= {f"grid.extent{number}": axis.extent, f"grid.size{number}": axis.size}
    return Job(ceil_div(units, units_in_task), nanoseconds, threads, scratch_bytes, values)


def unit_size(machine: Machine, elements: Value, nanoseconds: Value, least: int, most: int) -> Value:
    """A multiple of `least`, as large as leaves the threads enough tasks, for units that are the faster the larger."""
    share = elements // _least_tasks(machine.threads_for(nanoseconds))
    return clamp(round_up(share, least), least, most)


def _least_tasks(threads: Value) -> Value:
    return select(threads > 1, threads * TASKS_PER_THREAD, 1)


@contextmanager
def units_of(job: Job, task: Value) -> Iterator[tuple[Any, ...]]:
    """A loop over a task's units. It gives an index for each axis of the grid, or a `Run` if the axis is split."""
    *outer, last = _axes(job)
    with _rows_of(job, task) as (indices, first, count), task.fn.loop(first, first + count) as index:
        yield *map(_Axis.unit, outer, indices), last.unit(index)


@contextmanager
def stretches_of(job: Job, task: Value) -> Iterator[tuple[Any, ...]]:
    """As `units_of`, but the task's neighbours along the last axis come together, as one `Run`."""
    *outer, last = _axes(job)
    with _rows_of(job, task) as (indices, first, count):
        yield *map(_Axis.unit, outer, indices), last.run(first, count)


@dataclass(frozen=True)
class _Axis:
    count: Value | int  # of units
    split: Split | None

    def unit(self, index: Value) -> Value | Run:
        return self.run(index, index.fn.index(1)) if self.split else index

    def run(self, first: Value, count: Value) -> Run:
        if not self.split:
            return Run(first, count)
        start = first * self.split.size
        return Run(start, minimum(self.split.extent - start, count * self.split.size))


def _axes(job: Job) -> Iterator[_Axis]:
    for number in range(job.values["grid.axes"]):
        count, extent, size = (job.values.get(f"grid.{name}{number}") for name in ("count", "extent", "size"))
        assert count is not None
        yield _Axis(count, None if extent is None or size is None else Split(extent, size))


@contextmanager
def _rows_of(job: Job, task: Value) -> Iterator[tuple[list[Value], Value, Value]]:
    """A loop over the rows of the grid that a task reaches: the outer indices, the first unit, and a count of units."""
    counts = [axis.count for axis in _axes(job)]
    first = task * job.values["grid.units_in_task"]
    total = minimum(job.values["grid.units_in_task"], job.values["grid.units"] - first)
    if len(counts) == 1:
        yield [], first, total
        return
    # Indices are counted on from the first unit's, since a division is slow beside a short row.
    *outer, inner = map(Var, _unravel(first, counts))
    remaining = Var(total)
    with task.fn.forever() as leave:
        count = minimum(remaining.value, counts[-1] - inner.value)
        yield [index.value for index in outer], inner.value, count
        remaining.value -= count
        leave.when(remaining.value == 0)
        inner.value = 0
        _advance(outer, counts[:-1])


def _unravel(number: Value, counts: Sequence[Value | int]) -> list[Value]:
    if len(counts) == 1:
        return [number]
    rest, last = divmod(number, counts[-1])
    return [*_unravel(rest, counts[:-1]), last]


def _advance(indices: Sequence[Var], counts: Sequence[Value | int]) -> None:
    """Step to the next row, as an odometer does."""
    carry: Value | int = 1
    for index, count in zip(indices[:0:-1], counts[:0:-1], strict=True):
        following = index.value + carry
        index.value = select(following == count, 0, following)
        carry = select(following == count, 1, 0)
    indices[0].value += carry
