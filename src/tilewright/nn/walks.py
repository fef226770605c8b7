"""Lists the launches of a walk over windows. Whatever is done to its result becomes its epilogue."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright.calls import Trace, View
from tilewright.dtypes import DType
from tilewright.kernels.conv.folds import Fold
from tilewright.kernels.conv.placements import Placement
from tilewright.kernels.conv.walk import Walk
from tilewright.kernels.gemm import Epilogue
from tilewright.nn.floats import float_type
from tilewright.nn.strips import copied_bytes, results_by_strip, strips
from tilewright.nn.windows import Windows, by_group, geometry, in_two_axes, result_shape
from tilewright.ops import terms
from tilewright.ops.terms import Term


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
        arrays = {name: a.broadcast_to((*a.shape[:-1], stage.channels)) for name, a in arrays.items()}
        parts = strips(x, axes, stage.nbytes + sum(map(copied_bytes, arrays.values())))
        for strip, views in results_by_strip(trace, x, parts, arrays):
            views["x"] = stage.make(x[strip.pixels])
            views = {name: by_group(in_two_axes(a), stage.groups) for name, a in views.items()}
            trace.launch(kernel, **views, **operands, **geometry(strip.axes), **numbers)

    return terms.sums(fold.result, result_shape(x, axes, stage.channels), launch)


def in_result_type(y: Term, x_type: DType, out: View | None) -> Term:
    """That of the images. Floats may go to an `out` of any float type."""
    return terms.astype(y, float_type(out, "out") if out and x_type.is_float else x_type)
