"""`Filter` and `pack_filter`: a convolution's weights, as the matrices of a product."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any, Self

import numpy as np

from tilewright.calls import Bindable, Composite, Shape, Source, Trace, View, interceptor
from tilewright.calls.arrays import as_array, element_type
from tilewright.dtypes import BYTES, FLOATS, Array
from tilewright.formats import INT8, Format
from tilewright.ir import round_up
from tilewright.isa.records import MAX_TILE_COLUMNS
from tilewright.kernels.gemm import Layout
from tilewright.kernels.rotation import RUN
from tilewright.ops import Packed, Quantized, quantize
from tilewright.ops.factors import Prepacked
from tilewright.ops.stored import KEYS, require_readable
from tilewright.ops.weights import lay_out


class Filter(Bindable):
    """The weights of a convolution, laid out for this CPU. `pack_filter` makes one."""

    __module__ = "tilewright.nn"

    def __init__(self, matrix: Array | Quantized, window: Shape, groups: int) -> None:
        """`matrix` has a column for each output, and a row for each tap and channel of a window, in C order."""
        taps = prod(window)
        if len(matrix.shape) != 2 or not taps or matrix.shape[0] % taps:
            raise ValueError(f"a matrix of shape {matrix.shape} does not hold windows of {window}")
        self._shape = (matrix.shape[1], matrix.shape[0] // taps, *window)
        self._groups = _checked_groups(self._shape, groups)
        self._scales = None
        if isinstance(matrix, Quantized):
            if matrix._format != _format_for(self._shape) or matrix.scales.shape != (1, self._shape[0]):
                raise ValueError(f"{matrix!r} is not what a filter of shape {self._shape} is quantized to")
            if matrix.rotated:
                matrix = Quantized(self._spread(matrix.codes), self._spread(matrix.scales), rotated=matrix.rotated)
            else:  # its zero points meet sums of plain integers
                self._scales, matrix = matrix.scales[0].copy(), matrix.codes
        self._packed = Packed(matrix if isinstance(matrix, Quantized) else self._spread(matrix))

    @property
    def shape(self) -> Shape:
        """(outputs, inputs / groups, *window)."""
        return self._shape

    @property
    def groups(self) -> int:
        return self._groups

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the weights, or of their codes."""
        return self._packed.dtype

    @property
    def bits(self) -> int | None:
        """8 if it is quantized."""
        return 8 if self._scales is not None else self._packed.bits

    @property
    def nbytes(self) -> int:
        return self._packed.nbytes + (0 if self._scales is None else self._scales.nbytes)

    def unpack(self) -> Any:
        """A copy of the matrix that it holds, exactly: an array, or a `Quantized`."""
        matrix = self._packed.unpack()
        if isinstance(matrix, Quantized):
            return Quantized(self._joined(matrix.codes), self._joined(matrix.scales), rotated=matrix.rotated)
        return self._joined(matrix) if self._scales is None else Quantized(self._joined(matrix), self._scales[None])

    def __getstate__(self) -> dict[str, Any]:
        geometry = {"window": self._shape[2:], "groups": self._groups}
        return {"version": KEYS["window"].version, "matrix": self.unpack(), **geometry}

    def __setstate__(self, state: dict[str, Any]) -> None:
        require_readable(state)
        Filter.__init__(self, state["matrix"], state["window"], state["groups"])

    def __repr__(self) -> str:
        return f"Filter(shape={self._shape}, groups={self._groups}, {'quantized' if self.bits else self.dtype})"

    def _spread(self, columns: Array) -> Array:
        """So that each group starts a panel, on any CPU."""
        if self._groups == 1:
            return columns
        width = self._shape[0] // self._groups
        spread = np.zeros((len(columns), self._groups, round_up(width, MAX_TILE_COLUMNS)), columns.dtype)
        spread[..., :width] = columns.reshape(len(columns), self._groups, width)
        return spread.reshape(len(columns), prod(spread.shape[1:]))

    def _joined(self, columns: Array) -> Array:
        by_group = columns.reshape(len(columns), self._groups, columns.shape[1] // self._groups)
        return by_group[..., : self._shape[0] // self._groups].reshape(len(columns), self._shape[0])

    def _bind(self, source: Source) -> "FilterView":
        shape = tuple(extent.integer() for extent in source.attribute("_shape").items())
        groups, scales = source.attribute("_groups").integer(), source.attribute("_scales").bound()
        return FilterView(shape, groups, source.attribute("_packed").bound(), scales)


def pack_filter(weight: Any, *, groups: int = 1, bits: int | None = None) -> Filter:
    """Lay a convolution's (outputs, inputs / groups, *window) weights out for this CPU.

    With `bits=8` floats are quantized, with a scale for each output. Integers are for `integer_conv`.
    """
    if interceptor():
        raise TypeError("pack_filter cannot be recorded: call it before the program, or give conv the plain array")
    weight = as_array(weight, "weight")
    dtype = element_type(weight.dtype, "weight", (*FLOATS, *BYTES))
    _checked_groups(weight.shape, groups)
    if bits not in ((None, 8) if dtype.is_float else (None,)):
        raise ValueError(f"bits is {bits!r}, and weight is {dtype}; it must be None, or 8 for floats")
    matrix = np.moveaxis(weight, 1, -1).reshape(len(weight), prod(weight.shape[1:])).T
    if bits:
        matrix = quantize(matrix, "column", rotate=bool(_format_for(weight.shape).rotated))
    return Filter(matrix, weight.shape[2:], groups)


def _checked_groups(shape: Shape, groups: Any) -> int:
    if len(shape) not in (3, 4) or not all(shape[2:]):
        raise ValueError(
            f"the weights have shape {shape}; it must be (outputs, inputs / groups, *window), in 1 or 2 axes"
        )
    if isinstance(groups, bool) or not hasattr(groups, "__index__"):
        raise TypeError(f"groups must be an integer, not {type(groups).__name__}")
    if not 1 <= groups <= max(shape[0], 1) or shape[0] % groups:
        raise ValueError(f"groups is {groups}, and the weights have shape {shape}; it must divide their outputs")
    return int(groups)


def _format_for(shape: Shape) -> Format:
    """A window of one tap is a row of a plain product. In others, a run must not reach from one tap into the next."""
    rotates = prod(shape[2:]) == 1 or shape[1] % RUN == 0
    return replace(INT8, rotated=-2 if rotates else None)


@dataclass(frozen=True)
class FilterView(Composite):
    """What a lowering sees. With `scales`, the weights are plain integers that meet images with zero points."""

    shape: Shape
    groups: int
    weights: Prepacked | View
    scales: View | None = None

    @classmethod
    def of(cls, filter: object, groups: Any) -> Self:
        if isinstance(filter, cls):
            if groups is not None and groups != filter.groups:
                raise ValueError(f"groups is {groups!r}, and the filter was packed with {filter.groups}")
            return filter
        if not isinstance(filter, View):
            raise TypeError("filter must be an array of weights, or what pack_filter gives")
        return cls(filter.shape, _checked_groups(filter.shape, 1 if groups is None else groups), filter)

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

    def laid_out(self, trace: Trace, layout: Layout) -> View:
        """The packed bytes of each group."""
        k, n = self.matrix_shape
        if isinstance(self.weights, View):
            return lay_out(trace, layout, self.weights.moveaxis(1, -1).reshape((self.groups, n, k)).mT)
        stride = layout.panel_bytes(k) * (round_up(n, MAX_TILE_COLUMNS) // layout.columns)
        return self.weights.laid_out(trace, layout).restrided((self.groups, layout.nbytes(k, n)), (stride, 1))
