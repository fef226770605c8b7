"""`save` and `load`: arrays, `Quantized` and `Packed` in one safetensors file. docs/files.md has the format."""

import json
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from safetensors import SafetensorError, safe_open

from tilewright.atomic import atomic_file
from tilewright.dtypes import BY_NAME, Array
from tilewright.ops import Packed, Quantized, pack
from tilewright.ops.arrays import as_array, listed

VERSION = 1
_VERSION_KEY, _CONTENTS_KEY = "tilewright.version", "tilewright.contents"
_METADATA = "__metadata__"
_LONGEST_HEADER = 100_000_000  # safetensors reads no more
_EMPTY_SIZES = 2**20

_CODES = {"bool": "BOOL", "bfloat16": "BF16", "complex64": "C64"}
_CODES |= {name: f"{name[0].upper()}{dtype.bits}" for name, dtype in BY_NAME.items() if name not in _CODES}
_NAMES = {code: name for name, code in _CODES.items()}

AnyPath: TypeAlias = str | os.PathLike[str]


class Part(NamedTuple):
    """A tensor of the file, without its data."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True)
class Entry:
    """What one name holds: an array, or codes and scales."""

    parts: tuple[Part, ...]
    packed: Any = None  # the `inputs` of a `Packed`

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self.parts)


def save(path: AnyPath, mapping: Mapping[str, Any]) -> None:
    """Write named arrays, `Quantized` and `Packed` to a safetensors file that loads on any CPU.

    The file at `path` is replaced only once the new one is complete.
    """
    if not isinstance(mapping, Mapping):
        raise TypeError(f"mapping has type {type(mapping).__name__}; it must be a dict from names to values")
    entries = {name: _describe(name, value) for name, value in mapping.items()}
    with writing(path, entries) as write:
        for name, value in mapping.items():
            plain = value.unpack() if isinstance(value, Packed) else value
            write(name, (plain.codes, plain.scales) if isinstance(plain, Quantized) else [as_array(plain, name)])


def load(path: AnyPath) -> dict[str, Any]:
    """What `save` wrote, in the same order, or the arrays of any other safetensors file.

    A file that is cut short, inconsistent or of a newer version is a `ValueError`.
    """
    with reading(path) as source:
        return {name: source.value(name) for name in source.entries}


def _describe(name: object, value: Any) -> Entry:
    if not isinstance(name, str):
        raise TypeError(f"the name {name!r} has type {type(name).__name__}; it must be a str")
    if isinstance(value, Packed):
        scales = [Part(array.dtype, array.shape) for array in (value.scales,) if array is not None]
        return Entry((Part(value.dtype, value.shape), *scales), value.inputs)
    arrays = (value.codes, value.scales) if isinstance(value, Quantized) else (as_array(value, repr(name)),)
    if arrays[0].dtype.name not in _CODES:
        raise TypeError(f"{name!r} is an array of {arrays[0].dtype.name}; it must hold {listed(list(_CODES))}")
    return Entry(tuple(Part(array.dtype, array.shape) for array in arrays))


def _limit_empties(entries: Mapping[str, Entry]) -> None:
    """A (0, N) matrix takes no room in a file, but packing it allocates for each column."""
    total = 0
    for name, entry in entries.items():
        shape = entry.parts[0].shape
        if entry.packed is not None and 0 in shape and (total := total + sum(shape)) > _EMPTY_SIZES:
            raise ValueError(
                f"{name!r} is an empty Packed of shape {shape}; in one file, their sizes may add up to {_EMPTY_SIZES}"
            )


@contextmanager
def writing(
    path: AnyPath, entries: Mapping[str, Entry], metadata: Mapping[str, str] | None = None
) -> Iterator[Callable[[str, Sequence[Array]], None]]:
    """Yields a function to call with each entry's name and arrays.

    safetensors' own writer needs all tensors in memory at once, and contiguous. This one needs one at a time.
    """
    _limit_empties(entries)
    tensors = _tensor_names(entries)
    contents = {
        name: {"tensors": tensors[name]} | ({} if entry.packed is None else {"packed": entry.packed})
        for name, entry in entries.items()
    }
    ours = {_VERSION_KEY: str(VERSION), _CONTENTS_KEY: _json(contents)}
    header: dict[str, Any] = {_METADATA: dict(sorted((metadata or {}).items())) | ours}
    parts = [pair for name, entry in entries.items() for pair in zip(tensors[name], entry.parts, strict=True)]
    end = 0
    for tensor, part in sorted(parts, key=lambda pair: -pair[1].dtype.itemsize):  # so each one is aligned
        offsets = end, (end := end + part.nbytes)
        header[tensor] = {"dtype": _CODES[part.dtype.name], "shape": part.shape, "data_offsets": offsets}
    text = _json(header).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > _LONGEST_HEADER:
        raise ValueError(f"the names take {len(text)} bytes, and a safetensors file allows {_LONGEST_HEADER}")

    def write(name: str, arrays: Sequence[Array]) -> None:
        for tensor, array in zip(tensors[name], arrays, strict=True):
            file.seek(8 + len(text) + header[tensor]["data_offsets"][0])
            file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)

    with atomic_file(Path(path)) as file:
        file.write(len(text).to_bytes(8, "little") + text)
        yield write


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _tensor_names(entries: Mapping[str, Entry]) -> dict[str, list[str]]:
    """An array keeps its name. Codes do not, or another program might take them for the weights."""
    taken = {_METADATA, *entries}

    def unused(name: str) -> str:
        while name in taken:
            name += "_"
        taken.add(name)
        return name

    return {
        name: [unused(f"{name}.codes"), unused(f"{name}.scales")]
        if len(entry.parts) == 2
        else [unused(name) if name == _METADATA else name]
        for name, entry in entries.items()
    }


class Source:
    """An open file. Its header has been checked, and its tensors are read one by one."""

    def __init__(self, path: AnyPath, file: Any) -> None:
        self._path, self._file = path, file
        self.metadata: dict[str, str] = file.metadata() or {}
        self._contents = _contents(self.metadata, file.offset_keys())
        self.entries = {
            name: Entry(tuple(map(self._part, fields["tensors"])), fields.get("packed"))
            for name, fields in self._contents.items()
        }
        _limit_empties(self.entries)

    def arrays(self, name: str) -> list[Array]:
        return [self._file.get_tensor(tensor) for tensor in self._contents[name]["tensors"]]

    def value(self, name: str) -> Any:
        arrays, inputs = self.arrays(name), self.entries[name].packed
        try:
            plain = Quantized(*arrays) if len(arrays) == 2 else arrays[0]
            return plain if inputs is None else pack(plain, inputs=inputs)
        except (TypeError, ValueError) as error:
            raise ValueError(f"cannot load {self._path}: its entry {name!r} is inconsistent: {error}") from None

    def _part(self, tensor: str) -> Part:
        found = self._file.get_slice(tensor)
        if (name := _NAMES.get(found.get_dtype())) is None:
            raise ValueError(f"its tensor {tensor!r} is {found.get_dtype()}, which is not supported")
        dtype = BY_NAME[name].numpy if name in BY_NAME else np.dtype(name)
        try:
            return Part(dtype, np.broadcast_to(np.zeros((), dtype), found.get_shape()).shape)
        except ValueError as error:
            raise ValueError(f"NumPy cannot hold its tensor {tensor!r}: {error}") from None


@contextmanager
def reading(path: AnyPath) -> Iterator[Source]:
    Path(path).open("rb").close()  # safetensors' errors do not say why a file will not open
    try:
        # A mapping would keep every tensor that was read in the process's memory.
        with safe_open(path, "numpy", backend="pread") as file:
            try:
                source = Source(path, file)
            except ValueError as error:
                raise ValueError(f"cannot load {path}: {error}") from None
            yield source
    except SafetensorError as error:
        raise ValueError(
            f"cannot load {path}: it is cut short, damaged or not a safetensors file ({str(error)[:200]!r})"
        ) from None


def _contents(metadata: Mapping[str, str], tensors: list[str]) -> dict[str, dict[str, Any]]:
    """The table of contents, which accounts for each tensor once."""
    if _VERSION_KEY not in metadata and _CONTENTS_KEY not in metadata:
        return {tensor: {"tensors": [tensor]} for tensor in tensors}
    if (version := metadata.get(_VERSION_KEY)) != str(VERSION):
        raise ValueError(
            f"its format version is {version!r}, and this tilewright reads version {VERSION}; "
            "a newer version needs a newer tilewright"
        )
    try:
        contents = json.loads(metadata.get(_CONTENTS_KEY, ""))
    except (ValueError, RecursionError):
        contents = None
    if not isinstance(contents, dict):
        raise ValueError(f"its {_CONTENTS_KEY} is not a JSON object")
    unclaimed = set(tensors)
    for name, fields in contents.items():
        match fields:
            case {"tensors": [str()] | [str(), str()] as claimed} if fields.keys() <= {"tensors", "packed"}:
                for tensor in claimed:
                    if tensor not in unclaimed:
                        raise ValueError(f"its entry {name!r} needs the tensor {tensor!r}, which is missing or taken")
                    unclaimed.remove(tensor)
            case _:
                raise ValueError(f"its entry {name!r} is not of a form that version {VERSION} knows")
    if unclaimed:
        raise ValueError(f"its tensor {min(unclaimed)!r} belongs to no entry")
    return contents
