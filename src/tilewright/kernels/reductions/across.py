"""The loops of a reduction whose vectors run across a group of lines.

A *row* is one value of each line. Strided rows pass through a dense buffer. Narrow rows that follow each other in
memory are *joined*, to fill the vectors, and the parts of the joined row are merged at the end:

    a0 b0 c0
    a1 b1 c1        a0 b0 c0 a1 b1 c1
    a2 b2 c2   ->   a2 b2 c2 a3 b3 c3   ->   a b c a b c   ->   a b c
    a3 b3 c3        a3 b3 c3 a4 b4 c4
    a4 b4 c4
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tilewright.dtypes import DType
from tilewright.ir import Function, Pointer, Value, Var, clamp, maximum, minimum, select
from tilewright.kernels.copy import Copy, Matrix
from tilewright.kernels.reductions.lines import RUN_BYTES, VECTORS, Segment
from tilewright.kernels.staging import fetch
from tilewright.runtime import Arguments, Job, Kernel, Machine
from tilewright.runtime.tasks import Split, cut_into_tasks, units_of

_BLOCK_ROWS = 16  # are staged together, since `Copy` transposes squares of up to this side
_STAGED_ROW_BYTES = 1024
_BUFFER_BYTES = _BLOCK_ROWS * _STAGED_ROW_BYTES

State: TypeAlias = Sequence[Value]  # what is known so far of a vector's lines: one vector of each of `state_types`


@dataclass(frozen=True)
class Across(Kernel):
    """Reduces a group of lines together. Their state is kept in dense arrays in scratch."""

    dtype: DType

    @property
    @abstractmethod
    def state_types(self) -> Sequence[DType]: ...

    @property
    @abstractmethod
    def lanes(self) -> int: ...

    @abstractmethod
    def advance(self, state: State, vectors: Sequence[Value], places: Sequence[Value]) -> State:
        """The state, which at first is empty, after the values at these places of their lines."""

    @abstractmethod
    def merge(self, state: State, other: State, distance: Value) -> State:
        """One state from two. The other's values lay `distance` past the places that `advance` was told."""

    @abstractmethod
    def finish(self, args: Arguments, segment: Segment, state: Sequence[Pointer], buffer: Pointer) -> None:
        """Stores the group's results. `buffer` has room for a value of each line."""

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        size = self.dtype.size
        staged_lines = min(_STAGED_ROW_BYTES // size, self._most_lines)
        lines_together = select(self._is_strided(args), staged_lines, self._most_lines)
        is_one_run = args.x.strides[2] == args.lines * size
        row_bytes = args.lines * size + select(is_one_run, 0, 64)
        bytes_per_nanosecond = select(self._is_strided(args), 2 * size, 48)
        nanoseconds = args.batch * ((args.length + 8 * args.segments) * row_bytes // bytes_per_nanosecond + 20)
        state_bytes = (self._most_lines + self.lanes) * sum(dtype.size for dtype in self.state_types)
        grid = args.batch, args.segments, Split(args.lines, lines_together)
        return cut_into_tasks(machine, grid, nanoseconds, _BUFFER_BYTES + state_bytes)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        with units_of(job, index) as unit:
            self._reduce(fn, args, Segment.of(args, *unit), scratch)

    def _reduce(self, fn: Function, args: Arguments, segment: Segment, scratch: Pointer) -> None:
        values = segment.values(args.x).transposed
        buffer = Matrix.dense(scratch.view(self.dtype), _STAGED_ROW_BYTES)
        state = self._state_arrays(scratch.skip(_BUFFER_BYTES))
        copy = Copy(self.isa, self.dtype.size)

        joined = self._rows_to_join(args, segment)
        rows = Matrix(values.data, joined * values.row_stride, values.column_stride)
        row_count = segment.length // joined
        width = joined * segment.lines
        # Lanes past a narrow group hold whatever the buffers do, and are dropped at the end.
        is_staged = self._is_strided(args) | (width < self.lanes)
        with fn.loop(0, row_count, _BLOCK_ROWS) as top:
            height = minimum(row_count - top, _BLOCK_ROWS)
            block = fetch(copy, is_staged, buffer, rows.from_corner(top, 0), height, width)
            with fn.loop(0, height, VECTORS) as first:
                numbers = [minimum(first + n, height - 1) for n in range(VECTORS)]
                starts = [block.at(number) for number in numbers]
                places = [segment.start + (top + number) * joined for number in numbers]
                with fn.branch(top + first == 0) as (at_first, later):
                    with at_first:
                        self._advance_group(state, starts, places, width, is_first=True)
                    with later:
                        self._advance_group(state, starts, places, width, is_first=False)
        with fn.when(joined > 1):
            last = segment.length - joined
            self._advance_group(state, [values.at(last)], [segment.start + last], width, is_first=False)
            self._merge_parts(state, joined, segment.lines)
        self.finish(args, segment, state, buffer.data)

    @property
    def _most_lines(self) -> int:
        return RUN_BYTES // self.isa.target.vector_bytes * self.lanes

    def _is_strided(self, args: Arguments) -> Value:
        line_stride: Value = args.x.strides[1]
        return line_stride != self.dtype.size

    def _rows_to_join(self, args: Arguments, segment: Segment) -> Value:
        """A power of two. Beyond what fills a vector, it must leave a block of joined rows to repay the merging."""
        wanted = maximum(2 * self.lanes // segment.lines, segment.length // _BLOCK_ROWS)
        most = clamp(wanted, 1, minimum(self._most_lines // segment.lines, segment.length))
        joined = 1 << (63 - most.leading_zeros())
        is_one_run = ~self._is_strided(args) & (args.x.strides[2] == segment.lines * self.dtype.size)
        return select(is_one_run & (joined * segment.lines >= self.lanes), joined, 1)

    def _state_arrays(self, memory: Pointer) -> list[Pointer]:
        arrays = []
        for dtype in self.state_types:
            arrays.append(memory.view(dtype))
            memory = arrays[-1] + self._most_lines + self.lanes
        return arrays

    def _advance_group(
        self, state: list[Pointer], rows: list[Pointer], places: list[Value], width: Value, *, is_first: bool
    ) -> None:
        last_start = maximum(width - self.lanes, 0)
        with width.fn.loop(0, width, self.lanes) as position:
            start = minimum(position, last_start)
            before = [] if is_first else self._load(state, start)
            self._store(state, start, self.advance(before, self._load(rows, start), places))

    def _merge_parts(self, state: list[Pointer], joined: Value, lines: Value) -> None:
        """Merges the second half into the first, until one part is left. A ragged end spoils only what is used up."""
        fn = lines.fn
        parts = Var(joined)
        with fn.forever() as leave:
            leave.when(parts.value == 1)
            parts.value >>= 1
            half = parts.value * lines
            with fn.loop(0, half, self.lanes) as start:
                merged = self.merge(self._load(state, start), self._load(state, half + start), parts.value)
                self._store(state, start, merged)

    def _load(self, arrays: list[Pointer], start: Value) -> list[Value]:
        return [(array + start).load(self.lanes) for array in arrays]

    def _store(self, arrays: list[Pointer], start: Value, vectors: Sequence[Value]) -> None:
        for array, vector in zip(arrays, vectors, strict=True):
            (array + start).store(vector)
