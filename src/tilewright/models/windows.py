"""Sliding windows: a layer that has one shows each token only those less than so many positions away."""

from collections.abc import Callable
from typing import TypeAlias

from tilewright.models.config import Config

Windows: TypeAlias = Callable[[int], int | None]  # the window of each layer, by its index

SLIDING, FULL = "sliding_attention", "full_attention"


def no_windows(layer: int) -> None:
    return None


def window_size(config: Config, default: int | None = 4096) -> int | None:
    """A null means none, whereas an absent key means transformers' default."""
    return None if config.is_null("sliding_window") else config.size("sliding_window", default)


def sliding_windows(config: Config, window: int | None, is_usual: Callable[[int], bool]) -> Windows:
    """A config may list the layers that have the window. If it does not, `is_usual` tells."""
    if window is None or "layer_types" not in config:
        return lambda layer: window if is_usual(layer) else None
    kinds = config.get("layer_types", list)
    if len(kinds) != config.size("num_hidden_layers") or any(kind not in (SLIDING, FULL) for kind in kinds):
        raise config.error(f"layer_types must have {SLIDING!r} or {FULL!r} for each layer")
    return lambda layer: window if kinds[layer] == SLIDING else None
