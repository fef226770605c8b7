"""The tensors of a checkpoint, in one safetensors file or in shards, read one at a time."""

import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, Protocol

import numpy as np

from tilewright import storage
from tilewright.dtypes import Array

PICKLE_SUFFIXES = (".bin", ".ckpt", ".pt", ".pth")

_OLD_NAMES = {"gamma": "weight", "beta": "bias"}  # of a norm's parameters
_LARGE_BYTES = 64 << 20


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


class Deferred:
    """`Tensors` that are opened, and so downloaded, only once the model's small files have passed."""

    def __init__(self, open_tensors: Callable[[], Tensors]) -> None:
        self._opened = cache(open_tensors)

    @property
    def shapes(self) -> Mapping[str, tuple[int, ...]]:
        return self._opened().shapes

    def read(self, name: str) -> Any:
        return self._opened().read(name)
