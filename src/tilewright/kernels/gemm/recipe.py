"""How a product of two given formats runs on an instruction set."""

from dataclasses import dataclass, replace

from tilewright.dtypes import DType, bf16, f32, i8, i32, i64, u8
from tilewright.formats import NIBBLE_BLOCK, Format
from tilewright.isa import Dot, Isa, MatrixDot, Tiling
from tilewright.kernels.engines.matrix import SIDE
from tilewright.kernels.gemm.weights import Layout, byte_offset

_LONG_K_BLOCK = 32768  # so many products of bytes fit in int32, whatever their signedness
_UNWIDENED_BANDS = 2
_LARGEST_PAIR = 2 * 15 * 128  # of products with nibbles: int16 holds it eight times over


def tiling_for(isa: Isa, a: DType, weights: Format) -> Tiling:
    """The tiling that multiplies values of type `a` by such weights."""
    if a.is_float:
        return isa.bfloats if isa.bfloats and a is weights.dtype is bf16 else isa.floats
    if weights.nibbles and not weights.stepped:
        return isa.nibbles or isa.integers
    if weights.block:
        return isa.blocks or isa.integers
    return isa.signed if isa.signed and weights.dtype is i8 and not weights.quantized else isa.integers


def _layout(isa: Isa, tiling: Tiling, weights: Format) -> Layout:
    """It suits every engine that may meet the weights, so that one packed copy serves."""
    dot = tiling.dot
    stored = u8 if dot.b is u8 else i8
    if dot.acc is f32:
        stored = weights.dtype
    # bfloat16 goes in pairs: a shift or a mask widens each half, and a dot for pairs reads the same layout.
    interleave = max(dot.depth, 2 if stored is bf16 else 1)
    step = min(tiling.step, weights.block or tiling.step)
    if weights.stepped:
        return Layout(weights, stored, tiling.columns, interleave, max(step, 2 * interleave), NIBBLE_BLOCK)
    matrix = None if weights.block or weights.nibbles else isa.matrix_dot(stored)
    has_least = stored is bf16 and isa.bfloats is not None
    return Layout(weights, stored, tiling.columns, interleave, step, matrix.depth if matrix else step, has_least)


@dataclass(frozen=True)
class Recipe:
    """`a @ b`: the formats of the two, and the tiles in which they meet."""

    inputs: Format
    weights: Format
    tiling: Tiling
    layout: Layout
    sums: DType  # holds the exact sum of the integer products that share a scale
    matrix: MatrixDot | None = None  # multiplies all but a few rows
    reads_in_place: bool = False  # see `runs.py`

    def __post_init__(self) -> None:
        inputs, weights, tiling = self.inputs, self.weights, self.tiling
        if inputs.quantized and weights.block not in (None, inputs.block):
            raise ValueError(f"{self.name}: codes must be in the weights' blocks")
        if inputs.block and weights.offsets and not weights.block:
            raise ValueError(f"{self.name}: an offset for a whole column needs a scale for a whole row")
        if tiling.dot.saturates_pairs and not (weights.nibbles or tiling.fallback):
            raise ValueError(f"{self.name}: {tiling.dot.name} can saturate on bytes, and has no fallback")
        if tiling.carry and not (weights.nibbles and tiling.step // tiling.dot.depth * _LARGEST_PAIR < 2**15):
            raise ValueError(f"{self.name}: an iteration of {tiling.name} would overflow its int16 sums")

    @classmethod
    def on(cls, isa: Isa, inputs: Format, weights: Format, sums: DType = i32) -> "Recipe":
        tiling = tiling_for(isa, inputs.multiplied, weights)
        recipe = cls(inputs, weights, tiling, _layout(isa, tiling, weights), sums)
        if not recipe.k_block and (weights.stepped or not weights.nibbles):
            recipe = replace(recipe, matrix=isa.matrix_dot(tiling.dot.b))
        return replace(recipe, reads_in_place=recipe._would_only_copy)

    @property
    def name(self) -> str:
        return f"{self.inputs.name}_by_{self.weights.name}{'_long' if self.sums is i64 else ''}"

    @property
    def k_block(self) -> int | None:
        """K is cut into blocks of this length, if any. A tile's accumulators start afresh in each."""
        return _LONG_K_BLOCK if self.sums is i64 else self.weights.block or self.inputs.block

    @property
    def dots(self) -> tuple[Dot | MatrixDot, ...]:
        return (*self.tiling.dots, self.matrix) if self.matrix else self.tiling.dots

    @property
    def tile(self) -> tuple[int, int, int]:
        """The rows, the columns and the step along K of the largest."""
        if self.matrix:
            return SIDE, SIDE, self.matrix.depth
        return self.tiling.rows, self.tiling.columns, self.tiling.step

    @property
    def band_rows(self) -> int:
        return self.tile[0]

    @property
    def vector_rows(self) -> int:
        """The height of the tallest tile that the vector engine is given."""
        return self.matrix.few_rows if self.matrix else self.tiling.rows

    @property
    def unwidened_rows(self) -> int:
        """For up to so many rows, tiles widen stepped weights themselves. More repay a copy in bytes."""
        return self.matrix.few_rows if self.matrix else _UNWIDENED_BANDS * self.tiling.rows

    def widened(self, isa: Isa) -> "Recipe":
        """For the same codes in bytes. Its bands are ours."""
        return Recipe.on(isa, self.inputs, self.weights.in_bytes, self.sums) if self.weights.stepped else self

    @property
    def flushing_dot(self) -> Dot | MatrixDot | None:
        """The instruction, if it is one for bfloat16: those have an order of their own, and flush subnormals."""
        return (self.matrix or self.tiling.dot) if self.tiling.dot.a is bf16 else None

    @property
    def _would_only_copy(self) -> bool:
        """Whether, for plain weights, packing would neither change the rows, nor measure them, nor pad them."""
        dot = self.tiling.dot
        is_measured = self.has_starts or self.tiling.fallback or self.flushing_dot
        is_plain = not (self.weights.quantized or self.k_block or self.matrix)
        return is_plain and self.inputs == Format(dot.a) and dot.rows == 1 and not is_measured

    @property
    def row_bias(self) -> int:
        """What packing adds to each byte of a row."""
        return byte_offset(self.inputs.dtype, u8 if self.tiling.dot.a is u8 else i8)

    @property
    def may_lift(self) -> bool:
        """See `excess.py`."""
        return self.tiling.fallback is not None and self.layout.has_sums and self.has_starts and not self.k_block

    @property
    def has_starts(self) -> bool:
        """Whether sums start at what undoes the bias that packing added to the weights."""
        return self.tiling.dot.acc is i32 and self.layout.bias != 0

    @property
    def result(self) -> DType:
        """The type of the product, before any epilogue."""
        return f32 if self.weights.scales or self.weights.dtype.is_float else self.sums

    @property
    def once_packed(self) -> "Recipe":
        """Without what only packing needs to know, so that products which differ in that share their tiles."""
        inputs = self.inputs
        dtype = f32 if inputs.multiplied.is_float else inputs.multiplied
        return replace(self, inputs=replace(inputs.untransformed, dtype=dtype))
