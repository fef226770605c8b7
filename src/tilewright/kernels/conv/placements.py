"""A *placement* says which pixels a window has along one axis. They are evenly spaced, and all inside the image."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from tilewright.dtypes import f32, i64
from tilewright.ir import Pointer, Value, Var, ceil_div, clamp, maximum, minimum, select
from tilewright.kernels.conv.geometry import Axis
from tilewright.runtime import Arguments, Scalar
from tilewright.runtime.tasks import Run

_NUMBERS_BYTES = 64  # a word for each field of `Taps`


@dataclass(frozen=True)
class Taps:
    """`count` pixels from `first_pixel` on. Of a window's `size` taps, they are those from `first_tap` on."""

    count: Value | int
    first_pixel: Value
    pixel_step: Value | int = 1
    size: Value | int = 1
    first_tap: Value | int = 0
    tap_step: Value | int = 1
    weights: Pointer | None = None  # of each pixel, if they differ
    total: Value | None = None  # what a mean divides by

    def pixel(self, index: Value) -> Value:
        return self.first_pixel + index * self.pixel_step

    def tap(self, index: Value) -> Value:
        return index * self.tap_step + self.first_tap


@dataclass(frozen=True)
class Placement:
    """`extent` is the image's. A subclass's fields are numbers in the kernel's signature, once for each axis."""

    extent: Value

    @classmethod
    def signature(cls, axis: str) -> list[Scalar]:
        return [Scalar(f"{axis}_{x.name}", x.metadata.get("dtype", i64)) for x in fields(cls) if x.name != "extent"]

    @classmethod
    def of(cls, args: Arguments, axis: str, extent: Value) -> Self:
        numbers = {x.name.removeprefix(f"{axis}_"): args.get(x.name) for x in cls.signature(axis)}
        return cls(extent=extent, **numbers)

    @property
    def most_taps(self) -> Value | int:
        raise NotImplementedError

    @property
    def entry_bytes(self) -> Value | int:
        """For a window's `Taps` in a table, with their weights."""
        return _NUMBERS_BYTES

    def taps(self, window: Value, scratch: Pointer) -> Taps:
        raise NotImplementedError

    def tabulated(self, span: Run, table: Pointer) -> Callable[[Value], Taps]:
        """As `taps`, by a window's place in the span. Placing one takes divisions, and longer than folding it."""

        def entry(place: Value) -> tuple[Pointer, Pointer]:
            numbers = table.skip(place * self.entry_bytes).view(i64)
            return numbers, numbers.skip(_NUMBERS_BYTES).view(f32)

        with table.fn.loop(span.length) as place:
            numbers, weights = entry(place)
            taps = self.taps(span.start + place, weights)
            values = {name: x for name, x in vars(taps).items() if isinstance(x, Value)}
            for n, number in enumerate(values.values()):
                (numbers + n).view(number.dtype).store(number)

        def taps_of(place: Value) -> Taps:
            numbers, weights = entry(place)
            loaded: dict[str, Any] = {
                name: (numbers + n).view(x.dtype).load() for n, (name, x) in enumerate(values.items())
            }
            return replace(taps, weights=taps.weights and weights, **loaded)

        return taps_of


@dataclass(frozen=True)
class Sliding(Axis, Placement):
    """The windows of a convolution or a pooling."""

    @property
    def most_taps(self) -> Value:
        return self.size

    def taps(self, window: Value, scratch: Pointer) -> Taps:
        start = self.start(window)
        first = self._taps_below(start, 0)
        count = self._taps_below(start, self.extent) - first
        return Taps(count, start + first * self.dilation, self.dilation, self.size, first, total=count.to(f32))

    def _taps_below(self, start: Value, limit: Value | int) -> Value:
        return clamp(_divided(limit - start + self.dilation - 1, self.dilation), 0, self.size)


@dataclass(frozen=True)
class Padded(Sliding):
    """Those of a mean in which padding counts. What a last window has beyond the padding `after` does not."""

    after: Value

    def taps(self, window: Value, scratch: Pointer) -> Taps:
        total = self._taps_below(self.start(window), self.extent + self.after)
        return replace(super().taps(window, scratch), total=total.to(f32))


