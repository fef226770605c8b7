"""Qwen2 (Yang et al. 2024) is Llama with biases on Q, K and V. Qwen3 normalizes the heads of Q and K instead."""

from tilewright.models.config import Config
from tilewright.models.decoders.llama import Llama, Variant
from tilewright.models.weights import Weights
from tilewright.models.windows import Windows, no_windows, sliding_windows, window_size

_MAX_LENGTH = 32_768


def qwen2(config: Config, weights: Weights) -> Llama:
    return Llama(config, weights, Variant(_MAX_LENGTH, qkv_bias=True, windows=_windows(config)))


def qwen3(config: Config, weights: Weights) -> Llama:
    bias = config.flag("attention_bias", False)
    variant = Variant(
        _MAX_LENGTH, head_size=128, qkv_bias=bias, output_bias=bias, head_norms=True, windows=_windows(config)
    )
    return Llama(config, weights, variant)


def _windows(config: Config) -> Windows:
    if not config.flag("use_sliding_window", False):
        return no_windows
    first = config.get("max_window_layers", int, 28)
    return sliding_windows(config, window_size(config), lambda layer: layer >= first)
