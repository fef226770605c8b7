"""`Quantized`."""

import copyreg
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.calls import Source
from tilewright.calls.arrays import as_array, element_type
from tilewright.calls.views import broadcasts_to
from tilewright.dtypes import Array, f32, i8
from tilewright.formats import Format, interned
from tilewright.ops import entries, stored
from tilewright.ops.factors import Codes, uneven
from tilewright.ops.format_checks import checked_format
from tilewright.ops.grids import for_each_code, require_on_grids
from tilewright.ops.operand import Operand
from tilewright.ops.quantizing import rotated_array

__all__ = ["Quantized"]


class Quantized(Operand):
    """int8 `codes` with float32 `scales`, and perhaps `offsets`, which stand for `codes * scales + offsets`.

    With no `block`, scales and offsets broadcast against the codes. `block` is the extent, on the last two axes, of
    the codes that share a scale. With `bits=4`, codes run from -8 to 7. `rotated` is the axis along which the values
    were rotated before they were quantized.

    With uint8 `steps`, a block shares one of those in place of a scale. Its codes are then
    `index * step - 15 * step // 2`, for indices from 0 to 15.
    """

    __slots__ = ("__weakref__", "_codes", "_format", "_offsets", "_scales", "_steps")
    __module__ = "tilewright"  # the name that pickles hold

    def __init__(
        self,
        codes: Any,
        scales: Any,
        *,
        bits: int = 8,
        block: tuple[int, int] | None = None,
        offsets: Any = None,
        rotated: int | None = None,
        steps: Any = None,
    ) -> None:
        self._codes = as_array(codes, "codes")
        element_type(self._codes.dtype, "codes", [i8])
        self._scales = _as_factors(scales, "scales")
        self._offsets = None if offsets is None else _as_factors(offsets, "offsets")
        self._steps = None if steps is None else as_array(steps, "steps")
        self._format = interned(checked_format(bits, block, self._offsets, self._steps, rotated, self.shape))
        self._check_shapes()
        if self._steps is not None:
            require_on_grids(self._codes, self._steps, self._format.block_axis)
        elif self.bits == 4 and self._codes.size:
            low, high = int(self._codes.min()), int(self._codes.max())
            if low < -8 or high > 7:
                raise ValueError(f"a code is {low if low < -8 else high}, which is out of the range of 4 bits, -8 to 7")

    @property
    def codes(self) -> Array:
        return self._codes

    @property
    def scales(self) -> Array:
        return self._scales

    @property
    def offsets(self) -> Array | None:
        return self._offsets

    @property
    def steps(self) -> Array | None:
        return self._steps

    @property
    def bits(self) -> int:
        return self._format.bits

    @property
    def block(self) -> tuple[int, int] | None:
        return self._format.block_shape

    @property
    def rotated(self) -> int | None:
        """The axis, as -1 or -2."""
        return self._format.rotated

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._codes.shape)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self._parts)

    @property
    def T(self) -> "Quantized":
        """A view with the axes reversed, as in NumPy."""
        return self._of_parts([part.T for part in self._parts], self._format.transposed(self.shape))

    def dequantize(self) -> Array:
        """`codes * scales + offsets` as float32, with any rotation undone."""
        with np.errstate(all="ignore"):
            values = np.asarray(np.multiply(self._codes, self._for_each_code(self._scales), dtype=np.float32))
            if self._offsets is not None:
                values += self._for_each_code(self._offsets)
        return rotated_array(values, self.rotated, inverse=True) if self.rotated else values

    def __len__(self) -> int:
        return len(self._codes)

    def __getitem__(self, key: Any) -> "Quantized":
        """As NumPy's, on any axis that no block or rotation runs along. Slices and integers give views."""
        return self._of_parts(*entries.select(self._parts, self._format, key))

    @staticmethod
    def concatenate(operands: Iterable["Quantized"], axis: int = 0) -> "Quantized":
        """Join some of one format, along an axis that their scales follow. No value changes."""
        if isinstance(operands, Quantized) or not (operands := list(operands)):
            raise ValueError("concatenate needs a list of at least one Quantized")
        first = operands[0]
        for x in operands:
            if not isinstance(x, Quantized):
                raise TypeError(f"an operand has type {type(x).__name__}; it must be a Quantized, so quantize it first")
            if x._format != first._format:
                raise ValueError(f"{first!r} and {x!r} differ in format; quantize them with the same options")
        return first._of_parts(entries.join([x._parts for x in operands], first._format, axis), first._format)

    def __reduce__(self) -> tuple[Any, ...]:
        if not (keys := stored.keys_of(self)):
            return Quantized, (self._codes, self._scales)
        state = {"shape": self.shape, "bits": 8, "block": None, "rotated": None, "offsets": None}  # version 2 has all
        state |= keys | stored.factors_of(self) | {"codes": stored.codes_of(self), "version": stored.version_of(keys)}
        return copyreg.__newobj__, (Quantized,), state  # type: ignore[attr-defined]

    def __setstate__(self, state: dict[str, Any]) -> None:
        stored.require_readable(state)
        Quantized.__init__(self, **stored.arguments_from(state))

    def __repr__(self) -> str:
        return f"Quantized(shape={self.shape}, scales of shape {self._scales.shape}{described(self)})"

    def _bind(self, source: Source) -> "QuantizedView":
        codes, scales = source.attribute("_codes").array(), source.attribute("_scales").array()
        format = source.attribute("_format").constant()
        offsets = source.attribute("_offsets").array() if format.offsets else None
        return QuantizedView(
            codes, scales, offsets, format, source.attribute("_steps").array() if format.stepped else None
        )

    def _check_shapes(self) -> None:
        shape = self._scales.shape
        if self._format.block:
            if shape != (wanted := self._format.blocks_in(self.shape)):
                raise ValueError(
                    f"scales have shape {shape}; codes of shape {self.shape} in blocks of {self.block} need {wanted}"
                )
        elif not broadcasts_to(shape, self.shape):
            raise ValueError(f"scales of shape {shape} do not broadcast to codes of shape {self.shape}")
        if self._offsets is not None and self._full_rank(self._offsets).shape != self._full_rank(self._scales).shape:
            raise ValueError(f"offsets have shape {self._offsets.shape}; they must have that of the scales, {shape}")

    @property
    def _parts(self) -> list[Array]:
        return [self._full_rank(x) for x in (self._codes, self._scales, self._offsets, self._steps) if x is not None]

    @staticmethod
    def _of_parts(parts: list[Array], format: Format) -> "Quantized":
        offsets, steps = (parts[2] if present else None for present in (format.offsets, format.stepped))
        return assemble(parts[0], parts[1], offsets, format, steps)

    def _full_rank(self, factors: Array) -> Array:
        return factors.reshape((1,) * (self._codes.ndim - factors.ndim) + factors.shape)

    def _for_each_code(self, factors: Array) -> Array:
        length, axis = self._format.block, self._format.block_axis
        return for_each_code(factors, length, axis, self.shape[axis]) if length else factors


