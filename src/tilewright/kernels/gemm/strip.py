"""A band of any height times a strip of weights of any width, by the tiles that suit them."""

from dataclasses import dataclass

from tilewright.dtypes import f32
from tilewright.ir import Function, Pointer, Value, Var, round_up
from tilewright.isa import Tiling
from tilewright.kernels.engines.vector import BUSY_ACCUMULATORS
from tilewright.kernels.gemm.band import Band, BandLayout
from tilewright.kernels.gemm.lookahead import STRIP, Lookahead, Prefetcher, minds_idle_prefetches, prefetcher_for
from tilewright.kernels.gemm.recipe import Recipe
from tilewright.kernels.gemm.runs import Runs
from tilewright.kernels.gemm.tile import multiply_tile
from tilewright.kernels.gemm.weights import Weights
from tilewright.runtime import Subroutine


def strip_columns(recipe: Recipe) -> int:
    """The most columns of one call: room for the widest tile."""
    return max(STRIP, widest_tile(recipe, recipe.tiling.dot.rows))


def widest_tile(recipe: Recipe, height: int) -> int:
    """A low tile may span several panels of weights.

    Floats must, since their sums have one order. Integers do where the CPU wants several streams.
    """
    tiling = recipe.tiling
    if tiling.dot.acc is f32:
        return _busy_width(tiling, height)
    if tiling.streams == 1 or recipe.weights.block_length:
        return tiling.columns
    # Without K blocks, a tile finds more streams within each panel.
    return _busy_width(tiling, height) if recipe.k_block else min(_busy_width(tiling, height), STRIP)


def _busy_width(tiling: Tiling, height: int) -> int:
    """A power of two of panels whose accumulators keep the dot busy."""
    panels = max(BUSY_ACCUMULATORS * tiling.dot.lanes // (height * tiling.columns), 1)
    return tiling.columns << (panels.bit_length() - 1)


@dataclass(frozen=True)
class Strip(Subroutine):
    """`product = band @ weights`, with all scales applied.

    The band starts at `base`, and a panel at `packed`. `product` has rows of `strip_columns`, is not read, and may be
    written past `rows` and `columns` up to a whole tile: ragged edges are the epilogue's affair.
    """

    recipe: Recipe

    def emit(
        self,
        fn: Function,
        product: Pointer,
        base: Pointer,
        runs: Runs | None,
        packed: Pointer,
        rows: Value,
        columns: Value,
        k: Value,
        ahead: Lookahead,
    ) -> None:
        recipe, tiling = self.recipe, self.recipe.tiling
        product = product.view(recipe.result)
        band = Band(BandLayout(self.isa, recipe, k), base, runs=runs if recipe.reads_in_place else None)
        weights = Weights.of(recipe.layout, packed, k)
        done = Var(fn.index(0))

        def multiply(height: int, width: int, fewest: int, prefetcher: Prefetcher | None) -> None:
            """Tiles of one shape, for as long as `fewest` columns remain."""
            with fn.forever() as leave:
                leave.when(columns - done.value < fewest)
                columns_left = weights.from_column(done.value)
                for i, j, vector in multiply_tile(self.isa, recipe, (height, width), band, columns_left, prefetcher):
                    (product + done.value + (i * strip_columns(recipe) + j)).store(vector)
                done.value += width

        for height in range(recipe.vector_rows, 0, -tiling.dot.rows):
            with fn.when(round_up(rows, tiling.dot.rows) == height):
                prefetcher = prefetcher_for(recipe, height, ahead, weights)
                if prefetcher and height < tiling.rows and minds_idle_prefetches(recipe):  # so it comes in two forms
                    with fn.when(ahead.share > 0):
                        multiply(height, tiling.columns, tiling.columns, prefetcher)
                    prefetcher = None
                for width, fewest in self._widths(height):
                    multiply(height, width, fewest, prefetcher)

    def _widths(self, height: int) -> list[tuple[int, int]]:
        """The tiles of this height, widest first, each with the fewest columns that it is used for."""
        tiling = self.recipe.tiling
        columns, lanes, widest = tiling.columns, tiling.dot.lanes, widest_tile(self.recipe, height)
        spanning = [(widest, widest - columns + 1)] if widest > columns else []
        # A narrow tile takes long to compile, and is left out where it could save only a little.
        if self.recipe.weights.block_length or (columns == 2 * lanes and height < tiling.rows):
            return [*spanning, (columns, 1)]
        # A narrow tile of few rows waits on its accumulators, so a padded wide one soon takes less time.
        most_narrow = min(max(height - 1, 2) * lanes, columns - lanes)
        return [*spanning, (columns, most_narrow + 1), (lanes, 1)]
