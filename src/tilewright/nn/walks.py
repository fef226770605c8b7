"""Lists the launches of a walk over windows. Whatever is done to its result becomes its epilogue."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tilewright.calls import Trace, View
from tilewright.calls.symbols import word
from tilewright.dtypes import DType
from tilewright.ir import ceil_div
from tilewright.isa import Isa
from tilewright.kernels.conv.folds import Fold
from tilewright.kernels.conv.placements import Placement
from tilewright.kernels.conv.tiled_walk import LOOPED, TILE_WINDOWS, TiledWalk, Unrolled
from tilewright.kernels.conv.walk import Walk
from tilewright.kernels.gemm import Epilogue
from tilewright.nn.floats import float_type
from tilewright.nn.strips import copied_bytes, results_by_strip, strips
from tilewright.nn.windows import Axis, Windows, by_group, geometry, in_two_axes, result_shape
from tilewright.ops import terms
from tilewright.ops.terms import Term

_MOST_UNROLLED = 32  # taps along an axis
_LONGEST_STRIDE = 2  # beyond that, few pixels are shared
_LEAST_WINDOWS = 3  # in a narrower tile, loading the weights costs more than sharing the pixels saves


@dataclass(frozen=True)
class Stage:
    """What is walked over in place of the images, and is made a strip at a time."""

    make: Callable[[View], View]
    nbytes: int  # for all the strips
    channels: int  # of the result
    groups: int = 1  # each is walked over by itself


def walked(
    trace: Trace,
    x: View,
    placement: type[Placement],
    axes: Sequence[Windows],
    fold: Fold,
    stage: Stage | None = None,
    walk: Callable[..., Walk] = Walk,
    **operands: View,
) -> Term:
    """`operands` are the fold's."""
    stage = stage or Stage(lambda pixels: pixels, copied_bytes(x), x.shape[-1])

    def launch(epilogue: Epilogue, arrays: Mapping[str, View], numbers: Mapping[str, Any]) -> None:
        kernel = walk(trace.isa, placement, fold, epilogue)
        if isinstance(kernel, TiledWalk):
            shared = (name for name, a in arrays.items() if name != "out" and _is_by_channel(a.with_axes(x.ndim)))
            kernel = replace(kernel, by_channel=tuple(shared))
        arrays = {name: a.broadcast_to((*a.shape[:-1], stage.channels)) for name, a in arrays.items()}
        parts = strips(x, axes, stage.nbytes + sum(map(copied_bytes, arrays.values())))
        for strip, views in results_by_strip(trace, x, parts, arrays):
            views["x"] = stage.make(x[strip.pixels])
            views = {name: by_group(in_two_axes(a), stage.groups) for name, a in views.items()}
            trace.launch(kernel, **views, **operands, **geometry(strip.axes), **numbers)

    return terms.sums(fold.result, result_shape(x, axes, stage.channels), launch)


def _is_by_channel(array: View) -> bool:
    """As far as that is known with no guard."""
    return all(word(extent) == 1 for extent in array.shape[1:-1])


def tiled_walk(isa: Isa, fold: Fold, axes: Sequence[Axis]) -> Callable[..., Walk]:
    """With a kernel for each small window and stride, whose tiles are as wide as the registers allow."""
    down, across = map(_unrolled, (Axis(), *axes)[-2:])
    # They hold a line of pixels, a weight, and the sums of the tiles that wait for the next line.
    waiting = max(ceil_div(down.size, down.stride) - 1, 1)
    windows = (isa.registers - 1 - across.size + across.stride) // (waiting + across.stride)
    joins_taps = fold.depth > 1 and across.size > 1
    is_worthwhile = windows >= (1 if joins_taps else _LEAST_WINDOWS * down.stride)
    if down.size > 1 and across.size == axes[-1].size and is_worthwhile:
        return partial(TiledWalk, down=down, across=across, windows=min(windows, TILE_WINDOWS))
    return partial(TiledWalk, across=across)


def is_small(axis: Axis) -> bool:
    """Whether its taps are unrolled."""
    return axis.dilation == 1 and axis.stride <= axis.size <= _MOST_UNROLLED and axis.stride <= _LONGEST_STRIDE


def _unrolled(axis: Axis) -> Unrolled:
    return Unrolled(operator.index(axis.size), axis.stride) if is_small(axis) else LOOPED


def in_result_type(y: Term, x_type: DType, out: View | None) -> Term:
    """That of the images. Floats may go to an `out` of any float type."""
    return terms.astype(y, float_type(out, "out") if out and x_type.is_float else x_type)
