"""Mistral (Jiang et al. 2023): Llama, in which a token may see only a window of those before it."""

from tilewright.models.config import Config
from tilewright.models.decoders.llama import Llama, Variant
from tilewright.models.decoders.windows import sliding_windows
from tilewright.models.weights import Weights


def mistral(config: Config, weights: Weights) -> Llama:
    return Llama(config, weights, Variant(max_length=131_072, windows=sliding_windows(config, first_layer=0)))
