"""Sound files that lie beside safetensors files, or in their place: a shard index above all."""

import json
from pathlib import Path, PureWindowsPath

from tilewright.storage.entries import AnyPath

LONGEST_HEADER = 100_000_000  # safetensors reads no more

_SIGNATURES = {
    b"version https://git-lfs": "a Git LFS pointer; `git lfs pull` fetches the real file",
    b"PK\x03\x04": "a zip archive, such as torch.save and numpy.savez write",
    b"\x93NUMPY": "an array for numpy.load",
    b"GGUF": "a GGUF model, for tw.models.load",
}


def other_kind(path: AnyPath) -> str | None:
    """What the file is, in words, if it is of a known kind other than safetensors."""
    start = _start(path)
    if read_index(path) is not None:
        return "a shard index; give it to tw.load, tw.models.load or `tilewright quantize`"
    if _is_json(start):
        return "JSON text"
    if not _starts_with_length(start):
        return next((kind for signature, kind in _SIGNATURES.items() if start.startswith(signature)), None)
    return None


def read_index(path: AnyPath) -> dict[str, Path] | None:
    """The shard that holds each tensor, or None if the file is not a shard index."""
    if not _is_json(_start(path)) or Path(path).stat().st_size > LONGEST_HEADER:
        return None
    try:
        index = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"cannot load {path}: it starts as JSON, as a shard index does, but {error}") from None
    if not isinstance(places := index.get("weight_map"), dict):
        return None
    for name, shard in places.items():
        if not _is_inside(shard):
            raise ValueError(f"cannot load {path}: it lists {name!r} in {shard!r}, which is no file of its folder")
    return {name: Path(path).parent / shard for name, shard in places.items()}


def is_gguf(path: AnyPath) -> bool:
    """By its first bytes: some tools keep such a file under its hash."""
    start = _start(path)
    return start.startswith(b"GGUF") and not _starts_with_length(start)


def _start(path: AnyPath) -> bytes:
    with Path(path).open("rb") as file:
        return file.read(256)


def _starts_with_length(start: bytes) -> bool:
    """A safetensors file starts with its header's length, whose low bytes may look like any signature."""
    return int.from_bytes(start[:8], "little") <= LONGEST_HEADER


def _is_json(start: bytes) -> bool:
    text = start.decode(json.detect_encoding(start), errors="ignore")  # editors may save UTF-16, or add a mark
    return not _starts_with_length(start) and text.lstrip().startswith("{")


def _is_inside(shard: object) -> bool:
    """By the name alone: the files in Hugging Face's cache are links that lead out of their folder."""
    if not isinstance(shard, str) or not shard.isprintable():
        return False
    place = PureWindowsPath(shard)  # it knows both kinds of slash, and drives
    return bool(place.name) and not place.anchor and ".." not in place.parts
