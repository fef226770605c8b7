"""The loop nest of a product. A task is a block of rows of A times a slice of the weights:

                             slice
                        +--+--+--+--+- -
                        |  |  |  |  |          B, packed: a slice stays in L2, and the next is fetched: lookahead.py
                        +--+--+--+--+- -
           +--------+   +--+--+--+--+
    block  | band   |   |##|##|->|  |          pack the block into panels, unless this thread has just done so
           +--------+   +--+--+--+--+          for each band of the block:   one panel, or more if `out` is transposed
           | band   |   |  |  |  |  |              for each strip of the slice:
           +--------+   +--+--+--+--+                  sums = band @ strip           tile.py
               A             out                       out = epilogue(sums)          epilogue.py

A full tile, and one of a single row, is emitted in line, and its sums never leave the registers. Edges, strides and
heavy activations call the shared `Strip`, which has every shape, and pass through a patch in L1.

Each result is summed over all of K by one thread, so its bits depend on neither the blocking nor the threads.
"""

from dataclasses import dataclass

from tilewright.dtypes import f32, u8
from tilewright.ir import Function, Pointer, Value, Var, minimum, select
from tilewright.kernels.activations import CURVE_VECTORS
from tilewright.kernels.copy import Copy, Matrix
from tilewright.kernels.gemm import blocking
from tilewright.kernels.gemm.epilogue import Epilogue
from tilewright.kernels.gemm.lookahead import LINE_BYTES, STRIP, Lookahead, Shares, prefetcher_for
from tilewright.kernels.gemm.pack_rows import PackRows
from tilewright.kernels.gemm.recipe import Recipe
from tilewright.kernels.gemm.scratch import Scratch, is_staged
from tilewright.kernels.gemm.strip import Strip, strip_columns, widest_tile
from tilewright.kernels.gemm.tile import Tile
from tilewright.kernels.gemm.weights import Weights
from tilewright.kernels.staging import either, fetch
from tilewright.runtime import Arguments, In, Job, Kernel, Machine, Signature, Tensor

_PREFETCHING_K = 128  # with less, stores come so often that the CPU's own prefetcher follows them


@dataclass(frozen=True)
class Gemm(Kernel):
    """`out = epilogue(a @ b)` for a batch. `b` is packed, and all other strides are free."""

    recipe: Recipe
    epilogue: Epilogue

    @property
    def signature(self) -> Signature:
        inputs = self.recipe.inputs
        return (
            In("a", inputs.dtype, "... m k"),
            In("a_scales", f32, "... m blocks") if inputs.has_codes else None,
            In("input_scales", f32, "k", dense=True) if inputs.input_scales else None,
            In("b", u8, "... size", dense=True),
            *self.epilogue.signature,
        )

    @property
    def pack_rows(self) -> PackRows:
        return PackRows(self.isa, self.recipe)

    @property
    def strip(self) -> Strip:
        return Strip(self.isa, self.recipe.once_packed)

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        return blocking.plan(self.recipe, args, self._scratch(args), machine)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        cut = blocking.Blocking(**job.values)
        number, slice_number = divmod(index, cut.slices)
        matrix, block_number = divmod(number, cut.blocks)
        top = block_number * cut.block_rows
        rows = minimum(args.m - top, cut.block_rows)
        block = _Block(self, fn, args, self._scratch(args), scratch, matrix, top, rows)

        held = Scratch.held_block(scratch)
        with fn.when(held[0] != number + 1):
            held[0] = number + 1
            block.pack()

        left = slice_number * cut.slice_columns
        right = minimum(left + cut.slice_columns, args.n)
        shares = Shares(block.weights(left), cut.slice_columns, cut.fetched_columns - left, rows, self.recipe.tiling)
        _Product(block, left, right, shares).multiply()

    def _scratch(self, args: Arguments) -> Scratch:
        return Scratch(self.isa, self.recipe, args.a, self.epilogue.arrays(args))


