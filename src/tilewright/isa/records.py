"""The records that describe an instruction set. Each exists once, so identity is equality."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

from tilewright.dtypes import DType, bf16, f32, i8, i16, i32, u8
from tilewright.ir import Function, Pointer, Target, Value, clamp

MAX_TILE_ROWS = 8  # a band's header has a scale and a starting sum for so many
MAX_TILE_COLUMNS = 64  # weights are packed, and results finished, in strips of so many
MATRIX_SIDE, MATRIX_ROW_BYTES = 16, 64  # a register of a matrix unit has so many rows, each of so many bytes

# The (a, b, acc) that packing can feed.
_BYTE_TYPES = ((i8, u8, i32), (u8, i8, i32), (i8, i8, i32))
_DOT_TYPES = (*_BYTE_TYPES, (i16, i16, i32), (i32, i32, i32), (bf16, bf16, f32), (f32, f32, f32))


def _is_power_of_two(number: int) -> bool:
    return number > 0 and number.bit_count() == 1


def _require(condition: bool, name: str, rule: str) -> None:
    if not condition:
        raise ValueError(f"{name}: {rule}")


@dataclass(frozen=True, eq=False)
class Dot:
    """A multiply-add instruction: `acc[i, j] += sum(a[i, k] * b[j, k] for k in range(depth))`.

    All three are row-major vectors: `acc` is rows x columns, `b` columns x depth, and `a` rows x depth,
    which `spread` repeats to the length of `b`.
    Where the instruction wants bytes of another signedness than the user's, packing adds or subtracts 128.
    """

    name: str
    a: DType
    b: DType
    acc: DType
    lanes: int  # of the accumulator
    depth: int = 1
    rows: int = 1
    saturates_pairs: bool = False  # the sum of each two adjacent products is clamped to int16
    keeps_pairs: bool = False  # and each such sum is added to an int16 of its own, of which a lane holds two
    instruction: Callable[[Value, Value, Value], Value] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        name, types = self.name, (self.a, self.b, self.acc)
        _require(types in _DOT_TYPES, name, f"its types are {types}, which is none of {_DOT_TYPES}")
        _require(_is_power_of_two(self.lanes), name, "lanes must be a power of two")
        _require(_is_power_of_two(self.depth), name, "depth must be a power of two")
        _require(self.rows > 0 and self.lanes % self.rows**2 == 0, name, "rows must divide lanes, and columns too")
        operand_bytes = self.columns * self.depth * self.b.size
        _require(operand_bytes <= self.lanes * self.acc.size, name, "its operands are wider than its accumulator")
        is_vpmaddubsw = (self.b, self.depth, self.rows) == (u8, 4, 1)
        _require(is_vpmaddubsw or not self.saturates_pairs, name, "only one row of four unsigned bytes may saturate")

    @property
    def columns(self) -> int:
        return self.lanes // self.rows

    def spread(self, a: Value) -> Value:
        return a.repeat(self.columns // self.rows)

    def __call__(self, acc: Value, a: Value, b: Value) -> Value:
        return (self.instruction or self.twin)(acc, a, b)

    def twin(self, acc: Value, a: Value, b: Value) -> Value:
        """The instruction's arithmetic in plain IR. With no `instruction`, LLVM finds one that fits."""
        depth = self.depth
        terms = [(i, j, k) for i in range(self.rows) for j in range(self.columns) for k in range(depth)]
        a = a if self.rows == 1 else a.take(i * depth + k for i, _, k in terms)
        a, b = a.to(self.acc), b.take(j * depth + k for _, j, k in terms).to(self.acc)
        if self.acc is f32:
            for k in reversed(range(depth)):  # as vdpbf16ps does
                acc = a[k::depth].times_plus(b[k::depth], acc)
            return acc
        sums = a * b
        while sums.lanes > self.lanes:
            sums = sums[0::2] + sums[1::2]
            if self.saturates_pairs and 2 * sums.lanes == len(terms):
                sums = clamp(sums, -32768, 32767)
            if self.keeps_pairs:
                return (acc.view(i16) + sums.to(i16)).view(i32)
        return acc + sums

    def as_twin(self) -> Self:
        return replace(self, name=f"{self.name}-twin", instruction=None)


@dataclass(frozen=True, eq=False)
class MatrixUnit:
    """The instructions of a unit with eight registers, which they name by number."""

    configure: Callable[[Function], None] = field(repr=False)
    release: Callable[[Function], None] = field(repr=False)
    zero: Callable[[Function, int], None] = field(repr=False)
    load: Callable[[int, Pointer, Value | int, bool], None] = field(repr=False)  # True: the lines are read only once
    store: Callable[[int, Pointer, Value | int], None] = field(repr=False)
    multiply: Callable[[Function, "MatrixDot", int, int, int], None] = field(repr=False)  # sums, rows, weights


