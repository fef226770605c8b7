"""A panel of A of any height times a strip of weights of any width, by the tiles that suit them."""

from dataclasses import dataclass

from tilewright.dtypes import f32, i64
from tilewright.ir import Function, Ptr, Var, round_up
from tilewright.isa import Tiling
from tilewright.kernels.gemm.lookahead import STRIP, Lookahead, prefetcher_for
from tilewright.kernels.gemm.recipe import Recipe
from tilewright.kernels.gemm.tile import BUSY_ACCUMULATORS, Tile
from tilewright.kernels.gemm.weights import Weights
from tilewright.runtime import Subroutine


def strip_columns(tiling: Tiling) -> int:
    """The most columns of one call: room for the widest tile."""
    return max(STRIP, _widest(tiling, tiling.dot.rows))


def spans_panels(tiling: Tiling, height: int) -> bool:
    return _widest(tiling, height) > tiling.columns


def _widest(tiling: Tiling, height: int) -> int:
    """A float sum has one order, so few rows keep the dot busy only if they span several panels."""
    panels = BUSY_ACCUMULATORS * tiling.dot.lanes // (height * tiling.columns)
    return tiling.columns << panels.bit_length() - 1 if panels and tiling.dot.acc is f32 else tiling.columns


@dataclass(frozen=True)
class Strip(Subroutine):
    """(product, panel, weights, rows, columns, k, *lookahead): `product = panel @ weights`, with all scales applied.

    `weights` is the start of a panel of B. `product` has rows of `strip_columns`, is not read, and may be written
    past `rows` and `columns` up to a whole tile: ragged edges are the epilogue's affair.
    """

    recipe: Recipe
    parameters = (Ptr(), Ptr(), Ptr(), i64, i64, i64, Ptr(), i64)

    def emit(self, fn: Function) -> None:
        product, panel, packed, rows, columns, k, *lookahead = fn.args
        recipe, tiling = self.recipe, self.recipe.tiling
        product = product.view(recipe.result)
        weights = Weights.of(recipe.layout, packed, k)
        for height in range(tiling.rows, 0, -tiling.dot.rows):
            with fn.when(round_up(rows, tiling.dot.rows) == height):
                done = Var(fn.index(0))
                prefetcher = None
                if not spans_panels(tiling, height):
                    prefetcher = prefetcher_for(recipe, height, Lookahead(*lookahead), weights)
                for width, fewest in self._widths(height):
                    with fn.forever() as leave:
                        leave.when(columns - done.value < fewest)
                        rest = weights.from_column(done.value)
                        for i, j, vector in Tile(
                            self.isa, recipe, (height, width), panel, rest, k, prefetcher
                        ).results():
                            (product + done.value + (i * strip_columns(tiling) + j)).store(vector)
                        done.value += width

    def _widths(self, height: int) -> list[tuple[int, int]]:
        """The tiles of this height, widest first, each with the fewest columns that it is used for."""
        tiling = self.recipe.tiling
        columns, lanes, widest = tiling.columns, tiling.dot.lanes, _widest(tiling, height)
        spanning = [(widest, widest - columns + 1)] if widest > columns else []
        # A narrow tile takes long to compile, and is left out where it could save only a little.
        if self.recipe.weights.block or (columns == 2 * lanes and height < tiling.rows):
            return [*spanning, (columns, 1)]
        # A narrow tile of few rows waits on its accumulators, so a padded wide one soon takes less time.
        most_narrow = min(max(height - 1, 2) * lanes, columns - lanes)
        return [*spanning, (columns, most_narrow + 1), (lanes, 1)]
