"""Cuts large images into *strips*, so that the copies which are made of them stay small and in the cache."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Generic, TypeVar

from tilewright.calls import Trace, View, smaller
from tilewright.calls.launches import is_same_view, may_overlap
from tilewright.ir import ceil_div
from tilewright.nn.windows import Windows

_STRIP_BYTES = 4 << 20
_MOST_STRIPS = 256  # each is lowered by itself, before a size that no memory holds can be refused
_LEAST_LINES = 8  # of results: neighbouring strips share pixels, which in thinner ones would be most of the work

W = TypeVar("W", bound=Windows)


@dataclass(frozen=True)
class Strip(Generic[W]):
    """Some of the windows: their index in the result, that of their pixels in the images, and their place on those."""

    results: tuple[slice, ...]
    pixels: tuple[slice, ...]
    axes: Sequence[W]

    @property
    def images(self) -> tuple[slice, ...]:
        return self.results[:1]

    def share(self, x: View) -> View:
        """Of an array with the result's axes. One that is broadcast stays so."""
        return x[tuple(slice(None) if x.shape[axis] == 1 else some for axis, some in enumerate(self.results))]


def copied_bytes(x: View) -> int:
    """For a kernel that needs dense rows."""
    return 0 if x.has_dense_rows else x.size * x.itemsize


def strips(x: View, axes: Sequence[W], staged_bytes: int) -> list[Strip[W]]:
    """For work whose copies would take so many bytes if they were all made at once."""
    parts, batch = smaller(ceil_div(staged_bytes, _STRIP_BYTES), _MOST_STRIPS), x.shape[0]
    if parts <= 1:
        return [Strip((), (), axes)]
    if parts <= batch:
        return [Strip((images,), (images,), axes) for images in _cut(batch, parts)]
    parts = ceil_div(parts, batch)
    down = smaller(parts, ceil_div(axes[0].count, _LEAST_LINES))
    counts = (down, ceil_div(parts, down)) if len(axes) == 2 else (parts,)
    cuts = [_cut(axis.count, count) for axis, count in zip(axes, counts, strict=True)]
    return [_strip(image, windows, axes) for image, *windows in product(_cut(batch, batch), *cuts)]


def _cut(extent: int, parts: int) -> list[slice]:
    parts = operator.index(smaller(parts, extent))
    return [slice(extent * part // parts, extent * (part + 1) // parts) for part in range(parts)]


def _strip(image: slice, windows: Sequence[slice], axes: Sequence[W]) -> Strip[W]:
    parts = [axis.part(some.start, some.stop - some.start) for axis, some in zip(axes, windows, strict=True)]
    return Strip((image, *windows), (image, *(pixels for pixels, _ in parts)), [axis for _, axis in parts])


def results_by_strip(
    trace: Trace, x: View, parts: Sequence[Strip[W]], arrays: Mapping[str, View], others: Sequence[View] = ()
) -> Iterator[tuple[Strip[W], dict[str, View]]]:
    """Each strip with its share of an epilogue's arrays. None spoils what a later one reads, there or in `others`."""
    out = arrays["out"]
    reads = [a.broadcast_to(out.shape) for name, a in arrays.items() if name != "out"]
    is_spoiled = len(parts) > 1 and (
        any(may_overlap(a, out) for a in (x, *others))
        or any(may_overlap(a, out) and not is_same_view(a, out) for a in reads)
    )
    target = trace.temporary(out.shape, out.dtype) if is_spoiled else out
    for strip in parts:
        yield strip, {name: strip.share(a.with_axes(out.ndim)) for name, a in {**arrays, "out": target}.items()}
    if is_spoiled:
        trace.copy(out, target)
