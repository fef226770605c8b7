"""The first stage: packs rows of A into a band, and scales, rotates and quantizes them on the way."""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Annotated

from tilewright.dtypes import f32, i8, i32, i64, u8
from tilewright.ir import Function, Pointer, Value, Var, ceil_div, maximum, minimum, select
from tilewright.isa import Isa
from tilewright.isa.records import MAX_TILE_ROWS
from tilewright.kernels import quantize, rotation
from tilewright.kernels.copy import Matrix
from tilewright.kernels.gemm.band import Band, BandLayout, KBlock, spaced
from tilewright.kernels.gemm.excess import split_excess
from tilewright.kernels.gemm.recipe import Recipe
from tilewright.kernels.gemm.subnormals import note_least
from tilewright.kernels.partials import Partials, fold_to
from tilewright.runtime import Subroutine


def rows_at_once(recipe: Recipe) -> int:
    """A taller band is packed in parts, which stay in L1 between passes."""
    return min(recipe.band_rows, MAX_TILE_ROWS)


@dataclass(frozen=True)
class PackRows(Subroutine):
    """Packs dense rows into the bands from `base` on.

    Bytes take the dot's signedness. Rows that are codes must find their scales in the band's headers.
    Rows that are scaled or rotated pass through `room`, as `spaced` rows of float32.
    """

    recipe: Recipe

    def emit(
        self,
        fn: Function,
        base: Pointer,
        source: Matrix,
        rows: Value,
        k: Value,
        input_scales: Annotated[Pointer, f32] | None,
        room: Annotated[Pointer, f32],
    ) -> None:
        recipe = self.recipe
        layout, source = BandLayout(self.isa, recipe, k), source.as_dense(recipe.inputs.dtype)
        lanes = min(fn.lanes(f32), layout.chunk)
        partials = [Partials(fn, dtype, lanes, MAX_TILE_ROWS) for dtype in (i32, recipe.tiling.dot.acc)]

        def pack(band: Band, source: Matrix, rows: Value) -> None:
            packer = _Packer(self.isa, recipe, band, rows, *partials)
            if recipe.inputs.is_transformed:
                transformed = Matrix.dense(room, spaced(k * f32.size))
                packer.transform(source, input_scales if recipe.inputs.input_scales else None, transformed)
                source = transformed
            packer.pack(source)

        with fn.loop(ceil_div(rows, layout.rows)) as number:
            band, first = Band(layout, base.skip(number * layout.nbytes)), number * layout.rows
            count = minimum(rows - first, layout.rows)
            if layout.rows <= MAX_TILE_ROWS:
                pack(band, source.from_corner(first, 0), count)
            else:
                with fn.loop(0, count, MAX_TILE_ROWS) as top:
                    part = source.from_corner(first + top, 0)
                    pack(replace(band, top=top), part, minimum(count - top, MAX_TILE_ROWS))
            if recipe.flushing_dot:
                note_least(band, count)


@dataclass(frozen=True)
class _Bundle:
    """Up to `MAX_TILE_ROWS` segments whose scales and sums are worked out together. Each is one row of one K block."""

    count: Value
    segment: Callable[[Value], tuple[Value, KBlock]]

    @contextmanager
    def segments(self) -> Iterator[tuple[Value, Value, KBlock]]:
        """A loop that gives each segment's place in the bundle, its row and its block."""
        with self.count.fn.loop(self.count) as place:
            yield place, *self.segment(place)


