"""Symmetric int8 quantization: its arithmetic, which the GEMM shares, and the kernels of `tw.quantize`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tilewright.dtypes import DType, f32, i8, i32
from tilewright.ir import Function, Pointer, Value, Var, ceil_div, clamp, maximum, minimum, select
from tilewright.kernels.copy import Copy, Matrix
from tilewright.kernels.staging import fetch
from tilewright.runtime.legacy import Arguments, Kernel, Tensor, parallel, threads_for

_INFINITY, _LEAST_ABSMAX = 0x7F800000, (127 - 120) << 23  # the bits of infinity and of 2**-120
_BELOW_HALF = 0x3EFFFFFF  # 0.49999997: adding 0.5 itself would round this very number up to 1
_RUN = 1024  # the elements of a row that a task handles at a time


def magnitude(x: Value) -> Value:
    """The bits of `abs(x)`. As integers they sort as the floats do, with NaN on top: a "peak" is their maximum."""
    return abs(x.to(f32)).view(i32)


def peak_of(values: Pointer, length: Value, lanes: int) -> Value:
    peak = Var(values.fn.const(i32, 0, lanes))
    for i, count in values.fn.sweep(length, lanes):
        peak.value = maximum(peak.value, magnitude((values + i).load(lanes, count)))
    return peak.value.reduce("max")


def scale_of(peak: Value) -> Value:
    return select(peak < _INFINITY, select(peak < _LEAST_ABSMAX, 0.0, peak.view(f32) / 127.0), float("nan"))


def multiplier_of(peak: Value) -> Value:
    """0 where the codes are to be 0."""
    return select((peak >= _LEAST_ABSMAX) & (peak < _INFINITY), 127.0 / peak.view(f32), 0.0)


def encode(x: Value, multiplier: Value) -> Value:
    """int32 codes, rounded with ties away from zero. They are undefined where `x` is not finite."""
    scaled = x.to(f32) * multiplier
    return (scaled + (scaled.view(i32) & -(1 << 31) | _BELOW_HALF).view(f32)).to(i32, in_range=True)


def to_bytes(codes: Value) -> Value:
    """Codes are in range, so saturating them is only a matter of which instruction is the fast one."""
    return (codes if codes.fn.target.truncates else clamp(codes, -128, 127)).to(i8)


@dataclass(frozen=True)
class _Pass(Kernel):
    """A pass over a batch of matrices, with one peak for each row or, if `by_column`, for each column."""

    dtype: DType
    by_column: bool

    @contextmanager
    def _blocks(self, fn: Function, x: Tensor) -> Iterator[tuple[Value, Value, Value, Value, Value]]:
        """Tasks that share no peak, as (matrix, top, bottom, left, right)."""
        batch, rows, columns = x.shape
        height = maximum(rows, 1) if self.by_column else ceil_div(fn.index(32 * _RUN), columns + 16)
        width = fn.index(_RUN) if self.by_column else maximum(columns, 1)
        count = ceil_div(columns, width) if self.by_column else ceil_div(rows, height)
        nanoseconds = batch * rows * (columns + 64) // 8
        with parallel(fn, batch * count, threads_for(fn, nanoseconds), nanoseconds) as (task, _):
            matrix, block = divmod(task, count)
            top, left = (fn.index(0), block * width) if self.by_column else (block * height, fn.index(0))
            yield matrix, top, minimum(top + height, rows), left, minimum(left + width, columns)

    @contextmanager
    def _runs(
        self, x: Tensor, matrix: Value, row: Value, left: Value, right: Value
    ) -> Iterator[tuple[Pointer, Value, Value]]:
        """Part of a row in dense runs, as (values, first column, length)."""
        fn, copy = row.fn, Copy(self.isa, self.dtype.size)
        buffer = Matrix.dense(fn.stack(self.dtype, _RUN), 0)
        with fn.loop(left, right, _RUN) as column:
            length, place = minimum(right - column, _RUN), Matrix.within(x, matrix, row, column)
            yield fetch(copy, ~x.has_dense_rows, buffer, place, 1, length).data, column, length


@dataclass(frozen=True)
class Measure(_Pass):
    """Raises the dense int32 `peaks`, which broadcast against `x`, to the peaks of `x`."""

    parameters = ("x", "peaks")

    def emit(self, fn: Function, args: Arguments) -> None:
        x, peaks = args.tensor("x", self.dtype), args.tensor("peaks", i32)
        lanes = 4 * self.isa.lanes(f32)
        with self._blocks(fn, x) as (matrix, top, bottom, left, right), fn.loop(top, bottom) as row:
            with self._runs(x, matrix, row, left, right) as (values, column, length):
                peak = peaks.at(matrix, row, column)
                if self.by_column:
                    for j, count in fn.sweep(length, lanes):
                        found = magnitude((values + j).load(lanes, count))
                        (peak + j).store(maximum((peak + j).load(lanes, count), found), count)
                else:
                    peak[0] = maximum(peak[0], peak_of(values, length, lanes))


@dataclass(frozen=True)
class Factors(Kernel):
    """The scale and the multiplier of each peak. All three are dense vectors."""

    parameters = ("peaks", "scales", "multipliers")

    def emit(self, fn: Function, args: Arguments) -> None:
        peaks = args.tensor("peaks", i32)
        scales, multipliers = args.tensor("scales", f32).data, args.tensor("multipliers", f32).data
        lanes = self.isa.lanes(f32)
        for i, count in fn.sweep(peaks.shape[2], lanes):
            peak = (peaks.data + i).load(lanes, count)
            (scales + i).store(scale_of(peak), count)
            (multipliers + i).store(multiplier_of(peak), count)


@dataclass(frozen=True)
class Encode(_Pass):
    """Fills `codes`, which has dense rows, from `x` and the dense `multipliers` that broadcast against it."""

    parameters = ("x", "multipliers", "codes")

    def emit(self, fn: Function, args: Arguments) -> None:
        x, multipliers, codes = args.tensor("x", self.dtype), args.tensor("multipliers", f32), args.tensor("codes", i8)
        lanes = self.isa.lanes(i8)
        with self._blocks(fn, x) as (matrix, top, bottom, left, right), fn.loop(top, bottom) as row:
            with self._runs(x, matrix, row, left, right) as (values, column, length):
                factors, target = multipliers.at(matrix, row, column), codes.at(matrix, row, column)
                for j, count in fn.sweep(length, lanes):
                    multiplier = (factors + j).load(lanes, count) if self.by_column else factors[0]
                    encoded = to_bytes(encode((values + j).load(lanes, count), multiplier))
                    (target + j).store(select(multiplier > 0.0, encoded, 0), count)
