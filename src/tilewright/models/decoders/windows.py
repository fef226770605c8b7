"""Sliding windows: a layer that has one shows each token only the latest few, its own included."""

from collections.abc import Callable
from typing import TypeAlias

from tilewright.models.config import Config

Windows: TypeAlias = Callable[[int], int | None]  # the window of each layer, by its index

_SLIDING, _FULL = "sliding_attention", "full_attention"


def no_windows(layer: int) -> None:
    return None


def sliding_windows(config: Config, first_layer: int) -> Windows:
    """A config may list the layers that have a window. If it does not, all from `first_layer` on have one."""
    if config.is_null("sliding_window"):  # whereas an absent key means transformers' default
        return no_windows
    window = config.size("sliding_window", 4096)
    if "layer_types" not in config:
        return lambda layer: window if layer >= first_layer else None
    kinds = config.get("layer_types", list)
    if len(kinds) != config.size("num_hidden_layers") or any(kind not in (_SLIDING, _FULL) for kind in kinds):
        raise config.error(f"layer_types must have {_SLIDING!r} or {_FULL!r} for each layer")
    return lambda layer: window if kinds[layer] == _SLIDING else None
