"""The whole product in one native call:

    for each task (a block of rows, a slice of the weights), on some thread:
        pack the block into panels, unless this thread has just done so
        for each band of the block:            one panel, or several if c or out is transposed
            for each strip of the slice:
                sums = band @ strip            tile.py
                out = epilogue(sums)           epilogue.py

Each result is summed over all of K by one thread, so its bits depend on neither the blocking nor the threads.
"""

from dataclasses import dataclass, field, replace

from tilewright.dtypes import DType, f32, i8, i64, u8
from tilewright.ir import Function, Pointer, Value, minimum, round_up, select
from tilewright.isa import host
from tilewright.kernels.copy import Copy, Matrix
from tilewright.kernels.gemm import blocking
from tilewright.kernels.gemm.epilogue import Epilogue
from tilewright.kernels.gemm.pack_rows import PackRows
from tilewright.kernels.gemm.panel import Panel
from tilewright.kernels.gemm.recipe import Recipe
from tilewright.kernels.gemm.tile import Tile, strip_columns
from tilewright.runtime import RUN, Arguments, Kernel, Subroutine, Tensor, parallel, scratch

_GATHER_ROWS, _TALL_BAND_ROWS = 64, 32  # a few cache lines of a transposed input, and of an output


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

    @property
    def callees(self) -> tuple[Subroutine, ...]:
        strided = (self.recipe.a, self.epilogue.out, self.epilogue.c)
        return (RUN, self.pack_rows, self.tile, *(Copy(self.isa, dtype.size) for dtype in strided if dtype))

    def emit(self, fn: Function, args: Arguments) -> None:
        job = _Job(self, fn, args)
        cut, height = job.blocking, self.recipe.tiling.rows
        thread_bytes = job.other_bytes + cut.block_rows // height * job.panel.nbytes
        with scratch(fn, cut.threads * thread_bytes) as memory:
            with fn.loop(cut.threads) as thread:
                memory.skip(thread * thread_bytes).view(i64)[0] = -1  # the block that its panels hold
            tasks = job.batch * cut.blocks * cut.slices
            with parallel(fn, tasks, cut.threads, cut.nanoseconds, job.team) as (task, thread):
                mine = memory.skip(thread * thread_bytes)
                block, part = divmod(task, cut.slices)
                matrix, top = block // cut.blocks, block % cut.blocks * cut.block_rows
                rows, left = minimum(job.m - top, cut.block_rows), part * cut.slice_columns
                with fn.when(mine.view(i64)[0].ne(block)):
                    mine.view(i64)[0] = block
                    job.pack(mine, matrix, top, rows)
                job.multiply(mine, matrix, top, rows, left, minimum(left + cut.slice_columns, job.n))


