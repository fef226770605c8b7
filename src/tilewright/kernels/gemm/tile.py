"""The second stage: a band times a few columns of packed weights, with their scales applied.

    for each K block:                          often there is only one
        sums = A @ B, over the block           inner_loop.py
        totals += sums, scaled                 by whatever scales belong to the block
    results = totals, scaled                   by whatever scales belong to a whole row or column

A tile is given whole: rows and columns that do not exist are computed from padding, and nobody stores them.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import TypeAlias

from tilewright.dtypes import f32, i64
from tilewright.ir import Pointer, Value, concat, fma
from tilewright.isa import Dot, Isa
from tilewright.kernels.engines.vector import Place, Tile
from tilewright.kernels.gemm.band import Band, KBlock
from tilewright.kernels.gemm.inner_loop import InnerLoop
from tilewright.kernels.gemm.lookahead import Prefetcher
from tilewright.kernels.gemm.recipe import Recipe
from tilewright.kernels.gemm.weights import Weights

Spread: TypeAlias = Callable[[Pointer], Value]  # from a value for each row, or column, to one for each lane of the sums


def multiply_tile(
    isa: Isa, recipe: Recipe, shape: tuple[int, int], band: Band, weights: Weights, prefetcher: Prefetcher | None
) -> Iterator[tuple[int, int, Value]]:
    """Gives (row, first column, vector) of the results. These are registers: use them before any other loop."""
    dot, loop = recipe.tiling.dot, InnerLoop(isa, recipe, shape, band, weights, prefetcher)
    scaling_from = cache(partial(scaling, recipe, band, weights, by_column=partial(_by_column, dot)))

    def sum_block(block: KBlock) -> Tile:
        tile = loop.new_tile((lambda place: _by_row(dot, place, block.starts)) if recipe.has_starts else None)
        loop.add_products(tile, block)
        return tile

    def finish(sums: Value, place: Place) -> Value:
        return scaling_from(place[1])(sums, band.whole(), partial(_by_row, dot, place))

    if not recipe.k_block:
        return sum_block(band.whole()).results(finish)
    zero = band.base.fn.const(i64 if recipe.sums is i64 else f32, 0, dot.lanes)
    totals = loop.new_tile(lambda _: zero)
    with band.blocks() as block:
        totals.add(sum_block(block), partial(_add_block, recipe, block, weights.from_block(block.index)))
    return totals.results(finish)


def scaling(
    recipe: Recipe, band: Band, weights: Weights, column: int, by_column: Spread
) -> Callable[[Value, KBlock, Spread], Value]:
    """From sums over all of K to results, for either engine. The columns' factors are loaded here, for all rows."""
    inputs, format = recipe.inputs, recipe.weights
    scales = by_column(weights.scales(column)) if format.scales and not format.block else None
    offsets = by_column(weights.offsets(column)) if format.offsets and not format.block else None
    surplus = None
    if recipe.layout.has_sums and (recipe.row_bias or recipe.may_lift):
        # sum((a + bias) * b) is too large by bias * sum(b).
        bias = band.lift[0] + recipe.row_bias if recipe.may_lift else recipe.row_bias
        surplus = by_column(weights.sums(column)).to(recipe.result) * bias

    def scale(sums: Value, rows: KBlock, by_row: Spread) -> Value:
        if inputs.quantized and not inputs.block:
            sums = sums.to(f32) * by_row(rows.scales)
        if scales is not None:
            sums *= scales
        if offsets is not None:
            sums += by_row(rows.sums) * offsets
        return sums if surplus is None else sums - surplus

    return scale


def _add_block(recipe: Recipe, block: KBlock, weights: Weights, total: Value, sums: Value, place: Place) -> Value:
    """Where the weights have blocks, `sums` are over their codes and `total` is over `codes * scale + offset`."""
    dot, column = recipe.tiling.dot, place[1]
    sums = sums.to(total.dtype)
    if recipe.inputs.block:
        sums *= _by_row(dot, place, block.scales)
    if not recipe.weights.block:
        return total + sums
    multiply_add = fma if recipe.inputs.quantized else Value.times_plus  # floats promise no bits
    total = multiply_add(sums, _by_column(dot, weights.scales(column)).to(f32), total)
    if recipe.weights.offsets:
        offsets = _by_column(dot, weights.offsets(column)).to(f32)
        total = multiply_add(_by_row(dot, place, block.sums), offsets, total)
    return total


def _by_row(dot: Dot, place: Place, values: Pointer) -> Value:
    return concat([values[place[0] + i].repeat(dot.columns) for i in range(dot.rows)])


def _by_column(dot: Dot, values: Pointer) -> Value:
    return concat([values.load(dot.columns)] * dot.rows)
