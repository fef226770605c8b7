"""`load`: from a name or a path to a model."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path
from typing import Any

import tilewright as tw
from tilewright.models import decoders, encoders, saved
from tilewright.models.checkpoint import PICKLE_SUFFIXES, open_checkpoint
from tilewright.models.decoder import Decoder
from tilewright.models.encoder import Encoder
from tilewright.models.extra import needed
from tilewright.models.files import Files
from tilewright.models.model import Model
from tilewright.models.source import find
from tilewright.models.weights import Weights

BITS = (4, 8, 16, 32)

# The class for each `model_type` of config.json.
_KINDS: dict[str, type[Model]] = {
    **dict.fromkeys(encoders.FAMILIES, Encoder),
    **dict.fromkeys(decoders.FAMILIES, Decoder),
}


def load(source: str | os.PathLike[str], *, bits: int | None = None, revision: str | None = None) -> Any:
    """An `Encoder` or a `Decoder`, from a name on Hugging Face, a folder, or a `.gguf` file.

    `bits` is the size of a weight: 4 or 8 for integers, and 16 or 32 for floats. By default a quantized source stays
    as it is, and any other becomes 8. `revision` is a branch, a tag or a commit on Hugging Face.
    """
    if bits is not None and not (isinstance(bits, Integral) and bits in BITS):
        raise (ValueError if isinstance(bits, Integral) else TypeError)(f"bits is {bits!r}; it must be 4, 8, 16 or 32")
    return load_from(find(source, revision), os.fspath(source), bits, announce=lambda tensor: None)


def load_from(path: Path, name: str, bits: int | None, announce: Callable[[str], None]) -> Model:
    """The model at `path`, which messages call `name`. `announce` is called before each tensor is converted."""
    with _opened(path, name, bits, announce) as (files, weights):
        return _kind(files)(files, weights)


@contextmanager
def _opened(
    path: Path, name: str, bits: int | None, announce: Callable[[str], None]
) -> Iterator[tuple[Files, Weights]]:
    if path.name == saved.SAVED_FILE or (path / saved.SAVED_FILE).exists():
        files, weights = saved.from_contents(name, tw.load(path / saved.SAVED_FILE if path.is_dir() else path))
        if bits not in (None, weights.bits):
            raise ValueError(f"{name} was saved with {weights.bits} bits; for {bits}, load the model that it came from")
        yield files, weights
    elif path.suffix.lower() == ".gguf" and not path.is_dir():
        with needed("tilewright.models.gguf").open_gguf(path, name) as (files, tensors):
            yield files, Weights(name, tensors, bits, announce)
    else:
        if not path.is_dir() and path.suffix not in (".json", ".safetensors", *PICKLE_SUFFIXES):
            raise ValueError(f"{name} is not a model: that is a folder, a shard index, or a .safetensors or .gguf file")
        files = Files.of_folder(path, name) if path.is_dir() else Files.of_folder(path.parent)
        _kind(files)  # a model that we cannot run is refused for that, whatever its weights are like
        with open_checkpoint(path) as tensors:
            yield files, Weights(name, tensors, bits, announce)


def _kind(files: Files) -> type[Model]:
    if files.text("config.json") is None:
        raise ValueError(f"{files.name} is not a model: it has no config.json or {saved.SAVED_FILE}")
    config = files.config()
    if "quantization_config" in config:
        raise config.error("it has a quantization_config, which is not supported; load the model's float weights")
    return _KINDS[config.choice("model_type", _KINDS)]
