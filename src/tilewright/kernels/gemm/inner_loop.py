"""Feeds the vector engine from a band and from packed weights. One nest serves every instruction set.

for each iteration over the K block:           a loop in the generated code
    prefetch
    for each step of the iteration:            unrolled; a step is as deep as the dot
        one dot into each accumulator          engines/vector.py
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from tilewright.dtypes import bf16, f32, i32, i64, u8
from tilewright.formats import NIBBLE_BLOCK
from tilewright.ir import Pointer, Value, ceil_div, maximum, minimum, round_up
from tilewright.isa import Dot, Isa
from tilewright.kernels.engines.vector import BUSY_ACCUMULATORS, Tile
from tilewright.kernels.gemm.band import Band, KBlock
from tilewright.kernels.gemm.excess import USE_FALLBACK
from tilewright.kernels.gemm.lookahead import LINE_BYTES, Prefetcher
from tilewright.kernels.gemm.recipe import Recipe
from tilewright.kernels.gemm.runs import Runs
from tilewright.kernels.gemm.stepped import WEIGHING_ROWS, Grids, weighing, widened_at
from tilewright.kernels.gemm.weights import Weights

_BURST_BYTES = 256  # from one stream at a time: so few that loads from all of them are under way at once
_PAGE_BYTES = 4096  # the CPU's prefetcher follows one stream in each


class InnerLoop:
    def __init__(
        self,
        isa: Isa,
        recipe: Recipe,
        shape: tuple[int, int],
        band: Band,
        weights: Weights,
        prefetcher: Prefetcher | None,
    ) -> None:
        self.isa = isa
        self.recipe = recipe
        self.tiling = tiling = recipe.tiling
        self.layout = recipe.layout
        self.height, self.width = shape
        self.band = band
        self.weights = weights
        self.fn = band.base.fn
        self.new_tile = partial(Tile, self.fn, tiling.dot, shape)
        self.rows_in_place: list[Pointer] = []  # of the run in hand
        self.is_full = shape == (tiling.rows, tiling.columns)
        self.unroll = tiling.unroll if self.is_full or self.height <= 2 else 1
        self.reads_streams = tiling.streams > 1 and tiling.dot.acc is i32 and not (prefetcher or recipe.k_block)
        self.weighs = recipe.weights.stepped and self.height <= WEIGHING_ROWS
        self.grids: dict[int, Grids] = {}  # of the block in hand, if the tile widens stepped weights
        # Values that need widening or unpacking are done a whole register at a time, where dots can pick lanes.
        lanes = min(isa.lanes(self.layout.stored) // self.layout.interleave, self.width) if tiling.by_lane else 0
        self.together = max(lanes, tiling.dot.columns)
        self.prefetches = {}
        if prefetcher:
            self.prefetches = {dot: prefetcher.for_iterations(self._iteration_bytes(dot)) for dot in tiling.dots}

    def add_products(self, tile: Tile, block: KBlock) -> None:
        tiling = self.tiling
        if self.band.runs:
            self._along_runs(tile, block, self.band.runs)
            return
        if tiling.fallback is None:
            self._along_k(tile, tiling.dot, block)
            return
        with self.fn.branch(block.first_extra_steps[0] == USE_FALLBACK) as (widened, clipped):
            with clipped:
                self._along_k(tile, tiling.dot, block)
                self._extra_steps(tile, block)
            with widened:
                self._along_k(tile, tiling.fallback, block)

    def _along_runs(self, tile: Tile, block: KBlock, runs: Runs) -> None:
        dot = self.tiling.dot
        with self.fn.loop(runs.count) as run:
            self.rows_in_place = [Pointer.at(runs.addresses(run)[i], dot.a) for i in range(self.height)]
            self._along_k(tile, dot, replace(block, first=run * runs.length, length=runs.length))

    def _iteration_length(self, dot: Dot) -> int:
        """In values of K. A shallower dot takes as many steps, so fewer values."""
        if self.recipe.weights.stepped:
            return NIBBLE_BLOCK if self.weighs else self.layout.step
        length = max(self.layout.step * self.unroll * dot.depth // self.tiling.dot.depth, self.layout.interleave)
        return min(length, _BURST_BYTES // self.layout.values_bytes(1)) if self.reads_streams else length

    def _iteration_bytes(self, dot: Dot) -> int:
        return self.layout.average_bytes(self._iteration_length(dot)) * self.width // self.tiling.columns

    def _along_k(self, tile: Tile, dot: Dot, block: KBlock) -> None:
        length, step = self._iteration_length(dot), self.layout.group_depth if self.band.runs else self.layout.step
        if self.recipe.weights.block:
            self._prefetch_own(self.weights.from_block(block.index).block, self.layout.header_bytes)
        if length == self.recipe.k_block:
            self._prefetch_later(dot)
            self._iterate([tile], dot, block, self.fn.index(0), length)
            return
        if self.recipe.weights.stepped and not self.weighs:
            self._widening_along_k(tile, dot, block)
            return
        edge = block.length if length <= step else round_up(block.length, step) // length * length
        spares = [self.new_tile() for _ in range(self._count_tiles(tile, dot) - 1)]
        with self._iterations(edge, length) as done:
            self._prefetch_later(dot)
            self._iterate([tile, *spares], dot, block, done, length)
        if length > step:
            with self.fn.loop(edge, block.length, step) as done:
                self._iterate([tile], dot, block, done, step)
        for spare in spares:
            tile.add(spare)

    def _widening_along_k(self, tile: Tile, dot: Dot, block: KBlock) -> None:
        """Were a block unrolled, LLVM would widen far ahead, and spill the sums."""
        fn, step, together = self.fn, self.layout.step, self.together
        with fn.loop(0, block.length, NIBBLE_BLOCK) as first:
            columns = range(0, self.width, together)
            self.grids = {j: Grids(self.weights, block.first + first, j, together) for j in columns}
            with fn.loop(first, minimum(first + NIBBLE_BLOCK, block.length), step) as done:
                self._prefetch_later(dot)
                self._iterate([tile], dot, block, done, step)

    def _count_tiles(self, tile: Tile, dot: Dot) -> int:
        """Integers may be summed in any order, so a small tile keeps the dot busy with copies of itself."""
        if dot.acc is f32 or self.recipe.k_block or self.weighs:  # the next block's steps do that too
            return 1
        return min(BUSY_ACCUMULATORS // len(tile.sums), self._iteration_length(dot) // dot.depth)

    @contextmanager
    def _iterations(self, k: Value, length: int) -> Iterator[Value]:
        """A loop over K. It may go round several stretches of it, each of which is then a stream of reads."""
        if not self.reads_streams:
            with self.fn.loop(0, k, length) as done:
                yield done
            return
        panels = ceil_div(self.width, self.tiling.columns)  # each is a stream already
        stretch = ceil_div(k, ceil_div(self.tiling.streams, panels))
        stretch = round_up(maximum(stretch, _PAGE_BYTES // self.layout.values_bytes(1)), length)
        with self.fn.loop(0, minimum(stretch, k), length) as first, self.fn.loop(first, k, stretch) as done:
            yield done

    def _iterate(self, tiles: list[Tile], dot: Dot, block: KBlock, done: Value, length: int) -> None:
        """`length` values from `done` on within the block."""
        places = {i: self._row(dot, i, block, done) for i in tiles[0].rows}
        tiling = self.tiling
        if self.weighs and dot is tiling.dot and self.isa.nibbles and self.isa.nibbles.carry:
            tiling = self.isa.nibbles  # indices are nibbles, so its dot suits them
            dot = tiling.dot
        is_apart = tiling.carry or self.weighs
        targets = [self.new_tile()] if is_apart else tiles
        self._steps(targets, dot, places, self._group(block, done), length)
        if self.weighs:
            weigh = weighing(self.weights, block.first + done, dot, tiling.carry, places, length)
            tiles[0].add(targets[0], weigh)
        elif carry := tiling.carry:
            ones = self.fn.const(carry.a, 1, carry.lanes * carry.depth)
            tiles[0].add(targets[0], lambda sums, pairs, _: carry(sums, ones, pairs.view(carry.b)))

    def _steps(self, tiles: list[Tile], dot: Dot, places: dict[int, Pointer], groups: Pointer, length: int) -> None:
        """The steps are dealt out among the tiles."""
        layout = self.layout
        loaded = {i: place.load(length * dot.rows) for i, place in places.items() if self.tiling.by_lane}

        def a(i: int, k: int) -> Value:
            start, count = k * dot.rows, dot.depth * dot.rows
            return loaded[i][start:][:count] if loaded else (places[i] + start).load(count)

        for step, k in enumerate(range(0, length, dot.depth)):
            inside = k % layout.group_depth
            group = groups.skip(layout.values_bytes(k - inside))
            if not inside and layout.values_bytes(k) % LINE_BYTES == 0:
                self._prefetch_own(group, layout.values_bytes(layout.group_depth))
            tiles[step % len(tiles)].step(partial(a, k=k), partial(self._operand, dot, group, inside), dot=dot)
            if dot.depth < layout.interleave or self.grids:  # loading a group again is cheaper than a register for it
                self.fn.barrier()

    def _row(self, dot: Dot, row: int, block: KBlock, done: Value) -> Pointer:
        return self.rows_in_place[row] + done if self.band.runs else self.band.at(dot, row, block.first + done)

    def _extra_steps(self, tile: Tile, block: KBlock) -> None:
        """What packing took out of the rows, so that no step would saturate: see `excess.py`."""
        dot, firsts = self.tiling.dot, block.first_extra_steps

        def add(row: int, step: Pointer) -> None:
            k = step[0].to(i64)
            if self.recipe.weights.stepped:
                weights = partial(widened_at, self.weights, block.first + k, dot.columns)
            else:
                weights = partial(self._operand, dot, self._group(block, k), 0)
            tile.step(lambda _: (step + 1).view(dot.a).load(dot.depth), weights, rows=[row])

        for row in tile.rows:
            with self.fn.loop(firsts[row], firsts[row + 1]) as index:
                add(row, block.extra_step(index))

    def _operand(self, dot: Dot, group: Pointer, k: int, column: int) -> Value:
        """The weights for `dot.columns` columns, from `k` on within one group. A tile that weighs gets indices."""
        layout = self.layout
        interleave, together = layout.interleave, self.together
        inside = column % together
        values = self.weights.beside(group, column - inside).load(together * interleave)
        if self.grids:
            values = self.grids[column - inside].widen(values, k // interleave)
        elif layout.format.nibbles:
            values = values.view(u8) >> 4 if k >= interleave else values.view(u8) & 15
        if dot.depth < interleave:
            return _part_of_group(values, dot, k % interleave)
        if layout.format.nibbles and dot.acc is f32:
            values = values.to(i32) - layout.bias
        return values.to(dot.b)[inside * interleave :][: dot.columns * interleave]

    def _group(self, block: KBlock, k: Value) -> Pointer:
        """The one that begins `k` values into the block."""
        if self.recipe.weights.block:
            return self.weights.from_block(block.index).group(k)
        return self.weights.group(block.first + k)

    def _prefetch_later(self, dot: Dot) -> None:
        if self.prefetches:
            self.prefetches[dot]()

    def _prefetch_own(self, weights: Pointer, nbytes: int) -> None:
        """A full tile asks for the lines that lie some way past these, into L1."""
        distance = self.is_full * self.tiling.prefetch_bytes
        for line in range(0, nbytes if distance else 0, LINE_BYTES):
            weights.skip(distance + line).prefetch()


def _part_of_group(values: Value, dot: Dot, k: int) -> Value:
    """Only part of each column's values is wanted. Widening it is then one shuffle with zeros."""
    interleave = values.lanes // dot.columns
    picks = [j * interleave + k + n for j in range(dot.columns) for n in range(dot.depth)]
    zero = values.lanes
    halves = (half for pick in picks for half in ((zero, pick) if values.dtype is bf16 else (pick, zero)))
    return values.take(halves, values.fn.const(values.dtype, 0, values.lanes)).view(dot.b)
