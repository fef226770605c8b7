"""`Packed` and `pack`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, get_args

import numpy as np

from tilewright.dtypes import BYTES, FLOATS, Array, f32, i8
from tilewright.kernels.gemm import Layout
from tilewright.ops.arrays import aligned_empty, as_array, element_type
from tilewright.ops.calls import OPERAND, OUTPUT, Source, Trace, View, intercepting, interceptor, operation
from tilewright.ops.control import current_isa
from tilewright.ops.factors import Codes, Inputs, Packing, Prepacked, lay_out
from tilewright.ops.operand import Operand
from tilewright.ops.quantized import Quantized, QuantizedView
from tilewright.ops.recipes import plain_recipe, quantized_recipe
from tilewright.ops.thin import sums_in_lanes

_packing = cache(Packing)  # a prepared call knows one by its address
_COLUMNS = "columns"  # in place of a layout, for a few long columns of floats: they are read as they are


class Packed(Operand):
    """A (K, N) matrix, laid out for this CPU. `pack` makes one."""

    __module__ = "tilewright"

    def __init__(self, b: Any, *, inputs: Inputs = "row") -> None:
        b = b.unpack() if isinstance(b, Packed) else b
        b = b if isinstance(b, Quantized) else as_array(b, "b")
        self._packing = _packing_of(b, inputs)
        self._shape = tuple(b.shape)
        self._scales = b.scales.copy() if isinstance(b, Quantized) else None
        self._layout = _usual_layout(self._packing, self._shape[0])
        if self._packing.dtype.is_float and sums_in_lanes(*self.shape):
            self._bytes = {_COLUMNS: np.array(b, order="F")}
        else:
            self._bytes = {_key(self._layout): _packed_bytes(b, self._layout)}

    @property
    def shape(self) -> tuple[int, int]:
        k, n = self._shape
        return k, n

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the matrix, or of its codes."""
        return self._packing.dtype.numpy

    @property
    def scales(self) -> Array | None:
        """A copy of the scales that it was packed with, or None for a plain matrix."""
        return None if self._scales is None else self._scales.copy()

    @property
    def inputs(self) -> Inputs:
        """What happens to the floats that meet these weights, if they are quantized."""
        return self._packing.inputs

    @property
    def nbytes(self) -> int:
        """The memory held, padding included."""
        return sum(array.nbytes for array in (*self._bytes.values(), self._scales) if array is not None)

    def unpack(self) -> Any:
        """A copy of what was packed, exactly: a `Quantized`, or an array."""
        if _COLUMNS in self._bytes:
            return self._bytes[_COLUMNS].copy()
        matrix = _restore(self._layout, self._bytes[_key(self._layout)], *self.shape)
        return matrix if self._scales is None else Quantized(matrix, self.scales)

    def __getstate__(self) -> dict[str, Any]:
        return {"b": self.unpack(), "inputs": self.inputs}  # not our layout, which suits only this CPU

    def __setstate__(self, state: dict[str, Any]) -> None:
        Packed.__init__(self, **state)

    def __repr__(self) -> str:
        kind = f"quantized, inputs={self.inputs!r}" if self._packing.is_quantized else self._packing.dtype
        return f"Packed(shape={self.shape}, {kind})"

    def _bind(self, source: Source) -> "_PackedView":
        shape = tuple(extent.integer() for extent in source.attribute("_shape").items())
        return _PackedView(source.attribute("_packing").constant(), shape, partial(self._bind_bytes, source))

    def _bind_bytes(self, source: Source, layout: Layout | None) -> View:
        """A layout that the matrix has not had yet is made once, and kept."""
        if layout is None:
            return source.attribute("_bytes").item(_COLUMNS).array()
        if _key(layout) not in self._bytes:
            self._bytes.setdefault(_key(layout), _packed_bytes(self.unpack(), layout))
        return source.attribute("_bytes").item(_key(layout)).array()


def pack(b: Any, *, inputs: Inputs = "row") -> Packed:
    """Lay a (K, N) `Quantized`, integer or float matrix out for this CPU, to be the right operand of products.

    `inputs` says what happens to the floats that meet quantized weights: int8 with one scale a `"row"`, int8
    with a scale for each `"group"` of 128 along K, or they stay `"float"`.
    """
    if interceptor() and not isinstance(b, Packed):
        later: Packed = _pack_later(b, inputs)
        return later
    return Packed(b, inputs=inputs)


