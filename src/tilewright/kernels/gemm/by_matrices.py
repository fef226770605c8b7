"""A packed block times a slice of weights, on the matrix engine.

    for each band of the block, and each 32 columns of the slice:
        for each step along K:
            sums += band @ columns                       engines/matrix.py
            fetch a share of the next slice into L2
            finish a share of the rows of the patch before
        store the sums into a patch in L1

So the vector units scale and store one patch while the matrix unit multiplies the next.
A last round only finishes.
"""

from tilewright.ir import Pointer, Value, Var, ceil_div, clamp, maximum, minimum, select
from tilewright.isa.records import MATRIX_SIDE
from tilewright.kernels.copy import Matrix
from tilewright.kernels.engines.matrix import SIDE, MatrixTile, matrix_tile
from tilewright.kernels.gemm.block import Block, Patch
from tilewright.kernels.gemm.blocking import Slice
from tilewright.kernels.gemm.lookahead import LINE_BYTES, STRIP
from tilewright.kernels.gemm.tile import scaling

_BURST_BYTES = 4 * LINE_BYTES  # a block of the most rows fetches so much in each step


class ByMatrices:
    def __init__(self, block: Block, slice: Slice) -> None:
        assert block.recipe.matrix
        self.block = block
        self.slice = slice
        self.fn = block.mine.fn
        self.dot = block.recipe.matrix
        self.patches = ceil_div(block.rows.count, SIDE) * ceil_div(slice.right - slice.left, SIDE)
        self.steps = ceil_div(block.k, self.dot.depth)
        self.rows_in_step = ceil_div(minimum(block.rows.count, SIDE), maximum(self.steps, 1))
        self.ahead = _Lookahead(block, slice, self.patches * self.steps)

    def multiply(self) -> None:
        fn, slice, count = self.fn, self.slice, self.block.rows.count
        top, left = Var(fn.index(0)), Var(slice.left)
        earlier = {name: Var(value) for name, value in vars(Patch(top.value, left.value, top.value, top.value)).items()}
        with matrix_tile(fn, self.block.isa, self.dot) as tile, fn.loop(self.patches + 1) as number:
            rows, columns = clamp(count - top.value, 0, SIDE), minimum(slice.right - left.value, SIDE)
            patch = Patch(top.value, left.value, rows, columns)
            self._overlap(tile, number, patch, Patch(**{name: field.value for name, field in earlier.items()}))
            for name, value in vars(patch).items():
                earlier[name].value = value
            is_at_edge = patch.left + SIDE >= slice.right
            top.value += select(is_at_edge, SIDE, 0)
            left.value = select(is_at_edge, slice.left, patch.left + SIDE)

    def _overlap(self, tile: MatrixTile, number: Value, patch: Patch, earlier: Patch) -> None:
        """Multiply one patch, and finish the one before. Either may have no rows."""
        fn, block, dot = self.fn, self.block, self.dot
        steps = select(patch.rows > 0, self.steps, 0)
        is_tall = patch.rows > MATRIX_SIDE
        band, weights = block.band(patch.top), block.weights(patch.left).within(patch.left)
        finisher = _Finisher(block, earlier, self._sums(number + 1))
        tile.zero()
        with fn.loop(maximum(steps, 1)) as step:
            with fn.when(step < steps, likely=True):
                tile.step(band.matrix(step * dot.depth), weights.matrix(step * dot.depth), is_tall)
                self.ahead.advance()
            first = step * self.rows_in_step
            stop = select(steps > 0, minimum(first + self.rows_in_step, earlier.rows), earlier.rows)
            finisher.finish(first, stop)
        tile.store(self._sums(number), is_tall)
        block.close_patch(earlier, finisher.places)

    def _sums(self, number: Value) -> Matrix:
        """Patches alternate between two places."""
        room = self.block.scratch.patch(self.block.mine, "sums", self.dot.acc).data
        return Matrix.dense(room + number % 2 * SIDE * SIDE, SIDE * self.dot.acc.size)


class _Finisher:
    """From a patch's sums to the output, a row at a time."""

    def __init__(self, block: Block, patch: Patch, sums: Matrix) -> None:
        self.block = block
        self.patch = patch
        self.sums = sums
        band = block.band(patch.top)
        self.header = band.whole()
        self.places = block.open_patch(patch)
        weights = block.weights(patch.left).within(patch.left)
        self.scale = scaling(block.recipe, band, weights, 0, lambda values: values.load(SIDE))

    def finish(self, first: Value, stop: Value) -> None:
        fn, columns = first.fn, self.patch.columns
        with fn.branch(columns == SIDE) as (whole, ragged):
            with whole, fn.loop(first, stop) as row:
                self._finish_row(row, None)
            with ragged, fn.loop(first, stop) as row:
                self._finish_row(row, columns)

    def _finish_row(self, row: Value, count: Value | None) -> None:
        block = self.block
        sums = self.sums.at(row).load(SIDE)
        if block.recipe.has_starts:
            sums += self.header.starts[row]
        results = self.scale(sums, self.header, lambda values: values[row])
        block.epilogue.store(block.args, self.places, results, row, row.fn.index(0), count)


class _Lookahead:
    """Fetches as many weights as the slice has, evenly over its `steps`. A band that is alone looks less far."""

    def __init__(self, block: Block, slice: Slice, steps: Value) -> None:
        weights = block.stored_weights(slice.left)
        distance = select(block.rows.count > SIDE, slice.width, STRIP)
        columns = clamp(slice.fetched_columns - slice.left - distance, 0, slice.width)
        self._nbytes = ceil_div(weights.nbytes(columns + STRIP - 1), maximum(steps, 1) * LINE_BYTES) * LINE_BYTES
        self._address = Var(weights.block.skip(weights.nbytes(distance)).address)

    def advance(self) -> None:
        with self._nbytes.fn.loop(0, self._nbytes, _BURST_BYTES) as burst:
            for line in range(0, _BURST_BYTES, LINE_BYTES):
                Pointer.at(self._address.value).skip(burst + line).prefetch(2)
        self._address.value += self._nbytes
