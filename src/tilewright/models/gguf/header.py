"""The header of a GGUF file: its settings, and where each tensor lies.

`gguf.GGUFReader` makes an array for every item of a list, which takes 3 s and 170 MiB for GPT-2's vocabulary, and it
believes any count that a file claims. So only the format's constants come from that package. Here every count is held
against the bytes that are left, before anything is allocated.
"""

import math
import os
import struct
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from gguf import GGML_QUANT_SIZES, GGUF_DEFAULT_ALIGNMENT, GGMLQuantizationType, GGUFValueType

# The largest vocabularies have 2**18 tokens, and twice as many merges, in 16 MiB.
MAX_HEADER_BYTES = 2**26
MAX_ITEMS = 2**21  # in all of a header's lists together
MAX_ENTRIES = 2**16  # settings, or tensors

_VERSIONS = (2, 3)
_MAX_AXES = 4
_NUMBERS: dict[int, str] = {
    GGUFValueType.UINT8: "<B",
    GGUFValueType.INT8: "<b",
    GGUFValueType.UINT16: "<H",
    GGUFValueType.INT16: "<h",
    GGUFValueType.UINT32: "<I",
    GGUFValueType.INT32: "<i",
    GGUFValueType.UINT64: "<Q",
    GGUFValueType.INT64: "<q",
    GGUFValueType.FLOAT32: "<f",
    GGUFValueType.FLOAT64: "<d",
    GGUFValueType.BOOL: "<?",
}


@dataclass(frozen=True)
class Placement:
    type: GGMLQuantizationType
    shape: tuple[int, ...]  # in NumPy's order, which is the file's reversed
    offset: int  # from the start of the data

    @property
    def row_bytes(self) -> int:
        block_length, block_bytes = GGML_QUANT_SIZES[self.type]
        return self.shape[-1] // block_length * block_bytes

    @property
    def end(self) -> int:
        return self.offset + math.prod(self.shape[:-1]) * self.row_bytes


@dataclass(frozen=True)
class Header:
    settings: dict[str, Any]
    tensors: dict[str, Placement]
    data_start: int


def read_header(file: BinaryIO) -> Header:
    """Raises a ValueError that says what is wrong, if anything is."""
    reader = _Reader(file)
    if file.read(4) != b"GGUF":
        raise ValueError("it does not begin with GGUF")
    if (version := reader.number("<I")) not in _VERSIONS:
        raise ValueError(f"its version is {version}, and only little-endian files of version 2 or 3 are read")
    tensor_count = reader.count("tensors", MAX_ENTRIES)
    setting_count = reader.count("settings", MAX_ENTRIES)
    settings = _unique([(reader.text(), reader.value()) for _ in range(setting_count)])
    tensors = _unique([reader.tensor() for _ in range(tensor_count)])

    alignment = settings.get("general.alignment", GGUF_DEFAULT_ALIGNMENT)
    if type(alignment) is not int or alignment < 1 or alignment.bit_count() != 1:
        raise ValueError("general.alignment is not a power of two")
    data_start = file.tell() + -file.tell() % alignment
    _check_places(tensors, reader.file_bytes - data_start)
    return Header(settings, tensors, data_start)


def _unique(entries: list[tuple[str, Any]]) -> dict[str, Any]:
    found = {}
    for name, value in entries:
        if name in found:
            raise ValueError(f"it holds {name!r} twice")
        found[name] = value
    return found


def _check_places(tensors: dict[str, Placement], data_bytes: int) -> None:
    """Tensors that shared their bytes would let a small file ask for any amount of memory."""
    taken = 0
    for name, tensor in sorted(tensors.items(), key=lambda entry: entry[1].offset):
        if tensor.end > data_bytes:
            raise ValueError(f"it is cut short: {name!r} ends {tensor.end - data_bytes} bytes past its end")
        if tensor.offset < taken:
            raise ValueError(f"{name!r} overlaps another tensor")
        taken = tensor.end


class _Reader:
    def __init__(self, file: BinaryIO) -> None:
        self.file_bytes = os.fstat(file.fileno()).st_size
        self._file = file
        self._position = 4  # after the magic number
        self._items_left = MAX_ITEMS

    def take(self, count: int) -> bytes:
        self._position += count
        if self._position > self.file_bytes:
            raise ValueError("it is cut short: its header runs past its end")
        if self._position > MAX_HEADER_BYTES:
            raise ValueError(f"its header claims more than {MAX_HEADER_BYTES >> 20} MiB")
        return self._file.read(count)

    def number(self, layout: str) -> Any:
        return struct.unpack(layout, self.take(struct.calcsize(layout)))[0]

    def count(self, what: str, limit: int, layout: str = "<Q") -> int:
        count: int = self.number(layout)
        if count > limit:
            raise ValueError(f"it claims {count} {what}, and the limit is {limit}")
        return count

    def text(self) -> str:
        return self.take(int.from_bytes(self.take(8), "little")).decode(errors="replace")

    def value(self) -> Any:
        kind = self.number("<I")
        if kind == GGUFValueType.STRING:
            return self.text()
        if kind == GGUFValueType.ARRAY:
            return self.items()
        return self.number(_layout(kind))

    def items(self) -> list[Any]:
        kind = self.number("<I")
        count = self.count("items in a list", self._items_left)
        self._items_left -= count
        if kind == GGUFValueType.STRING:
            return [self.text() for _ in range(count)]
        dtype = np.dtype(_layout(kind))
        numbers: list[Any] = np.frombuffer(self.take(count * dtype.itemsize), dtype).tolist()
        return numbers

    def tensor(self) -> tuple[str, Placement]:
        name = self.text()
        axes = self.count(f"axes for {name!r}", _MAX_AXES, "<I")
        shape = tuple(reversed([self.number("<Q") for _ in range(axes)]))
        code, offset = self.number("<I"), self.number("<Q")
        if code not in GGML_QUANT_SIZES:
            raise ValueError(f"{name!r} has the unknown type {code}")
        kind = GGMLQuantizationType(code)
        block_length, _ = GGML_QUANT_SIZES[kind]
        if not shape or 0 in shape or shape[-1] % block_length:
            raise ValueError(f"{name!r} has the shape {shape}, which {kind.name} cannot hold")
        return name, Placement(kind, shape, offset)


def _layout(kind: int) -> str:
    if kind not in _NUMBERS:
        raise ValueError(f"a setting has the type {kind}, where a number or a string should be")
    return _NUMBERS[kind]