@dataclass(frozen=True)
class _Block:
    """The `rows` rows from `top` on, of one `matrix` of the batch, on the thread whose scratch starts at `mine`."""

    kernel: Gemm
    fn: Function
    args: Arguments
    scratch: Scratch
    mine: Pointer
    matrix: Value
    top: Value
    rows: Value

    def pack(self) -> None:
        fn, scratch, a = self.fn, self.scratch, self.args.a
        height = self.kernel.recipe.tiling.rows
        copy = Copy(self.kernel.isa, a.data.dtype.size)
        with fn.loop(0, self.rows, scratch.gathered_rows) as first:
            count = minimum(self.rows - first, scratch.gathered_rows)
            place = Matrix.within(a, self.matrix, self.top + first)
            source = fetch(copy, ~a.has_dense_rows, scratch.gathered(self.mine), place, count, self.args.k)
            with fn.loop(0, count, height) as row:
                self._pack_panel(first + row, source.at(row), source.row_stride, minimum(count - row, height))

    def _pack_panel(self, first: Value, source: Pointer, stride: Value | int, rows: Value) -> None:
        fn, args, inputs = self.fn, self.args, self.kernel.recipe.inputs
        panel = self.scratch.panel_of(self.mine, first)
        if inputs.has_codes:
            with panel.blocks() as k_block, fn.loop(rows) as i:
                k_block.scales[i] = args.a_scales.at(self.matrix, self.top + first + i, k_block.index).load()
        room = self.scratch.transformed(self.mine)
        input_scales = args.input_scales.data if inputs.input_scales else room  # which is then not read
        self.kernel.pack_rows.call(
            fn,
            base=panel.base,
            source=Matrix.dense(source, stride),
            rows=rows,
            k=args.k,
            input_scales=input_scales,
            room=room,
        )

    def weights(self, column: Value) -> Weights:
        return Weights.of(self.kernel.recipe.layout, self.args.b.at(self.matrix), self.args.k).from_panel(column)


