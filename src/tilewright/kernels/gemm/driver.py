"""The whole product in one native call:

    for each task (a block of rows, a slice of the weights), on some thread:
        pack the block into panels, unless this thread has just done so
        for each band of the block:            one panel, or several if c or out is transposed
            for each strip of the slice:
                sums = band @ strip            tile.py
                out = epilogue(sums)           epilogue.py

A whole tile is emitted in line, and its sums never leave the registers. Edges, strides and heavy activations call the
shared `Tile`, which has every shape, and pass through a patch in L1.

Each result is summed over all of K by one thread, so its bits depend on neither the blocking nor the threads.
"""

from dataclasses import dataclass, field

from tilewright.dtypes import f32, i64
from tilewright.ir import Function, Pointer, Value, minimum, select
from tilewright.ir.values import Size
from tilewright.isa import host
from tilewright.kernels.copy import Copy, Matrix
from tilewright.kernels.gemm import blocking
from tilewright.kernels.gemm.epilogue import Epilogue
from tilewright.kernels.gemm.operands import Operands, Workspace, is_staged
from tilewright.kernels.gemm.pack_rows import PackRows
from tilewright.kernels.gemm.recipe import Recipe
from tilewright.kernels.gemm.tile import USUAL_STRIP, Tile, strip_columns
from tilewright.kernels.staging import either, fetch
from tilewright.runtime.legacy import Arguments, Kernel, Tensor, parallel, scratch

_PREFETCHING_K = 128  # with less, stores come so often that the CPU's own prefetcher follows them


@dataclass(frozen=True)
class Gemm(Kernel):
    """`out = epilogue(a @ b)` for a batch. `b` is packed, `a_scales` go with int8 codes, and strides are free.

    `out` overlaps no input, unless it is `c` exactly. For `team`, see `parallel`.
    """

    recipe: Recipe
    epilogue: Epilogue
    cache_bytes: int = field(default_factory=host.level2_bytes)
    parameters = ("a", "b", "out", "c", "a_scales", "alpha", "beta", "low", "high", "team")

    @property
    def pack_rows(self) -> PackRows:
        recipe = self.recipe
        return PackRows(self.isa, recipe.tiling, recipe.summation, recipe.a, recipe.layout.offset)

    @property
    def tile(self) -> Tile:
        recipe, layout = self.recipe, self.recipe.layout
        return Tile(self.isa, recipe.tiling, recipe.summation, layout.stored, layout.interleave)

    def emit(self, fn: Function, args: Arguments) -> None:
        operands, team = Operands.read(args, self.recipe, self.epilogue), args.integer("team")
        numbers = {name: args.float32(name) for name in self.epilogue.numbers}
        (batch, m, n, _), space = operands.shape, Workspace(self.recipe, operands)
        cut = blocking.plan(self.recipe, operands.shape, space, team, self.cache_bytes)
        thread_bytes = space.nbytes(cut.block_rows)
        with scratch(fn, cut.threads * thread_bytes) as memory:
            with fn.loop(cut.threads) as thread:
                space.tag(memory.skip(thread * thread_bytes))[0] = -1
            with parallel(fn, batch * cut.blocks * cut.slices, cut.threads, cut.nanoseconds, team) as (task, thread):
                mine, (number, part) = memory.skip(thread * thread_bytes), divmod(task, cut.slices)
                matrix, top = number // cut.blocks, number % cut.blocks * cut.block_rows
                block = _Block(self, operands, numbers, space, mine, matrix, top, minimum(m - top, cut.block_rows))
                with fn.when(space.tag(mine)[0].ne(number)):
                    space.tag(mine)[0] = number
                    block.pack(fn)
                block.multiply(fn, part * cut.slice_columns, minimum((part + 1) * cut.slice_columns, n))