@dataclass(frozen=True, eq=False)
class MatrixDot:
    """An instruction that adds a register of rows times one of weights to one of sums. With no unit, it is a twin.

    For floats, the even and the odd terms each have a sum from 0. Those are added to each other, and then to the sums.
    """

    name: str
    a: DType
    b: DType
    acc: DType
    unit: MatrixUnit | None = field(repr=False)
    few_rows: int = 0  # so many are as fast on the vector engine, if that gives the same sums

    def __post_init__(self) -> None:
        _require((self.a, self.b, self.acc) in _DOT_TYPES, self.name, f"its types are none of {_DOT_TYPES}")
        _require(self.acc is i32 or not self.few_rows, self.name, "float sums have an order, so they take one engine")

    @property
    def depth(self) -> int:
        return MATRIX_ROW_BYTES // self.a.size

    def as_twin(self) -> Self:
        return replace(self, name=f"{self.name}-twin", unit=None)


@dataclass(frozen=True, eq=False)
class Tiling:
    """A dot, and the register tile that keeps it busy."""

    dot: Dot
    rows: int
    columns: int
    step: int  # values of K in one iteration of the inner loop; packing pads K to a multiple
    unroll: int = 1  # the tiles that matter most take so many iterations at once, while K lasts
    fallback: Dot | None = None  # for rows that would saturate `dot` too often
    carry: Dot | None = None  # adds up the int16 sums of a dot that keeps pairs, after each iteration
    # A row's whole step is one load, as are weights that need widening, and each dot picks its lanes from
    # them. That suits Arm. On x86 it is the loads that broadcast and widen for free.
    by_lane: bool = False
    streams: int = 1  # the places at which a tile of one or two rows reads its weights at once
    prefetch_bytes: int = 4096  # how far ahead a full tile asks for its own weights, into L1; with 0, it does not
    lookahead_bytes: int = 256  # and for so many bytes that it reads, it asks for one line of later weights, into L2

    def __post_init__(self) -> None:
        dot, name = self.dot, self.name
        _require(0 < self.rows <= MAX_TILE_ROWS, name, f"a tile has 1 to {MAX_TILE_ROWS} rows")
        fits_strip = _is_power_of_two(self.columns) and self.columns <= MAX_TILE_COLUMNS
        _require(fits_strip, name, f"a tile's columns must divide {MAX_TILE_COLUMNS}")
        _require(_is_power_of_two(self.step), name, "its step must be a power of two")
        is_whole = not (self.rows % dot.rows or self.columns % dot.lanes or self.step % dot.depth)
        _require(is_whole, name, f"with a step of {self.step}, it is not made of whole {dot.name} steps")
        _require(_is_power_of_two(self.unroll), name, "it unrolls by a power of two")
        _require(self.unroll == 1 or not self.carry, name, "a dot that keeps pairs cannot be unrolled")
        _require(self.streams > 0, name, "it reads at least one stream")
        _require(self.step > 1, name, "its step must cover the pairs in which bfloat16 is packed")
        _require(dot.keeps_pairs == bool(self.carry), name, "a dot has a carry exactly when it keeps pairs")
        if fallback := self.fallback:
            _require(dot.saturates_pairs, name, "only a dot that saturates has a fallback")
            is_widened = (fallback.b, fallback.lanes, fallback.rows) == (i16, dot.lanes, dot.rows)
            _require(is_widened, name, "a fallback multiplies int16 into the same accumulators")

    @property
    def name(self) -> str:
        return f"{self.dot.name}_{self.rows}x{self.columns}"

    @property
    def accumulators(self) -> int:
        return self.rows * self.columns // self.dot.lanes

    @property
    def dots(self) -> tuple[Dot, ...]:
        return tuple(filter(None, (self.dot, self.fallback, self.carry)))

    def as_twin(self) -> Self:
        fallback = self.fallback and self.fallback.as_twin()
        return replace(self, dot=self.dot.as_twin(), fallback=fallback, carry=self.carry and self.carry.as_twin())


@dataclass(frozen=True, eq=False)
class Architecture:
    name: str  # as in LLVM's target triples
    baseline_cpu: str
    vector_constraint: str  # LLVM's letter for a vector register
    pause: Callable[[Function], None] = field(repr=False)  # tells the core that it is in a spin loop
    float_mode: Callable[[Function], Value] = field(repr=False)  # the thread's rounding and flushing, as an int64
    set_float_mode: Callable[[Value], None] = field(repr=False)
    default_float_mode: int  # rounds to nearest, keeps subnormals and never traps
    hints: tuple[str, ...] = ()  # LLVM's features that guide its choices, and need nothing of the CPU

    def opaque(self, vector: Value) -> Value:
        """The same vector in the same register, but LLVM can neither see through this point nor move it."""
        return vector.fn.opaque(vector, self.vector_constraint)


