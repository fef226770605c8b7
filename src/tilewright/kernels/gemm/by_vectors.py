"""A packed block times a slice of weights, on the vector engine.

    for each band of the block:                or several, if `out` is transposed
        for each strip of the slice:
            sums = band @ strip                tile.py
            out = epilogue(sums)               epilogue.py

A full tile, and one of a single row, is emitted in line, and its sums never leave the registers. Edges, strides and
heavy epilogues call the shared `Strip`, which has every shape, and pass through a patch in L1. Where a source's
products are often narrow, their last columns are in line too, in place of the single row.
"""

from tilewright.dtypes import f32
from tilewright.ir import Value, Var, minimum, select
from tilewright.kernels.copy import Matrix
from tilewright.kernels.engines.twins import Twin
from tilewright.kernels.expressions import NONLINEAR_VECTORS
from tilewright.kernels.gemm.block import Block, Patch
from tilewright.kernels.gemm.blocking import Slice
from tilewright.kernels.gemm.lookahead import LINE_BYTES, STRIP, Lookahead, Prefetcher, Shares, prefetcher_for
from tilewright.kernels.gemm.scratch import is_staged
from tilewright.kernels.gemm.strip import Strip, strip_columns, widest_tile
from tilewright.kernels.gemm.tile import multiply_tile

_PREFETCHING_K = 128  # with less, stores come so often that the CPU's own prefetcher follows them


