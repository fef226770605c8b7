"""The scratch memory through which a thread passes the arrays of a product.

    | held block | a patch for the sums, and for each array of the epilogue | buffer | transformed | widened | bands |

The buffer is the source's, or else the table of rows that are read in place. `transformed` takes rows that are being
scaled or rotated, and `widened` a few panels of stepped weights.
"""

from collections.abc import Mapping
from functools import reduce
from operator import or_

from tilewright.dtypes import DType, f32, i64
from tilewright.formats import NIBBLE_BLOCK
from tilewright.ir import Pointer, Value, minimum, round_up, select
from tilewright.isa import Isa
from tilewright.kernels.copy import Matrix
from tilewright.kernels.gemm.band import Band, BandLayout, spaced
from tilewright.kernels.gemm.lookahead import LINE_BYTES, STRIP
from tilewright.kernels.gemm.pack_rows import rows_at_once
from tilewright.kernels.gemm.recipe import Recipe
from tilewright.kernels.gemm.runs import BLOCK_ROWS, LINE_OF_ADDRESSES, Runs
from tilewright.kernels.gemm.sources import Source
from tilewright.kernels.gemm.strip import strip_columns
from tilewright.runtime import Arguments, Tensor

_TALL_PATCH_ROWS = 32  # a few cache lines of a transposed output
_PATCHES_START = 64
_WIDENED_BYTES = 256 << 10  # they stay in L2 beside the bands


def is_staged(x: Tensor) -> Value:
    """Whether an array of the epilogue must pass through a patch with dense rows. One that is broadcast must too."""
    return x.strides[2] != x.data.dtype.size


class Scratch:
    def __init__(self, isa: Isa, recipe: Recipe, source: Source, args: Arguments, arrays: Mapping[str, Tensor]) -> None:
        """`arrays` are the epilogue's."""
        height, k = recipe.band_rows, source.depth(args)
        self.layout = recipe.layout
        self.band = BandLayout(isa, recipe, k)
        self.stages_any = reduce(or_, map(is_staged, arrays.values()))
        is_narrow = args.n < recipe.tiling.columns  # there is then no whole tile, and a low patch is mostly overhead
        self.patch_rows = select(self.stages_any | is_narrow, round_up(_TALL_PATCH_ROWS, height), height)

        self._patches = ["sums", *arrays]
        self._patch_columns = strip_columns(recipe)
        self._patch_bytes = self.patch_rows * (self._patch_columns * i64.size)

        self._row_type = recipe.inputs.dtype
        self._buffer_start = _PATCHES_START + len(self._patches) * self._patch_bytes
        self._buffer_stride = spaced(k * self._row_type.size + LINE_BYTES)
        buffered_rows = source.buffered_rows(args, self._row_type, height)
        self.source_rows = select(buffered_rows > 0, buffered_rows, BLOCK_ROWS)  # that the source gives at a time

        buffer_bytes = minimum(buffered_rows, args.m) * self._buffer_stride
        if recipe.reads_in_place:
            self._runs = source.runs(args, recipe.layout.group_depth)
            buffer_bytes = self._runs[0] * LINE_OF_ADDRESSES

        self._transformed_start = self._buffer_start + buffer_bytes
        transformed_rows = rows_at_once(recipe) if recipe.inputs.is_transformed else 0
        self.fixed_bytes = self._transformed_start + transformed_rows * spaced(k * f32.size)

        self._widened_start = self.fixed_bytes
        if recipe.weights.stepped:
            wide = recipe.widened(isa).layout
            strips = _WIDENED_BYTES // (wide.panel_bytes(k) * (STRIP // wide.columns))
            # A band that is alone fetches one strip ahead.
            self.wide_columns = select(strips > 0, select(args.m > height, strips, 1) * STRIP, wide.columns)
            room = wide.nbytes(k + NIBBLE_BLOCK, minimum(self.wide_columns, args.n))
            self.fixed_bytes += select(args.m > recipe.unwidened_rows, room, 0)

    def nbytes(self, rows: Value) -> Value:
        """With the bands for that many rows."""
        return self.fixed_bytes + rows // self.band.rows * self.band.nbytes

    @staticmethod
    def held_block(base: Pointer) -> Pointer:
        """The number of the block that the bands hold, counted from 1."""
        return base.view(i64)

    def runs(self, base: Pointer) -> Runs:
        return Runs(base.skip(self._buffer_start), *self._runs)

    def patch(self, base: Pointer, name: str, dtype: DType) -> Matrix:
        start = base.skip(_PATCHES_START + self._patches.index(name) * self._patch_bytes)
        return Matrix.dense(start.view(dtype), self._patch_columns * dtype.size)

    def buffer(self, base: Pointer) -> Matrix:
        return Matrix.dense(base.skip(self._buffer_start).view(self._row_type), self._buffer_stride)

    def transformed(self, base: Pointer) -> Pointer:
        return base.skip(self._transformed_start).view(f32)

    def widened(self, base: Pointer) -> Pointer:
        return base.skip(self._widened_start)

    def band_of(self, base: Pointer, row: Value) -> Band:
        return Band(self.band, base.skip(self.nbytes(row)))