@dataclass(frozen=True)
class _Block:
    """The `rows` rows from `top` on, of one `matrix` of the batch, on the thread whose scratch is `mine`."""

    kernel: Gemm
    operands: Operands
    numbers: dict[str, Value]
    space: Workspace
    mine: Pointer
    matrix: Value
    top: Value
    rows: Value

    def pack(self, fn: Function) -> None:
        a, scales, space = self.operands.a, self.operands.a_scales, self.space
        k, height, copy = a.shape[2], self.kernel.recipe.tiling.rows, Copy(self.kernel.isa, a.data.dtype.size)
        with fn.loop(0, self.rows, space.gathered_rows) as first:
            count = minimum(self.rows - first, space.gathered_rows)
            place = Matrix.within(a, self.matrix, self.top + first)
            source = fetch(copy, ~a.has_dense_rows, space.gathered(self.mine), place, count, k)
            with fn.loop(0, count, height) as row:
                panel, rows = space.panel_of(self.mine, first + row), minimum(count - row, height)
                self.kernel.pack_rows.call(fn, panel, source.at(row), source.row_stride, rows, k)
                if scales:
                    with fn.loop(rows) as i:
                        space.panel.whole(panel).scales[i] = scales.at(self.matrix, self.top + first + row + i).load()

    def multiply(self, fn: Function, left: Value, right: Value) -> None:
        tiling, band_rows = self.kernel.recipe.tiling, self.space.band_rows
        strip = select(self.rows < tiling.rows, strip_columns(tiling), USUAL_STRIP)
        with fn.loop(0, self.rows, band_rows) as band:
            rows, edge = minimum(self.rows - band, band_rows), left
            if self.kernel.epilogue.is_light:
                edge = select(rows.eq(tiling.rows) & ~self.operands.is_staged, right - right % tiling.columns, left)
                with fn.loop(left, edge, tiling.columns) as column:
                    self._whole_tile(fn, band, column)
            with fn.loop(edge, right, strip) as column:
                self._patch(fn, band, column, rows, minimum(right - column, strip))

    def _whole_tile(self, fn: Function, band: Value, column: Value) -> None:
        """From the registers straight to `out`."""
        tiling, operands, corner = self.kernel.recipe.tiling, self.operands, (self.matrix, self.top + band, column)
        out, c = _rows_at(operands.out, corner), _rows_at(operands.c, corner) if operands.c else None
        panel, (terms, weights) = self.space.panel_of(self.mine, band), self._weights(column)
        self._prefetch(fn, corner, tiling.rows, tiling.columns)
        for i, j, sums in self.kernel.tile.sums(tiling.rows, tiling.columns, panel, weights, operands.shape[3]):
            self._store(sums, terms, c, out, i, j)

    def _patch(self, fn: Function, band: Value, column: Value, rows: Value, columns: Value) -> None:
        """Through buffers in L1, which take care of ragged edges and of strides."""
        recipe, space, out, c = self.kernel.recipe, self.space, self.operands.out, self.operands.c
        corner, (terms, weights) = (self.matrix, self.top + band, column), self._weights(column)
        sums, height = space.patch(self.mine, 0, recipe.summation.result(recipe.tiling.dot.acc)), recipe.tiling.rows
        self._prefetch(fn, corner, rows, USUAL_STRIP)
        with fn.loop(0, rows, height) as row:
            panel, k = space.panel_of(self.mine, band + row), self.operands.shape[3]
            self.kernel.tile.call(fn, sums.at(row), panel, weights, minimum(rows - row, height), columns, k)

        isa, addend, lanes = recipe.isa, None, 2 * recipe.isa.lanes(f32)
        if c:
            patch = space.patch(self.mine, 1, c.data.dtype)
            addend = fetch(Copy(isa, c.data.dtype.size), is_staged(c), patch, Matrix.within(c, *corner), rows, columns)
        place, patch = Matrix.within(out, *corner), space.patch(self.mine, 2, out.data.dtype)
        target = either(is_staged(out), patch, place)
        for j, count in fn.sweep(columns, lanes):
            with fn.loop(rows) as i:
                self._store(sums.at(i, j).load(lanes), terms, addend, target, i, j, count)
        with fn.when(is_staged(out)):
            Copy(isa, out.data.dtype.size)(place, patch, rows, columns)

    def _weights(self, column: Value) -> tuple[Pointer, Pointer]:
        """The terms and the panels, from this column on."""
        recipe, (_, _, n, k), packed = self.kernel.recipe, self.operands.shape, self.operands.b.at(self.matrix)
        panels = packed.skip(recipe.layout.terms_bytes(n) + column * recipe.layout.column_bytes(k))
        return packed.view(f32 if recipe.inputs else i64) + column, panels

    def _store(
        self, sums: Value, terms: Pointer, c: Matrix | None, out: Matrix, i: Size, j: Size, count: Value | None = None
    ) -> None:
        addend = c.at(i, j).load(sums.lanes, count) if c else None
        out.at(i, j).store(self.kernel.epilogue.emit(self.kernel.recipe, self.numbers, sums, terms + j, addend), count)

    def _prefetch(self, fn: Function, corner: tuple[Value, ...], rows: Value | int, columns: int) -> None:
        """The lines of `out` and of a full `c` arrive while the tiles multiply."""
        pays = self.operands.shape[3] >= _PREFETCHING_K
        for x in filter(None, (self.operands.out, self.operands.c)):
            with fn.when(pays & ~is_staged(x) & x.strides[1].ne(0)), fn.loop(rows) as i:
                for line in range(63, columns * x.data.dtype.size + 63, 64):  # a line across the left edge is here
                    _rows_at(x, corner).at(i).skip(line).prefetch()


def _rows_at(x: Tensor, corner: tuple[Value, ...]) -> Matrix:
    return Matrix.dense(x.at(*corner), x.strides[1])
