"""What one name holds in a file, and the ways between a value and its tensors."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tilewright.calls.arrays import as_array, listed
from tilewright.dtypes import BY_NAME, Array
from tilewright.isa.records import MAX_TILE_COLUMNS
from tilewright.nn.filters import Filter
from tilewright.ops import Packed, Quantized, pack, stored

AnyPath: TypeAlias = str | os.PathLike[str]

# safetensors' name for each type.
TYPE_CODES = {"bool": "BOOL", "bfloat16": "BF16", "complex64": "C64"}
TYPE_CODES |= {name: f"{name[0].upper()}{dtype.bits}" for name, dtype in BY_NAME.items() if name not in TYPE_CODES}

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
    keys: Mapping[str, Any] = field(default_factory=dict)  # of its stored form

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the value. The tensor of 4-bit codes is one run of bytes."""
        return tuple(self.keys.get("shape", self.parts[0].shape))

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self.parts)


def describe(value: Any, name: str = "value") -> Entry:
    """It keeps nothing unpacked, so a whole file's header can be written before its first value."""
    if isinstance(value, Filter):
        matrix = describe(value.unpack())
        keys = {**matrix.keys, "window": list(value.shape[2:]), "groups": value.groups}
        return Entry(matrix.parts, None, keys | ({"transposed": True} if value.transposed else {}))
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
    factors = [Part(array.dtype, array.shape) for array in stored.factors_of(value).values()]
    return Entry((codes, *factors), packed, stored.keys_of(value))


def to_tensors(value: Any) -> list[Array]:
    """The data of the parts that `describe` gives."""
    plain = value.unpack() if isinstance(value, Packed | Filter) else value
    if not isinstance(plain, Quantized):
        return [as_array(plain, "value")]
    return [stored.codes_of(plain), *stored.factors_of(value if isinstance(value, Packed) else plain).values()]


def from_tensors(entry: Entry, tensors: Sequence[Array]) -> Any:
    if "window" in entry.keys:
        keys = dict(entry.keys)
        window, groups, transposed = keys.pop("window"), keys.pop("groups"), keys.pop("transposed", False)
        return Filter(from_tensors(Entry(entry.parts, None, keys), tensors), tuple(window), groups, transposed)
    if len(tensors) == 1:
        return tensors[0] if entry.packed is None else pack(tensors[0], inputs=entry.packed)
    arguments = stored.arguments_from({**entry.keys, **dict(zip(stored.roles(entry.keys), tensors, strict=True))})
    input_scales = arguments.pop("input_scales", None)
    quantized = Quantized(**arguments)
    return quantized if entry.packed is None else pack(quantized, inputs=entry.packed, input_scales=input_scales)


def limit_empties(entries: Mapping[str, Entry]) -> None:
    """A (0, N) matrix takes no room in a file, but packing it allocates for each column."""
    total = 0
    for name, entry in entries.items():
        shape = entry.shape
        is_packed = entry.packed is not None or "window" in entry.keys
        spread = abs(entry.keys.get("groups", 0)) * MAX_TILE_COLUMNS  # each group of a filter starts a panel
        if is_packed and 0 in shape and (total := total + sum(shape) + spread) > _EMPTY_SIZES:
            raise ValueError(
                f"{name!r} is an empty Packed of shape {shape}; in one file, their sizes may add up to {_EMPTY_SIZES}"
            )


def _is_quantized(value: Any) -> bool:
    return isinstance(value, Quantized | Packed) and value.bits is not None
