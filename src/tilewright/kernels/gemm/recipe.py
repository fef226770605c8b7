"""How a product of two given formats runs on an instruction set."""

from dataclasses import dataclass, replace

from tilewright.dtypes import DType, bf16, f32, i8, i32, i64, u8
from tilewright.forks import cached_property
from tilewright.formats import Format
from tilewright.isa import Isa, Tiling
from tilewright.kernels.gemm.weights import Layout

_LONG_K_BLOCK = 32768  # so many products of bytes fit in int32, whatever their signedness
_LARGEST_PAIR = 2 * 15 * 128  # of products with nibbles: int16 holds it eight times over


def tiling_for(isa: Isa, a: DType, weights: Format) -> Tiling:
    """The tiling that multiplies values of type `a` by such weights."""
    if a.is_float:
        return isa.bfloats if isa.bfloats and a is weights.dtype is bf16 else isa.floats
    if weights.nibbles:
        return isa.nibbles or isa.integers
    if weights.block:
        return isa.blocks or isa.integers
    return isa.integers


@dataclass(frozen=True)
class Recipe:
    """`a @ b`: the formats of the two, and the register tile in which they meet."""

    inputs: Format
    weights: Format
    tiling: Tiling
    sums: DType = i32  # holds the exact sum of the integer products that share a scale

    def __post_init__(self) -> None:
        inputs, weights, tiling = self.inputs, self.weights, self.tiling
        if inputs.quantized and weights.block not in (None, inputs.block):
            raise ValueError(f"{self.name}: codes must be in the weights' blocks")
        if inputs.block and weights.offsets and not weights.block:
            raise ValueError(f"{self.name}: an offset for a whole column needs a scale for a whole row")
        if tiling.dot.saturates_pairs and not (weights.nibbles or tiling.fallback):
            raise ValueError(f"{self.name}: {tiling.dot.name} can saturate on bytes, and has no fallback")
        if tiling.carry and not (weights.nibbles and tiling.step // tiling.dot.depth * _LARGEST_PAIR < 2**15):
            raise ValueError(f"{self.name}: a turn of {tiling.name} would overflow its int16 sums")

    @classmethod
    def on(cls, isa: Isa, inputs: Format, weights: Format, sums: DType = i32) -> "Recipe":
        return cls(inputs, weights, tiling_for(isa, inputs.multiplied, weights), sums)

    @property
    def name(self) -> str:
        return f"{self.inputs.name}_by_{self.weights.name}{'_long' if self.sums is i64 else ''}"

    @property
    def k_block(self) -> int | None:
        """K is cut into blocks of this length, if any. A tile's accumulators start afresh in each."""
        return _LONG_K_BLOCK if self.sums is i64 else self.weights.block or self.inputs.block

    @property
    def result(self) -> DType:
        """The type of the product, before any epilogue."""
        return f32 if self.weights.scales or self.weights.dtype.is_float else self.sums

    @cached_property
    def layout(self) -> Layout:
        dot = self.tiling.dot
        stored = u8 if dot.b is u8 else i8
        if dot.acc is f32:
            stored = self.weights.dtype
        # bfloat16 goes in pairs: a shift or a mask widens each half, and a dot for pairs reads the same layout.
        interleave = max(dot.depth, 2 if stored is bf16 else 1)
        step = min(self.tiling.step, self.weights.block or self.tiling.step)
        return Layout(self.weights, stored, self.tiling.columns, interleave, step)

    @property
    def once_packed(self) -> "Recipe":
        """Without what only packing needs to know, so that products which differ in that share their tiles."""
        inputs = self.inputs
        dtype = f32 if inputs.multiplied.is_float else inputs.multiplied
        return replace(self, inputs=replace(inputs.untransformed, dtype=dtype))
