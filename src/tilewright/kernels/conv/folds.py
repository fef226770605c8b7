"""A *fold* makes one value of a window's pixels, in each channel. It meets their taps in C order."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from math import inf
from operator import add
from typing import Self, TypeAlias

from tilewright.dtypes import SIGNED, DType, f32, i8, i32, u8
from tilewright.ir import Pointer, Value, fma
from tilewright.ir.constants import limits
from tilewright.isa import Dot
from tilewright.kernels.conv.placements import Taps
from tilewright.kernels.expressions.exact import greater_of
from tilewright.runtime import Arguments, In, Signature

Step: TypeAlias = Callable[[Value, Value], Value]  # from the value so far and a pixel, to the next value


@dataclass(frozen=True)
class Channels:
    """Those of one vector. With a `count`, the rest of its lanes are not there."""

    first: Value
    lanes: int
    count: Value | None

    def load(self, pixel: Pointer) -> Value:
        return (pixel + self.first).load(self.lanes, self.count)


@dataclass(frozen=True)
class Tap:
    number: Value  # in C order
    weight: Value | None = None
    count: int = 1  # with those that follow it in one step

    @classmethod
    def of(cls, y: Taps, i: Value, x: Taps, j: Value) -> Self:
        return cls(y.tap(i) * x.size + x.tap(j), y.weights[i] * x.weights[j] if y.weights and x.weights else None)


@dataclass(frozen=True)
class Fold:
    dtype: DType  # of the pixels

    @property
    def result(self) -> DType:
        return f32

    @property
    def initial(self) -> float:
        return 0

    @property
    def signature(self) -> Signature:
        return ()

    @property
    def depth(self) -> int:
        """How many taps of a line one step may take."""
        return 1

    def padding(self, args: Arguments) -> Value:
        """The pixel that changes nothing."""
        pixel: Value = args.x.data.fn.const(self.result, self.initial).to(self.dtype)
        return pixel

    def load(self, args: Arguments, tap: Tap, channels: Channels, pixel: Pointer) -> Value:
        return channels.load(pixel).to(self.result)

    def joined(self, earlier: Value, pixel: Value) -> Value:
        """Several pixels of a line as one operand, which serves all the lines of results that have them."""
        raise NotImplementedError

    def step(self, args: Arguments, tap: Tap, channels: Channels) -> Step:
        """What it loads here serves the same tap of several windows."""
        raise NotImplementedError

    def finish(self, value: Value, y: Taps, x: Taps) -> Value:
        return value


@dataclass(frozen=True)
class Greatest(Fold):
    """NaN if any pixel is."""

    @property
    def result(self) -> DType:
        return f32 if self.dtype.is_float else self.dtype

    @property
    def initial(self) -> float:
        return -inf if self.dtype.is_float else limits(self.dtype)[0]

    @property
    def depth(self) -> int:
        return sys.maxsize

    def joined(self, earlier: Value, pixel: Value) -> Value:
        return greater_of(earlier, pixel)

    def step(self, args: Arguments, tap: Tap, channels: Channels) -> Step:
        return greater_of


@dataclass(frozen=True)
class Mean(Fold):
    """Weighted, if the placement has weights."""

    def step(self, args: Arguments, tap: Tap, channels: Channels) -> Step:
        weight = tap.weight
        return add if weight is None else lambda value, pixel: fma(pixel, weight, value)

    def finish(self, value: Value, y: Taps, x: Taps) -> Value:
        assert y.total is not None and x.total is not None
        return value / (y.total * x.total)


@dataclass(frozen=True)
class Shares(Fold):
    """A pixel has all the channels for each tap in turn, and a window sums those of its own taps."""

    def load(self, args: Arguments, tap: Tap, channels: Channels, pixel: Pointer) -> Value:
        return channels.load(pixel + tap.number * args.channels)

    def step(self, args: Arguments, tap: Tap, channels: Channels) -> Step:
        return add


@dataclass(frozen=True)
class Depthwise(Fold):
    """Each tap of each channel has a weight."""

    weights: DType

    @property
    def signature(self) -> Signature:
        return (In("weights", self.weights, "taps channels", dense=True),)

    def step(self, args: Arguments, tap: Tap, channels: Channels) -> Step:
        weights = channels.load(args.weights.at(tap.number)).to(f32)
        return lambda value, pixel: fma(pixel, weights, value)


@dataclass(frozen=True)
class IntegerDepthwise(Depthwise):
    """Padding is the zero point. Signed pixels count as 128 more, so that all are unsigned.

    A lane of the `dot` has one channel of neighbouring taps, with the last of them in its lowest bits.
    """

    dot: Dot

    @property
    def depth(self) -> int:
        return self.dot.depth

    @property
    def result(self) -> DType:
        return i32

    @property
    def signature(self) -> Signature:
        return *super().signature, In("zero", self.dtype, "1")

    @property
    def offset(self) -> int:
        return 128 if self.dtype is i8 else 0

    def padding(self, args: Arguments) -> Value:
        zero: Value = args.zero.at().load()
        return zero

    def load(self, args: Arguments, tap: Tap, channels: Channels, pixel: Pointer) -> Value:
        return (channels.load(pixel).view(u8) ^ self.offset).to(self._lane)

    def joined(self, earlier: Value, pixel: Value) -> Value:
        return earlier << self.dot.b.bits | pixel

    def step(self, args: Arguments, tap: Tap, channels: Channels) -> Step:
        dot = self.dot
        first, *rest = (channels.load(args.weights.at(tap.number + n)).to(self._lane) for n in range(tap.count))
        # What the first one's sign fills meets no pixel.
        weights = reduce(self.joined, (x & (1 << dot.a.bits) - 1 for x in rest), first)
        return lambda value, pixels: dot(value, weights.view(dot.a), pixels.view(dot.b))

    @property
    def _lane(self) -> DType:
        return SIGNED[self.depth * self.dot.b.bits]
