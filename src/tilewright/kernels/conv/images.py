"""Quantizes images to 8 bits, each with a scale of its own: rotated along the channels, or else with a zero point.

`Bound` finds how far each image's values go below and above 0, as magnitudes. `EncodeImages` then gives the codes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from tilewright.dtypes import DType, f32, i8, i32, u8
from tilewright.ir import Function, Pointer, Value, Var, maximum, minimum, select
from tilewright.isa import Isa
from tilewright.kernels import quantize, rotation
from tilewright.runtime import Arguments, In, InOut, Job, Kernel, Machine, Out, Signature
from tilewright.runtime.tasks import Run, Split, cut_into_tasks, units_of

_LINES = "images height width values"
_UNIT_VALUES = 32 * rotation.RUN
_HALF_OF_THE_CODES = 127.5

Write: TypeAlias = Callable[[Value, Value, Value | None], None]


def code_type(isa: Isa, rotated: bool) -> DType:
    """With a zero point, either kind of byte will do. This is the one that tiles read in place."""
    return u8 if isa.signed and not rotated else i8


@dataclass(frozen=True)
class _ImageKernel(Kernel):
    """The last axis may hold the channels of many pixels."""

    dtype: DType
    rotated: bool

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        grid = (args.images, args.height, args.width, Split(args.values, _UNIT_VALUES))
        return cut_into_tasks(machine, grid, args.images * args.height * args.width * (args.values + 32) // 8)

    def _read(self, args: Arguments, place: list[Value], run: Run, write: Write) -> None:
        line = args.x.at(*place, run.start)
        change = rotation.rotate if self.rotated else None
        rotation.transform_row(run.length, lambda k, lanes, count: (line + k).load(lanes, count).to(f32), write, change)


@dataclass(frozen=True)
class Bound(_ImageKernel):
    """Raises `bounds`, which start at 0. Rotated values are only measured by their magnitude, which goes in both."""

    @property
    def signature(self) -> Signature:
        return In("x", self.dtype, _LINES, dense=True), InOut("bounds", i32, "images 2")

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        with units_of(job, index) as (*place, run):
            below, above = (Var(fn.const(i32, 0, self.isa.lanes(f32))) for _ in range(2))

            def measure(k: Value, values: Value, count: Value | None) -> None:
                # As integers, negative floats sort by their magnitude once their sign is flipped.
                bits = quantize.magnitude(values) if self.rotated else values.view(i32)
                above.value = maximum(above.value, bits)
                below.value = above.value if self.rotated else maximum(below.value, bits ^ -(1 << 31))

            self._read(args, place, run, measure)
            for side, found in enumerate((below, above)):
                bound, greatest = args.bounds.at(place[0], side), found.value.reduce("max")
                with fn.when(greatest > bound.atomic_load()):
                    bound.atomic("max", greatest)


@dataclass(frozen=True)
class EncodeImages(_ImageKernel):
    """An image is close to `(codes - zero point) * scale`. One that is not finite has a scale of NaN."""

    @property
    def signature(self) -> Signature:
        return (
            In("x", self.dtype, _LINES, dense=True),
            In("bounds", i32, "images 2"),
            Out("codes", code_type(self.isa, self.rotated), _LINES, dense=True),
        )

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        with units_of(job, index) as (*place, run):
            _, multiplier, zero_point = _factors(args, place[0], self.rotated)
            line = args.codes.at(*place, run.start)

            def encode(k: Value, values: Value, count: Value | None) -> None:
                codes = quantize.encode(values, multiplier)
                if not self.rotated:
                    codes = minimum(codes + zero_point, 127)  # both may have been rounded up
                codes = select(multiplier > 0.0, quantize.to_bytes(codes), zero_point.to(i8))
                (line + k).store(_as_type(codes, line.dtype), count)

            self._read(args, place, run, encode)


@dataclass(frozen=True)
class ImageFactors(Kernel):
    rotated: bool

    @property
    def signature(self) -> Signature:
        zero_points = Out("zero_points", code_type(self.isa, self.rotated), "images")
        return In("bounds", i32, "images 2"), Out("scales", f32, "images"), zero_points

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        return Job(1, nanoseconds=args.images)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        with fn.loop(args.images) as image:
            scale, _, zero_point = _factors(args, image, self.rotated)
            args.scales.at(image).store(scale)
            args.zero_points.at(image).store(_as_type(zero_point.to(i8), args.zero_points.data.dtype))


def _as_type(codes: Value, dtype: DType) -> Value:
    return codes.view(u8) + 128 if dtype is u8 else codes


def _factors(args: Arguments, image: Value, rotated: bool) -> tuple[Value, Value, Value]:
    """An image's scale, multiplier and zero point."""
    below, above = (args.bounds.at(image, side).load() for side in range(2))
    if rotated:
        return quantize.scale_of(above), quantize.multiplier_of(above), image.fn.const(i32, 0)
    half = quantize.magnitude(below.view(f32) * 0.5 + above.view(f32) * 0.5)  # the whole range might overflow
    multiplier = quantize.multiplier_of(half, _HALF_OF_THE_CODES)
    zero_point = select(multiplier > 0.0, quantize.encode(below.view(f32), multiplier) - 128, 0)
    return quantize.scale_of(half, _HALF_OF_THE_CODES), multiplier, zero_point
