"""Packs a batch of (K, N) matrices with any strides into the layout of `weights.py`."""

from dataclasses import dataclass

from tilewright.dtypes import f32, i32, i64, u8
from tilewright.ir import Function, Pointer, Value, Var, ceil_div, interleave, minimum, round_up
from tilewright.kernels.copy import Copy, Matrix
from tilewright.kernels.gemm.weights import Layout
from tilewright.runtime.legacy import Arguments, Kernel, parallel, threads_for

_BLOCK_ROWS, _BLOCK_ROW_BYTES = 64, 256  # 16 KiB: whole cache lines of B either way round, and half of L1


@dataclass(frozen=True)
class PackWeights(Kernel):
    """Fills `packed`, one row of bytes for each matrix of `b`. `scales`, if used, broadcast to (batch, 1, N)."""

    layout: Layout
    parameters = ("b", "scales", "packed")

    def emit(self, fn: Function, args: Arguments) -> None:
        layout, size = self.layout, self.layout.source.size
        b, packed = args.tensor("b", layout.source), args.tensor("packed", u8)
        scales = args.tensor("scales", f32) if layout.terms == "scales" else None
        batch, k, n = b.shape
        width = _BLOCK_ROW_BYTES // size
        blocks, nanoseconds = ceil_div(n, width), batch * (k + 8) * n * size // 8
        with parallel(fn, batch * blocks, threads_for(fn, nanoseconds), nanoseconds) as (task, _):
            matrix, left = task // blocks, task % blocks * width
            columns = minimum(n - left, width)
            terms = packed.at(matrix).view(f32 if scales else i64) + left
            panels = packed.at(matrix).skip(layout.terms_bytes(n) + left * layout.column_bytes(k))
            if layout.terms:
                self._clear(Matrix.dense(terms, 0), fn.index(1), round_up(columns, 64))
            if scales:
                with fn.loop(columns) as j:
                    terms[j] = scales.at(matrix, 0, left + j).load()
            block = Matrix.dense(fn.stack(layout.source, _BLOCK_ROWS * width), _BLOCK_ROW_BYTES)
            with fn.loop(0, k, _BLOCK_ROWS) as top:
                rows = minimum(k - top, _BLOCK_ROWS)
                padded_rows = round_up(rows, layout.step)
                with fn.when((rows < padded_rows) | (columns % layout.columns).ne(0)):
                    self._clear(block, padded_rows, round_up(columns, layout.columns))
                Copy(self.isa, size)(block, Matrix.within(b, matrix, top, left), rows, columns)
                with fn.loop(0, columns, layout.columns) as j:
                    panel = panels.skip(j * layout.column_bytes(k)).view(layout.stored) + top * layout.columns
                    self._fill(panel, Matrix.dense(block.at(0, j), _BLOCK_ROW_BYTES), padded_rows, terms + j)

    def _clear(self, matrix: Matrix, rows: Value, columns: Value) -> None:
        fn, lanes = rows.fn, self.layout.columns
        with fn.loop(rows) as i, fn.loop(0, columns, lanes) as j:
            matrix.at(i, j).store(fn.const(matrix.data.dtype, 0, lanes))

    def _fill(self, panel: Pointer, block: Matrix, rows: Value, terms: Pointer) -> None:
        fn, layout, lanes = rows.fn, self.layout, self.layout.columns
        sums = Var(fn.const(i32, 0, lanes))
        with fn.loop(0, rows, layout.interleave) as k:
            lines = [block.at(k + i).load(lanes) for i in range(layout.interleave)]
            values = interleave(lines).view(layout.stored)
            (panel + k * lanes).store(values + layout.offset if layout.offset else values)
            if layout.terms == "sums":
                sums.value += sum(line.to(i32) for line in lines)
        if layout.terms == "sums":
            terms.store(terms.load(lanes) + sums.value.to(i64))
