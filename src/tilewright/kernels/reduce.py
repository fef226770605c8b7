"""The least and the greatest value of each row or column.

Floats are never converted or compared as floats. Three integer folds of their bits tell all there is to know,
NaN and the sign of zero included, and cost the same for every float type on every CPU:

    signed maximum     the greatest value, unless all are negative; a positive NaN is above infinity
    unsigned maximum   the least value, unless all are positive; a negative NaN is above minus infinity
    unsigned minimum   the positive value nearest zero, or else the negative one: it fills either gap

Seeing a value twice does no harm, so a ragged end is covered by a vector that steps back.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Literal, TypeAlias

from tilewright.dtypes import SIGNED, UNSIGNED, DType, bf16, f16, f32
from tilewright.ir import Function, Pointer, Value, Var, ceil_div, maximum, minimum, select
from tilewright.kernels.copy import Copy, Matrix
from tilewright.kernels.staging import fetch
from tilewright.runtime.legacy import Arguments, Kernel, parallel, threads_for

_INFINITY = {f32: 0x7F800000, f16: 0x7C00, bf16: 0x7F80}
_RUN_BYTES = 4096  # of a row at a time, so that all buffers stay in L1
_TASK_BYTES = 64 << 10
VECTORS = 4  # folded with each other before they meet the running folds, which then do not hold the loop up

_Folds: TypeAlias = Sequence[Value]  # what is known of some values, lane by lane: one for each of `_kinds`


@dataclass(frozen=True)
class _Reduction(Kernel):
    """Lowers each `low` and raises each `high` in `pairs` to take in some values of `x`. Any strides will do.

    A NaN in the data makes both NaN. A NaN that is in `pairs` already stays, and leaves its partner alone.
    """

    dtype: DType
    parameters = ("x", "pairs")

    @property
    def _copy(self) -> Copy:
        return Copy(self.isa, self.dtype.size)

    @property
    def _kinds(self) -> list[tuple[DType, Literal["min", "max"]]]:
        if not self.dtype.is_float:
            return [(self.dtype, "min"), (self.dtype, "max")]
        signed, unsigned = SIGNED[self.dtype.bits], UNSIGNED[self.dtype.bits]
        return [(signed, "max"), (unsigned, "max"), (unsigned, "min")]

    def _fold(self, values: Sequence[Value], before: _Folds = ()) -> _Folds:
        return [
            reduce({"min": minimum, "max": maximum}[which], [*(x.view(kind) for x in values), *before[n : n + 1]])
            for n, (kind, which) in enumerate(self._kinds)
        ]

    def _extremes(self, folds: _Folds) -> tuple[Value, Value]:
        if not self.dtype.is_float:
            return folds[0], folds[1]
        positive, negative, inner = folds
        signed, sign, infinity = positive.dtype, 1 << self.dtype.bits - 1, _INFINITY[self.dtype]
        is_nan = (positive > infinity) | (negative > (sign | infinity))
        low = select(negative >= sign, negative, inner).view(signed)
        high = select(positive >= 0, positive, inner.view(signed))
        return select(is_nan, sign - 1, low).view(self.dtype), select(is_nan, sign - 1, high).view(self.dtype)

    def _widen(self, low: Pointer, high: Pointer, folds: _Folds) -> None:
        for n, (bound, found) in enumerate(zip((low, high), self._extremes(folds), strict=True)):
            bound.store(self._extremes(self._fold([bound.load(found.lanes), found]))[n])


@dataclass(frozen=True)
class ReduceRows(_Reduction):
    """`x` is (batch, rows, columns), and `pairs` is (batch, rows, 2)."""

    def emit(self, fn: Function, args: Arguments) -> None:
        x, pairs = args.tensor("x", self.dtype), args.tensor("pairs", self.dtype)
        (batch, rows, columns), size, run = x.shape, self.dtype.size, _RUN_BYTES // self.dtype.size
        row_bytes = columns * size + 512  # what a row's end costs, in bytes that could have been read
        height = ceil_div(fn.index(_TASK_BYTES), row_bytes)
        bands, nanoseconds = ceil_div(rows, height), batch * rows * row_bytes // 64
        with parallel(fn, batch * bands, threads_for(fn, nanoseconds), nanoseconds) as (task, _):
            matrix, band = divmod(task, bands)
            buffer, step = Matrix.dense(fn.stack(self.dtype, run), 0), select(x.has_dense_rows, columns, run)
            with fn.loop(band * height, minimum(band * height + height, rows)) as row:
                with fn.loop(0, columns, step) as column:
                    length, place = minimum(columns - column, step), Matrix.within(x, matrix, row, column)
                    values = fetch(self._copy, ~x.has_dense_rows, buffer, place, 1, length).data
                    self._widen(pairs.at(matrix, row, 0), pairs.at(matrix, row, 1), self._scan(values, length))

    def _scan(self, values: Pointer, length: Value) -> _Folds:
        """The scalar folds of a dense run that is not empty."""
        fn, lanes = length.fn, self.isa.lanes(self.dtype)
        running = [Var(fold) for fold in self._fold([values[0].repeat(lanes)])]

        def take_in(*vectors: Value) -> None:
            for variable, fold in zip(running, self._fold(vectors, [v.value for v in running]), strict=True):
                variable.value = fold

        with fn.branch(length < lanes) as (short, long):
            with short:
                take_in(select(fn.first_lanes(length, lanes), values.load(lanes, length), values[0]))
            with long:
                take_in(values.load(lanes))
                start = lanes - values.address // self.dtype.size % lanes  # from here, no load splits a line
                stop = length - (length - start) % (VECTORS * lanes)
                with fn.loop(start, stop, VECTORS * lanes) as i:
                    take_in(*((values + i + n * lanes).load(lanes) for n in range(VECTORS)))
                with fn.loop(stop, length, lanes) as i:
                    take_in((values + minimum(i, length - lanes)).load(lanes))
        return [fold.value.reduce(which) for fold, (_, which) in zip(running, self._kinds, strict=True)]


@dataclass(frozen=True)
class ReduceColumns(_Reduction):
    """`x` is (batch, rows, columns) with at least one row, and `pairs` is (batch, 2, columns)."""

    def emit(self, fn: Function, args: Arguments) -> None:
        x, pairs = args.tensor("x", self.dtype), args.tensor("pairs", self.dtype)
        (batch, rows, columns), size = x.shape, self.dtype.size
        lanes, run = self.isa.lanes(self.dtype), _RUN_BYTES // size
        strips, nanoseconds = ceil_div(columns, run), batch * (rows + 8) * (columns * size + 64) // 48
        with parallel(fn, batch * strips, threads_for(fn, nanoseconds), nanoseconds) as (task, _):
            matrix, strip = divmod(task, strips)
            width = minimum(columns - strip * run, run)
            buffer = Matrix.dense(fn.stack(self.dtype, VECTORS * run), _RUN_BYTES)
            running = [fn.stack(kind, run) for kind, _ in self._kinds]
            # Lanes past a narrow strip hold whatever the buffers do, and are dropped at the end.
            staged, last = ~x.has_dense_rows | (width < lanes), maximum(width - lanes, 0)

            with fn.loop(0, rows, VECTORS) as top:
                height, place = minimum(rows - top, VECTORS), Matrix.within(x, matrix, top, strip * run)
                band = fetch(self._copy, staged, buffer, place, height, width)
                lines = [band.at(minimum(n, height - 1)) for n in range(VECTORS)]
                with fn.branch(top.eq(0)) as arms:
                    for arm, before in zip(arms, ([], running), strict=True):
                        with arm, fn.loop(0, width, lanes) as position:
                            j = minimum(position, last)
                            values = [(line + j).load(lanes) for line in lines]
                            folds = self._fold(values, [(place + j).load(lanes) for place in before])
                            for memory, fold in zip(running, folds, strict=True):
                                (memory + j).store(fold)

            results = Matrix.within(pairs, matrix, 0, strip * run)
            self._copy(buffer, results, 2, width)
            with fn.loop(0, width, lanes) as j:
                self._widen(buffer.at(0, j), buffer.at(1, j), [(memory + j).load(lanes) for memory in running])
            self._copy(results, buffer, 2, width)
