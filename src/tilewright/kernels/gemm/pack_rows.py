"""The first stage: packs rows of A into a panel, and scales, rotates and quantizes them on the way."""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tilewright.dtypes import f32, i8, i32, i64
from tilewright.ir import Function, Pointer, Value, Var, maximum, minimum, round_up, select
from tilewright.isa.records import MAX_TILE_ROWS
from tilewright.kernels import quantize, rotation
from tilewright.kernels.copy import Matrix
from tilewright.kernels.gemm.excess import split_excess
from tilewright.kernels.gemm.panel import KBlock, Panel, PanelLayout
from tilewright.kernels.gemm.recipe import Recipe
from tilewright.kernels.gemm.weights import byte_offset
from tilewright.kernels.partials import Partials, fold_to
from tilewright.runtime import Subroutine


def transformed_row_bytes(k: Value) -> Value:
    """The room that a row needs while it is scaled or rotated. The odd cache line keeps rows in different sets."""
    return round_up(k * f32.size, 64) | 64


@dataclass(frozen=True)
class PackRows(Subroutine):
    """(panel, first row, row stride, rows, k, channel scales, room), for at most a tile's height of dense rows.

    Bytes are made signed. Rows that are codes already must find their scales in the panel's headers.
    Rows that are scaled or rotated pass through `room`, which has `transformed_row_bytes` for each.
    """

    recipe: Recipe

    def emit(
        self, fn: Function, base: Pointer, source: Matrix, rows: Value, k: Value, input_scales: Pointer, room: Pointer
    ) -> None:
        input_scales, room = input_scales.view(f32), room.view(f32)
        inputs = self.recipe.inputs
        source = source.as_dense(inputs.dtype)
        packer = _Packer(self.recipe, Panel(PanelLayout(self.isa, self.recipe, k), base), rows)
        if inputs.is_transformed:
            transformed = Matrix.dense(room, transformed_row_bytes(k))
            packer.transform(source, input_scales, transformed)
            source = transformed
        packer.pack(source)


@dataclass(frozen=True)
class _Bundle:
    """Up to `MAX_TILE_ROWS` pieces whose scales and sums are worked out together. A piece is one row of one K block."""

    count: Value
    piece: Callable[[Value], tuple[Value, KBlock]]

    @contextmanager
    def pieces(self) -> Iterator[tuple[Value, Value, KBlock]]:
        """A loop that gives each piece's place in the bundle, its row and its block."""
        with self.count.fn.loop(self.count) as place:
            yield place, *self.piece(place)


