"""Packs rows of A into a panel, and quantizes them on the way if they are floats that meet int8."""

from dataclasses import dataclass

from tilewright.dtypes import DType, f32, i8, i32, i64
from tilewright.ir import Function, Pointer, Ptr, Value, Var, select
from tilewright.isa import Tiling
from tilewright.kernels import quantize
from tilewright.kernels.copy import Matrix
from tilewright.kernels.gemm.excess import split_excess
from tilewright.kernels.gemm.panel import MAX_ROWS, Panel, Span
from tilewright.kernels.gemm.recipe import Summation
from tilewright.kernels.gemm.weights import byte_offset
from tilewright.runtime import Subroutine


@dataclass(frozen=True)
class PackRows(Subroutine):
    """(panel, first row, row stride, rows, k), for at most a tile's height of dense rows.

    Bytes are made signed. Rows that are int8 codes already have their scales put in by the caller.
    """

    tiling: Tiling
    summation: Summation
    source: DType
    weight_offset: int
    parameters = (Ptr(), Ptr(), i64, i64, i64)

    def emit(self, fn: Function) -> None:
        base, first_row, stride, rows, k = fn.args
        source = Matrix.dense(first_row.view(self.source), stride)
        panel = Panel(self.isa, self.tiling, self.summation, k)
        quantizes = self.source.is_float and self.summation.is_scaled
        multipliers = fn.stack(f32, MAX_ROWS) if quantizes else None
        if multipliers and self.summation is not Summation.GROUP:
            self._measure(source, rows, panel.whole(base), multipliers, panel.chunk)
        with panel.spans(base) as span:
            if multipliers and self.summation is Summation.GROUP:
                self._measure(source, rows, span, multipliers, panel.chunk)
            with fn.loop(rows) as row:
                self._pack(panel, base, span, row, source, multipliers[row] if multipliers else None)
            if self.tiling.fallback:
                split_excess(panel, base, span, rows)

    def _measure(self, source: Matrix, rows: Value, span: Span, multipliers: Pointer, lanes: int) -> None:
        fn = rows.fn
        peaks = Var(fn.const(i32, 0, MAX_ROWS))
        with fn.loop(rows) as row:
            peak = quantize.peak_of(source.at(row, span.first), span.length, lanes)
            peaks.value = select(fn.const(i32, range(MAX_ROWS)).eq(row.to(i32)), peak, peaks.value)
        span.scales.store(quantize.scale_of(peaks.value))
        multipliers.store(quantize.multiplier_of(peaks.value))

    def _pack(
        self, panel: Panel, base: Pointer, span: Span, row: Value, source: Matrix, multiplier: Value | None
    ) -> None:
        fn, dot, lanes = base.fn, self.tiling.dot, panel.chunk
        total = Var(fn.const(i32, 0, lanes // 4))
        for k, count in fn.sweep(span.length, lanes):
            values = source.at(row, span.first + k).load(lanes, count)
            for line in range(0, lanes * self.source.size, 64):  # the next panel's, while this one is worked on
                source.at(row + self.tiling.rows, span.first + k).skip(line).prefetch()
            if dot.acc is i32:
                codes = self._codes(values, count, multiplier)
                total.value += sum(codes[i : i + lanes // 4] for i in range(0, lanes, lanes // 4))
                values = quantize.to_bytes(codes)
                if multiplier is not None:
                    values = select(multiplier > 0.0, values, 0)
            piece = dot.depth if dot.rows > 1 else lanes
            for i in range(0, lanes, piece):
                panel.at(base, dot, row, span.first + k + i).store(values[i : i + piece].to(dot.a))
        if self.weight_offset:
            start = total.value.reduce("add") * -self.weight_offset
            span.starts[row] = start if multiplier is None else select(multiplier > 0.0, start, 0)
        else:
            span.starts[row] = 0

    def _codes(self, values: Value, count: Value | None, multiplier: Value | None) -> Value:
        if multiplier is not None:
            return quantize.encode(values, multiplier)
        codes = values.to(i32) + byte_offset(self.source, i8)
        return codes if count is None else select(values.fn.first_lanes(count, values.lanes), codes, 0)
