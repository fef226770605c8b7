"""A page: up to 128 keys and values of one head, laid out for the two products of attention in floats.

    keys    (8 panels, padded size, 16)    a vector holds one coordinate of 16 keys, and so makes 16 scores
    values  (128, padded value size)       a vector holds 16 coordinates of one value; the padding is 0

A cache keeps its pages, in float16 or float32. Plain attention makes each when it needs it, in float32.

In float16, a key or value is stored over a power of two, and the page has those *exponents* as (2, 128) int8.
An exponent is 0 unless its row's largest number is too large for float16, or would be subnormal there.
"""

from dataclasses import dataclass
from typing import Annotated

from tilewright.dtypes import DType, f32, i8, i32
from tilewright.ir import Function, Pointer, Value, Var, concat, maximum, minimum, round_up, select, transpose
from tilewright.ir.values import Size
from tilewright.isa import Isa
from tilewright.kernels.copy import Matrix
from tilewright.kernels.quantize import magnitude
from tilewright.runtime import Subroutine

PAGE = 128
LANES = 16  # of a vector, on every CPU. LLVM holds it in as many registers as that takes

_FLOAT16_NORMALS = (2.0**-14, 65504.0)
_SIDE = 4  # of the squares that every CPU transposes without crossing 128 bits


def padded(size: Size) -> Size:
    return round_up(size, LANES)


def page_elements(size: Size, value_size: Size) -> Size:
    return PAGE * (padded(size) + padded(value_size))


def power_of_two(exponent: Value) -> Value:
    return ((exponent.to(i32) + 127) << 23).view(f32)


def fetch_next_head(place: Pointer, size: Value) -> None:
    """Heads lie side by side, and tasks take them in order. Their rows are too far apart for the CPU to foresee."""
    (place + size).prefetch()


@dataclass(frozen=True)
class Page:
    keys: Pointer
    size: Value
    value_size: Value
    exponents: Pointer | None = None

    def exponents_from(self, slot: Value | int, *, of_values: bool) -> Pointer | None:
        return self.exponents and self.exponents + PAGE * of_values + slot

    @property
    def values(self) -> Matrix:
        return dense_rows(self.keys + PAGE * padded(self.size), self.value_size)


def dense_rows(data: Pointer, size: Value) -> Matrix:
    """Rows of `size` elements, each padded to whole vectors."""
    return Matrix.dense(data, padded(size) * data.dtype.size)


def store_rows(
    isa: Isa,
    target: Matrix,
    source: Matrix,
    count: Value,
    size: Value,
    scale: Value | float = 1.0,
    exponents: Pointer | None = None,
) -> None:
    """`target[i] = source[i] * scale`, with zeros up to a whole vector. Or each row gets one of the `exponents`."""
    routine = StoreRows(isa, source.data.dtype, target.data.dtype, fits=exponents is not None)
    routine.call(count.fn, target=target, source=source, count=count, size=size, scale=scale, exponents=exponents)


@dataclass(frozen=True)
class StoreRows(Subroutine):
    source: DType
    target: DType
    fits: bool

    def emit(
        self,
        fn: Function,
        target: Matrix,
        source: Matrix,
        count: Value,
        size: Value,
        scale: Annotated[Value, f32],
        exponents: Annotated[Pointer, i8] | None,
    ) -> None:
        with fn.loop(count) as row:
            source_row, target_row = source.as_dense(self.source).at(row), target.as_dense(self.target).at(row)
            factor = scale
            if self.fits and exponents is not None:
                exponent = _exponent(source_row, size)
                exponents[row] = exponent.to(i8)
                factor = power_of_two(-exponent)
            factors = factor.repeat(LANES)
            for i, rest in fn.sweep(size, LANES):
                fetch_next_head(source_row + i, size)
                (target_row + i).store(((source_row + i).load(LANES, rest).to(f32) * factors).to(self.target))


def largest_magnitude(row: Pointer, size: Value) -> Value:
    """It is not finite if any number is not."""
    greatest = Var(row.fn.const(i32, 0, LANES))
    for i, rest in row.fn.sweep(size, LANES):
        greatest.value = maximum(greatest.value, magnitude((row + i).load(LANES, rest)))
    return greatest.value.reduce("max").view(f32)


def _exponent(row: Pointer, size: Value) -> Value:
    """A row that does not fit gets its largest number into float16's last binade but one, so rounding has room."""
    least, most = _FLOAT16_NORMALS
    largest = largest_magnitude(row, size)
    is_unfit = ((largest > 0.0) & (largest < least)) | ((largest > most) & (largest < float("inf")))
    return select(is_unfit, maximum((largest.view(i32) >> 23) - (127 + 14), -126), 0)


@dataclass(frozen=True)
class StoreKeys(Subroutine):
    """Transpose `count` keys into whole panels of float32. Later slots repeat the last key."""

    source: DType

    def emit(self, fn: Function, page: Annotated[Pointer, f32], keys: Matrix, count: Value, size: Value) -> None:
        with fn.loop(0, count, LANES) as slot:
            panel = page + slot * padded(size)
            rows = [keys.as_dense(self.source).at(minimum(slot + lane, count - 1)) for lane in range(LANES)]
            with fn.loop(0, size, LANES) as i:
                for row in rows:
                    fetch_next_head(row + i, size)
            squares = size & -_SIDE
            with fn.loop(0, squares, _SIDE) as start:
                sides = [(row + start).load(_SIDE) for row in rows]
                for offset, vector in enumerate(transpose([concat(sides[row::_SIDE]) for row in range(_SIDE)])):
                    (panel + (start + offset) * LANES).store(vector.to(f32))
            with fn.loop(squares, size) as i:
                (panel + i * LANES).store(concat([row[i] for row in rows]).to(f32))
