"""A *fold* makes one value of a window's pixels, in each channel. It meets their taps in C order."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import NamedTuple, TypeAlias

from tilewright.dtypes import DType, f32, i32
from tilewright.ir import Pointer, Value, fma
from tilewright.ir.constants import limits
from tilewright.kernels.conv.placements import Taps
from tilewright.kernels.expressions.exact import greater_of
from tilewright.runtime import Arguments, In, Signature

Step: TypeAlias = Callable[[Value, Pointer], Value]  # from the value so far and a pixel, to the next value


class Channels(NamedTuple):
    """Those of one vector. With a `count`, the rest of its lanes are not there."""

    first: Value
    lanes: int
    count: Value | None

    def load(self, pixel: Pointer) -> Value:
        return (pixel + self.first).load(self.lanes, self.count)


class Tap(NamedTuple):
    """Along one axis: a window's taps, and the number of one of them."""

    taps: Taps
    number: Value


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

    def step(self, args: Arguments, y: Tap, x: Tap, channels: Channels) -> Step:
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

    def step(self, args: Arguments, y: Tap, x: Tap, channels: Channels) -> Step:
        return lambda value, pixel: greater_of(value, channels.load(pixel).to(self.result))


@dataclass(frozen=True)
class Mean(Fold):
    """Weighted, if the placement has weights."""

    def step(self, args: Arguments, y: Tap, x: Tap, channels: Channels) -> Step:
        if not (y.taps.weights and x.taps.weights):
            return lambda value, pixel: value + channels.load(pixel).to(f32)
        weight = y.taps.weights[y.number] * x.taps.weights[x.number]
        return lambda value, pixel: fma(channels.load(pixel).to(f32), weight, value)

    def finish(self, value: Value, y: Taps, x: Taps) -> Value:
        assert y.total is not None and x.total is not None
        return value / (y.total * x.total)


@dataclass(frozen=True)
class Columns(Fold):
    """A pixel has all the channels for each tap in turn, and a window sums those of its own taps."""

    def step(self, args: Arguments, y: Tap, x: Tap, channels: Channels) -> Step:
        skipped = (y.number * args.x_size + x.number) * args.channels
        return lambda value, pixel: value + channels.load(pixel + skipped)


@dataclass(frozen=True)
class Depthwise(Fold):
    """Each tap of each channel has a weight."""

    weights: DType

    @property
    def signature(self) -> Signature:
        return (In("weights", self.weights, "y_taps x_taps channels", dense=True),)

    def step(self, args: Arguments, y: Tap, x: Tap, channels: Channels) -> Step:
        weights = channels.load(args.weights.at(y.number, x.number)).to(f32)
        return lambda value, pixel: fma(channels.load(pixel).to(f32), weights, value)


@dataclass(frozen=True)
class IntegerDepthwise(Depthwise):
    """The pixels have a zero point, so padding adds nothing."""

    @property
    def result(self) -> DType:
        return i32

    @property
    def signature(self) -> Signature:
        return *super().signature, In("zero", self.dtype, "1")

    def step(self, args: Arguments, y: Tap, x: Tap, channels: Channels) -> Step:
        weights = channels.load(args.weights.at(y.number, x.number)).to(i32)
        surplus = weights * args.zero.at().load().to(i32)
        return lambda value, pixel: value + channels.load(pixel).to(i32) * weights - surplus