@dataclass(frozen=True, eq=False)
class Isa:
    """An instruction set: what it needs of the CPU, and how it multiplies."""

    name: str
    architecture: Architecture
    features: tuple[str, ...]  # by LLVM's names
    target: Target
    registers: int  # for vectors
    integers: Tiling  # for bytes, unless a tiling below takes them
    floats: Tiling
    shorts: Dot  # for two int16 operands, in the tile of the floats
    bfloats: Tiling | None = None  # for two bfloat16 operands, where they have an instruction of their own
    signed: Tiling | None = None  # for plain int8 weights, where `integers` would offset them and uint8 rows
    blocks: Tiling | None = None  # for 8-bit weights in blocks, where `integers` does not suit them
    nibbles: Tiling | None = None  # the same for 4-bit weights
    pack_bytes: Callable[[Value], Value] | None = field(default=None, repr=False)  # four registers of int32 into one
    matrix_dots: tuple[MatrixDot, ...] = ()  # they read the layouts of the tilings that have their types
    is_allowed: Callable[[], bool] | None = field(default=None, repr=False)  # asks the system, if that has a say

    def __post_init__(self) -> None:
        name, integers = self.name, self.integers
        _require(integers.dot.acc is i32, name, "integers are summed in int32")
        _require(integers.dot.a is not u8, name, "codes are signed, so a dot of unsigned rows belongs in `signed`")
        _require(self.floats.dot.a is f32, name, "floats are multiplied as float32")
        _require(self.shorts.a is i16, name, "shorts are multiplied as int16")
        _require(not self.bfloats or self.bfloats.dot.a is bf16, name, "bfloats are multiplied as bfloat16")
        is_exact = integers.fallback is not None or not integers.dot.saturates_pairs
        _require(is_exact, name, "a dot that saturates on 8-bit weights needs a fallback")
        for matrix in self.matrix_dots:
            shared = (t for t in self.tilings if (t.dot.a, t.dot.b) == (matrix.a, matrix.b))
            fits = [t.dot.depth * t.dot.b.size == 4 and t.columns >= 2 * MATRIX_SIDE for t in shared]
            _require(any(fits), name, f"no tiling packs weights as {matrix.name} reads them")
            _require(self.packing_chunk(matrix) == matrix.depth, name, f"rows are padded short of {matrix.name}")
        for dot in (self.shorts, *(tiling.dot for tiling in self.tilings)):
            _require(dot.lanes == self.lanes(dot.acc), name, f"the accumulator of {dot.name} is not one register")
        for tiling in self.tilings:
            _require(tiling.accumulators + 2 <= self.registers, name, "a tile leaves no registers for its operands")
            chunk = self.packing_chunk(tiling.dot)
            _require(
                tiling.step <= chunk, name, f"the step of {tiling.name} passes the {chunk} that rows are padded to"
            )

    @property
    def tilings(self) -> tuple[Tiling, ...]:
        every = (self.integers, self.floats, self.bfloats, self.signed, self.blocks, self.nibbles)
        return tuple(dict.fromkeys(filter(None, every)))

    def matrix_dot(self, b: DType) -> MatrixDot | None:
        """The one for weights that are stored as that type."""
        return next((dot for dot in self.matrix_dots if dot.b is b), None)

    def lanes(self, dtype: DType) -> int:
        return self.target.vector_bytes // dtype.size

    def packing_chunk(self, dot: Dot | MatrixDot) -> int:
        """How many values of a row are packed at once: a register of bytes, or two of floats."""
        return self.lanes(f32) * (2 if dot.acc is f32 else 4)

    def as_twin_on(self, host: "Isa") -> Self:
        twins = {tiling: tiling.as_twin() for tiling in self.tilings}
        return replace(
            self,
            name=f"{self.name}-twin",
            architecture=host.architecture,
            features=host.features,
            target=replace(
                self.target,
                converts_float16=self.target.converts_float16 and host.target.converts_float16,
                fuses_multiply_add=self.target.fuses_multiply_add and host.target.fuses_multiply_add,
            ),
            integers=twins[self.integers],
            floats=twins[self.floats],
            shorts=self.shorts.as_twin(),
            bfloats=self.bfloats and twins[self.bfloats],
            signed=self.signed and twins[self.signed],
            blocks=self.blocks and twins[self.blocks],
            nibbles=self.nibbles and twins[self.nibbles],
            matrix_dots=tuple(dot.as_twin() for dot in self.matrix_dots),
            pack_bytes=None,
            is_allowed=None,
        )
