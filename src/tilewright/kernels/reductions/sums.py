"""The sum or the product of each segment of each line, in one order whichever way the vectors run.

Term `i` goes to lane `i % SUM_LANES`. Then the upper half of the lanes joins the lower, until one lane is left.
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Literal, TypeAlias

from tilewright.dtypes import DType
from tilewright.ir import SUM_LANES, Function, Pointer, Value, Var, maximum, minimum, select
from tilewright.kernels.copy import Copy, Matrix
from tilewright.kernels.partials import fold_to
from tilewright.kernels.reductions.along import Along, Line
from tilewright.kernels.reductions.lines import RUN_BYTES, VECTORS, Segment
from tilewright.kernels.staging import fetch
from tilewright.runtime import Arguments, In, Job, Kernel, Machine, Out, Signature
from tilewright.runtime.tasks import Split, cut_into_tasks, unit_size, units_of

Operation: TypeAlias = Literal["add", "multiply"]

_STAGED_BYTES = 512  # of a row, so that a row for each lane fits in L1
_WIDEST_BYTES = 16 << 10  # and so that it fits in L2
_FEW_ROWS = 96  # up to here, reading all rows side by side is faster than folding a state
_PREFETCH_BYTES = 512  # ahead in each of those rows
_BUFFER_BYTES = SUM_LANES * _STAGED_BYTES


@dataclass(frozen=True)
class _Sum(Kernel):
    """Values are converted to the type `total` first."""

    dtype: DType
    total: DType
    operation: Operation

    @property
    def signature(self) -> Signature:
        return In("x", self.dtype, "... lines length"), Out("totals", self.total, "... lines segments")

    def _combine(self, x: Value, y: Value) -> Value:
        result: Value = (operator.add if self.operation == "add" else operator.mul)(x, y)
        return result


@dataclass(frozen=True)
class SumAlong(_Sum, Along):
    def reduce_line(self, args: Arguments, segment: Segment, number: Value, line: Line) -> None:
        fn = number.fn
        identity = -0.0 if self.operation == "add" else 1.0  # +0 would change a sum of -0
        lanes = Var(fn.const(self.total, identity, SUM_LANES))
        run_length = select(line.is_strided, RUN_BYTES // self.dtype.size, line.length)
        with fn.loop(0, line.length, run_length) as start:
            values, length = line.run(start, run_length)
            for i, count in fn.sweep(length, SUM_LANES):
                terms = (values + i).load(SUM_LANES, count).to(self.total)
                if count is not None:
                    terms = select(fn.first_lanes(count, SUM_LANES), terms, identity)
                lanes.value = self._combine(lanes.value, terms)
        segment.results(args.totals).at(0, number).store(fold_to(1, lanes.value, self._combine))


@dataclass(frozen=True)
class SumAcross(_Sum):
    """Sums a group of lines together. A *row* is one value of each, and each lane is a row of the state in scratch.

    The state has no gaps. So rows that follow each other, or that are copied so, meet all lanes in one long run.
    A few wide rows need no state: their lanes are folded in registers.
    """

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        is_strided = args.x.strides[1] != self.dtype.size
        bytes_per_nanosecond = select(is_strided, 2 * self.dtype.size, 48)
        nanoseconds = args.batch * (args.lines * args.length * self.dtype.size // bytes_per_nanosecond + 20)
        size, all_lines = self.total.size, args.batch * args.segments * args.lines
        in_place = unit_size(machine, all_lines, nanoseconds, RUN_BYTES // size, _WIDEST_BYTES // size)
        together = minimum(args.lines, select(is_strided, _STAGED_BYTES // size, in_place))
        grid = args.batch, args.segments, Split(args.lines, together)
        return cut_into_tasks(machine, grid, nanoseconds, _BUFFER_BYTES + SUM_LANES * together * size)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        with units_of(job, index) as unit:
            segment = Segment.of(args, *unit)
            state = Matrix.dense(scratch.skip(_BUFFER_BYTES).view(self.total), segment.lines * self.total.size)
            buffer = Matrix.dense(scratch.view(self.dtype), segment.lines * self.dtype.size)
            rows = segment.values(args.x).transposed
            is_wide = (args.x.strides[1] == self.dtype.size) & (segment.lines >= self._wide_lanes)
            with fn.branch(is_wide & (segment.length <= _FEW_ROWS)) as (few, many):
                with few, fn.loop(0, segment.lines, self._wide_lanes) as position:
                    line = minimum(position, segment.lines - self._wide_lanes)
                    state.at(0, line).store(self._in_registers(rows.from_corner(0, line), segment.length))
                with many:
                    self._fill_lanes(segment, rows, state, buffer)
                    self._fold_lanes(state, minimum(segment.length, SUM_LANES), segment.lines)
            Copy(self.isa, self.total.size)(segment.results(args.totals), state, 1, segment.lines)

    @property
    def _wide_lanes(self) -> int:
        return VECTORS * self.isa.lanes(self.total)

    def _in_registers(self, rows: Matrix, length: Value, lane: int = 0, step: int = 1) -> Value:
        """The total of every `step`-th lane from this one on: the same tree of sums, walked depth first."""
        fn = length.fn
        if step < SUM_LANES:
            total = Var(self._in_registers(rows, length, lane, 2 * step))
            with fn.when(length > lane + step):
                total.value = self._combine(total.value, self._in_registers(rows, length, lane + step, 2 * step))
        else:
            total = Var(self._stream(rows.at(lane)))
            with fn.loop(lane + SUM_LANES, length, SUM_LANES) as row:
                total.value = self._combine(total.value, self._stream(rows.at(row)))
        return total.value

    def _stream(self, values: Pointer) -> Value:
        """The CPU's own prefetcher cannot follow so many rows."""
        for line in range(0, self._wide_lanes * self.dtype.size, 64):
            values.skip(line + _PREFETCH_BYTES).prefetch(2)
        return values.load(self._wide_lanes).to(self.total)

    def _fill_lanes(self, segment: Segment, rows: Matrix, state: Matrix, buffer: Matrix) -> None:
        fn, length = segment.length.fn, segment.length
        is_staged = fn.index(rows.column_stride) != self.dtype.size
        is_one_run = fn.index(rows.row_stride) == buffer.row_stride
        together = select(is_staged | is_one_run, SUM_LANES, 1)  # lanes

        def take_rows(lane: Value, top: Value, *, is_first: bool = False) -> None:
            height = minimum(length - top, together)
            run = fetch(
                Copy(self.isa, self.dtype.size), is_staged, buffer, rows.from_corner(top, 0), height, segment.lines
            )
            self._join(state.at(lane), [run.data] if is_first else [state.at(lane), run.data], height * segment.lines)

        with fn.loop(0, minimum(length, SUM_LANES), together) as lane:
            take_rows(lane, lane, is_first=True)
            # Several runs at once spare the state most of its loads and stores.
            start, stride = lane + SUM_LANES, VECTORS * SUM_LANES
            stop = start + select(is_staged, 0, maximum(length - start - together + SUM_LANES, 0) // stride * stride)
            with fn.loop(start, stop, stride) as top:
                runs = [rows.at(top + n * SUM_LANES) for n in range(VECTORS)]
                self._join(state.at(lane), [state.at(lane), *runs], together * segment.lines)
            with fn.loop(stop, length, SUM_LANES) as top:
                take_rows(lane, top)

    def _fold_lanes(self, state: Matrix, used: Value, lines: Value) -> None:
        """Lanes that no term has reached would change nothing, and are left out."""
        with used.fn.loop(1, SUM_LANES.bit_length()) as halvings:
            half = SUM_LANES >> halvings
            self._join(state.data, [state.data, state.at(half)], minimum(used - half, half) * lines)

    def _join(self, target: Pointer, runs: Sequence[Pointer], length: Value) -> None:
        lanes = self.isa.lanes(self.total)
        for i, count in length.fn.sweep(length, lanes):
            terms = [(run + i).load(lanes, count).to(self.total) for run in runs]
            (target + i).store(reduce(self._combine, terms), count)
