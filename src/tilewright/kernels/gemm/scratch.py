"""The scratch memory through which a thread passes the arrays of a product.

    | held block | a patch for the sums, and for each array of the epilogue | gathered | transformed | panels |

`gathered` takes rows of A that are not dense, and `transformed` those that are being scaled or rotated.
"""

from collections.abc import Mapping
from functools import reduce
from operator import or_

from tilewright.dtypes import DType, f32, i64
from tilewright.ir import Pointer, Value, minimum, round_up, select
from tilewright.isa import Isa
from tilewright.kernels.copy import Matrix
from tilewright.kernels.gemm.pack_rows import transformed_row_bytes
from tilewright.kernels.gemm.panel import Panel, PanelLayout
from tilewright.kernels.gemm.recipe import Recipe
from tilewright.kernels.gemm.strip import strip_columns
from tilewright.runtime import Tensor

_GATHERED_ROWS, _TALL_BAND_ROWS = 64, 32  # a few cache lines of a transposed input, and of an output
_LONGEST_GATHERED_ROW = 1 << 16  # in bytes; longer ones are gathered a panel at a time, to bound the scratch
_PATCHES_START = 64


def is_staged(x: Tensor) -> Value:
    """Whether an array of the epilogue must pass through a patch with dense rows. One that is broadcast must too."""
    return x.strides[2] != x.data.dtype.size


class Scratch:
    def __init__(self, isa: Isa, recipe: Recipe, a: Tensor, arrays: Mapping[str, Tensor]) -> None:
        """`arrays` are the epilogue's."""
        _, m, k = a.shape
        height = recipe.tiling.rows
        self.panel = PanelLayout(isa, recipe, k)
        self.stages_any = reduce(or_, map(is_staged, arrays.values()))
        self.band_rows = select(self.stages_any, round_up(_TALL_BAND_ROWS, height), height)

        self._patches = ["sums", *arrays]
        self._patch_columns = strip_columns(recipe)
        self._patch_bytes = self.band_rows * (self._patch_columns * i64.size)

        self._a_type = a.data.dtype
        self._gathered_start = _PATCHES_START + len(self._patches) * self._patch_bytes
        self._gathered_stride = round_up(k * self._a_type.size, 64) | 64
        gathers_several = ~a.has_dense_rows & (self._gathered_stride < _LONGEST_GATHERED_ROW)
        self.gathered_rows = select(gathers_several, round_up(_GATHERED_ROWS, height), height)
        gathered_bytes = select(a.has_dense_rows, 0, minimum(self.gathered_rows, m) * self._gathered_stride)

        self._transformed_start = self._gathered_start + gathered_bytes
        transformed_rows = height if recipe.inputs.is_transformed else 0
        self.fixed_bytes = self._transformed_start + transformed_rows * transformed_row_bytes(k)

    def nbytes(self, rows: Value) -> Value:
        """With the panels for that many rows."""
        return self.fixed_bytes + rows // self.panel.tiling.rows * self.panel.nbytes

    @staticmethod
    def held_block(base: Pointer) -> Pointer:
        """The number of the block that the panels hold, counted from 1."""
        return base.view(i64)

    def patch(self, base: Pointer, name: str, dtype: DType) -> Matrix:
        start = base.skip(_PATCHES_START + self._patches.index(name) * self._patch_bytes)
        return Matrix.dense(start.view(dtype), self._patch_columns * dtype.size)

    def gathered(self, base: Pointer) -> Matrix:
        return Matrix.dense(base.skip(self._gathered_start).view(self._a_type), self._gathered_stride)

    def transformed(self, base: Pointer) -> Pointer:
        return base.skip(self._transformed_start).view(f32)

    def panel_of(self, base: Pointer, row: Value) -> Panel:
        return Panel(self.panel, base.skip(self.nbytes(row)))
