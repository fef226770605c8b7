"""`Filter` and `pack_filter`: a convolution's weights, as the matrices of a product."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any, Self, TypeVar

import numpy as np

from tilewright.calls import Bindable, Composite, Shape, Source, Trace, View, interceptor
from tilewright.calls.arrays import as_array, element_type
from tilewright.calls.checks import as_integer
from tilewright.dtypes import BYTES, FLOATS, Array
from tilewright.formats import INT8, Format
from tilewright.ir import round_up
from tilewright.isa.records import MAX_TILE_COLUMNS
from tilewright.kernels.gemm import Layout
from tilewright.kernels.rotation import RUN
from tilewright.ops import Packed, Quantized, quantize
from tilewright.ops.factors import Prepacked
from tilewright.ops.slabs import streamed_zeros
from tilewright.ops.stored import KEYS, require_readable
from tilewright.ops.weights import lay_out

AnyArray = TypeVar("AnyArray", Array, View)


class Filter(Bindable):
    """The weights of a convolution, laid out for this CPU. `pack_filter` makes one."""

    __module__ = "tilewright.nn"

    def __init__(self, matrix: Array | Quantized, window: Shape, groups: int, transposed: bool = False) -> None:
        """`matrix` has a column for each output, and a row for each tap and channel of a window, in C order.

        If `transposed`, it has a row for each channel, and a column for each group, tap and output of that group.
        """
        taps, groups = prod(window), as_integer(groups, "groups")
        if len(matrix.shape) != 2 or not taps or matrix.shape[1 if transposed else 0] % taps:
            raise ValueError(f"a matrix of shape {matrix.shape} does not hold windows of {window}")
        rows, columns = matrix.shape
        self._shape = (columns // taps, rows, *window) if transposed else (columns, rows // taps, *window)
        self._groups = _checked_groups(self._shape, groups)
        self._transposed = transposed
        self._scales: Array | None = None
        self._weights: Packed | Array
        if isinstance(matrix, Quantized):
            format = _format_for(self._shape, groups, transposed)
            if matrix._format != format or matrix.scales.shape != (1, columns):
                raise ValueError(f"{matrix!r} is not what a filter of shape {self.shape} is quantized to")
            if matrix.rotated:
                matrix = Quantized(self._spread(matrix.codes), self._spread(matrix.scales), rotated=matrix.rotated)
                self._weights = Packed(matrix)
            else:  # its zero points meet sums of plain integers
                self._weights, self._scales = Packed(self._spread(matrix.codes)), matrix.scales[0].copy()
        elif _is_depthwise(self._shape, groups):
            element_type(matrix.dtype, "a filter", (*FLOATS, *BYTES))
            self._weights = _with_outputs_last(_as_weights(matrix, self._shape, groups, transposed))
        else:
            self._weights = Packed(self._spread(matrix))

    @property
    def shape(self) -> Shape:
        """That of the weights: (outputs, inputs / groups, *window), or (inputs, outputs / groups, *window)."""
        return _swapped(self._shape, self._groups) if self._transposed else self._shape

    @property
    def transposed(self) -> bool:
        """Whether it is for `conv_transpose`."""
        return self._transposed

    @property
    def groups(self) -> int:
        return self._groups

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the weights, or of their codes."""
        return self._weights.dtype

    @property
    def bits(self) -> int | None:
        """8 if it is quantized."""
        if self._scales is not None:
            return 8
        return self._weights.bits if isinstance(self._weights, Packed) else None

    @property
    def nbytes(self) -> int:
        return self._weights.nbytes + (0 if self._scales is None else self._scales.nbytes)

    def unpack(self) -> Any:
        """A copy of the matrix that it holds, exactly: an array, or a `Quantized`."""
        if not isinstance(self._weights, Packed):
            return _as_matrix(self._weights, self._groups, self._transposed).copy()
        matrix = self._weights.unpack()
        if isinstance(matrix, Quantized):
            return Quantized(self._joined(matrix.codes), self._joined(matrix.scales), rotated=matrix.rotated)
        return self._joined(matrix) if self._scales is None else Quantized(self._joined(matrix), self._scales[None])

    def __getstate__(self) -> dict[str, Any]:
        geometry = {"window": self._shape[2:], "groups": self._groups, "transposed": self._transposed}
        return {"version": KEYS["window"].version, "matrix": self.unpack(), **geometry}

    def __setstate__(self, state: dict[str, Any]) -> None:
        require_readable(state)
        Filter.__init__(self, state["matrix"], state["window"], state["groups"], state["transposed"])

    def __repr__(self) -> str:
        return f"Filter(shape={self.shape}, groups={self._groups}, {'quantized' if self.bits else self.dtype})"

    @property
    def _group_columns(self) -> int:
        return self._shape[0] // self._groups * (prod(self._shape[2:]) if self._transposed else 1)

    def _spread(self, columns: Array) -> Array:
        """So that each group starts a panel, on any CPU."""
        if self._groups == 1:
            return columns
        width = self._group_columns
        spread = np.zeros((len(columns), self._groups, round_up(width, MAX_TILE_COLUMNS)), columns.dtype)
        spread[..., :width] = columns.reshape(len(columns), self._groups, width)
        return spread.reshape(len(columns), prod(spread.shape[1:]))

    def _joined(self, columns: Array) -> Array:
        by_group = columns.reshape(len(columns), self._groups, columns.shape[1] // self._groups)
        return by_group[..., : self._group_columns].reshape(len(columns), self._groups * self._group_columns)

    def _bind(self, source: Source) -> "FilterView":
        shape = tuple(extent.integer() for extent in source.attribute("_shape").items())
        groups, scales = source.attribute("_groups").integer(), source.attribute("_scales").bound()
        return FilterView(
            shape, groups, source.attribute("_weights").bound(), scales, source.attribute("_transposed").bound()
        )


def pack_filter(weight: Any, *, groups: int = 1, bits: int | None = None, transposed: bool = False) -> Filter:
    """Lay a convolution's (outputs, inputs / groups, *window) weights out for this CPU.

    With `bits=8` floats are quantized, unless they are depthwise. Integers are for `integer_conv`.
    If `transposed`, they are (inputs, outputs / groups, *window), and for `conv_transpose`.
    """
    if interceptor():
        raise TypeError("pack_filter cannot be recorded: call it before the program, or give conv the plain array")
    weight, transposed = as_array(weight, "weight"), bool(transposed)
    dtype = element_type(weight.dtype, "weight", FLOATS if transposed else (*FLOATS, *BYTES))
    groups = _checked_groups(weight.shape, groups)
    if bits not in ((None, 8) if dtype.is_float else (None,)):
        raise ValueError(f"bits is {bits!r}, and weight is {dtype}; it must be None, or 8 for floats")
    if transposed:
        weight = _by_output(weight, groups)
    matrix = _as_matrix(weight, groups, transposed)
    if bits and (format := _format_for(weight.shape, groups, transposed)):
        matrix = quantize(matrix, "column", rotate=bool(format.rotated))
    return Filter(matrix, weight.shape[2:], groups, transposed)


def _swapped(shape: Shape, groups: int) -> Shape:
    return (shape[1] * groups, shape[0] // groups, *shape[2:])


def _by_output(weight: AnyArray, groups: int) -> AnyArray:
    """From (inputs, outputs / groups, *window) to (outputs, inputs / groups, *window)."""
    by_group = weight.reshape((groups, weight.shape[0] // groups, *weight.shape[1:]))
    return by_group.swapaxes(1, 2).reshape(_swapped(weight.shape, groups))


def _as_matrix(weight: AnyArray, groups: int, transposed: bool) -> AnyArray:
    """From (outputs, inputs / groups, *window) to the matrix that `Filter` takes."""
    outputs, channels, taps = weight.shape[0], weight.shape[1], prod(weight.shape[2:])
    by_group = weight.reshape((groups, outputs // groups, channels, taps))
    if transposed:
        return by_group.transpose((2, 0, 3, 1)).reshape((channels, taps * outputs))
    return by_group.transpose((3, 2, 0, 1)).reshape((taps * channels, outputs))


def _as_weights(matrix: Array, shape: Shape, groups: int, transposed: bool) -> Array:
    """The way back, for a depthwise filter."""
    taps = prod(shape[2:])
    return (matrix.reshape(groups, taps, shape[0] // groups).swapaxes(1, 2) if transposed else matrix.T).reshape(shape)


def _with_outputs_last(weight: Array) -> Array:
    """A copy in which each tap's weights are neighbours, as the walk reads them."""
    by_tap = np.moveaxis(weight, 0, -1)
    copy = streamed_zeros(by_tap.nbytes).view(by_tap.dtype).reshape(by_tap.shape)
    copy[...] = by_tap
    return np.moveaxis(copy, -1, 0)


def _is_depthwise(shape: Shape, groups: int) -> bool:
    return groups > 1 and shape[1] == 1


def _checked_groups(shape: Shape, groups: Any) -> int:
    if len(shape) not in (3, 4) or not all(shape[2:]):
        raise ValueError(
            f"the weights have shape {shape}; it must be (outputs, inputs / groups, *window), in 1 or 2 axes"
        )
    if not 1 <= as_integer(groups, "groups") <= max(shape[0], 1) or shape[0] % groups:
        raise ValueError(f"groups is {groups}, and the weights have shape {shape}; it must divide their first axis")
    return int(groups)


def scales_each_window(window: Shape) -> bool:
    """Whether windows are quantized as a plain product's rows are. A signal's loudness varies along it."""
    return len(window) == 1 or prod(window) == 1


def _format_for(shape: Shape, groups: int, transposed: bool) -> Format | None:
    """Where pixels are rotated before they are gathered, a run must not reach from one tap into the next."""
    if _is_depthwise(shape, groups):
        return None
    rotates = transposed or scales_each_window(shape[2:]) or shape[1] % RUN == 0
    return replace(INT8, rotated=-2 if rotates else None)


@dataclass(frozen=True)
class FilterView(Composite):
    """What a lowering sees. `shape` is (outputs, inputs / groups, *window), even if it is `transposed`.

    With `scales`, the weights are plain integers that meet images with zero points.
    """

    shape: Shape
    groups: int
    weights: Prepacked | View
    scales: View | None = None
    transposed: bool = False

    @classmethod
    def of(cls, filter: object, groups: Any, transposed: bool = False) -> Self:
        if isinstance(filter, cls):
            if groups is not None and groups != filter.groups:
                raise ValueError(f"groups is {groups!r}, and the filter was packed with {filter.groups}")
            if filter.transposed != transposed:
                raise ValueError(f"the filter must be packed with transposed={transposed} for this operation")
            return filter
        if not isinstance(filter, View):
            raise TypeError("filter must be an array of weights, or what pack_filter gives")
        groups = _checked_groups(filter.shape, 1 if groups is None else groups)
        weights = _by_output(filter, groups) if transposed else filter
        return cls(weights.shape, groups, weights, transposed=transposed)

    @property
    def is_depthwise(self) -> bool:
        return _is_depthwise(self.shape, self.groups)

    @property
    def pointwise(self) -> "FilterView":
        """Of a transposed filter: the one that gives each pixel's share of all the results that it reaches."""
        shape = (self.shape[0] * prod(self.window), self.shape[1], *[1] * len(self.window))
        if isinstance(self.weights, Prepacked):
            return FilterView(shape, self.groups, self.weights)
        return FilterView(shape, self.groups, _as_matrix(self.weights, self.groups, transposed=True).T.reshape(shape))

    @property
    def format(self) -> Format:
        if isinstance(self.weights, Prepacked):
            return self.weights.format
        return Format(element_type(self.weights.dtype, "filter", (*FLOATS, *BYTES)))

    @property
    def window(self) -> Shape:
        return self.shape[2:]

    @property
    def matrix_shape(self) -> tuple[int, int]:
        """K and N of one group."""
        return prod(self.shape[1:]), self.shape[0] // self.groups

    def require_channels(self, x: View) -> None:
        if x.shape[-1] != (channels := self.shape[1] * self.groups):
            shape = _swapped(self.shape, self.groups) if self.transposed else self.shape
            raise ValueError(
                f"x has shape {x.shape}, and the filter {shape} in {self.groups} groups; "
                f"the last axis of x must be its {channels} channels"
            )

    def laid_out(self, trace: Trace, layout: Layout) -> View:
        """The packed bytes of each group."""
        k, n = self.matrix_shape
        if isinstance(self.weights, View):
            return lay_out(trace, layout, self.weights.moveaxis(1, -1).reshape((self.groups, n, k)).mT)
        stride = layout.panel_bytes(k) * (round_up(n, MAX_TILE_COLUMNS) // layout.columns)
        return self.weights.laid_out(trace, layout).restrided((self.groups, layout.nbytes(k, n)), (stride, 1))
