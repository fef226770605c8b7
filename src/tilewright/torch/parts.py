"""A packed weight as the plain tensors of a `state_dict`, and back. Everything here is in the weight's own shape."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from tilewright.calls import tensors
from tilewright.formats import NIBBLE_BLOCK
from tilewright.ops import Quantized, stored

FLOATS, SCALES = "weight", "weight_scales"
# The name of the codes tells their bits and whether they are rotated, so no layer can take one kind for another.
CODES = {
    "weight_codes": (8, False),
    "weight_rotated_codes": (8, True),
    "weight_nibbles": (4, False),
    "weight_rotated_nibbles": (4, True),
}
_NAME_OF_CODES = {kind: name for name, kind in CODES.items()}


def to_parts(weight: Quantized) -> dict[str, Tensor]:
    codes, scales = stored.codes_of(weight), stored.factors_of(weight)["scales"] if weight.bits == 4 else weight.scales
    name = _NAME_OF_CODES[weight.bits, weight.rotated is not None]
    return {name: tensors.from_array(codes).contiguous(), SCALES: tensors.from_array(scales).contiguous()}


def from_parts(parts: Mapping[str, Any], k_first: bool, shape: tuple[int, ...]) -> Quantized:
    """Only nibbles need `shape`, since they lie in one run."""
    names = [name for name in parts if name in CODES]
    if len(names) != 1 or SCALES not in parts:
        raise ValueError(f"it needs scales and one kind of codes, and has {' and '.join(parts) or 'neither'}")
    [name] = names
    bits, is_rotated = CODES[name]
    rotated = (-2 if k_first else -1) if is_rotated else None
    scales = checked(parts, SCALES, axes=2)
    if bits == 8:
        return Quantized(checked(parts, name, axes=2), scales, rotated=rotated)
    keys = {"bits": 4, "shape": shape, "block": (NIBBLE_BLOCK, 1) if k_first else (1, NIBBLE_BLOCK), "rotated": rotated}
    arrays = {"codes": tensors.to_array(checked(parts, name, axes=1), name), "scales": scales.float().numpy()}
    return Quantized(**stored.arguments_from(keys | arrays))


def checked(parts: Mapping[str, Any], name: str, axes: int) -> Tensor:
    part = parts[name]
    if not isinstance(part, Tensor) or part.ndim != axes:
        raise ValueError(f"{name} must be a tensor with {'one axis' if axes == 1 else 'two axes'}")
    return part.cpu()


def prefixes(keys: Iterable[str]) -> list[str]:
    """Those of the layers that have codes among a `state_dict`'s keys."""
    return [key.removesuffix(SCALES) for key in keys if key.rpartition(".")[2] == SCALES]


def weight_key(key: str) -> str:
    """The key that a float model has in place of this one."""
    layer, dot, name = key.rpartition(".")
    return layer + dot + FLOATS if name in (SCALES, *CODES) else key


def add_decoys(state: dict[str, Any]) -> None:
    """Put a `weight` beside each layer's codes. A loader that knows no codes refuses its shape, or else gives NaN."""
    for prefix in prefixes(state):
        state.setdefault(prefix + FLOATS, torch.full((1,), torch.nan, dtype=torch.float32, device="cpu"))


def is_decoy(x: object) -> bool:
    return type(x) is Tensor and x.shape == (1,) and bool(x.isnan())