def assemble(
    codes: Array, scales: Array, offsets: Array | None, format: Format, steps: Array | None = None
) -> Quantized:
    """From parts that are known to agree."""
    made = Quantized.__new__(Quantized)
    made._codes, made._scales, made._offsets, made._steps = codes, scales, offsets, steps
    made._format = interned(format)
    return made


def described(x: Any) -> str:
    """What a `Quantized` or a `Packed` has beyond 8 bits and scales, each after a comma."""
    features = {"4 bits": x.bits == 4, f"blocks of {x.block}": x.block, "offsets": x.offsets is not None}
    features |= {"stepped": x._format.stepped, "rotated": x.rotated}
    return "".join(f", {name}" for name, applies in features.items() if applies)


def _as_factors(x: Any, name: str) -> Array:
    if isinstance(x, int | float | list | tuple) and not isinstance(x, np.generic):
        x = np.asarray(x, np.float32)  # Python's numbers have no type of their own
    factors = as_array(x, name)
    element_type(factors.dtype, name, [f32])
    return factors


@dataclass(frozen=True)
class QuantizedView(Codes):
    """What a program sees of a `Quantized`."""

    @property
    def T(self) -> "QuantizedView":
        return self.mapped(lambda part: part.T, self.format.transposed(self.shape))

    @property
    def bits(self) -> int:
        return self.format.bits

    @property
    def block(self) -> tuple[int, int] | None:
        return self.format.block_shape

    @property
    def rotated(self) -> int | None:
        return self.format.rotated

    def rebuild(self) -> tuple[Callable[..., object], tuple[Any, ...]]:
        return assemble, (self.codes, self.scales, self.offsets, self.format, self.steps)


def scales_across(x: Quantized, k_axis: int, name: str) -> Array:
    """The scales, with one element along K, so that they can be taken out of the sum."""
    scales = x._full_rank(x.scales)
    if scales.shape[k_axis] == 1:
        return scales
    if scales.shape[k_axis] == 0:
        return np.asarray(scales.sum(k_axis, keepdims=True))
    first = scales.take([0], k_axis)
    if not np.array_equal(scales, np.broadcast_to(first, scales.shape), equal_nan=True):
        raise ValueError(uneven(k_axis, name))
    return first