class _Packer:
    def __init__(self, recipe: Recipe, panel: Panel, rows: Value) -> None:
        self.recipe = recipe
        self.panel = panel
        self.fn = rows.fn
        self.chunk = panel.layout.chunk
        self.rows = rows
        self.whole_rows = _Bundle(rows, lambda row: (row, panel.whole()))
        self.quantizes = recipe.inputs.quantized and recipe.inputs.dtype.is_float
        self.lanes = min(self.fn.target.vector_bytes // f32.size, self.chunk)
        self.multipliers = self.fn.stack(f32, MAX_TILE_ROWS)
        self.magnitudes = Partials(self.fn, i32, self.lanes, MAX_TILE_ROWS)
        self.sums = Partials(self.fn, recipe.tiling.dot.acc, self.lanes, MAX_TILE_ROWS)

    def transform(self, source: Matrix, input_scales: Pointer, target: Matrix) -> None:
        """Scale and rotate the rows. Those that get one scale are measured on the way."""
        inputs = self.recipe.inputs
        with self.fn.loop(self.rows) as row:
            greatest = Var(self.fn.const(i32, 0, self.lanes))

            def read(k: Value, lanes: int, count: Value | None) -> Value:
                self._prefetch(source, row, k, lanes)
                values = source.at(row, k).load(lanes, count).to(f32)
                return values * (input_scales + k).load(lanes, count) if inputs.input_scales else values

            def write(k: Value, values: Value, count: Value | None) -> None:
                target.at(row, k).store(values)
                if self.quantizes and not inputs.block:
                    greatest.value = maximum(greatest.value, quantize.magnitude(values))

            rotation.transform_row(self.panel.layout.k, read, write, rotation.rotate if inputs.rotated else None)
            self.magnitudes.put(row, greatest.value)

    def pack(self, source: Matrix) -> None:
        inputs, weights = self.recipe.inputs, self.recipe.weights
        if self.quantizes and not inputs.block:
            if not inputs.is_transformed:
                self._measure(source, self.whole_rows)
            self._choose_scales(self.whole_rows)
        row_totals = self.fn.stack(f32 if inputs.multiplied.is_float else i64, MAX_TILE_ROWS)
        if weights.offsets and not weights.block:
            row_totals.store(self.fn.const(row_totals.dtype, 0, MAX_TILE_ROWS))
        with self._bundles() as bundle:
            if self.quantizes and inputs.block:
                self._measure(source, bundle)
                self._choose_scales(bundle)
            with bundle.pieces() as (place, row, block):
                multiplier = self.multipliers[place if inputs.block else row] if self.quantizes else None
                self.sums.put(place, self._pack_piece(source, row, block, multiplier))
            self._note_sums(bundle, row_totals)
        if weights.offsets and not weights.block:
            with self.whole_rows.pieces() as (_, row, block):
                self._store_sum(row, block, row_totals[row])
        if self.recipe.tiling.fallback:
            with self.panel.blocks() as block:
                split_excess(self.panel, block, self.rows)

    @contextmanager
    def _bundles(self) -> Iterator[_Bundle]:
        """A loop over all pieces. Blocks are bundled along a row, so that a single row fills the lanes too."""
        if self.recipe.k_block is None:
            yield self.whole_rows
            return
        blocks = self.panel.layout.blocks
        with self.fn.loop(self.rows) as row, self.fn.loop(0, blocks, MAX_TILE_ROWS) as first:
            count = minimum(blocks - first, MAX_TILE_ROWS)
            yield _Bundle(count, lambda place: (row, self.panel.block(first + place)))

    def _measure(self, source: Matrix, bundle: _Bundle) -> None:
        chunk = self.chunk
        with bundle.pieces() as (place, row, block):
            greatest = Var(self.fn.const(i32, 0, chunk))
            for k, count in self.fn.sweep(block.length, chunk):
                values = source.at(row, block.first + k).load(chunk, count)
                greatest.value = maximum(greatest.value, quantize.magnitude(values))
            self.magnitudes.put(place, fold_to(self.lanes, greatest.value, maximum))

    def _choose_scales(self, bundle: _Bundle) -> None:
        absmax = self.magnitudes.fold(maximum)
        self.multipliers.store(quantize.multiplier_of(absmax))
        scales = _in_memory(quantize.scale_of(absmax))
        with bundle.pieces() as (place, row, block):
            block.scales[row] = scales[place]

    def _pack_piece(self, source: Matrix, row: Value, block: KBlock, multiplier: Value | None) -> Value:
        """Write its values into the panel, and give a vector that adds up to their sum."""
        dot, chunk = self.recipe.tiling.dot, self.chunk
        total = Var(self.fn.const(dot.acc, 0, self.lanes))
        for k, count in self.fn.sweep(block.length, chunk):
            if not self.recipe.inputs.is_transformed:
                self._prefetch(source, row, block.first + k, chunk)
            values = source.at(row, block.first + k).load(chunk, count)
            if dot.acc is i32:
                values = _codes(values, count, multiplier)
            total.value += fold_to(self.lanes, values.to(dot.acc), operator.add)
            if dot.acc is i32:
                values = quantize.to_bytes(values)
            if multiplier is not None:
                values = select(multiplier > 0.0, values, 0)
            run = dot.depth if dot.rows > 1 else chunk
            for i in range(0, chunk, run):
                self.panel.at(dot, row, block.first + k + i).store(values[i : i + run].to(dot.a))
        return total.value if multiplier is None else select(multiplier > 0.0, total.value, 0)

    def _note_sums(self, bundle: _Bundle, row_totals: Pointer) -> None:
        """The weights' bias and their offsets each meet the sum of a row."""
        recipe = self.recipe
        bias = recipe.layout.bias if recipe.tiling.dot.acc is i32 else 0
        if not (bias or recipe.weights.offsets):
            return
        sums = _in_memory(self.sums.fold(operator.add))
        with bundle.pieces() as (place, row, block):
            if bias:
                block.starts[row] = sums[place] * -bias
            if recipe.weights.offsets and recipe.weights.block:
                self._store_sum(row, block, sums[place])
            elif recipe.weights.offsets:
                row_totals[row] += sums[place].to(row_totals.dtype)

    def _store_sum(self, row: Value, block: KBlock, total: Value) -> None:
        block.sums[row] = total.to(f32) * block.scales[row] if self.recipe.inputs.quantized else total

    def _prefetch(self, source: Matrix, row: Value, k: Value, length: int) -> None:
        """The next panel's values, while this one's are worked on."""
        for line in range(0, length * source.data.dtype.size, 64):
            source.at(row + self.recipe.tiling.rows, k).skip(line).prefetch()


def _in_memory(vector: Value) -> Pointer:
    """So that a loop can pick its lanes."""
    place = vector.fn.stack(vector.dtype, vector.lanes)
    place.store(vector)
    return place


def _codes(values: Value, count: Value | None, multiplier: Value | None) -> Value:
    """Signed bytes, as int32. The lanes past `count` are 0."""
    if multiplier is not None:
        return quantize.encode(values, multiplier)
    codes = values.to(i32) + byte_offset(values.dtype, i8)
    return codes if count is None else select(values.fn.first_lanes(count, values.lanes), codes, 0)
