"""The product of a few rows with a page's keys or values."""

from dataclasses import dataclass
from functools import cache

from tilewright.dtypes import DType, f16, f32, i64
from tilewright.ir import Function, Ptr, Value, Var, fma, minimum
from tilewright.kernels.attention.pages import LANES, fetch_ahead
from tilewright.kernels.attention.positional import Subroutine

_WIDEST = 4  # vectors in a tile


@dataclass(frozen=True)
class Multiply(Subroutine):
    """`c[i, j] = sum(a[i, k] * b[k, j] for k in range(length))`, where `j` counts vectors.

    The sums are fused, in order and from zero, and `a` is float32.
    Row `i` is `i * a_stride` bytes after `a`, and `b[k, j]` is at `b + k * b_step + j * b_stride`.
    Each element has a sum of its own, so the shape of a tile changes no bit.
    For a cache's float16, which streams from memory, it meanwhile fetches as much from `ahead` as it reads of `b`.
    """

    dtype: DType  # of b

    parameters = (Ptr(f32), i64, Ptr(), i64, Ptr(), i64, i64, i64, i64, i64, Ptr())

    def emit(self, fn: Function) -> None:
        *_, rows, vectors, _, _ = fn.args
        tiling = self.isa.floats
        accumulators = tiling.rows * tiling.columns // LANES
        tallest = min(tiling.rows, accumulators)
        with fn.loop(0, rows, tallest) as row:
            for height in range(1, tallest + 1):
                widest = min(accumulators // height, _WIDEST)
                with fn.when(minimum(rows - row, tallest).eq(height)), fn.loop(0, vectors, widest) as column:
                    for width in range(1, widest + 1):
                        with fn.when(minimum(vectors - column, widest).eq(width)):
                            self._any_tile(fn, row, column, height, width, is_tallest=height == tallest)

    def _any_tile(self, fn: Function, row: Value, column: Value, height: int, width: int, *, is_tallest: bool) -> None:
        """The first rows do the fetching. Asking again would cost a prompt's later rows a tenth, on a shared core."""
        if self.dtype is not f16 or not is_tallest:
            self._tile(fn, row, column, height, width, fetches=self.dtype is f16)
            return
        with fn.branch(row.eq(0)) as (first, later):
            with first:
                self._tile(fn, row, column, height, width, fetches=True)
            with later:
                self._tile(fn, row, column, height, width, fetches=False)

    def _tile(self, fn: Function, row: Value, column: Value, height: int, width: int, *, fetches: bool) -> None:
        c, c_stride, a, a_stride, b, b_step, b_stride, _, _, length, ahead = fn.args
        lanes = self.isa.lanes(f32)
        a_rows = [a.skip((row + i) * a_stride).view(f32) for i in range(height)]
        b_vectors = [b.view(self.dtype) + (column + j) * b_stride for j in range(width)]
        b_columns = [vector + lane for vector in b_vectors for lane in range(0, LANES, lanes)]
        sums = {(i, j): Var(fn.const(f32, 0, lanes)) for i in range(height) for j in range(len(b_columns))}
        # The operand with fewer registers stays in them, and the other passes through one.
        order = list(sums) if height > len(b_columns) else sorted(sums, key=lambda place: place[::-1])
        with fn.loop(length) as k:
            if fetches:
                fetch_ahead(self.isa, ahead, (column * length + k * width) * LANES * f16.size, width * LANES * f16.size)
            factor = cache(lambda i: (a_rows[i] + k).load().repeat(lanes))
            vector = cache(lambda j: (b_columns[j] + k * b_step).load(lanes).to(f32))
            for i, j in order:
                sums[i, j].value = self.isa.architecture.opaque(fma(factor(i), vector(j), sums[i, j].value))
        for (i, j), total in sums.items():
            (c + (row + i) * c_stride + column * LANES + j * lanes).store(total.value)