class _Product:
    """A packed block times the slice of weights from `left` to `right`."""

    def __init__(self, block: _Block, left: Value, right: Value, shares: Shares) -> None:
        self.block = block
        self.left = left
        self.right = right
        self.shares = shares
        self.fn = block.fn
        self.args = block.args
        self.scratch = block.scratch
        self.isa = block.kernel.isa
        self.recipe = block.kernel.recipe
        self.epilogue = block.kernel.epilogue
        self.arrays = self.epilogue.arrays(block.args)

    def multiply(self) -> None:
        fn, block, tiling = self.fn, self.block, self.recipe.tiling
        strip = select(block.rows <= tiling.dot.rows, strip_columns(self.recipe), STRIP)
        with fn.loop(0, block.rows, self.scratch.band_rows) as band:
            rows = minimum(block.rows - band, self.scratch.band_rows)
            done = Var(self.left)
            for height in self._fused_heights():
                with fn.when((rows == height) & ~self.scratch.stages_any):
                    done.value = self._whole_tiles(band, height)
            with fn.loop(done.value, self.right, strip) as column:
                self._patch(band, column, rows, minimum(self.right - column, strip))

    def _fused_heights(self) -> list[int]:
        """The tiles that are emitted in line: the full one, and that of one row, where a decoder lives."""
        tiling = self.recipe.tiling
        if not self.epilogue.is_light:
            return []
        has_own_tile = tiling.rows > tiling.dot.rows == 1 and widest_tile(self.recipe, 1) <= STRIP
        return [tiling.rows, 1] if has_own_tile else [tiling.rows]

    def _whole_tiles(self, band: Value, height: int) -> Value:
        """From the registers straight to `out`, as far as that can be done. It gives the column where they end."""
        fn, block, width = self.fn, self.block, widest_tile(self.recipe, height)
        edge = self.right - (self.right - self.left) % width
        panel = self.scratch.panel_of(block.mine, band)
        with fn.loop(self.left, edge, STRIP) as strip:
            prefetcher = prefetcher_for(self.recipe, height, self._lookahead(band, strip), block.weights(strip))
            with fn.loop(strip, minimum(strip + STRIP, edge), width) as column:
                corner = (block.matrix, block.top + band, column)
                places = {name: _rows_at(x, corner) for name, x in self.arrays.items()}
                if height > 1:
                    self._prefetch(corner, height, width)
                tile = Tile(self.isa, self.recipe, (height, width), panel, block.weights(column), prefetcher)
                for i, j, sums in tile.results():
                    self.epilogue.store(self.args, places, sums, i, j)
        return edge

    def _patch(self, band: Value, column: Value, rows: Value, columns: Value) -> None:
        """Through buffers in L1, which take care of ragged edges and of strides."""
        corner = (self.block.matrix, self.block.top + band, column)
        self._prefetch(corner, rows, STRIP)
        sums = self._sum_patch(band, column, rows, columns)
        places = self._dense_places(corner, rows, columns)
        self._finish_patch(sums, places, rows, columns)
        out = self.args.out
        with self.fn.when(is_staged(out)):
            Copy(self.isa, out.data.dtype.size)(Matrix.within(out, *corner), places["out"], rows, columns)

    def _sum_patch(self, band: Value, column: Value, rows: Value, columns: Value) -> Matrix:
        fn, block, recipe = self.fn, self.block, self.recipe
        sums = self.scratch.patch(block.mine, "sums", recipe.result)
        weights = block.weights(column).block
        with fn.loop(0, rows, recipe.tiling.rows) as row:
            panel = self.scratch.panel_of(block.mine, band + row)
            height = minimum(rows - row, recipe.tiling.rows)
            ahead = self._lookahead(band + row, column)
            block.kernel.strip.call(
                fn,
                product=sums.at(row),
                base=panel.base,
                packed=weights,
                rows=height,
                columns=columns,
                k=self.args.k,
                ahead=ahead,
            )
        return sums

    def _dense_places(self, corner: tuple[Value, ...], rows: Value, columns: Value) -> dict[str, Matrix]:
        """Each array of the epilogue with dense rows: where it is, or else in a patch."""
        places = {}
        for name, x in self.arrays.items():
            place = Matrix.within(x, *corner)
            patch = self.scratch.patch(self.block.mine, name, x.data.dtype)
            if name == "out":
                places[name] = either(is_staged(x), patch, place)
            else:
                places[name] = fetch(Copy(self.isa, x.data.dtype.size), is_staged(x), patch, place, rows, columns)
        return places

    def _finish_patch(self, sums: Matrix, places: dict[str, Matrix], rows: Value, columns: Value) -> None:
        """What lies past the columns is stale, and never loaded: subnormals among it would slow every step."""
        lanes = (2 if self.epilogue.is_light else CURVE_VECTORS) * self.isa.lanes(f32)
        for j, count in self.fn.sweep(columns, lanes):
            with self.fn.loop(rows) as i:
                self.epilogue.store(self.args, places, sums.at(i, j).load(lanes, count), i, j, count)

    def _prefetch(self, corner: tuple[Value, ...], rows: Value | int, columns: int) -> None:
        """The lines of `out`, and of what is added to it, arrive while the tiles multiply."""
        pays = self.args.k >= _PREFETCHING_K
        for x in self.arrays.values():
            with self.fn.when(pays & ~is_staged(x) & (x.strides[1] != 0)), self.fn.loop(rows) as i:
                for line in range(0, columns * x.data.dtype.size, LINE_BYTES):
                    # A line across the left edge is here already, so each stretch is asked for by its last byte.
                    _rows_at(x, corner).at(i).skip(line + LINE_BYTES - 1).prefetch()

    def _lookahead(self, row: Value, column: Value) -> Lookahead:
        return self.shares.lookahead(row, column - self.left)


def _rows_at(x: Tensor, corner: tuple[Value, ...]) -> Matrix:
    return Matrix.dense(x.at(*corner), x.strides[1])
