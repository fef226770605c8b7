"""From what the user names to a folder, and perhaps one file in it."""

import errno
import os
import re
from pathlib import Path
from typing import NamedTuple

from tilewright.models import saved
from tilewright.models.checkpoint import PICKLE_SUFFIXES
from tilewright.models.folder import ONNX_ADVICE, Folder
from tilewright.models.hub import Repository, gguf_with_tag

_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_HUB_GGUF = re.compile(r"(?P<name>\w[\w.-]*/\w[\w.-]*)(/(?P<file>(\w[^/]*/)*\w[^/]*\.gguf)|:(?P<tag>\w[\w.-]*))")
_FILE_SUFFIXES = (".gguf", ".json", ".safetensors", *PICKLE_SUFFIXES)


class Source(NamedTuple):
    folder: Folder
    file: str | None = None


def find(source: str | os.PathLike[str], revision: str | None) -> Source:
    """The file or folder of that name if there is one, and otherwise a model on Hugging Face."""
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"source has type {type(source).__name__}; it must be a model's name or a path")
    if source == "":
        raise ValueError("source is empty; it must be a model's name or a path")
    path = Path(source).expanduser()
    if path.suffix.lower() == ".onnx" and not path.is_dir():
        raise ValueError(f"{source} is not a checkpoint; {ONNX_ADVICE}")
    if path.exists():
        if revision is not None:
            raise ValueError(f"revision is for a model on Hugging Face, and {source} is on this machine")
        return Source(Folder(path, os.fspath(source))) if path.is_dir() else Source(Folder(path.parent), path.name)
    if isinstance(source, str) and (gguf := _HUB_GGUF.fullmatch(source)):
        file = gguf["file"] or gguf_with_tag(gguf["name"], gguf["tag"], revision)
        return Source(Repository(gguf["name"], revision, [file]), file)
    if isinstance(source, str) and is_hub_name(source):
        return Source(Repository(source, revision, [*saved.CHECKPOINT_MARKS, saved.SAVED_FILE]))
    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(source))


def is_hub_name(text: str) -> bool:
    return bool(_HUB_GGUF.fullmatch(text) or (_HUB_NAME.fullmatch(text) and not text.endswith(_FILE_SUFFIXES)))
