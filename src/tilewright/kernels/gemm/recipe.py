"""How a product of given types runs on an instruction set."""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Literal, TypeAlias

from tilewright.dtypes import DType, bf16, f32, i8, i32, i64, u8
from tilewright.isa import Isa, Tiling
from tilewright.kernels.gemm.weights import Layout

Inputs: TypeAlias = Literal["row", "group", "float"]


class Summation(Enum):
    """How a tile's accumulators become its sums. K is cut into spans, and they start afresh in each."""

    PLAIN = auto()  # as they are
    LONG = auto()  # added up in int64
    ROW = auto()  # as float32, times the row's scale
    LONG_ROW = auto()  # both of those
    GROUP = auto()  # as float32, times the span's own scale, and added up in order

    @property
    def span(self) -> int | None:
        if self in (Summation.LONG, Summation.LONG_ROW):
            return 32768  # so many products of bytes fit in int32, whatever their signedness
        return 128 if self is Summation.GROUP else None

    @property
    def is_scaled(self) -> bool:
        return self not in (Summation.PLAIN, Summation.LONG)

    def result(self, accumulator: DType) -> DType:
        return f32 if self.is_scaled else i64 if self is Summation.LONG else accumulator


def tiling_for(isa: Isa, a: DType, b: DType) -> Tiling:
    """The tiling that multiplies values of type `a` by values of type `b`."""
    if not a.is_float:
        return isa.integers
    return isa.bfloats if isa.bfloats and a is b is bf16 else isa.floats


def longest_k(a: DType, b: DType) -> int:
    """The longest sum of products of such bytes that is sure to fit in int32."""
    extreme = {i8: 128, u8: 255}
    return ((1 << i32.bits - 1) - 1) // (extreme[a] * extreme[b])


@dataclass(frozen=True)
class Recipe:
    """`a @ b` on `isa`. With `inputs`, `b` is int8 codes with scales, and `a` is floats or such codes too."""

    isa: Isa
    a: DType
    b: DType
    inputs: Inputs | None = None
    long: bool = False  # the integer sum may pass int32

    @property
    def name(self) -> str:
        return "_".join([self.a.name, self.b.name, self.inputs or "plain", *["long"] * self.long])

    @property
    def tiling(self) -> Tiling:
        return tiling_for(self.isa, i8 if self.inputs in ("row", "group") else self.a, self.b)

    @property
    def summation(self) -> Summation:
        if self.inputs == "row":
            return Summation.LONG_ROW if self.long else Summation.ROW
        return Summation.GROUP if self.inputs == "group" else Summation.LONG if self.long else Summation.PLAIN

    @cached_property
    def layout(self) -> Layout:
        tiling, dot = self.tiling, self.tiling.dot
        stored = self.b if dot.acc is f32 else u8 if dot.b is u8 else i8
        # bfloat16 goes in pairs: a shift or a mask widens each half, and a dot for pairs reads the same layout.
        interleave = max(dot.depth, 2 if stored is bf16 else 1)
        terms: Literal["scales", "sums"] | None = "scales" if self.inputs else None if self.b.is_float else "sums"
        return Layout(self.b, stored, tiling.columns, interleave, tiling.step, terms)
