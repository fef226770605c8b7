"""The arrays of one product, and the scratch memory through which each thread passes them."""

from dataclasses import dataclass, replace

from tilewright.dtypes import DType, f32, i8, i64, u8
from tilewright.ir import Pointer, Value, minimum, round_up, select
from tilewright.kernels.copy import Matrix
from tilewright.kernels.gemm.epilogue import Epilogue
from tilewright.kernels.gemm.panel import Panel
from tilewright.kernels.gemm.recipe import Recipe
from tilewright.kernels.gemm.tile import strip_columns
from tilewright.runtime.legacy import Arguments, Tensor

_GATHERED_ROWS, _TALL_BAND_ROWS = 64, 32  # a few cache lines of a transposed input, and of an output
_LONGEST_GATHERED_ROW = 1 << 16  # in bytes; longer ones are gathered a panel at a time, to bound the scratch


@dataclass(frozen=True)
class Operands:
    a: Tensor
    b: Tensor
    out: Tensor
    c: Tensor | None
    a_scales: Tensor | None

    @classmethod
    def read(cls, args: Arguments, recipe: Recipe, epilogue: Epilogue) -> "Operands":
        """A batch that shares its weights is seen as one tall matrix, where the strides allow."""
        a, b, out = args.tensor("a", recipe.a), args.tensor("b", u8), args.tensor("out", epilogue.out)
        c = args.tensor("c", epilogue.c) if epilogue.c else None
        a_scales = args.tensor("a_scales", f32) if recipe.inputs and recipe.a is i8 else None
        batch, m, _ = out.shape
        stacks = b.strides[0].eq(0)
        for x in filter(None, (a, out, c, a_scales)):
            stacks &= m.eq(1) | x.strides[0].eq(m * x.strides[1])

        def stacked(x: Tensor) -> Tensor:
            shape = (select(stacks, 1, batch), select(stacks, batch * m, m), x.shape[2])
            row_stride = select(stacks & m.eq(1), x.strides[0], x.strides[1])
            return replace(x, shape=shape, strides=(x.strides[0], row_stride, x.strides[2]))

        return cls(stacked(a), b, stacked(out), c and stacked(c), a_scales and stacked(a_scales))

    @property
    def shape(self) -> tuple[Value, ...]:
        """(batch, M, N, K)"""
        return (*self.out.shape, self.a.shape[2])

    @property
    def is_staged(self) -> Value:
        return is_staged(self.out) | is_staged(self.c or self.out)


def is_staged(x: Tensor) -> Value:
    """Whether `c` or `out` must pass through a patch with dense rows. A broadcast along its rows must too."""
    return x.strides[2].ne(x.data.dtype.size)


class Workspace:
    """The layout of a thread's scratch:  | tag | patches for sums, c and out | gathered rows of A | panels |"""

    def __init__(self, recipe: Recipe, operands: Operands) -> None:
        a, height = operands.a, recipe.tiling.rows
        _, m, _, k = operands.shape
        self.panel = Panel(recipe.isa, recipe.tiling, recipe.summation, k)
        self.band_rows = select(operands.is_staged, round_up(_TALL_BAND_ROWS, height), height)
        self._strip, self._a_type = strip_columns(recipe.tiling), recipe.a
        self._patch_bytes = self.band_rows * (self._strip * i64.size)
        self._gathered_stride = round_up(k * recipe.a.size, 64) | 64
        several = ~a.has_dense_rows & (self._gathered_stride < _LONGEST_GATHERED_ROW)
        self.gathered_rows = select(several, round_up(_GATHERED_ROWS, height), height)
        gathered_bytes = select(a.has_dense_rows, 0, minimum(self.gathered_rows, m) * self._gathered_stride)
        self.fixed_bytes = 64 + 3 * self._patch_bytes + gathered_bytes

    def nbytes(self, rows: Value) -> Value:
        """With the panels for that many rows."""
        return self.fixed_bytes + rows // self.panel.tiling.rows * self.panel.nbytes

    def tag(self, base: Pointer) -> Pointer:
        """The number of the block that the panels hold."""
        return base.view(i64)

    def patch(self, base: Pointer, index: int, dtype: DType) -> Matrix:
        return Matrix.dense(base.skip(64 + index * self._patch_bytes).view(dtype), self._strip * dtype.size)

    def gathered(self, base: Pointer) -> Matrix:
        return Matrix.dense(self.patch(base, 3, self._a_type).data, self._gathered_stride)

    def panel_of(self, base: Pointer, row: Value) -> Pointer:
        return base.skip(self.nbytes(row))
