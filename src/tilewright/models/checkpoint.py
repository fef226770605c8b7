"""The tensors of a checkpoint, in one safetensors file or in shards, read one at a time."""

import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Protocol

from tilewright import storage

_WHOLE = "model.safetensors"
_INDEX = "model.safetensors.index.json"
_OF_MODULES = f"[0-9]*_*/{_WHOLE}"  # where sentence-transformers keeps a Dense module's weights
_OLD_NAMES = {"gamma": "weight", "beta": "bias"}  # of a norm's parameters

_NO_PICKLES = (
    "Pickled weights, such as pytorch_model.bin, can run code and are never read; "
    "load them with transformers and call save_pretrained"
)

PATTERNS = (_WHOLE, "model-*-of-*.safetensors", _OF_MODULES)
PICKLE_SUFFIXES = (".bin", ".ckpt", ".pt", ".pth")


class Tensors(Protocol):
    """Named tensors, whose shapes are known before any is read."""

    @property
    def shapes(self) -> Mapping[str, tuple[int, ...]]: ...

    def read(self, name: str) -> Any:
        """An array of floats, or a `Quantized`."""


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
        return source.value(stored)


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
