"""Picks elements or whole rows by their indices."""

from dataclasses import dataclass

from tilewright.dtypes import UNSIGNED, DType, i64, u64
from tilewright.ir import Function, Pointer, Value, Var, maximum, minimum, select
from tilewright.kernels.copy import Matrix
from tilewright.runtime import Arguments, In, Job, Kernel, Machine, Out, Signature
from tilewright.runtime.tasks import Split, cut_into_tasks, units_of

FEW_INDICES = 16  # fewer do not repay starting a unit
_UNIT = 2048  # elements, whose lines stay in L1
_UNROLLED = 8  # a loop's own steps would take as long as picking an element does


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
        width = minimum(args.n, _UNIT // select(args.out.is_transposed, minimum(args.m, FEW_INDICES), 1))
        nanoseconds = args.batch * args.m * select(self._takes_rows(args), args.n * self.size // 16 + 4, args.n)
        grid = args.batch, Split(args.m, _UNIT // width), Split(args.n, width)
        return cut_into_tasks(machine, grid, nanoseconds)

    def _takes_rows(self, args: Arguments) -> Value:
        are_dense = args.x.has_dense_rows & args.out.has_dense_rows
        takes_rows: Value = are_dense & (args.n > 1) & (args.indices.strides[2] == 0)
        return takes_rows

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        with units_of(job, index) as (batch, rows, columns):
            x = Matrix.within(args.x, batch, 0, columns.start)
            indices, out = (Matrix.within(y, batch, rows.start, columns.start) for y in (args.indices, args.out))
            with fn.when(self._takes_rows(args)), fn.loop(rows.length) as i:
                source = x.at(place_of(indices.at(i).load(), args.length))
                lanes = self.isa.lanes(source.dtype)
                for j, count in fn.sweep(columns.length, lanes):
                    (out.at(i) + j).store((source + j).load(lanes, count), count)
            with fn.when(~self._takes_rows(args)):
                _pick(out, x, indices, args.length, rows.length, columns.length)


def place_of(index: Value, length: Value) -> Value:
    """It stays inside the axis even if another thread has changed the index since it was checked."""
    place, last = Var(index.fn.index(index)), (length - 1).view(u64)
    with index.fn.when(place.value.view(u64) > last, likely=False):
        place.value = minimum((place.value + length).view(u64), last).view(i64)
    return place.value


def _pick(out: Matrix, x: Matrix, indices: Matrix, length: Value, rows: Value, columns: Value) -> None:
    """Scattered elements cost a load each, with or without a gather instruction. The longer axis goes innermost."""
    fn, is_tall, count = rows.fn, rows > columns, maximum(rows, columns)

    def oriented(y: Matrix) -> Matrix:
        strides = y.row_stride, y.column_stride
        return Matrix(y.data, select(is_tall, *strides[::-1]), select(is_tall, *strides))

    out, indices = oriented(out), oriented(indices)
    tops = oriented(Matrix(x.data, 0, x.column_stride))  # of each element's column
    is_dense = is_tall & (out.column_stride == out.data.dtype.size) & (indices.column_stride == indices.data.dtype.size)
    unrolled = select(is_dense, count & -_UNROLLED, 0)

    def picked(top: Pointer, index: Value) -> Value:
        return top.skip(place_of(index, length) * x.row_stride).load()

    with fn.loop(minimum(rows, columns)) as i:
        target, top, listed = out.at(i), tops.at(i), indices.at(i)
        with fn.loop(0, unrolled, _UNROLLED) as j:
            for n in range(_UNROLLED):
                target[j + n] = picked(top, listed[j + n])
        with fn.loop(unrolled, count) as j:
            index = listed.skip(j * indices.column_stride).load()
            target.skip(j * out.column_stride).store(picked(top.skip(j * tops.column_stride), index))