@dataclass(frozen=True)
class Transposed(Axis, Placement):
    """The result `pixel * stride + tap * dilation - before` has that tap of that pixel.

    So its taps solve a congruence. `common` is the greatest common divisor of the stride and the dilation, and
    `inverse * dilation` is `common`, modulo the stride.
    """

    common: Value
    inverse: Value

    @property
    def most_taps(self) -> Value:
        return ceil_div(self.size * self.common, self.stride)

    def taps(self, window: Value, scratch: Pointer) -> Taps:
        tap_step, pixel_step = _divided(self.stride, self.common), _divided(self.dilation, self.common)
        place = _divided(window + self.before, self.common)
        tap = _remainder(_remainder(place, tap_step) * self.inverse, tap_step)
        pixel = _divided(place - tap * pixel_step, tap_step)
        first = maximum(_divided(pixel - self.extent, pixel_step) + 1, 0)
        stop = minimum(_divided(self.size - 1 - tap, tap_step), _divided(pixel, pixel_step)) + 1
        count = select(place * self.common == window + self.before, stop - first, 0)
        return Taps(count, pixel - first * pixel_step, -pixel_step, self.size, tap + first * tap_step, tap_step)


@dataclass(frozen=True)
class Nearest(Placement):
    """A result lies at `(index * step + start) / divisor` on the image, and has the pixel at or before that."""

    step: Value
    start: Value
    divisor: Value
    count: Value

    @property
    def most_taps(self) -> Value | int:
        return 1

    def taps(self, window: Value, scratch: Pointer) -> Taps:
        return Taps(1, clamp((window * self.step + self.start) // self.divisor, 0, self.extent - 1))


@dataclass(frozen=True)
class Linear(Nearest):
    """It has the `reach` pixels on each side, which weigh by their distance times `shrunk / whole`.

    Outside the image the edge is repeated, unless `drops_outside`.
    """

    reach: Value
    shrunk: Value
    whole: Value
    drops_outside: Value

    @property
    def most_taps(self) -> Value:
        return minimum(2 * self.reach, self.extent)

    @property
    def entry_bytes(self) -> Value:
        return _NUMBERS_BYTES + self.most_taps * f32.size

    def taps(self, window: Value, scratch: Pointer) -> Taps:
        fn, weights = window.fn, scratch.view(f32)
        centre, rest = divmod(window * self.step + self.start, self.divisor)
        fraction, shrinking = rest.to(f32) / self.divisor.to(f32), self.shrunk.to(f32) / self.whole.to(f32)
        first, last = (clamp(centre + offset, 0, self.extent - 1) for offset in (1 - self.reach, self.reach))
        total, of_pixel = Var(fn.const(f32, 0)), Var(fn.const(f32, 0))
        with fn.loop(1 - self.reach, self.reach + 1) as offset:
            pixel = clamp(centre + offset, first, last)
            weight = self._weight(abs(offset.to(f32) - fraction) * shrinking)
            weight = select((pixel == centre + offset) | (self.drops_outside == 0), weight, 0.0)
            of_pixel.value = select((centre + offset > first) & (centre + offset <= last), 0.0, of_pixel.value) + weight
            weights[pixel - first] = of_pixel.value
            total.value += weight
        return Taps(last - first + 1, first, weights=weights, total=total.value)

    def _weight(self, distance: Value) -> Value:
        return maximum(1.0 - distance, 0.0)


@dataclass(frozen=True)
class Cubic(Linear):
    """By Keys's cubic, whose slope at a distance of 1 is `a`."""

    a: Value = field(metadata={"dtype": f32})

    def _weight(self, distance: Value) -> Value:
        # In factors, so that it is exactly 0 at distances of 1 and 2.
        near = ((self.a + 2.0) * distance * distance - distance - 1.0) * (distance - 1.0)
        far = self.a * (distance - 1.0) * (distance - 2.0) * (distance - 2.0)
        return select(distance < 1.0, near, select(distance < 2.0, far, 0.0))


def _divided(x: Value, divisor: Value) -> Value:
    """Strides and dilations are mostly powers of two."""
    quotient = Var(x >> (divisor.trailing_zeros() & 63))
    with x.fn.when(divisor & (divisor - 1) != 0, likely=False):
        quotient.value = x // divisor
    return quotient.value


def _remainder(x: Value, divisor: Value) -> Value:
    return x - _divided(x, divisor) * divisor
