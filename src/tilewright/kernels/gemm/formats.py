"""What the two operands of a product are, on any CPU. With a tiling, these records are the whole recipe."""

from dataclasses import dataclass

from tilewright.dtypes import FLOATS, DType, f32, i8, i32, i64, u8

BLOCKS = (16, 32, 64, 128, 256)
GROUP = 128  # the block of `inputs="group"`
_LONG_K_BLOCK = 32768  # so many products of bytes fit in int32, whatever their signedness


def longest_k(a: DType, b: DType) -> int:
    """The longest sum of products of such bytes that is sure to fit in int32."""
    extreme = {i8: 128, u8: 255}
    return (2**31 - 1) // (extreme[a] * extreme[b])


@dataclass(frozen=True)
class WeightFormat:
    """A (K, N) matrix of plain values, or of int8 codes that stand for `codes * scales + offsets`."""

    dtype: DType
    scales: DType | None = None  # the type that they are stored in
    offsets: DType | None = None
    block: int | None = None  # the values along K that share a scale; by default, a whole column does
    nibbles: bool = False  # the codes run from -8 to 7, and take half a byte

    def __post_init__(self) -> None:
        if self.scales is None and (self.offsets or self.block or self.nibbles):
            raise ValueError(f"{self}: only codes with scales have offsets, blocks or 4 bits")
        if self.scales and (self.dtype is not i8 or self.scales not in FLOATS or self.block not in (None, *BLOCKS)):
            raise ValueError(f"{self}: codes are int8 and scales are floats, in blocks of one of {BLOCKS}")

    @property
    def name(self) -> str:
        words = ["int4" if self.nibbles else self.dtype.name]
        if self.block:
            words.append(f"block{self.block}")
        if self.scales:
            words.append(f"{self.scales}_scales")
        if self.offsets:
            words.append(f"{self.offsets}_offsets")
        return "_".join(words)


BY_COLUMN = WeightFormat(i8, scales=f32)  # the plainest quantized format


@dataclass(frozen=True)
class InputFormat:
    """The rows of A as they are given, and what packing does to them, in this order."""

    dtype: DType
    channel_scales: bool = False  # column k is multiplied by a scale of its own
    rotated: bool = False
    quantized: bool = False  # they are multiplied as int8 codes with scales: floats become such, and int8 is such
    block: int | None = None  # the values along K that share a scale; by default, a whole row does
    sums: DType = i32  # holds the exact sum of the integer products that share a scale

    def __post_init__(self) -> None:
        if self.is_transformed and not self.dtype.is_float:
            raise ValueError(f"{self}: only floats can be scaled or rotated")
        if self.block and (not self.quantized or self.sums is not i32):
            raise ValueError(f"{self}: only codes have blocks, and their sums fit in int32")

    @property
    def name(self) -> str:
        words = {
            self.dtype.name: True,
            "scaled": self.channel_scales,
            "rotated": self.rotated,
            f"block{self.block}" if self.block else "row": self.quantized,
            "long": self.sums is i64,
        }
        return "_".join(word for word, applies in words.items() if applies)

    @property
    def is_transformed(self) -> bool:
        return self.channel_scales or self.rotated

    @property
    def has_codes(self) -> bool:
        """Whether the rows arrive as codes, with their scales beside them."""
        return self.quantized and not self.dtype.is_float

    @property
    def multiplied(self) -> DType:
        """The type of the values that meet the weights."""
        if self.quantized:
            return i8
        return f32 if self.is_transformed else self.dtype

    @property
    def k_block(self) -> int | None:
        """The longest stretch of K that one set of accumulators can sum, if there is a limit."""
        return _LONG_K_BLOCK if self.sums is i64 else self.block
