"""Reading a file, one entry at a time."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from tilewright.dtypes import BY_NAME, Array
from tilewright.forks import cached_property
from tilewright.storage.contents import from_metadata
from tilewright.storage.entries import TYPE_CODES, AnyPath, Entry, Part, from_tensors, limit_empties
from tilewright.storage.other_files import other_kind

_TYPE_NAMES = {code: name for name, code in TYPE_CODES.items()}


class Source:
    """An open file. Its header has been checked, and its tensors are read one by one."""

    def __init__(self, path: AnyPath, file: Any, raw: BufferedReader) -> None:
        self._path, self._file, self._raw = path, file, raw
        self.metadata: dict[str, str] = file.metadata() or {}
        self._listings = from_metadata(self.metadata, file.offset_keys())
        self.entries = {
            name: Entry(tuple(map(self._part, tensors)), packed, keys)
            for name, (tensors, packed, keys) in self._listings.items()
        }
        limit_empties(self.entries)

    def arrays(self, name: str) -> list[Array]:
        """An entry's tensors, as the file holds them."""
        return [self._file.get_tensor(tensor) for tensor in self._listings[name].tensors]

    def value(self, name: str) -> Any:
        tensors = self.arrays(name)
        try:
            return from_tensors(self.entries[name], tensors)
        except (TypeError, ValueError) as error:
            raise ValueError(f"cannot load {self._path}: its entry {name!r} is inconsistent: {error}") from None

    def rows(self, name: str, chosen: slice) -> Array:
        """Part of a plain array. safetensors would map the file for that, and crash if it were cut meanwhile."""
        dtype, shape = self.entries[name].parts[0]
        rows = np.empty((chosen.stop - chosen.start, *shape[1:]), dtype)
        self._raw.seek(self._starts[self._listings[name].tensors[0]] + chosen.start * rows[:1].nbytes)
        if self._raw.readinto(rows.view(np.uint8).data) != rows.nbytes:
            raise ValueError(f"cannot load {self._path}: it was cut short while it was read")
        return rows

    @cached_property
    def _starts(self) -> dict[str, int]:
        """The format allows no gaps between tensors."""
        self._raw.seek(0)
        first = 8 + int.from_bytes(self._raw.read(8), "little")
        tensors = self._file.offset_keys()
        sizes = (dtype.itemsize * math.prod(shape) for dtype, shape in map(self._part, tensors))
        return dict(zip(tensors, accumulate(sizes, initial=first), strict=False))

    def _part(self, tensor: str) -> Part:
        found = self._file.get_slice(tensor)
        if (name := _TYPE_NAMES.get(found.get_dtype())) is None:
            raise ValueError(f"its tensor {tensor!r} is {found.get_dtype()}, which is not supported")
        dtype = BY_NAME[name].numpy if name in BY_NAME else np.dtype(name)
        try:
            return Part(dtype, np.broadcast_to(np.zeros((), dtype), found.get_shape()).shape)
        except ValueError as error:
            raise ValueError(f"NumPy cannot hold its tensor {tensor!r}: {error}") from None


@contextmanager
def reading(path: AnyPath) -> Iterator[Source]:
    if kind := other_kind(path):  # it also says why a file will not open, which safetensors' errors do not
        raise ValueError(f"cannot load {path}: it is not a safetensors file, but {kind}")
    try:
        # A mapping would keep every tensor that was read in the process's memory.
        with safe_open(path, "numpy", backend="pread") as file, Path(path).open("rb") as raw:
            try:
                source = Source(path, file, raw)
            except ValueError as error:
                raise ValueError(f"cannot load {path}: {error}") from None
            yield source
    except SafetensorError as error:
        raise ValueError(
            f"cannot load {path}: it is cut short, damaged or not a safetensors file ({str(error)[:200]!r})"
        ) from None
