"""Where the windows of a convolution or a pooling lie: its options, checked, and a large image cut into strips."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tilewright.calls import Shape, View, larger, smaller
from tilewright.kernels.conv.geometry import AXES

_STRIP_BYTES = 4 << 20
_LARGEST_OPTION = 1 << 30


@dataclass(frozen=True)
class Axis:
    """`count` windows of `size` taps. The first one's first tap is at `-before`."""

    size: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    count: int = 1

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1


def spatial_axes(x: View) -> int:
    if x.ndim not in (3, 4):
        raise ValueError(
            f"x has shape {x.shape}; it must be (batch, length, channels) or (batch, height, width, channels)"
        )
    return x.ndim - 2


def per_axis(option: Any, name: str, axes: int, least: int = 1) -> tuple[int, ...]:
    """From a number, or one for each axis."""
    numbers = tuple(option) if isinstance(option, tuple | list) else (option,) * axes
    if not all(type(number) is int for number in numbers):
        raise TypeError(f"{name} is {option!r}; it must be an integer, or one for each axis")
    if len(numbers) != axes:
        raise ValueError(f"{name} is {option!r}; it must be an integer, or {axes} of them, one for each axis")
    if not all(least <= number <= _LARGEST_OPTION for number in numbers):
        raise ValueError(f"{name} is {option!r}; it must be from {least} to {_LARGEST_OPTION}")
    return numbers


def padding_pairs(padding: Any, axes: int) -> list[tuple[int, ...]]:
    """(before, after) for each axis, from a number, one for each axis, or such pairs."""
    if not isinstance(padding, tuple | list) or (axes == 1 and len(padding) == 2):
        padding = [padding] * axes
    if len(padding) != axes:
        raise ValueError(f"padding is {padding!r}; it must be a number, or have a number or a pair for {axes} axes")
    return [per_axis(pair, "padding", 2, least=0) for pair in padding]


def windows_on(x: View, window: Shape, stride: Any, padding: Any, dilation: Any) -> list[Axis]:
    """Those that fit in the padded image."""
    axes, extents = spatial_axes(x), x.shape[1:-1]
    if len(window) != axes:
        raise ValueError(f"x has shape {x.shape}, and the window {window}; they must have as many axes of space")
    try:
        options = zip(window, per_axis(stride, "stride", axes), per_axis(dilation, "dilation", axes), strict=True)
        unplaced = [Axis(*numbers) for numbers in options]
        if isinstance(padding, str):
            pairs = [_named_padding(padding, axis, extent) for axis, extent in zip(unplaced, extents, strict=True)]
        else:
            pairs = padding_pairs(padding, axes)
    except ValueError as error:
        raise ValueError(f"{error} (x has shape {x.shape}, and the window {window})") from None
    placed = []
    for axis, extent, (before, after) in zip(unplaced, extents, pairs, strict=True):
        room = extent + before + after - axis.span
        if room < 0:
            raise ValueError(
                f"x has shape {x.shape}; a window of {window} with dilation {dilation!r} does not fit in it "
                f"with padding {padding!r}"
            )
        placed.append(replace(axis, before=before, count=room // axis.stride + 1))
    return placed


def _named_padding(name: str, axis: Axis, extent: int) -> tuple[int, ...]:
    """With "same", a window starts at every stride. An odd zero goes after the image, or before with "same_lower"."""
    if name not in ("same", "same_lower", "valid"):
        raise ValueError(f'padding is {name!r}; it must be numbers, "same", "same_lower" or "valid"')
    count = (extent + (axis.stride - 1)) // axis.stride
    total = 0 if name == "valid" else larger((count - 1) * axis.stride + axis.span - extent, 0)
    halves = total // 2, total - total // 2
    return halves[::-1] if name == "same_lower" else halves


def in_two_axes(x: View) -> View:
    """A signal is an image of one line."""
    return x[:, None] if x.ndim == 3 else x


def geometry(axes: Sequence[Axis]) -> dict[str, int]:
    """The numbers of a kernel's `GEOMETRY`."""
    both = (Axis(), *axes)[-2:]
    return {f"{name}_{key}": value for name, axis in zip(AXES, both, strict=True) for key, value in vars(axis).items()}


@dataclass(frozen=True)
class Strip:
    """Some of the windows: their index in the result, that of their pixels in the images, and their place on those."""

    results: tuple[slice, ...]
    pixels: tuple[slice, ...]
    axes: Sequence[Axis]

    @property
    def images(self) -> tuple[slice, ...]:
        return self.results[:1]


def strips(x: View, axes: Sequence[Axis], value_bytes: int) -> Iterator[Strip]:
    """So few pixels at a time that a copy of them, with so many bytes a value, stays small and in the cache."""
    parts = (x.size * value_bytes + (_STRIP_BYTES - 1)) // _STRIP_BYTES
    if parts <= 1:
        yield Strip((), (), axes)
    elif parts <= x.shape[0]:
        for images in _cut(x.shape[0], parts):
            yield Strip((images,), (images,), axes)
    else:
        along = len(axes) - 1 if axes[0].count == 1 else 0
        for image in range(x.shape[0]):
            for windows in _cut(axes[along].count, (parts + x.shape[0] - 1) // x.shape[0]):
                yield _strip(image, along, windows, axes)


def _cut(extent: int, parts: int) -> Iterator[slice]:
    parts = operator.index(smaller(parts, extent))
    return (slice(extent * part // parts, extent * (part + 1) // parts) for part in range(parts))


def _strip(image: int, along: int, windows: slice, axes: Sequence[Axis]) -> Strip:
    axis, count = axes[along], windows.stop - windows.start
    first_tap = windows.start * axis.stride - axis.before
    start, stop = larger(first_tap, 0), larger(first_tap + (count - 1) * axis.stride + axis.span, 0)
    outer = (slice(image, image + 1), *[slice(None)] * along)
    moved = [*axes[:along], replace(axis, before=start - first_tap, count=count), *axes[along + 1 :]]
    return Strip((*outer, windows), (*outer, slice(start, stop)), moved)
