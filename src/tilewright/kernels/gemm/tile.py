"""The second stage: a panel of A times a few columns of packed weights, with every sum in a register.

    for each K block:                          often there is only one
        sums = A @ B, over the block           inner_loop.py
        totals += sums, scaled                 by whatever scales belong to the block
    results = totals, scaled                   by whatever scales belong to a whole row or column

A tile is given whole: rows and columns that do not exist are computed from padding, and nobody stores them.
"""

from collections.abc import Iterator
from functools import cache
from itertools import product

from tilewright.dtypes import f32, i8, i32, i64
from tilewright.ir import Pointer, Value, Var, concat, fma
from tilewright.isa import Isa
from tilewright.kernels.gemm.inner_loop import Grid, InnerLoop, Place
from tilewright.kernels.gemm.lookahead import Prefetcher
from tilewright.kernels.gemm.panel import KBlock, Panel
from tilewright.kernels.gemm.recipe import Recipe
from tilewright.kernels.gemm.weights import Weights, byte_offset


class Tile:
    """The (height, width) results of a panel times `weights`."""

    def __init__(
        self,
        isa: Isa,
        recipe: Recipe,
        shape: tuple[int, int],
        panel: Panel,
        weights: Weights,
        prefetcher: Prefetcher | None,
    ) -> None:
        self.recipe = recipe
        self.height, self.width = shape
        self.panel = panel
        self.weights = weights
        self.fn = panel.base.fn
        self.dot = recipe.tiling.dot
        self.inner_loop = InnerLoop(isa, recipe, shape, panel, weights, prefetcher)

    def results(self) -> Iterator[tuple[int, int, Value]]:
        """Emit the tile, and give (row, first column, vector). These are registers: use them before any other loop."""
        dot = self.dot
        sums = self._sum_blocks() if self.recipe.k_block else self._sum_block(self.panel.whole())
        finished = cache(lambda i, j: self._finish(sums[i, j].value, (i, j)))
        for i, j in product(range(self.height), range(0, self.width, dot.lanes)):
            inside = i % dot.rows  # an accumulator may hold a part of several rows
            holders = [finished(i - inside, column) for column in range(j, j + dot.lanes, dot.columns)]
            yield i, j, concat([holder[inside * dot.columns :][: dot.columns] for holder in holders])

    def _sum_block(self, block: KBlock) -> Grid:
        accumulators = {place: Var(self._start(block, place)) for place in self.inner_loop.places}
        self.inner_loop.add_products(accumulators, block)
        return accumulators

    def _start(self, block: KBlock, place: Place) -> Value:
        if self.dot.acc is i32 and self.recipe.layout.bias:
            return self._by_row(block.starts, place)
        return self.fn.const(self.dot.acc, 0, self.dot.lanes)

    def _sum_blocks(self) -> Grid:
        inputs = self.recipe.inputs
        zero = self.fn.const(i64 if self.recipe.sums is i64 else f32, 0, self.dot.lanes)
        totals = {place: Var(zero) for place in self.inner_loop.places}
        with self.panel.blocks() as block:
            accumulators = self._sum_block(block)
            for place, total in totals.items():
                sums = accumulators[place].value.to(zero.dtype)
                if inputs.block:
                    sums *= self._by_row(block.scales, place)
                total.value = self._add_block(total.value, sums, block, place)
        return totals

    def _add_block(self, total: Value, sums: Value, block: KBlock, place: Place) -> Value:
        """Where the weights have blocks, `sums` are over their codes and `total` is over `codes * scale + offset`."""
        if not self.recipe.weights.block:
            return total + sums
        weights, column = self.weights.from_block(block.index), place[1]
        multiply_add = fma if self.recipe.inputs.quantized else Value.times_plus  # floats promise no bits
        total = multiply_add(sums, self._by_column(weights.scales(column)).to(f32), total)
        if self.recipe.weights.offsets:
            offsets = self._by_column(weights.offsets(column)).to(f32)
            total = multiply_add(self._by_row(block.sums, place), offsets, total)
        return total

    def _finish(self, sums: Value, place: Place) -> Value:
        inputs, weights = self.recipe.inputs, self.recipe.weights
        whole, column = self.panel.whole(), place[1]
        if inputs.quantized and not inputs.block:
            sums = sums.to(f32) * self._by_row(whole.scales, place)
        if weights.scales and not weights.block:
            sums *= self._by_column(self.weights.scales(column))
            if weights.offsets:
                sums += self._by_row(whole.sums, place) * self._by_column(self.weights.offsets(column))
        if self.recipe.layout.has_sums and (bias := byte_offset(inputs.dtype, i8)):
            # Packing made A signed, and sum((a + bias) * b) is too large by bias * sum(b).
            sums -= self._by_column(self.weights.sums(column)).to(sums.dtype) * bias
        return sums

    def _by_row(self, values: Pointer, place: Place) -> Value:
        """Each row's value, in the lanes of an accumulator that hold that row."""
        return concat([values[place[0] + i].repeat(self.dot.columns) for i in range(self.dot.rows)])

    def _by_column(self, values: Pointer) -> Value:
        return concat([values.load(self.dot.columns)] * self.dot.rows)
