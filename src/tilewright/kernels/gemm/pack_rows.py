"""The first stage: packs rows of A into a panel, and scales, rotates and quantizes them on the way."""

from collections.abc import Callable
from dataclasses import dataclass

from tilewright.dtypes import DType, f32, i8, i32, i64
from tilewright.ir import Function, Pointer, Ptr, Value, Var, concat, maximum, round_up, select
from tilewright.kernels import quantize, rotation
from tilewright.kernels.copy import Matrix
from tilewright.kernels.gemm.excess import split_excess
from tilewright.kernels.gemm.panel import MAX_ROWS, KBlock, Panel
from tilewright.kernels.gemm.recipe import Recipe
from tilewright.kernels.gemm.weights import byte_offset
from tilewright.runtime import Subroutine


def transformed_row_bytes(k: Value) -> Value:
    """The room that a row needs while it is scaled or rotated. The odd cache line keeps rows out of each other's way."""
    return round_up(k * f32.size, 64) | 64


@dataclass(frozen=True)
class PackRows(Subroutine):
    """(panel, first row, row stride, rows, k, channel scales, room), for at most a tile's height of dense rows.

    Bytes are made signed. Rows that are codes already must find their scales in the panel's headers.
    Rows that are scaled or rotated pass through `room`, which has `transformed_row_bytes` for each.
    """

    recipe: Recipe
    parameters = (Ptr(), Ptr(), i64, i64, i64, Ptr(f32), Ptr(f32))

    def emit(self, fn: Function) -> None:
        base, first_row, stride, rows, k, channel_scales, room = fn.args
        inputs = self.recipe.inputs
        source = Matrix.dense(first_row.view(inputs.dtype), stride)
        packer = _Packer(self.recipe, Panel(self.isa, self.recipe, k), base, rows)
        if inputs.is_transformed:
            transformed = Matrix.dense(room, transformed_row_bytes(k))
            packer.transform(source, channel_scales, transformed)
            source = transformed
        packer.pack(source)


