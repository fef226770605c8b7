"""The records that describe an instruction set. Each exists once, so identity is equality."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

from tilewright.dtypes import DType, f32, i32
from tilewright.ir import Function, Target, Value, clamp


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
    instruction: Callable[[Value, Value, Value], Value] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.lanes % self.rows or self.depth & (self.depth - 1):
            raise ValueError(f"{self.name}: rows must divide lanes, and depth must be a power of two")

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
            for k in range(depth):
                acc = a[k::depth].times_plus(b[k::depth], acc)
            return acc
        sums = a * b
        while sums.lanes > self.lanes:
            sums = sums[0::2] + sums[1::2]
            if self.saturates_pairs and 2 * sums.lanes == len(terms):
                sums = clamp(sums, -32768, 32767)
        return acc + sums


@dataclass(frozen=True, eq=False)
class Tiling:
    """A dot, and the register tile that keeps it busy."""

    dot: Dot
    rows: int
    columns: int
    step: int  # values of K in one turn of the inner loop; packing pads K to a multiple
    fallback: Dot | None = None  # for rows that would saturate `dot` too often
    # A row's whole step is one load, as are weights that need widening, and each dot picks its lanes from
    # them. That suits Arm. On x86 it is the loads that broadcast and widen for free.
    by_lane: bool = False
    prefetches: bool = True  # it asks for its weights ahead, since the CPU's own prefetcher falls behind

    def __post_init__(self) -> None:
        dot = self.dot
        if self.rows % dot.rows or self.columns % dot.columns or self.step % dot.depth:
            raise ValueError(f"{self.rows}x{self.columns}x{self.step} is not made of whole {dot.name} steps")
        if dot.saturates_pairs != (self.fallback is not None):
            raise ValueError(f"{dot.name}: a dot has a fallback exactly when it saturates")

    @property
    def name(self) -> str:
        return f"{self.dot.name}_{self.rows}x{self.columns}"

    @property
    def accumulators(self) -> int:
        return self.rows * self.columns // self.dot.lanes

    @property
    def dots(self) -> tuple[Dot, ...]:
        return (self.dot, self.fallback) if self.fallback else (self.dot,)

    def as_twin(self) -> Self:
        dot, *fallback = (replace(dot, name=f"{dot.name}-twin", instruction=None) for dot in self.dots)
        return replace(self, dot=dot, fallback=fallback[0] if fallback else None)


@dataclass(frozen=True, eq=False)
class Architecture:
    name: str  # as in LLVM's target triples
    baseline_cpu: str
    vector_constraint: str  # LLVM's letter for a vector register
    pause: Callable[[Function], None] = field(repr=False)  # tells the core that it is in a spin loop
    float_mode: Callable[[Function], Value] = field(repr=False)  # the thread's rounding and flushing, as an int64
    set_float_mode: Callable[[Value], None] = field(repr=False)
    default_float_mode: int  # rounds to nearest, keeps subnormals and never traps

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
    registers: int
    integers: Tiling
    floats: Tiling
    bfloats: Tiling | None = None  # for two bfloat16 operands, where they have an instruction of their own

    def __post_init__(self) -> None:
        if self.integers.dot.acc is not i32 or self.floats.dot.acc is not f32:
            raise ValueError(f"{self.name}: integers are summed in int32, and floats in float32")
        if any(tiling.accumulators + 2 > self.registers for tiling in self.tilings):
            raise ValueError(f"{self.name}: a tile leaves no registers for its operands")

    @property
    def tilings(self) -> tuple[Tiling, ...]:
        return (self.integers, self.floats, *([self.bfloats] if self.bfloats else []))

    def lanes(self, dtype: DType) -> int:
        return self.target.vector_bytes // dtype.size

    def as_twin_on(self, host: "Isa") -> Self:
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
            integers=self.integers.as_twin(),
            floats=self.floats.as_twin(),
            bfloats=self.bfloats and self.bfloats.as_twin(),
        )
