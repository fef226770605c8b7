"""The table of contents, which lies in a file's metadata and says which tensors make each entry."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from tilewright.ops.stored import KEYS, NEWEST, roles, version_of
from tilewright.storage.entries import Entry

METADATA = "__metadata__"
_VERSION_KEY, _CONTENTS_KEY = "tilewright.version", "tilewright.contents"
_VERSIONS = [str(version + 1) for version in range(NEWEST)]


class Listing(NamedTuple):
    """An `Entry`, with the names of its tensors in place of its parts."""

    tensors: list[str]
    packed: Any
    keys: Mapping[str, Any]


def list_entries(entries: Mapping[str, Entry]) -> dict[str, Listing]:
    """An array keeps its name. Codes do not, or another program might take them for the weights."""
    taken = {METADATA, *entries}

    def unused(name: str) -> str:
        while name in taken:
            name += "_"
        taken.add(name)
        return name

    def tensors(name: str, entry: Entry) -> list[str]:
        if len(entry.parts) > 1:
            return [unused(f"{name}.{role}") for role in roles(entry.keys)]
        return [unused(name) if name == METADATA else name]

    return {name: Listing(tensors(name, entry), entry.packed, entry.keys) for name, entry in entries.items()}


def to_metadata(listings: Mapping[str, Listing]) -> dict[str, str]:
    contents = {
        name: {"tensors": tensors, **({} if packed is None else {"packed": packed}), **keys}
        for name, (tensors, packed, keys) in listings.items()
    }
    version = max((version_of(listing.keys) for listing in listings.values()), default=1)
    return {_VERSION_KEY: str(version), _CONTENTS_KEY: compact_json(contents)}


def from_metadata(metadata: Mapping[str, str], tensors: list[str]) -> dict[str, Listing]:
    """The listings account for each tensor once."""
    if _VERSION_KEY not in metadata and _CONTENTS_KEY not in metadata:
        return {tensor: Listing([tensor], None, {}) for tensor in tensors}
    if (version := metadata.get(_VERSION_KEY)) not in _VERSIONS:
        raise ValueError(
            f"its format version is {version!r}, and this tilewright reads up to version {_VERSIONS[-1]}; "
            "a newer version needs a newer tilewright"
        )
    try:
        contents = json.loads(metadata.get(_CONTENTS_KEY, ""))
    except (ValueError, RecursionError):
        contents = None
    if not isinstance(contents, dict):
        raise ValueError(f"its {_CONTENTS_KEY} is not a JSON object")
    listings = {}
    unclaimed = set(tensors)
    for name, fields in contents.items():
        try:
            listings[name] = _listing(fields, int(version))
        except ValueError as error:
            raise ValueError(f"its entry {name!r} is not of a form that version {version} knows: {error}") from None
        for tensor in listings[name].tensors:
            if tensor not in unclaimed:
                raise ValueError(f"its entry {name!r} needs the tensor {tensor!r}, which is missing or taken")
            unclaimed.remove(tensor)
    if unclaimed:
        raise ValueError(f"its tensor {min(unclaimed)!r} belongs to no entry")
    return listings


def compact_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _listing(fields: object, version: int) -> Listing:
    keys = dict(fields) if isinstance(fields, dict) else {}
    tensors, packed = keys.pop("tensors", None), keys.pop("packed", None)
    if not isinstance(tensors, list) or not all(isinstance(tensor, str) for tensor in tensors):
        raise ValueError("it has no list of tensors")
    for key, value in keys.items():
        if key not in KEYS or KEYS[key].version > version or not KEYS[key].allows(value):
            raise ValueError(f"it has {key!r}: {value!r:.80}")
    if ("bits" in keys) != ("shape" in keys):
        raise ValueError("it must have both 'bits' and 'shape', or neither")
    if "input_scales" in keys and packed is None:
        raise ValueError("it has 'input_scales', and is not packed")
    if ("window" in keys) != ("groups" in keys) or ("window" in keys and packed is not None):
        raise ValueError("a filter has both 'window' and 'groups', and no 'packed'")
    if "transposed" in keys and "window" not in keys:
        raise ValueError("it is 'transposed', and is no filter")
    is_array = len(tensors) == 1 and keys.keys() <= {"window", "groups", "transposed"}
    if not is_array and len(tensors) != len(roles(keys)):
        raise ValueError(f"it needs a tensor for each of {', '.join(roles(keys))}, and lists {len(tensors)}")
    return Listing(tensors, packed, keys)