class _Packer:
    def __init__(self, recipe: Recipe, panel: Panel, base: Pointer, rows: Value) -> None:
        self.recipe = recipe
        self.panel = panel
        self.base = base
        self.rows = rows
        self.fn = base.fn
        self.quantizes = recipe.inputs.quantized and recipe.inputs.dtype.is_float
        self.lanes = min(self.fn.target.vector_bytes // f32.size, panel.chunk)
        self.multipliers = self.fn.stack(f32, MAX_ROWS)
        self.magnitudes = _RowVectors(self.fn, i32, self.lanes)
        self.sums = _RowVectors(self.fn, recipe.tiling.dot.acc, self.lanes)

    def transform(self, source: Matrix, channel_scales: Pointer, target: Matrix) -> None:
        inputs = self.recipe.inputs
        with self.fn.loop(self.rows) as row:
            greatest = Var(self.fn.const(i32, 0, self.lanes))

            def read(k: Value, lanes: int, count: Value | None) -> Value:
                values = self._read(source, row, k, lanes, count, prefetch=True).to(f32)
                return values * (channel_scales + k).load(lanes, count) if inputs.channel_scales else values

            def write(k: Value, values: Value, count: Value | None) -> None:
                target.at(row, k).store(values)
                if self.quantizes and not inputs.block:
                    greatest.value = maximum(greatest.value, quantize.magnitude(values))

            rotation.transform_row(self.panel.k, read, write, rotation.rotate if inputs.rotated else None)
            self.magnitudes.put(row, greatest.value)

    def pack(self, source: Matrix) -> None:
        recipe, whole = self.recipe, self.panel.whole(self.base)
        inputs = recipe.inputs
        if self.quantizes and not inputs.block:
            if not inputs.is_transformed:
                self._measure(source, whole)
            self._choose_scales(whole)
        totals = Var(self.fn.const(f32 if inputs.multiplied.is_float else i64, 0, MAX_ROWS))
        with self.panel.blocks(self.base) as block:
            if self.quantizes and inputs.block:
                self._measure(source, block)
                self._choose_scales(block)
            with self.fn.loop(self.rows) as row:
                self._pack_row(source, row, block)
            sums = self.sums.fold(lambda x, y: x + y)
            if recipe.tiling.dot.acc is i32 and recipe.layout.bias:
                block.starts.store(sums * -recipe.layout.bias)
            if recipe.weights.offsets and recipe.weights.block:
                self._store_sums(block, sums)
            elif recipe.weights.offsets:
                totals.value += sums.to(totals.value.dtype)
            if recipe.tiling.fallback:
                split_excess(self.panel, self.base, block, self.rows)
        if recipe.weights.offsets and not recipe.weights.block:
            self._store_sums(whole, totals.value)

    def _measure(self, source: Matrix, block: KBlock) -> None:
        chunk = self.panel.chunk
        with self.fn.loop(self.rows) as row:
            greatest = Var(self.fn.const(i32, 0, chunk))
            for k, count in self.fn.sweep(block.length, chunk):
                values = source.at(row, block.first + k).load(chunk, count)
                greatest.value = maximum(greatest.value, quantize.magnitude(values))
            self.magnitudes.put(row, _fold_to(self.lanes, greatest.value, maximum))

    def _choose_scales(self, block: KBlock) -> None:
        absmax = self.magnitudes.fold(maximum)
        block.scales.store(quantize.scale_of(absmax))
        self.multipliers.store(quantize.multiplier_of(absmax))

    def _pack_row(self, source: Matrix, row: Value, block: KBlock) -> None:
        dot, chunk = self.recipe.tiling.dot, self.panel.chunk
        multiplier = self.multipliers[row] if self.quantizes else None
        total = Var(self.fn.const(dot.acc, 0, self.lanes))
        for k, count in self.fn.sweep(block.length, chunk):
            values = self._read(source, row, block.first + k, chunk, count, not self.recipe.inputs.is_transformed)
            if dot.acc is i32:
                values = _codes(values, count, multiplier)
            total.value += _fold_to(self.lanes, values.to(dot.acc), lambda x, y: x + y)
            if dot.acc is i32:
                values = quantize.to_bytes(values)
            if multiplier is not None:
                values = select(multiplier > 0.0, values, 0)
            piece = dot.depth if dot.rows > 1 else chunk
            for i in range(0, chunk, piece):
                self.panel.at(self.base, dot, row, block.first + k + i).store(values[i : i + piece].to(dot.a))
        self.sums.put(row, total.value if multiplier is None else select(multiplier > 0.0, total.value, 0))

    def _read(self, source: Matrix, row: Value, k: Value, lanes: int, count: Value | None, prefetch: bool) -> Value:
        if prefetch:  # the next panel's, while this one is worked on
            for line in range(0, lanes * source.data.dtype.size, 64):
                source.at(row + self.recipe.tiling.rows, k).skip(line).prefetch()
        return source.at(row, k).load(lanes, count)

    def _store_sums(self, block: KBlock, sums: Value) -> None:
        sums = sums.to(f32)
        block.sums.store(sums * block.scales.load(MAX_ROWS) if self.recipe.inputs.quantized else sums)


def _codes(values: Value, count: Value | None, multiplier: Value | None) -> Value:
    """Signed bytes, as int32. The lanes past `count` are 0."""
    if multiplier is not None:
        return quantize.encode(values, multiplier)
    codes = values.to(i32) + byte_offset(values.dtype, i8)
    return codes if count is None else select(values.fn.first_lanes(count, values.lanes), codes, 0)


def _fold_to(lanes: int, values: Value, combine: Callable[[Value, Value], Value]) -> Value:
    while values.lanes > lanes:
        half = values.lanes // 2
        values = combine(values[:half], values[half:])
    return values


class _RowVectors:
    """A vector of partial results for each row. Folding all together takes a third of the shuffles of each alone."""

    def __init__(self, fn: Function, dtype: DType, lanes: int) -> None:
        self._lanes = lanes
        self._vectors = fn.stack(dtype, MAX_ROWS * lanes)
        self._vectors.store(fn.const(dtype, 0, MAX_ROWS * lanes))

    def put(self, row: Value, vector: Value) -> None:
        (self._vectors + row * self._lanes).store(vector)

    def fold(self, combine: Callable[[Value, Value], Value]) -> Value:
        """A lane for each row."""
        lanes = self._lanes
        vectors = [(self._vectors + row * lanes).load(lanes) for row in range(MAX_ROWS)]
        width = lanes  # of each row's part of a vector
        while width > 1:
            width //= 2
            pairs = zip(vectors[0::2], vectors[1::2], strict=True) if len(vectors) > 1 else [(vectors[0], None)]
            vectors = [_halve(first, second, width, combine) for first, second in pairs]
        return concat(vectors)


def _halve(first: Value, second: Value | None, width: int, combine: Callable[[Value, Value], Value]) -> Value:
    lanes = range(first.lanes * (1 if second is None else 2))
    low = first.take((lane for lane in lanes if not lane & width), second)
    high = first.take((lane for lane in lanes if lane & width), second)
    return combine(low, high)
