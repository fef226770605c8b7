"""The form in which a model is saved and pickled: one mapping, with its small files and its converted weights.

A saved folder holds that mapping as one `tw.save` file, so a model is always written whole or not at all.
"""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.models.files import Files
from tilewright.models.weights import Weights

VERSION = 1
SAVED_FILE = "tilewright.safetensors"
CHECKPOINT_MARKS = ("config.json", "modules.json", "adapter_config.json")  # every checkpoint has one of these

_FILE = "files/"
_PART = "weights/"


def contents_of(files: Files, parts: Mapping[str, Any], bits: int) -> dict[str, Any]:
    return {
        "version": np.array(VERSION, np.int32),
        "bits": np.array(bits, np.int32),
        **{_FILE + name: np.frombuffer(data, np.uint8) for name, data in files.used.items()},
        **{_PART + name: part for name, part in parts.items()},
    }


def from_contents(name: str, contents: Mapping[str, Any]) -> tuple[Files, Weights]:
    version = _integer(name, contents, "version")
    if version != VERSION:
        raise ValueError(
            f"{name} is a saved model of version {version}, and this tilewright reads version {VERSION}; "
            "a newer version needs a newer tilewright"
        )
    files = {file: np.asarray(data).tobytes() for file, data in _under(_FILE, contents).items()}
    weights = Weights.of_parts(name, _under(_PART, contents), _integer(name, contents, "bits"))
    return Files.of_mapping(name, files, is_saved=True), weights


def check_destination(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"cannot save to {folder}: it is a file, and a model is saved as a folder")
    if any((folder / mark).exists() for mark in CHECKPOINT_MARKS):
        raise ValueError(f"cannot save to {folder}: it holds a checkpoint already; name another folder")


def write(folder: Path, contents: Mapping[str, Any]) -> None:
    check_destination(folder)
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        tw.save(folder / SAVED_FILE, contents)
    except BaseException:
        if is_new:
            with suppress(OSError):
                folder.rmdir()
        raise


def _integer(name: str, contents: Mapping[str, Any], key: str) -> int:
    value = contents.get(key)
    if not (isinstance(value, np.ndarray) and value.shape == () and value.dtype == np.int32):
        raise ValueError(f"{name} is not a saved model: it has no {key}")
    return int(value)


def _under(prefix: str, contents: Mapping[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(prefix): value for name, value in contents.items() if name.startswith(prefix)}
