"""Picks elements or whole rows by their indices."""

from dataclasses import dataclass

from tilewright.dtypes import UNSIGNED, DType, i64, u64
from tilewright.ir import Function, Pointer, Value, Var, maximum, minimum, select
from tilewright.kernels.copy import Copy, Matrix
from tilewright.runtime import Arguments, In, Job, Kernel, Machine, Out, Signature
from tilewright.runtime.tasks import Split, cut_into_tasks, units_of

_UNIT = 1024  # elements, whose indices and offsets stay in L1


def check_indices(fn: Function, args: Arguments, machine: Machine, lanes: int, dtype: DType) -> None:
    """Each of `args.listed` must be a place on an axis of `args.length`, counted from either end."""
    least, greatest = (Var(fn.const(dtype, 0, lanes)) for _ in range(2))
    for i, count in fn.sweep(args.count, lanes):
        indices = args.listed.at(i).load(lanes, count)
        least.value = minimum(least.value, indices)
        greatest.value = maximum(greatest.value, indices)
    low, high = fn.index(least.value.reduce("min")), fn.index(greatest.value.reduce("max"))
    message = "index {} is out of bounds for an axis with size {}"
    machine.require(low >= -args.length, message, low, args.length, error=IndexError)
    machine.require((high >= 0) & (high < args.length), message, high, args.length, error=IndexError)


@dataclass(frozen=True)
class Take(Kernel):
    """`out[i, j] = x[indices[i, j], j]`, for `size`-byte elements. A negative index counts from the end.

    Indices that no kernel of ours made are `checked`. They are then given again as `listed`, with no broadcasting.
    """

    size: int
    indices: DType
    checked: bool

    @property
    def signature(self) -> Signature:
        element = UNSIGNED[8 * self.size]
        return (
            Out("out", element, "... m n"),
            In("x", element, "... length n"),
            In("indices", self.indices, "... m n"),
            In("listed", self.indices, "count", dense=True) if self.checked else None,
        )

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        if self.checked:
            check_indices(fn, args, machine, self.isa.lanes(self.indices), self.indices)
        width = minimum(args.n, _UNIT)
        nanoseconds = args.batch * args.m * select(self._takes_rows(args), args.n * self.size // 16 + 4, args.n)
        grid = args.batch, Split(args.m, _UNIT // width), Split(args.n, width)
        return cut_into_tasks(machine, grid, nanoseconds, 2 * _UNIT * i64.size)

    def _takes_rows(self, args: Arguments) -> Value:
        are_dense = args.x.has_dense_rows & args.out.has_dense_rows
        takes_rows: Value = are_dense & (args.n > 1) & (args.indices.strides[2] == 0)
        return takes_rows

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        with units_of(job, index) as (batch, rows, columns):
            x = Matrix.within(args.x, batch, 0, columns.start)
            indices, out = (Matrix.within(y, batch, rows.start, columns.start) for y in (args.indices, args.out))
            with fn.when(self._takes_rows(args)), fn.loop(rows.length) as i:
                source = x.at(place_of(fn.index(indices.at(i).load()), args.length))
                lanes = self.isa.lanes(source.dtype)
                for j, count in fn.sweep(columns.length, lanes):
                    (out.at(i) + j).store((source + j).load(lanes, count), count)
            with fn.when(~self._takes_rows(args)):
                offsets = self._offsets(args, x, indices, rows.length, columns.length, scratch)
                _pick(out, x, offsets, rows.length, columns.length)

    def _offsets(
        self, args: Arguments, x: Matrix, indices: Matrix, rows: Value, columns: Value, scratch: Pointer
    ) -> Matrix:
        """In bytes, from the top of each element's column of `x`."""
        lanes = self.isa.lanes(i64)
        offsets = Matrix.dense(scratch.view(i64), columns * i64.size)
        given = Matrix.dense((offsets.data + _UNIT).view(self.indices), columns * self.indices.size)
        Copy(self.isa, self.indices.size)(given, indices, rows, columns)
        with rows.fn.loop(0, rows * columns, lanes) as i:
            places = place_of((given.data + i).load(lanes).to(i64), args.length)
            (offsets.data + i).store(places * x.row_stride)
        return offsets


def place_of(index: Value, length: Value) -> Value:
    """It stays inside the axis even if another thread has changed the index since it was checked."""
    return minimum(select(index < 0, index + length, index).view(u64), (length - 1).view(u64)).view(i64)


def _pick(out: Matrix, x: Matrix, offsets: Matrix, rows: Value, columns: Value) -> None:
    """Scattered elements cost a load each, with or without a gather instruction. The longer axis goes innermost."""
    fn = rows.fn
    with fn.branch(rows > columns) as (tall, wide):
        with tall, fn.loop(columns) as j, fn.loop(rows) as i:
            out.at(i, j).store(x.at(0, j).skip(offsets.at(i, j).load()).load())
        with wide, fn.loop(rows) as i, fn.loop(columns) as j:
            out.at(i, j).store(x.at(0, j).skip(offsets.at(i, j).load()).load())
