"""Where the windows of a convolution or a pooling lie: its options, checked."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

from tilewright.calls import Shape, View, larger, smaller
from tilewright.kernels.conv.geometry import AXES

LARGEST_OPTION = 1 << 30


class Windows(Protocol):
    """Those along one axis. The fields are the numbers of a kernel's placement, and default to one pixel."""

    @property
    def count(self) -> int: ...

    def part(self, first: int, count: int) -> tuple[slice, Self]:
        """The pixels that some of the windows need, and their place on those."""
        ...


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

    def part(self, first: int, count: int) -> tuple[slice, Self]:
        first_tap = first * self.stride - self.before
        start, stop = larger(first_tap, 0), larger(first_tap + (count - 1) * self.stride + self.span, 0)
        return slice(start, stop), replace(self, before=start - first_tap, count=count)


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
    if not all(least <= number <= LARGEST_OPTION for number in numbers):
        raise ValueError(f"{name} is {option!r}; it must be from {least} to {LARGEST_OPTION}")
    return numbers


def _padding_pairs(padding: Any, axes: int) -> list[tuple[int, ...]]:
    """(before, after) for each axis, from a number, one for each axis, or such pairs."""
    if not isinstance(padding, tuple | list) or (axes == 1 and len(padding) == 2):
        padding = [padding] * axes
    if len(padding) != axes:
        raise ValueError(f"padding is {padding!r}; it must be a number, or have a number or a pair for {axes} axes")
    return [per_axis(pair, "padding", 2, least=0) for pair in padding]


def unplaced_axes(x: View, window: Shape, stride: Any, dilation: Any) -> list[Axis]:
    axes = spatial_axes(x)
    if len(window) != axes:
        raise ValueError(f"x has shape {x.shape}, and the window {window}; they must have as many axes of space")
    with _showing_shapes(x, window):
        options = zip(window, per_axis(stride, "stride", axes), per_axis(dilation, "dilation", axes), strict=True)
    return [Axis(*numbers) for numbers in options]


def paddings(x: View, axes: Sequence[Axis], padding: Any, same: Sequence[int] | None = None) -> list[tuple[int, ...]]:
    """(before, after) for each axis. "same" shares out the totals in `same`, by default a convolution's."""
    with _showing_shapes(x, tuple(axis.size for axis in axes)):
        if not isinstance(padding, str):
            return _padding_pairs(padding, len(axes))
        if padding not in ("same", "same_lower", "valid"):
            raise ValueError(f'padding is {padding!r}; it must be numbers, "same", "same_lower" or "valid"')
    totals = [0] * len(axes) if padding == "valid" else same or map(_same_padding, axes, x.shape[1:-1])
    halves = [(total // 2, total - total // 2) for total in totals]
    return [pair[::-1] if padding == "same_lower" else pair for pair in halves]


@contextmanager
def _showing_shapes(x: View, window: Shape) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{error} (x has shape {x.shape}, and the window {window})") from None


def _same_padding(axis: Axis, extent: int) -> int:
    """So that a window starts at every stride."""
    return larger((extent - 1) // axis.stride * axis.stride + axis.span - extent, 0)


def windows_on(x: View, window: Shape, stride: Any, padding: Any, dilation: Any, ceil_mode: bool = False) -> list[Axis]:
    """Those that fit in the padded image. With `ceil_mode` the last may pass it, if it starts before the image ends."""
    axes, placed = unplaced_axes(x, window, stride, dilation), []
    for axis, extent, (before, after) in zip(axes, x.shape[1:-1], paddings(x, axes, padding), strict=True):
        room = extent + before + after - axis.span
        if ceil_mode:
            room = smaller(room + axis.stride - 1, extent + before - 1)
        if room < 0:
            raise ValueError(
                f"x has shape {x.shape}; a window of {window} with dilation {dilation!r} does not fit in it "
                f"with padding {padding!r}"
            )
        placed.append(replace(axis, before=before, count=room // axis.stride + 1))
    return placed


def in_two_axes(x: View) -> View:
    """A signal is an image of one line."""
    return x[:, None] if x.ndim == 3 else x


def geometry(axes: Sequence[Windows]) -> dict[str, Any]:
    """The numbers that tell a kernel where the windows lie."""
    both = (type(axes[0])(), *axes)[-2:]
    return {f"{name}_{key}": value for name, axis in zip(AXES, both, strict=True) for key, value in vars(axis).items()}


def result_shape(x: View, axes: Sequence[Windows], channels: int) -> Shape:
    return (x.shape[0], *(axis.count for axis in axes), channels)


def by_group(x: View, groups: int) -> View:
    """With the channels cut into groups, which become the second axis."""
    return x.in_runs(groups, x.shape[-1] // groups).moveaxis(-2, 1)
