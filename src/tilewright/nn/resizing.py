"""`resize`. Where a result lies on the image is worked out in whole numbers, so no rounding error can move it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Self

from tilewright.calls import ARRAY, INTEGER, OUTPUT, REAL, Trace, View, larger, optional, smaller
from tilewright.calls.arrays import element_type
from tilewright.calls.checks import as_flag, one_of
from tilewright.dtypes import BYTES, FLOATS
from tilewright.ir import ceil_div
from tilewright.kernels.conv.folds import Greatest, Mean
from tilewright.kernels.conv.placements import Cubic, Linear, Nearest
from tilewright.nn.walks import in_result_type, walked
from tilewright.nn.windows import LARGEST_OPTION, spatial_axes
from tilewright.ops.evaluation import term_operation
from tilewright.ops.terms import Term

_LARGEST_DENOMINATOR = 1 << 20  # of a scale, so that 0.7 is 7 / 10, in float32 too


def resize(
    x: Any,
    size: Any = None,
    *,
    scale: Any = None,
    mode: str = "nearest",
    coordinates: str = "half_pixel",
    rounding: str = "round_prefer_ceil",
    cubic_a: float = -0.75,
    exclude_outside: bool = False,
    antialias: bool = False,
    out: Any = None,
) -> Any:
    """Channels-last `x` at another `size`, or at `scale` times its own. The options are those of ONNX's `Resize`."""
    sizes = tuple(size) if isinstance(size, tuple | list) else (size,)
    if len(sizes) not in (1, 2):
        raise ValueError(f"size is {size!r}; it must be an integer, or one for each axis")
    options = (scale, mode, coordinates, rounding, cubic_a, exclude_outside, antialias)
    return _resize(x, sizes[0], sizes[-1], len(sizes) if isinstance(size, tuple | list) else None, *options, out)


@dataclass(frozen=True)
class _Scaling:
    """From `old` pixels to `new` ones, by a scale of `up / down`."""

    old: int
    new: int
    up: int
    down: int


_Line = tuple[int, int, int]  # a result lies at (index * step + start) / divisor


def _half_pixel(s: _Scaling) -> _Line:
    return 2 * s.down, s.down - s.up, 2 * s.up


_COORDINATES: dict[str, Callable[[_Scaling], _Line]] = {
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": lambda s: (2 * s.down, (s.old - 1) * s.up - (s.new - 1) * s.down, 2 * s.up),
    "pytorch_half_pixel": lambda s: _half_pixel(s) if s.new > 1 else (0, 0, 1),
    "align_corners": lambda s: (s.old - 1, 0, larger(s.new - 1, 1)),
    "asymmetric": lambda s: (s.down, 0, s.up),
    "tf_half_pixel_for_nn": lambda s: (2 * s.down, s.down, 2 * s.up),
}

# What to add to a numerator, so that dividing it rounds this way.
_ROUNDINGS: dict[str, Callable[[int], int]] = {
    "floor": lambda divisor: 0,
    "ceil": lambda divisor: divisor - 1,
    "round_prefer_floor": lambda divisor: (divisor - 1) // 2,
    "round_prefer_ceil": lambda divisor: divisor // 2,
}