class _Job:
    """The run-time values of one call. A thread's scratch is: a tag, three patches, gathered rows, panels."""

    def __init__(self, kernel: Gemm, fn: Function, args: Arguments) -> None:
        self.kernel, self.fn = kernel, fn
        recipe, epilogue = kernel.recipe, kernel.epilogue
        self.height, self.strip = recipe.tiling.rows, strip_columns(recipe.tiling)
        self.b, self.team = args.tensor("b", u8), args.integer("team")
        self.numbers = {name: args.float32(name) for name in epilogue.numbers}
        by_row = {"a": recipe.a, "out": epilogue.out, "c": epilogue.c}
        by_row["a_scales"] = f32 if recipe.inputs and recipe.a is i8 else None
        self.tensors = _stack_rows({name: args.tensor(name, t) for name, t in by_row.items() if t}, self.b)
        a, out, c = self.tensors["a"], self.tensors["out"], self.tensors.get("c")
        (self.batch, self.m, self.n), self.k = out.shape, a.shape[2]

        self.panel = Panel(kernel.isa, recipe.tiling, recipe.summation, self.k)
        self.direct_c = c.strides[2].eq(c.data.dtype.size) if c else out.has_dense_rows
        self.band_rows = select(
            out.has_dense_rows & self.direct_c, self.height, round_up(_TALL_BAND_ROWS, self.height)
        )
        self.patch_bytes = self.band_rows * (8 * self.strip)
        self.gather_stride = round_up(self.k * recipe.a.size, 64) | 64
        # Rows so long that so many would strain the scratch are gathered a panel at a time.
        several = ~a.has_dense_rows & (self.gather_stride < 1 << 16)
        self.gather_rows = select(several, round_up(_GATHER_ROWS, self.height), self.height)
        gather_bytes = select(a.has_dense_rows, 0, minimum(self.gather_rows, self.m) * self.gather_stride)
        self.other_bytes = 64 + 3 * self.patch_bytes + gather_bytes
        shape = (self.batch, self.m, self.n, self.k)
        self.blocking = blocking.plan(
            recipe, shape, self.team, self.panel.nbytes, self.other_bytes, kernel.cache_bytes
        )

    def _patch(self, mine: Pointer, index: int, dtype: DType) -> Matrix:
        return Matrix.dense(mine.skip(64 + index * self.patch_bytes).view(dtype), self.strip * dtype.size)

    def _panel(self, mine: Pointer, row: Value) -> Pointer:
        return mine.skip(self.other_bytes + row // self.height * self.panel.nbytes)

    def _copy(self, target: Matrix, source: Matrix, shape: tuple[Value, Value]) -> None:
        Copy(self.kernel.isa, target.data.dtype.size)(target, source, *shape)

    def pack(self, mine: Pointer, matrix: Value, top: Value, rows: Value) -> None:
        fn, a, scales = self.fn, self.tensors["a"], self.tensors.get("a_scales")
        gathered = Matrix.dense(self._patch(mine, 3, a.data.dtype).data, self.gather_stride)
        with fn.loop(0, rows, self.gather_rows) as first:
            count, source = minimum(rows - first, self.gather_rows), Matrix.within(a, matrix, top + first)
            with fn.when(~a.has_dense_rows):
                self._copy(gathered, source, (count, self.k))
            source = _either(a.has_dense_rows, source, gathered)
            with fn.loop(0, count, self.height) as row:
                panel, height = self._panel(mine, first + row), minimum(count - row, self.height)
                self.kernel.pack_rows.call(fn, panel, source.at(row), source.row_stride, height, self.k)
                if scales:
                    with fn.loop(height) as i:
                        self.panel.whole(panel).scales[i] = scales.at(matrix, top + first + row + i).load()

    def multiply(
        self, mine: Pointer, matrix: Value, top: Value, rows: Value, left: Value, right: Value
    ) -> None:
        fn, recipe = self.fn, self.kernel.recipe
        layout, terms = recipe.layout, self.b.at(matrix)
        sums = self._patch(mine, 0, recipe.summation.result(recipe.tiling.dot.acc))
        with fn.loop(0, rows, self.band_rows) as band, fn.loop(left, right, self.strip) as column:
            shape = minimum(rows - band, self.band_rows), minimum(right - column, self.strip)
            weights = terms.skip(layout.terms_bytes(self.n) + column * layout.column_bytes(self.k))
            self._prefetch((matrix, top + band, column), shape[0])
            with fn.loop(0, shape[0], self.height) as row:
                panel, height = self._panel(mine, band + row), minimum(shape[0] - row, self.height)
                self.kernel.tile.call(fn, sums.at(row), panel, weights, height, shape[1], self.k)
            column_terms = terms.view(f32 if recipe.inputs else i64) + column
            self._finish(mine, sums, column_terms, (matrix, top + band, column), shape)

    def _prefetch(self, corner: tuple[Value, ...], rows: Value) -> None:
        """The lines of `out` and of a full `c` arrive while the tiles multiply."""
        for tensor in filter(None, map(self.tensors.get, ("out", "c"))):
            size = tensor.data.dtype.size
            with self.fn.when(tensor.strides[2].eq(size) & tensor.strides[1].ne(0)), self.fn.loop(rows) as i:
                for line in range(0, self.strip * size + 1, 64):
                    Matrix.within(tensor, *corner).at(i).skip(line).prefetch()

    def _finish(
        self,
        mine: Pointer,
        sums: Matrix,
        terms: Pointer,
        corner: tuple[Value, ...],
        shape: tuple[Value, Value],
    ) -> None:
        """Run the epilogue. A `c` or `out` without dense rows passes through a patch that has them."""
        fn, epilogue, out, c = self.fn, self.kernel.epilogue, self.tensors["out"], None
        if epilogue.c:
            c, staged_c = Matrix.within(self.tensors["c"], *corner), self._patch(mine, 1, epilogue.c)
            with fn.when(~self.direct_c):
                self._copy(staged_c, c, shape)
            c = _either(self.direct_c, c, staged_c)
        target, staged = Matrix.within(out, *corner), self._patch(mine, 2, epilogue.out)
        epilogue.emit(
            self.kernel.recipe,
            self.numbers,
            sums,
            terms,
            c,
            _either(out.has_dense_rows, target, staged),
            shape,
        )
        with fn.when(~out.has_dense_rows):
            self._copy(target, staged, shape)


def _either(condition: Value, first: Matrix, second: Matrix) -> Matrix:
    """One of two matrices, of which the chosen one has dense rows."""
    data = Pointer.at(select(condition, first.data.address, second.data.address), first.data.dtype)
    return Matrix.dense(data, select(condition, first.row_stride, second.row_stride))


def _stack_rows(tensors: dict[str, Tensor], b: Tensor) -> dict[str, Tensor]:
    """See a batch that shares its weights as one tall matrix, where the strides allow."""
    batch, m, _ = tensors["out"].shape
    stackable = b.strides[0].eq(0)
    for tensor in tensors.values():
        stackable &= m.eq(1) | tensor.strides[0].eq(m * tensor.strides[1])

    def stacked(tensor: Tensor) -> Tensor:
        row_stride = select(stackable & m.eq(1), tensor.strides[0], tensor.strides[1])
        shape = (select(stackable, 1, batch), select(stackable, batch * m, m), tensor.shape[2])
        return replace(tensor, shape=shape, strides=(tensor.strides[0], row_stride, tensor.strides[2]))

    return {name: stacked(tensor) for name, tensor in tensors.items()}
