"""How a model was converted, as JSON that is saved beside its weights. docs/pytorch.md has an example."""

import json
from typing import Any, NamedTuple, get_args

from torch import nn

from tilewright.conversion import Mode, format_for
from tilewright.formats import Format
from tilewright.torch.convert import convert, prepare
from tilewright.torch.layer import PackedLayer, kind_of
from tilewright.torch.weight import PackedWeight

VERSION = 1


class Entry(NamedTuple):
    format: Format
    owner: str | None  # the first layer that holds its packed weight; None if it keeps floats
    is_implied: bool


def describe(model: nn.Module) -> dict[str, Any] | None:
    """None for a model with no converted layer."""
    layers: dict[str, Any] = {}
    owners: dict[object, str] = {}
    for name, layer in model.named_modules(remove_duplicate=False):
        if not isinstance(layer, PackedLayer):
            continue
        matrix = layer._matrix
        owner = owners.setdefault(matrix, name) if isinstance(layer.weight, PackedWeight) else None
        layers[name] = {"mode": matrix.mode, "bits": matrix.bits} | ({} if owner == name else {"owner": owner})
        layers[name] |= {"implied": True} if layer._is_implied else {}
    return {"version": VERSION, "layers": layers} if layers else None


def convert_as(model: nn.Module, text: str | bytes) -> None:
    """Convert a newly built model as the manifest in `text` says, so that it can take the saved `state_dict`."""
    try:
        manifest = json.loads(text)
    except ValueError:
        manifest = None
    modules = dict(model.named_modules(remove_duplicate=False))
    saved: dict[Any, Entry] = {checked_layer(modules.get(name), name): x for name, x in entries(manifest).items()}
    convert(model, prepare(model, {x: entry.format for x, entry in saved.items() if not isinstance(x, PackedLayer)}))
    for layer, entry in saved.items():
        layer._is_implied = entry.is_implied


def entries(manifest: Any) -> dict[str, Entry]:
    if isinstance(manifest, dict) and (version := manifest.get("version")) != VERSION:
        raise ValueError(f"this model was saved in version {version!r} of tilewright's format; it needs a newer one")
    if not isinstance(manifest, dict) or not isinstance(manifest.get("layers"), dict):
        raise ValueError("this model's list of the layers that tilewright converted is damaged")
    return {name: _entry(name, fields) for name, fields in manifest["layers"].items()}


def _entry(name: str, fields: Any) -> Entry:
    if isinstance(fields, dict) and fields.get("mode") in get_args(Mode) and fields.get("bits") in (4, 8):
        owner = fields.get("owner", name)
        if isinstance(owner, str | None):
            return Entry(format_for(int(fields["bits"]), fields["mode"]), owner, fields.get("implied") is True)
    raise ValueError(f"tilewright's record of the layer {name!r} is damaged: {fields!r}")


def checked_layer(module: nn.Module | None, name: str) -> nn.Module:
    if module is None or not kind_of(type(module)):
        found = "missing" if module is None else f"a {type(module).__name__}"
        raise ValueError(f"{name!r} was saved as a converted layer, but here it is {found}")
    return module