@dataclass(frozen=True)
class _PackedView(Prepacked):
    bind_bytes: Callable[[Layout | None], View] = field(compare=False)

    def laid_out(self, trace: Trace, layout: Layout) -> View:
        return self.bind_bytes(layout)

    def columns(self) -> View:
        return self.bind_bytes(None)


@dataclass(frozen=True)
class _PackedLater(Prepacked):
    """What `pack` gives in a program: a copy of the matrix, which is laid out when a product first asks."""

    matrix: View | QuantizedView
    layouts: dict[Layout, View] = field(default_factory=dict, compare=False)

    def laid_out(self, trace: Trace, layout: Layout) -> View:
        if layout not in self.layouts:
            self.layouts[layout] = lay_out(trace, layout, self.matrix)
        return self.layouts[layout]

    def columns(self) -> View:
        assert isinstance(self.matrix, View)
        return self.matrix

    def rebuild(self) -> tuple[Callable[..., object], tuple[Any, ...]]:
        return partial(Packed, inputs=self.packing.inputs), (self.matrix,)


@operation(b=OPERAND)
def _pack_later(trace: Trace, b: View | Codes, inputs: Inputs) -> _PackedLater:
    if isinstance(b, Prepacked):
        raise TypeError("b is a Packed already; pack it again outside the tw.program")
    packing = _packing_of(b, inputs)
    if isinstance(b, View):
        return _PackedLater(packing, b.shape, trace.dense_copy(b))
    b.scales_across(trace, -2, "b")
    return _PackedLater(packing, b.shape, QuantizedView(trace.dense_copy(b.codes), trace.dense_copy(b.scales)))


def _packing_of(b: Quantized | Array | Codes | View, inputs: Inputs) -> Packing:
    if not isinstance(inputs, str) or inputs not in get_args(Inputs):
        kind = ValueError if isinstance(inputs, str) else TypeError
        raise kind(f'inputs is {inputs!r}; it must be "row", "group" or "float"')
    is_quantized = isinstance(b, Quantized | Codes)
    dtype = i8 if isinstance(b, Quantized | Codes) else element_type(b.dtype, "b", (*BYTES, *FLOATS))
    if len(b.shape) != 2:
        raise ValueError(f"b has shape {b.shape}; it must be one (K, N) matrix")
    if inputs != "row" and not is_quantized:
        raise ValueError(f"inputs={inputs!r} is for quantized weights, and b is plain {dtype}; quantize it first")
    return _packing(dtype, is_quantized, str(inputs))


def _usual_layout(packing: Packing, k: int) -> Layout:
    if packing.is_quantized:
        return quantized_recipe(current_isa(), f32, packing.inputs, k).layout
    return plain_recipe(current_isa(), packing.dtype, packing.dtype).layout


@cache
def _key(layout: Layout) -> str:
    """A string, which a prepared call can look up without running any Python."""
    return repr(layout)


def _packed_bytes(b: Quantized | Array, layout: Layout) -> Array:
    packed = aligned_empty((layout.nbytes(*b.shape),))
    with intercepting(None):
        _lay_out(b, layout, packed)
    return packed


@operation(b=OPERAND, out=OUTPUT)
def _lay_out(trace: Trace, b: View | Codes, layout: Layout, out: View) -> None:
    lay_out(trace, layout, b, out)


def _restore(layout: Layout, packed: Array, k: int, n: int) -> Array:
    """The (K, N) values that were laid out."""
    panels = -(-n // layout.columns)
    groups = -(-k // layout.step) * layout.step // layout.interleave
    by_panel = packed[: panels * layout.panel_bytes(k)].reshape(panels, layout.panel_bytes(k))
    values = by_panel[:, layout.header_bytes :].view(layout.format.dtype.numpy)
    values = values.reshape(panels, groups, layout.columns, layout.interleave).transpose(1, 3, 0, 2)
    matrix = values.reshape(groups * layout.interleave, panels * layout.columns)[:k, :n].copy()
    if layout.bias:
        matrix.view(np.uint8)[...] ^= 128
    return matrix
