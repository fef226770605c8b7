"""The tensors of a checkpoint, in one safetensors file or in shards, read one at a time."""

import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from tilewright import storage
from tilewright.dtypes import Array

_WHOLE = "model.safetensors"
_INDEX = "model.safetensors.index.json"
_OF_MODULES = f"[0-9]*_*/{_WHOLE}"  # where sentence-transformers keeps a Dense module's weights
_OLD_NAMES = {"gamma": "weight", "beta": "bias"}  # of a norm's parameters

_NO_PICKLES = (
    "Pickled weights, such as pytorch_model.bin, can run code and are never read; "
    "load them with transformers and call save_pretrained"
)

_LARGE_BYTES = 64 << 20

PATTERNS = (_WHOLE, "model-*-of-*.safetensors", _OF_MODULES)
PICKLE_SUFFIXES = (".bin", ".ckpt", ".pt", ".pth")


class Tensors(Protocol):
    """Named tensors, whose shapes are known before any is read."""

    @property
    def shapes(self) -> Mapping[str, tuple[int, ...]]: ...

    def read(self, name: str) -> Any:
        """An array of floats, a `LargeMatrix`, or a `Quantized`."""


class LargeMatrix:
    """It stays in its file, and gives a run of rows at a time: a vocabulary's floats can outweigh a whole model."""

    def __init__(self, source: storage.Source, name: str) -> None:
        self._source = source
        self._name = name
        self.dtype, self.shape = source.entries[name].parts[0]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> Array:
        return self._source.rows(self._name, slice(*rows.indices(len(self))))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self._source.value(self._name), dtype)

    @property
    def T(self) -> Array:
        return np.asarray(self).T


class Checkpoint:
    """The `Tensors` of open safetensors files."""

    def __init__(self) -> None:
        self.shapes: dict[str, tuple[int, ...]] = {}
        self._places: dict[str, tuple[storage.Source, str]] = {}

    def add(self, source: storage.Source, prefix: str = "") -> None:
        for stored, entry in source.entries.items():
            name = prefix + re.sub(r"(?<=Norm\.)(gamma|beta)$", lambda old: _OLD_NAMES[old[0]], stored)
            self.shapes[name] = entry.shape
            self._places[name] = source, stored

    def read(self, name: str) -> Any:
        source, stored = self._places[name]
        entry = source.entries[stored]
        is_plain_matrix = len(entry.parts) == 1 and len(entry.shape) == 2 and entry.packed is None
        return LargeMatrix(source, stored) if is_plain_matrix and entry.nbytes > _LARGE_BYTES else source.value(stored)


@contextmanager
def open_checkpoint(path: Path) -> Iterator[Checkpoint]:
    """Opens a folder, a shard index or one file. Every header is checked now, so a cut shard is found at once."""
    main = _main_file(path) if path.is_dir() else path
    checkpoint = Checkpoint()
    with ExitStack() as stack:
        for shard in _shards(main) if main.suffix == ".json" else [main]:
            if shard.suffix in PICKLE_SUFFIXES:
                raise ValueError(f"{shard} is a pickle. {_NO_PICKLES}")
            checkpoint.add(stack.enter_context(storage.reading(shard)))
        for file in sorted(main.parent.glob(_OF_MODULES)):
            checkpoint.add(stack.enter_context(storage.reading(file)), prefix=f"{file.parent.name}.")
        yield checkpoint


def _main_file(folder: Path) -> Path:
    for name in (_WHOLE, _INDEX):
        if (folder / name).exists():
            return folder / name
    raise ValueError(f"{folder} has no {_WHOLE} or {_INDEX}. {_NO_PICKLES}")


def _shards(index: Path) -> list[Path]:
    places = storage.read_index(index)
    if places is None:
        raise ValueError(f"{index} has no weight_map, so it is not a shard index")
    return sorted(set(places.values()))