@dataclass(frozen=True)
class _NearestAxis:
    """The numbers of `Nearest`, as the next two have those of `Linear` and `Cubic`."""

    step: int = 0
    start: int = 0
    divisor: int = 1
    count: int = 1

    def part(self, first: int, count: int) -> tuple[slice, Self]:
        """The last centre may be a pixel past the image, and an edge is only ever repeated where the image ends."""
        low, high = ((index * self.step + self.start) // self.divisor for index in (first, first + count - 1))
        reach = self.reach if isinstance(self, _LinearAxis) else 1
        skipped = larger(low - reach, 0)
        start = self.start + first * self.step - skipped * self.divisor
        return slice(skipped, high + reach + 1), replace(self, start=start, count=count)


@dataclass(frozen=True)
class _LinearAxis(_NearestAxis):
    reach: int = 1
    shrunk: int = 1
    whole: int = 1
    drops_outside: int = 0


@dataclass(frozen=True)
class _CubicAxis(_LinearAxis):
    a: float = 0.0


def _scalings(x: View, size: tuple[int, ...] | None, scale: Any) -> list[_Scaling]:
    axes, extents = spatial_axes(x), x.shape[1:-1]
    if (size is None) == (scale is None):
        raise TypeError("resize takes either a size or a scale")
    scales = tuple(scale) if isinstance(scale, tuple | list) else (scale,) * axes
    asked = f"x has shape {x.shape}, and " + (f"scale is {scale!r}" if size is None else f"size is {size}")
    if len(size or scales) != axes:
        raise ValueError(f"{asked}; it must be a number, or one for each axis of space")
    if size:
        scalings = [_Scaling(old, new, new, old) for old, new in zip(extents, size, strict=True)]
    else:
        ratios = [_as_ratio(number) for number in scales]
        scalings = [_Scaling(old, old * up // down, up, down) for old, (up, down) in zip(extents, ratios, strict=True)]
    if not all(1 <= extent <= LARGEST_OPTION for s in scalings for extent in (s.old, s.new)):
        raise ValueError(
            f"{asked}; the image and the result must have from 1 to {LARGEST_OPTION} pixels along each axis"
        )
    return scalings


def _as_ratio(scale: Any) -> tuple[int, int]:
    if type(scale) not in (int, float):
        raise TypeError(f"scale must be a number, or one for each axis, not {type(scale).__name__}")
    if not 0 < scale <= LARGEST_OPTION:
        raise ValueError(f"scale is {scale}; it must be above 0, and at most {LARGEST_OPTION}")
    return Fraction(scale).limit_denominator(_LARGEST_DENOMINATOR).as_integer_ratio()


def _chosen(option: Any, name: str, choices: Any) -> Any:
    return choices[one_of(choices, option, name)]


def resize_term(
    trace: Trace,
    x: View,
    first_size: int | None,
    last_size: int | None,
    sizes: int | None,
    scale: Any,
    mode: Any,
    coordinates: Any,
    rounding: Any,
    cubic_a: float,
    exclude_outside: Any,
    antialias: Any,
    out: View | None = None,
) -> Term:
    """The sizes come one by one, so that in a program they may be symbolic. `sizes` says how many were given."""
    placement = _chosen(mode, "mode", {"nearest": Nearest, "linear": Linear, "cubic": Cubic})
    dtype = element_type(x.dtype, f"x of a {mode} resize", (*FLOATS, *BYTES) if placement is Nearest else FLOATS)
    line, added = _chosen(coordinates, "coordinates", _COORDINATES), _chosen(rounding, "rounding", _ROUNDINGS)
    drops_outside, smooths = int(as_flag(exclude_outside, "exclude_outside")), as_flag(antialias, "antialias")
    if smooths and placement is Nearest:
        raise ValueError('antialias needs a mode of "linear" or "cubic"')
    size = None if first_size is None or last_size is None else (first_size, last_size)[: sizes or spatial_axes(x)]

    def axis(s: _Scaling) -> _NearestAxis:
        step, start, divisor = line(s)
        if placement is Nearest:
            return _NearestAxis(step, start + added(divisor), divisor, s.new)
        shrunk, whole = (smaller(s.up, s.down), s.down) if smooths else (1, 1)
        reach = ceil_div(whole * (2 if placement is Cubic else 1), shrunk)
        numbers = (step, start, divisor, s.new, reach, shrunk, whole, drops_outside)
        return _CubicAxis(*numbers, cubic_a) if placement is Cubic else _LinearAxis(*numbers)

    fold = Greatest(dtype) if placement is Nearest else Mean(dtype)  # the greatest of one pixel is that pixel
    return in_result_type(walked(trace, x, placement, list(map(axis, _scalings(x, size, scale))), fold), dtype, out)


_SIZE = optional(INTEGER)
_resize = term_operation(resize_term, x=ARRAY, first_size=_SIZE, last_size=_SIZE, cubic_a=REAL, out=OUTPUT)
