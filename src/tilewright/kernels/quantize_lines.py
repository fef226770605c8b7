"""The passes of `tw.quantize` with a scale for each row or column: measure, choose the scales, encode."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tilewright.dtypes import DType, f32, i8, i32
from tilewright.ir import Function, Pointer, Value, maximum, minimum, select
from tilewright.kernels.copy import Copy, Matrix
from tilewright.kernels.quantize import absmax_of, encode, magnitude, multiplier_of, scale_of, to_bytes
from tilewright.kernels.staging import fetch
from tilewright.runtime import Arguments, In, Job, Kernel, Machine, Out, Signature
from tilewright.runtime.tasks import Split, cut_into_tasks, stretches_of

_RUN = 1024  # the elements of a row that a task handles at a time


@dataclass(frozen=True)
class _Part:
    """The part of one matrix that a task has. It shares no absmax with any other."""

    matrix: Value
    top: Value
    bottom: Value
    left: Value
    right: Value


@dataclass(frozen=True)
class _Pass(Kernel):
    """A pass over a batch of matrices, with one absmax for each row or, if `by_column`, for each column."""

    dtype: DType
    by_column: bool

    @property
    def _lines(self) -> str:
        return "... columns" if self.by_column else "... rows"

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        lines = Split(args.columns, _RUN) if self.by_column else args.rows
        return cut_into_tasks(machine, (args.batch, lines), args.batch * args.rows * (args.columns + 64) // 8)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        zero = fn.index(0)
        with stretches_of(job, index) as (matrix, lines):
            if self.by_column:
                self._pass_over(fn, args, _Part(matrix, zero, args.rows, lines.start, lines.stop))
            else:
                self._pass_over(fn, args, _Part(matrix, lines.start, lines.stop, zero, args.columns))

    @abstractmethod
    def _pass_over(self, fn: Function, args: Arguments, part: _Part) -> None: ...

    @contextmanager
    def _runs(self, args: Arguments, part: _Part) -> Iterator[tuple[Pointer, Value, Value, Value]]:
        """A loop over dense runs of the part's rows, as (values, row, first column, length)."""
        fn, copy = part.matrix.fn, Copy(self.isa, self.dtype.size)
        buffer = Matrix.dense(fn.stack(self.dtype, _RUN), 0)
        with fn.loop(part.top, part.bottom) as row, fn.loop(part.left, part.right, _RUN) as column:
            length = minimum(part.right - column, _RUN)
            place = Matrix.within(args.x, part.matrix, row, column)
            yield fetch(copy, ~args.x.has_dense_rows, buffer, place, 1, length).data, row, column, length


@dataclass(frozen=True)
class Measure(_Pass):
    """The absmax of each line. That of an empty one is 0."""

    @property
    def signature(self) -> Signature:
        return In("x", self.dtype, "... rows columns"), Out("absmax", f32, self._lines, dense=True)

    def _pass_over(self, fn: Function, args: Arguments, part: _Part) -> None:
        lanes = 4 * self.isa.lanes(f32)
        absmax = args.absmax.at(part.matrix).view(i32)
        with fn.loop(*((part.left, part.right) if self.by_column else (part.top, part.bottom))) as line:
            absmax[line] = 0
        with self._runs(args, part) as (values, row, column, length):
            if self.by_column:
                for j, count in fn.sweep(length, lanes):
                    found = magnitude((values + j).load(lanes, count))
                    place = absmax + column + j
                    place.store(maximum(place.load(lanes, count), found), count)
            else:
                absmax[row] = maximum(absmax[row], absmax_of(values, length, lanes))


@dataclass(frozen=True)
class Factors(Kernel):
    """The scale and the multiplier for each absmax."""

    @property
    def signature(self) -> Signature:
        outputs = (Out(name, f32, "n", dense=True) for name in ("scales", "multipliers"))
        return In("absmax", f32, "n", dense=True), *outputs

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        return Job(1, nanoseconds=args.n)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        lanes = self.isa.lanes(f32)
        for i, count in fn.sweep(args.n, lanes):
            absmax = args.absmax.at(i).view(i32).load(lanes, count)
            args.scales.at(i).store(scale_of(absmax), count)
            args.multipliers.at(i).store(multiplier_of(absmax), count)


@dataclass(frozen=True)
class Encode(_Pass):
    """The codes of `x`, by each line's multiplier."""

    @property
    def signature(self) -> Signature:
        return (
            In("x", self.dtype, "... rows columns"),
            In("multipliers", f32, self._lines, dense=self.by_column, broadcasts=True),
            Out("codes", i8, "... rows columns", dense=True),
        )

    def _pass_over(self, fn: Function, args: Arguments, part: _Part) -> None:
        lanes = self.isa.lanes(i8)
        with self._runs(args, part) as (values, row, column, length):
            multipliers = args.multipliers.at(part.matrix, column if self.by_column else row)
            target = args.codes.at(part.matrix, row, column)
            for j, count in fn.sweep(length, lanes):
                multiplier = (multipliers + j).load(lanes, count) if self.by_column else multipliers[0]
                codes = to_bytes(encode((values + j).load(lanes, count), multiplier))
                (target + j).store(select(multiplier > 0.0, codes, 0), count)
