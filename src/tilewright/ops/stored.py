"""The one stored form of a quantized value, which files, pickles and PyTorch's `state_dict`s each wrap.

It is some keys, which JSON can hold, and some arrays. A key is there only if the value needs it, and its meaning never
changes. docs/files.md describes them all.
"""

from collections.abc import Callable, Mapping
from math import prod
from typing import Any, NamedTuple

import numpy as np

from tilewright.dtypes import Array, DType, bf16, f16, f32, from_numpy
from tilewright.ops.format_checks import checked_format
from tilewright.ops.grids import codes_on_grids, indices_on_grids

_MAGNITUDE = 0x7FFFFFFF
_USUAL_NAN = 0x7FC00000  # conversions give this for any other


class Key(NamedTuple):
    version: int  # the first that has it
    allows: Callable[[Any], bool]
    is_array: bool = False  # whether it says only that an array of this name is there


def _are_sizes(value: object) -> bool:
    return isinstance(value, list) and all(type(size) is int and size >= 0 for size in value)


def _is_true(value: object) -> bool:
    return value is True


KEYS = {
    "bits": Key(2, lambda bits: type(bits) is int and bits == 4),
    "shape": Key(2, _are_sizes),
    "block": Key(2, _are_sizes),
    "rotated": Key(2, lambda axis: type(axis) is int),
    "offsets": Key(2, _is_true, is_array=True),
    "steps": Key(3, _is_true, is_array=True),
    "input_scales": Key(2, _is_true, is_array=True),
    "window": Key(3, _are_sizes),
    "groups": Key(3, lambda groups: type(groups) is int),
    "transposed": Key(3, _is_true),
}
NEWEST = max(key.version for key in KEYS.values())


def keys_of(value: Any) -> dict[str, Any]:
    """Those of a `Quantized`, or of a quantized `Packed`."""
    format = value._format
    keys = {
        "bits": format.nibbles and 4,
        "shape": format.nibbles and list(value.shape),  # their codes lie in one run
        "block": format.block_length and list(format.block_shape),
        "rotated": format.rotated,
        "offsets": format.offsets is not None,
        "steps": format.stepped,
        "input_scales": format.input_scales,
    }
    return {name: key for name, key in keys.items() if key is not None and key is not False}


def version_of(keys: Mapping[str, Any]) -> int:
    """The oldest that has them all, so that older releases read all that they can."""
    return max((KEYS[name].version for name in keys), default=1)


def roles(keys: Mapping[str, Any]) -> list[str]:
    """The names of the arrays, in their order."""
    return ["codes", "scales", *(name for name, key in KEYS.items() if key.is_array and name in keys)]


def codes_of(quantized: Any) -> Array:
    if quantized.steps is not None:
        indices = indices_on_grids(quantized.codes, quantized.steps, quantized._format.block_axis)
        return pack_nibbles(indices.view(np.int8) - 8)
    return pack_nibbles(quantized.codes) if quantized.bits == 4 else quantized.codes


def factors_of(value: Any) -> dict[str, Array]:
    """The arrays but the codes, so a `Packed` is not unpacked. Version 1 has them in float32."""
    keys = keys_of(value)
    factors = {role: getattr(value, role) for role in roles(keys)[1:]}
    return {role: x if role == "steps" else narrowest(x) for role, x in factors.items()} if keys else factors


def arguments_from(stored: Mapping[str, Any]) -> dict[str, Any]:
    """From keys and arrays, the arguments of `Quantized`, and any `input_scales`."""
    arguments = {name: stored[name] for name in ("codes", "scales", *KEYS) if stored.get(name) is not None}
    for role in roles(arguments)[1:] if arguments.keys() & KEYS else ():
        if from_numpy(arguments[role].dtype) in (bf16, f16):
            arguments[role] = arguments[role].astype(np.float32)
    shape = tuple(arguments.pop("shape", ()))
    if arguments.get("bits") == 4:
        arguments["codes"] = unpack_nibbles(arguments["codes"], shape)
    if "block" in arguments:
        arguments["block"] = tuple(arguments["block"])
    if "steps" in arguments:
        format = checked_format(arguments.get("bits", 8), arguments.get("block"), None, arguments["steps"], None, shape)
        arguments["codes"] = codes_on_grids(arguments["codes"] + 8, arguments["steps"], format.block_axis)
    return arguments


def require_readable(state: Mapping[str, Any]) -> None:
    """Refuse the pickle of a later release, whose fields may mean something else."""
    if (version := state.get("version", 1)) > NEWEST:
        raise ValueError(f"this pickle is of version {version}, and this tilewright reads up to {NEWEST}")


def pack_nibbles(codes: Array) -> Array:
    """Codes from -8 to 7, in C order and in two's complement, two to a byte. The first takes the low nibble."""
    nibbles = codes.ravel().view(np.uint8)
    data: Array = nibbles[0::2] & 15
    data[: nibbles.size // 2] |= nibbles[1::2] << 4
    return data


def unpack_nibbles(data: Array, shape: tuple[int, ...]) -> Array:
    """The int8 codes that `pack_nibbles` was given."""
    size = prod(shape)
    if data.dtype != np.uint8 or data.shape != ((size + 1) // 2,) or min(shape, default=0) < 0:
        raise ValueError(
            f"4-bit codes of shape {shape} take {(size + 1) // 2} uint8 in a row, "
            f"and these are {data.dtype} of shape {data.shape}"
        )
    codes = np.empty(size, np.int8)
    codes[0::2] = (data << 4).view(np.int8) >> 4
    codes[1::2] = data[: size // 2].view(np.int8) >> 4
    return codes.reshape(shape)


def narrowest_type(factors: Array) -> DType:
    """bfloat16, or else float16, if that keeps every bit of these float32 scales or offsets. If not, float32."""
    bits = factors.view(np.uint32)
    # A bfloat16 is the upper half of a float32. NumPy's own type for it takes most of a second to import.
    if not (bits & 0xFFFF).any() and (bits[np.isnan(factors)] & _MAGNITUDE == _USUAL_NAN).all():
        return bf16
    with np.errstate(all="ignore"):
        return f16 if np.array_equal(factors.astype(np.float16).astype(np.float32).view(np.uint32), bits) else f32


def narrowest(factors: Array) -> Array:
    """The factors in their `narrowest_type`."""
    return factors.astype(narrowest_type(factors).numpy, copy=False)
