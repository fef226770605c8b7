"""`Packed` and `pack`."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, get_args

import numpy as np

from tilewright.calls import (
    OPERAND,
    OUTPUT,
    Kind,
    Source,
    Trace,
    View,
    intercepted,
    interceptor,
    operation,
)
from tilewright.calls.arrays import as_array, element_type
from tilewright.calls.checks import one_of
from tilewright.calls.control import current_isa
from tilewright.dtypes import BYTES, FLOATS, Array, f32
from tilewright.formats import Format, Inputs, interned
from tilewright.kernels.gemm import Layout
from tilewright.ops.factors import QUANTIZABLE, Codes, Prepacked
from tilewright.ops.operand import Operand
from tilewright.ops.quantized import Quantized, QuantizedView, assemble, described
from tilewright.ops.recipes import usual_layout
from tilewright.ops.slabs import streamed_zeros
from tilewright.ops.stored import KEYS, narrowest_type, require_readable
from tilewright.ops.thin import sums_in_lanes
from tilewright.ops.weights import Restorer, lay_out

__all__ = ["Packed", "pack"]

_COLUMNS = "columns"  # in place of a layout, for a few long columns of floats: they are read as they are


class Packed(Operand):
    """A (K, N) matrix, laid out for this CPU. `pack` makes one."""

    __module__ = "tilewright"

    def __init__(self, b: Any, *, inputs: Inputs = "row", input_scales: Any = None) -> None:
        if isinstance(b, Packed):
            b, input_scales = b.unpack(), b.input_scales if input_scales is None else input_scales
        b = b if isinstance(b, Quantized) else as_array(b, "b")
        input_scales = None if input_scales is None else _as_input_scales(input_scales, "input_scales")
        format = _format_of(b, inputs, input_scales)
        self._format = interned(_narrowed(format, b) if format.block else format)
        self._shape = tuple(b.shape)
        self._input_scales = None if input_scales is None else input_scales.astype(np.float32)
        # The layout repeats a scale for each column, and forgets the shape that it came in. Blocks have only one shape.
        keeps_factors = isinstance(b, Quantized) and not format.block
        self._scales = b.scales.copy() if keeps_factors else None
        self._offsets = b.offsets.copy() if keeps_factors and b.offsets is not None else None
        self._layout = usual_layout(current_isa(), self._format)
        if self._format.dtype.is_float and sums_in_lanes(*self.shape):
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
        return self._format.dtype.numpy

    @property
    def bits(self) -> int | None:
        """4 or 8, or None for a plain matrix."""
        return self._format.bits if self._format.quantized else None

    @property
    def block(self) -> tuple[int, int] | None:
        return self._format.block_shape

    @property
    def rotated(self) -> int | None:
        return self._format.rotated

    @property
    def scales(self) -> Array | None:
        """A copy of the scales that it was packed with, or None for a plain matrix."""
        return self._restorer().scales() if self._format.block else _copy_of(self._scales)

    @property
    def offsets(self) -> Array | None:
        return self._restorer().offsets() if self._format.block and self._format.offsets else _copy_of(self._offsets)

    @property
    def steps(self) -> Array | None:
        return self._restorer().steps() if self._format.stepped else None

    @property
    def inputs(self) -> Inputs:
        """What happens to the floats that meet these weights, if they are quantized."""
        return self._format.inputs or "row"

    @property
    def input_scales(self) -> Array | None:
        """A copy of the factors by which the columns of those floats are first multiplied."""
        return _copy_of(self._input_scales)

    @property
    def nbytes(self) -> int:
        """The memory held, padding included."""
        held = (*self._bytes.values(), self._scales, self._offsets, self._input_scales)
        return sum(array.nbytes for array in held if array is not None)

    def unpack(self) -> Any:
        """A copy of the matrix that was packed, exactly: a `Quantized`, or an array. It has no input scales."""
        if _COLUMNS in self._bytes:
            return self._bytes[_COLUMNS].copy()
        matrix, scales = self._restorer().values(), self.scales
        if scales is None:
            return matrix
        format = replace(
            self._format, scales=f32, offsets=self._format.offsets and f32, input_scales=False, inputs=None
        )
        return assemble(matrix, scales, self.offsets, format, self.steps)

    def __getstate__(self) -> dict[str, Any]:
        state = {"b": self.unpack(), "inputs": self.inputs}  # not our layout, which suits only this CPU
        if self._input_scales is None:
            return state
        return state | {"version": KEYS["input_scales"].version, "input_scales": self._input_scales}

    def __setstate__(self, state: dict[str, Any]) -> None:
        require_readable(state)
        Packed.__init__(self, state["b"], inputs=state["inputs"], input_scales=state.get("input_scales"))

    def __repr__(self) -> str:
        if not self._format.quantized:
            return f"Packed(shape={self.shape}, {self._format.dtype})"
        scaled = ", input scales" if self._format.input_scales else ""
        return f"Packed(shape={self.shape}, quantized{described(self)}{scaled}, inputs={self.inputs!r})"

    def _restorer(self) -> Restorer:
        return Restorer(self._layout, self._bytes[_key(self._layout)], *self.shape)

    def _bind(self, source: Source) -> "_PackedView":
        format = source.attribute("_format").constant()
        shape = tuple(extent.integer() for extent in source.attribute("_shape").items())
        input_scales = source.attribute("_input_scales").array() if format.input_scales else None
        return _PackedView(format, shape, input_scales, partial(self._bind_bytes, source))

    def _bind_bytes(self, source: Source, layout: Layout | None) -> View:
        """A layout that the matrix has not had yet is made once, and kept."""
        if layout is None:
            return source.attribute("_bytes").item(_COLUMNS).array()
        if _key(layout) not in self._bytes:
            self._bytes.setdefault(_key(layout), _packed_bytes(self.unpack(), layout))
        return source.attribute("_bytes").item(_key(layout)).array()


def pack(b: Any, *, inputs: Inputs = "row", input_scales: Any = None) -> Packed:
    """Lay a (K, N) `Quantized`, integer or float matrix out for this CPU, to be the right operand of products.

    `inputs` says what happens to the floats that meet quantized weights. With `"row"` they become int8, with one
    scale a row or in the weights' own blocks. With `"group"` they have a scale for each 128 along K, and with
    `"float"` they stay floats. Before that, column k is multiplied by `input_scales[k]`, and rows are rotated if the
    weights are.
    """
    if interceptor() and not isinstance(b, Packed):
        later: Packed = _pack_later(b, inputs, input_scales)
        return later
    return Packed(b, inputs=inputs, input_scales=input_scales)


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
        def make(matrix: Any, input_scales: Array | None) -> Packed:
            return Packed(matrix, inputs=inputs, input_scales=input_scales)

        inputs = self.format.inputs or "row"
        return make, (self.matrix, self.input_scales)


def _as_input_scales(x: Any, name: str) -> Array:
    return np.asarray(x, np.float32) if isinstance(x, list | tuple) else as_array(x, name)


@operation(b=OPERAND, input_scales=Kind(_as_input_scales, is_optional=True))
def _pack_later(trace: Trace, b: View | QuantizedView, inputs: Inputs, input_scales: View | None) -> _PackedLater:
    if isinstance(b, Prepacked):
        raise TypeError("b is a Packed already; pack it again outside the tw.program")
    format = interned(_format_of(b, inputs, input_scales))
    if isinstance(b, View):
        return _PackedLater(format, b.shape, None, trace.dense_copy(b))
    b.by_block(trace, -2, "b")
    parts = {name: part for name, part in vars(b).items() if isinstance(part, View)}
    matrix = replace(b, **{name: trace.dense_copy(part) for name, part in parts.items()})  # type: ignore[arg-type]
    return _PackedLater(format, b.shape, input_scales and trace.dense_copy(input_scales, f32), matrix)


def _format_of(b: Quantized | Array | Codes | View, inputs: Inputs, input_scales: Array | View | None) -> Format:
    inputs = one_of(get_args(Inputs), inputs, "inputs")
    if isinstance(b, Quantized | Codes):
        format = (b._format if isinstance(b, Quantized) else b.format).along(-2)
    else:
        format = Format(element_type(b.dtype, "b", (*BYTES, *FLOATS)))
    if len(b.shape) != 2:
        raise ValueError(f"b has shape {b.shape}; it must be one (K, N) matrix")
    if not format.quantized and (inputs != "row" or input_scales is not None):
        option = f"inputs={inputs!r}" if inputs != "row" else "input_scales"
        raise ValueError(f"{option} is for quantized weights, and b is plain {format.dtype}; quantize it first")
    if inputs != "row" and format.stepped:
        raise ValueError(f'inputs={inputs!r} cannot go with stepped weights; pass inputs="row"')
    if inputs == "group" and (format.block or format.rotated or format.offsets):
        raise ValueError(
            f'inputs="group" cannot go with blocks, offsets or rotation, and b is quantized{described(b)}; '
            'pass inputs="row"'
        )
    if input_scales is not None:
        element_type(input_scales.dtype, "input_scales", QUANTIZABLE)
        if input_scales.shape != b.shape[:1]:
            raise ValueError(f"input_scales has shape {input_scales.shape}; b has shape {b.shape}, and needs one a row")
    return replace(format, inputs=inputs, input_scales=input_scales is not None)


def _narrowed(format: Format, b: Quantized) -> Format:
    """With the blocks' scales and offsets in 16 bits, where that is exact."""
    scales, offsets = (None if x is None else narrowest_type(x) for x in (b.scales, b.offsets))
    return replace(format, scales=scales, offsets=offsets)


@cache
def _key(layout: Layout) -> str:
    """A string, which a prepared call can look up without running any Python."""
    return repr(layout)


def _copy_of(array: Array | None) -> Array | None:
    return None if array is None else array.copy()


def _packed_bytes(b: Quantized | Array, layout: Layout) -> Array:
    packed = streamed_zeros(layout.nbytes(*b.shape))
    intercepted(None, partial(_lay_out, b, layout, packed))
    return packed


@operation(b=OPERAND, out=OUTPUT)
def _lay_out(trace: Trace, b: View | Codes, layout: Layout, out: View) -> None:
    lay_out(trace, layout, b, out)
