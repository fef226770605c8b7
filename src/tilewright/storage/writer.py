"""Writing a file, one entry at a time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tilewright.atomic import atomic_file
from tilewright.dtypes import Array
from tilewright.storage.contents import METADATA, compact_json, list_entries, to_metadata
from tilewright.storage.entries import TYPE_CODES, AnyPath, Entry, limit_empties
from tilewright.storage.other_files import LONGEST_HEADER


@contextmanager
def writing(
    path: AnyPath, entries: Mapping[str, Entry], metadata: Mapping[str, str] | None = None
) -> Iterator[Callable[[str, Sequence[Array]], None]]:
    """Yields a function to call with each entry's name and tensors.

    safetensors' own writer needs all tensors in memory at once, and contiguous. This one needs one at a time.
    """
    limit_empties(entries)
    listings = list_entries(entries)
    header: dict[str, Any] = {METADATA: dict(sorted((metadata or {}).items())) | to_metadata(listings)}
    parts = [pair for name in entries for pair in zip(listings[name].tensors, entries[name].parts, strict=True)]
    end = 0
    for tensor, part in sorted(parts, key=lambda pair: -pair[1].dtype.itemsize):  # so each one is aligned
        offsets = end, (end := end + part.nbytes)
        header[tensor] = {"dtype": TYPE_CODES[part.dtype.name], "shape": part.shape, "data_offsets": offsets}
    text = compact_json(header).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > LONGEST_HEADER:
        raise ValueError(f"the names take {len(text)} bytes, and a safetensors file allows {LONGEST_HEADER}")

    def write(name: str, arrays: Sequence[Array]) -> None:
        for tensor, array in zip(listings[name].tensors, arrays, strict=True):
            file.seek(8 + len(text) + header[tensor]["data_offsets"][0])
            file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)

    with atomic_file(Path(path)) as file:
        file.write(len(text).to_bytes(8, "little") + text)
        yield write