class ByVectors:
    def __init__(self, block: Block, slice: Slice, needs_twin: Value | None, fuses_edges: bool = False) -> None:
        self.block = block
        self.fuses_edges = fuses_edges
        self.needs_twin = needs_twin  # see `subnormals.py`
        self.left, self.right = slice.left, slice.right
        self.fn = block.mine.fn
        self.recipe = block.recipe
        self.epilogue = block.epilogue
        stored, remaining = block.stored_weights(slice.left), slice.fetched_columns - slice.left
        first = self.fn.index(0)
        self.corners = {name: block.place(x, first, first).as_dense(x.data.dtype) for name, x in block.arrays.items()}
        self.shares = Shares(stored, slice.width, remaining, block.rows.count, self.recipe.tiling)

    def multiply(self) -> None:
        fn, scratch, count = self.fn, self.block.scratch, self.block.rows.count
        strip = select(count <= self.recipe.tiling.dot.rows, strip_columns(self.recipe), STRIP)
        may_fuse = ~scratch.stages_any if self.needs_twin is None else ~(scratch.stages_any | self.needs_twin)
        step = select(may_fuse, self.recipe.band_rows, scratch.patch_rows) if self._fuses_all else scratch.patch_rows
        with fn.loop(0, count, step) as top:
            rows = minimum(count - top, step)
            done = Var(self.left)
            for height in self._fused_heights():
                with fn.when((rows == height) & may_fuse):
                    done.value = self._whole_tiles(top, height)
            with fn.loop(done.value, self.right, strip) as column:
                self._through_patch(Patch(top, column, rows, minimum(self.right - column, strip)))

    @property
    def _fuses_all(self) -> bool:
        return self.fuses_edges and bool(self._fused_heights())

    def _fused_heights(self) -> list[int]:
        """The tiles that are emitted in line: the full one, and that of one row, where a decoder lives."""
        tiling = self.recipe.tiling
        if not self.epilogue.is_light:
            return []
        has_own_tile = tiling.rows > tiling.dot.rows == 1 and widest_tile(self.recipe, 1) <= STRIP
        heights = [tiling.rows, 1] if has_own_tile and not self.fuses_edges else [tiling.rows]
        return [height for height in heights if height <= self.recipe.vector_rows]

    def _whole_tiles(self, top: Value, height: int) -> Value:
        """From the registers straight to `out`, as far as that can be done. It gives the column where they end."""
        fn, block, recipe, width = self.fn, self.block, self.recipe, widest_tile(self.recipe, height)
        edge = self.right - (self.right - self.left) % width
        with fn.loop(self.left, edge, STRIP) as strip:
            prefetcher = prefetcher_for(recipe, height, self._lookahead(top, strip), block.weights(strip))
            with fn.loop(strip, minimum(strip + STRIP, edge), width) as column:
                if height > 1:
                    self._prefetch(top, column, height, width)
                self._tile(top, column, (height, width), prefetcher)
        if not self.fuses_edges:
            return edge
        lanes, done = recipe.tiling.dot.lanes, Var(edge)
        for narrow in (vectors * lanes for vectors in (2, 1) if vectors * lanes <= width):
            with fn.forever() as leave:
                leave.when(self.right - done.value <= narrow - lanes)
                self._tile(top, done.value, (height, narrow), None, self.right - done.value)
                done.value += narrow
        return self.right

    def _tile(
        self, top: Value, left: Value, shape: tuple[int, int], prefetcher: Prefetcher | None, count: Value | None = None
    ) -> None:
        """With a `count` of columns, it may start within a panel, and its last vector is ragged."""
        block = self.block
        places = {name: corner.from_corner(top, left) for name, corner in self.corners.items()}
        weights = block.weights(left) if count is None else block.weights(left).within(left)
        for i, j, sums in multiply_tile(block.isa, self.recipe, shape, block.band(top), weights, prefetcher):
            lanes = count - j if count is not None and j + sums.lanes == shape[1] else None
            self.epilogue.store(block.args, places, sums, i, j, lanes)

    def _through_patch(self, patch: Patch) -> None:
        """What lies past its columns is stale, and never loaded: subnormals among it would slow every step."""
        fn, block = self.fn, self.block
        self._prefetch(patch.top, patch.left, patch.rows, STRIP)
        sums = block.scratch.patch(block.mine, "sums", self.recipe.result)
        with fn.loop(0, patch.rows, self.recipe.band_rows) as row:
            rows = minimum(patch.rows - row, self.recipe.band_rows)
            self._sum(Patch(patch.top + row, patch.left, rows, patch.columns), sums.from_corner(row, 0))
        places = block.open_patch(patch)
        lanes = (2 if self.epilogue.is_light else NONLINEAR_VECTORS) * block.isa.lanes(f32)
        for j, count in fn.sweep(patch.columns, lanes):
            with fn.loop(patch.rows) as i:
                self.epilogue.store(block.args, places, sums.at(i, j).load(lanes, count), i, j, count)
        block.close_patch(patch, places)

    def _sum(self, patch: Patch, sums: Matrix) -> None:
        """For a patch of one band."""
        if self.needs_twin is None:
            self._sum_by_dot(patch, sums)
            return
        with self.fn.branch(self.needs_twin) as (twin, dot):
            with twin:
                self._sum_by_twin(patch, sums)
            with dot:
                if self.recipe.vector_rows:
                    self._sum_by_dot(patch, sums)

    def _sum_by_twin(self, patch: Patch, sums: Matrix) -> None:
        block, width = self.block, self.recipe.layout.columns
        assert self.recipe.flushing_dot
        with self.fn.loop(0, patch.columns, width) as j:
            Twin(block.isa, self.recipe.flushing_dot).call(
                self.fn,
                sums=sums.from_corner(0, j),
                a=block.band(patch.top).matrix(0),
                b=block.weights(patch.left + j).matrix(0),
                rows=patch.rows,
                columns=minimum(patch.columns - j, width),
                k=block.k,
                adds=0,
            )

    def _sum_by_dot(self, patch: Patch, sums: Matrix) -> None:
        block, band = self.block, self.block.band(patch.top)
        Strip(block.isa, self.recipe.once_packed).call(
            self.fn,
            product=sums.data,
            base=band.base,
            runs=band.runs,
            packed=block.weights(patch.left).block,
            rows=patch.rows,
            columns=patch.columns,
            k=block.k,
            ahead=self._lookahead(patch.top, patch.left),
        )

    def _prefetch(self, top: Value, left: Value, rows: Value | int, columns: int) -> None:
        """The lines of `out`, and of what is added to it, arrive while the tiles multiply."""
        with self.fn.when(self.block.k >= _PREFETCHING_K):
            for name, x in self.block.arrays.items():
                start = self.corners[name].from_corner(top, left)
                with self.fn.when(~is_staged(x) & (x.strides[1] != 0)), self.fn.loop(rows) as i:
                    for line in range(0, columns * x.data.dtype.size, LINE_BYTES):
                        # A line across the left edge is here already, so each stretch is asked for by its last byte.
                        start.at(i).skip(line + LINE_BYTES - 1).prefetch()

    def _lookahead(self, row: Value, column: Value) -> Lookahead:
        return self.shares.lookahead(row, column - self.left)
