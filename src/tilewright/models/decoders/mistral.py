"""Mistral (Jiang et al. 2023): Llama, in which a token may see only a window of those before it."""

from tilewright.models.config import Config
from tilewright.models.decoders.llama import Llama, Variant
from tilewright.models.weights import Weights
from tilewright.models.windows import sliding_windows, window_size


def mistral(config: Config, weights: Weights) -> Llama:
    windows = sliding_windows(config, window_size(config), lambda layer: True)
    return Llama(config, weights, Variant(max_length=131_072, windows=windows))
