"""What one name holds in a file, and the ways between a value and its tensors."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tilewright.calls.arrays import as_array, listed
from tilewright.dtypes import BY_NAME, Array, bf16, f16, from_numpy
from tilewright.ops import Packed, Quantized, pack
from tilewright.ops.nibbles import narrowest, pack_nibbles, unpack_nibbles

AnyPath: TypeAlias = str | os.PathLike[str]

# safetensors' name for each type.
TYPE_CODES = {"bool": "BOOL", "bfloat16": "BF16", "complex64": "C64"}
TYPE_CODES |= {name: f"{name[0].upper()}{dtype.bits}" for name, dtype in BY_NAME.items() if name not in TYPE_CODES}

_OPTIONAL_FACTORS = ("offsets", "input_scales")  # in the order in which their tensors follow the scales
_EMPTY_SIZES = 2**20


class Part(NamedTuple):
    """A tensor of the file, without its data."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True)
class Entry:
    """What one name holds: an array, or codes and their factors."""

    parts: tuple[Part, ...]
    packed: Any = None  # the `inputs` of a `Packed`
    format: Mapping[str, Any] = field(default_factory=dict)  # the keys that version 2 adds, if it needs any

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the value. The tensor of 4-bit codes is one run of bytes."""
        return tuple(self.format.get("shape", self.parts[0].shape))

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self.parts)


def roles(format: Mapping[str, Any]) -> list[str]:
    """What each tensor of a quantized value is."""
    return ["codes", "scales", *(role for role in _OPTIONAL_FACTORS if role in format)]


def describe(value: Any, name: str = "value") -> Entry:
    """It unpacks nothing, so a whole file's header can be written before its first value."""
    packed = value.inputs if isinstance(value, Packed) else None
    if not _is_quantized(value):
        plain = value if packed else as_array(value, name)
        if plain.dtype.name not in TYPE_CODES:
            raise TypeError(f"{name} is an array of {plain.dtype.name}; it must hold {listed(list(TYPE_CODES))}")
        return Entry((Part(plain.dtype, plain.shape),), packed)
    if value.bits == 4:
        codes = Part(np.dtype(np.uint8), ((math.prod(value.shape) + 1) // 2,))
    else:
        codes = Part(np.dtype(np.int8), value.shape)
    factors = [Part(array.dtype, array.shape) for array in _factors(value)]
    return Entry((codes, *factors), packed, _format(value))


def to_tensors(value: Any) -> list[Array]:
    """The data of the parts that `describe` gives."""
    plain = value.unpack() if isinstance(value, Packed) else value
    if not isinstance(plain, Quantized):
        return [as_array(plain, "value")]
    return [pack_nibbles(plain.codes) if plain.bits == 4 else plain.codes, *_factors(value)]


def from_tensors(entry: Entry, tensors: Sequence[Array]) -> Any:
    if len(tensors) == 1:
        return tensors[0] if entry.packed is None else pack(tensors[0], inputs=entry.packed)
    format, (codes, *factors) = entry.format, tensors
    widened = dict(zip(roles(format)[1:], map(_widened, factors) if format else factors, strict=True))
    quantized = Quantized(
        unpack_nibbles(codes, entry.shape) if "bits" in format else codes,
        widened["scales"],
        bits=format.get("bits", 8),
        block=tuple(format["block"]) if "block" in format else None,
        offsets=widened.get("offsets"),
        rotated=format.get("rotated"),
    )
    if entry.packed is None:
        return quantized
    return pack(quantized, inputs=entry.packed, input_scales=widened.get("input_scales"))


def limit_empties(entries: Mapping[str, Entry]) -> None:
    """A (0, N) matrix takes no room in a file, but packing it allocates for each column."""
    total = 0
    for name, entry in entries.items():
        shape = entry.shape
        if entry.packed is not None and 0 in shape and (total := total + sum(shape)) > _EMPTY_SIZES:
            raise ValueError(
                f"{name!r} is an empty Packed of shape {shape}; in one file, their sizes may add up to {_EMPTY_SIZES}"
            )


def _is_quantized(value: Any) -> bool:
    return isinstance(value, Quantized | Packed) and value.bits is not None


def _format(value: Quantized | Packed) -> dict[str, Any]:
    format: dict[str, Any] = {"bits": 4, "shape": list(value.shape)} if value.bits == 4 else {}
    if value.block is not None:
        format["block"] = list(value.block)
    if value.rotated is not None:
        format["rotated"] = value.rotated
    return format | {role: True for role in _OPTIONAL_FACTORS if getattr(value, role, None) is not None}


def _factors(value: Quantized | Packed) -> list[Array]:
    """What version 1 can hold is stored as version 1 stores it, in float32."""
    format = _format(value)
    factors = [getattr(value, role) for role in roles(format)[1:]]
    return [narrowest(array) for array in factors] if format else factors


def _widened(factors: Array) -> Array:
    return factors.astype(np.float32) if from_numpy(factors.dtype) in (bf16, f16) else factors