class _Packer:
    def __init__(self, isa: Isa, recipe: Recipe, band: Band, rows: Value, magnitudes: Partials, sums: Partials) -> None:
        self.isa = isa
        self.recipe = recipe
        self.band = band
        self.fn = rows.fn
        self.chunk = band.layout.chunk
        self.rows = rows
        self.whole_rows = _Bundle(rows, lambda row: (row, band.whole()))
        self.quantizes = recipe.inputs.quantized and recipe.inputs.dtype.is_float
        self.lanes = sums.lanes
        self.multipliers = self.fn.stack(f32, MAX_TILE_ROWS)
        self.magnitudes = magnitudes
        self.sums = sums

    def transform(self, source: Matrix, input_scales: Pointer | None, target: Matrix) -> None:
        """Scale and rotate the rows. Those that get one scale are measured on the way."""
        inputs = self.recipe.inputs
        with self.fn.loop(self.rows) as row:
            greatest = Var(self.fn.const(i32, 0, self.lanes))

            def read(k: Value, lanes: int, count: Value | None) -> Value:
                self._prefetch(source, row, k, lanes)
                values = source.at(row, k).load(lanes, count).to(f32)
                return values * (input_scales + k).load(lanes, count) if input_scales else values

            def write(k: Value, values: Value, count: Value | None) -> None:
                target.at(row, k).store(values)
                if self.quantizes and not inputs.block:
                    greatest.value = maximum(greatest.value, quantize.magnitude(values))

            rotation.transform_row(self.band.layout.k, read, write, rotation.rotate if inputs.rotated else None)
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
            with bundle.segments() as (place, row, block):
                multiplier = self.multipliers[place if inputs.block else row] if self.quantizes else None
                self.sums.put(place, self._pack_segment(source, row, block, multiplier))
            self._note_sums(bundle, row_totals)
        if weights.offsets and not weights.block:
            with self.whole_rows.segments() as (_, row, block):
                self._store_sum(row, block, row_totals[row])
        if self.recipe.tiling.fallback:
            with self.band.blocks() as block:
                split_excess(self.recipe, self.band, block, self.rows)

    @contextmanager
    def _bundles(self) -> Iterator[_Bundle]:
        """A loop over all segments. Blocks are bundled along a row, so that a single row fills the lanes too."""
        if self.recipe.k_block is None:
            yield self.whole_rows
            return
        blocks = self.band.layout.blocks
        with self.fn.loop(self.rows) as row, self.fn.loop(0, blocks, MAX_TILE_ROWS) as first:
            count = minimum(blocks - first, MAX_TILE_ROWS)
            yield _Bundle(count, lambda place: (row, self.band.block(first + place)))

    def _measure(self, source: Matrix, bundle: _Bundle) -> None:
        chunk = self.chunk
        with bundle.segments() as (place, row, block):
            greatest = Var(self.fn.const(i32, 0, chunk))
            for k, count in self.fn.sweep(block.length, chunk):
                values = source.at(row, block.first + k).load(chunk, count)
                greatest.value = maximum(greatest.value, quantize.magnitude(values))
            self.magnitudes.put(place, fold_to(self.lanes, greatest.value, maximum))

    def _choose_scales(self, bundle: _Bundle) -> None:
        absmax = self.magnitudes.fold(maximum)
        self.multipliers.store(quantize.multiplier_of(absmax))
        self._note(bundle, quantize.scale_of(absmax), lambda block: block.scales)

    def _note(self, bundle: _Bundle, values: Value, field: Callable[[KBlock], Pointer]) -> None:
        """Store a value for each segment in its block's header."""
        if bundle is self.whole_rows:
            field(self.band.whole()).store(values)
            return
        lanes = _in_memory(values)
        with bundle.segments() as (place, row, block):
            field(block)[row] = lanes[place]

    def _pack_segment(self, source: Matrix, row: Value, block: KBlock, multiplier: Value | None) -> Value:
        """Write its values into the band, and give a vector that adds up to their sum."""
        dot, chunk = self.recipe.tiling.dot, self.chunk
        total = Var(self.fn.const(dot.acc, 0, self.lanes))
        for k, count in self.fn.sweep(block.length, chunk):
            if not self.recipe.inputs.is_transformed:
                self._prefetch(source, row, block.first + k, chunk)
            values = source.at(row, block.first + k).load(chunk, count)
            if dot.acc is i32:
                values = self._to_bytes(_codes(values, count, multiplier, self.recipe.row_bias), total)
            else:
                total.value += fold_to(self.lanes, values.to(f32), operator.add)
            if multiplier is not None:
                values = select(multiplier > 0.0, values, 0)
            run = dot.depth if dot.rows > 1 else chunk
            for i in range(0, chunk, run):
                self.band.at(dot, row, block.first + k + i).store(values[i : i + run].to(dot.a))
        return total.value if multiplier is None else select(multiplier > 0.0, total.value, 0)

    def _to_bytes(self, codes: Value, total: Var) -> Value:
        """It adds them to the `total`, by one dot where that takes a whole chunk."""
        dot, pack_bytes = self.recipe.tiling.dot, self.isa.pack_bytes
        narrow = codes
        if codes.dtype is i32:
            narrow = pack_bytes(codes) if pack_bytes and codes.lanes == self.isa.lanes(i8) else quantize.to_bytes(codes)
        if dot.lanes * dot.depth == codes.lanes and dot.rows == 1 and not dot.keeps_pairs:
            total.value = dot(total.value, narrow.to(dot.a), self.fn.const(dot.b, 1, codes.lanes))
        else:
            total.value += fold_to(self.lanes, codes.to(i32), operator.add)
        return narrow

    def _note_sums(self, bundle: _Bundle, row_totals: Pointer) -> None:
        """The weights' bias and their offsets each meet the sum of a row."""
        recipe = self.recipe
        if not (recipe.has_starts or recipe.weights.offsets):
            return
        totals = self.sums.fold(operator.add)
        if recipe.has_starts:
            self._note(bundle, totals * -recipe.layout.bias, lambda block: block.starts)
        if not recipe.weights.offsets:
            return
        sums = _in_memory(totals)
        with bundle.segments() as (place, row, block):
            if recipe.weights.block:
                self._store_sum(row, block, sums[place])
            else:
                row_totals[row] += sums[place].to(row_totals.dtype)

    def _store_sum(self, row: Value, block: KBlock, total: Value) -> None:
        block.sums[row] = total.to(f32) * block.scales[row] if self.recipe.inputs.quantized else total

    def _prefetch(self, source: Matrix, row: Value, k: Value, length: int) -> None:
        """The next rows' values, while these are worked on."""
        for line in range(0, length * source.data.dtype.size, 64):
            source.at(row + rows_at_once(self.recipe), k).skip(line).prefetch()


def _in_memory(vector: Value) -> Pointer:
    """So that a loop can pick its lanes."""
    place = vector.fn.stack(vector.dtype, vector.lanes)
    place.store(vector)
    return place


def _codes(values: Value, count: Value | None, multiplier: Value | None, bias: int) -> Value:
    """Bytes, which are int32 if they come from floats. The lanes past `count` are 0."""
    if multiplier is not None:
        return quantize.encode(values, multiplier)
    codes = (values.view(u8) + bias % 256).view(i8)
    return codes if count is None else select(values.fn.first_lanes(count, values.lanes), codes, 0)
