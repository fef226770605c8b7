"""`save` and `load`: arrays, `Quantized` and `Packed` in one safetensors file. docs/files.md has the format."""

from collections.abc import Mapping
from typing import Any

from tilewright.storage.entries import AnyPath, Entry, Part, describe, to_tensors
from tilewright.storage.other_files import read_index
from tilewright.storage.reader import Source, reading
from tilewright.storage.writer import writing

__all__ = ["Entry", "Part", "Source", "describe", "load", "read_index", "reading", "save", "to_tensors", "writing"]


def save(path: AnyPath, mapping: Mapping[str, Any]) -> None:
    """Write named arrays, `Quantized` and `Packed` to a safetensors file that loads on any CPU.

    The file at `path` is replaced only once the new one is complete.
    """
    if not isinstance(mapping, Mapping):
        raise TypeError(f"mapping has type {type(mapping).__name__}; it must be a dict from names to values")
    for name in mapping:
        if not isinstance(name, str):
            raise TypeError(f"the name {name!r} has type {type(name).__name__}; it must be a str")
    with writing(path, {name: describe(value, repr(name)) for name, value in mapping.items()}) as write:
        for name, value in mapping.items():
            write(name, to_tensors(value))


def load(path: AnyPath) -> dict[str, Any]:
    """What `save` wrote, in the same order, or the arrays of any other safetensors file, or of a shard index's files.

    A file that is cut short, inconsistent or of a newer version is a `ValueError`.
    """
    if (shards := read_index(path)) is None:
        with reading(path) as source:
            return {name: source.value(name) for name in source.entries}
    values = dict.fromkeys(shards)  # in the index's order
    for shard in sorted(set(shards.values())):
        with reading(shard) as source:
            for name in (name for name in shards if shards[name] == shard):
                if name not in source.entries:
                    raise ValueError(f"cannot load {path}: it lists {name!r} in {shard.name!r}, which lacks it")
                values[name] = source.value(name)
    return values
