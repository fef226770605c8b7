"""Gemma 3's text models (Gemma Team 2025), and EmbeddingGemma, in which a token sees both ways.

Llama, with a norm after each part of a layer too. Most layers have a window, and a faster rotation than the others.
"""

import math
from typing import Any

import tilewright as tw
from tilewright.models.config import Config
from tilewright.models.decoders.llama import Llama, Variant
from tilewright.models.rotation import Rotation, read_rotations
from tilewright.models.weights import Weights
from tilewright.models.windows import sliding_windows


class Gemma3(Llama):
    def __init__(self, config: Config, weights: Weights) -> None:
        config.choice("attn_logit_softcapping", (), None)
        self._logit_cap: float = config.number("final_logit_softcapping", 0)
        self.is_causal = not config.flag("use_bidirectional_attention", False)
        window = config.size("sliding_window", 4096)
        period = config.size("sliding_window_pattern", 6)
        bias = config.flag("attention_bias", False)
        variant = Variant(
            max_length=131_072,
            head_size=256,
            tied=True,
            activation=("hidden_activation", "gelu_pytorch_tanh"),
            qkv_bias=bias,
            output_bias=bias,
            head_norms=True,
            closing_norms=True,
            gain_offset=1,
            scale=1 / math.sqrt(config.number("query_pre_attn_scalar", 0) or 256),
            windows=sliding_windows(config, window if self.is_causal else window // 2, lambda n: (n + 1) % period > 0),
        )
        super().__init__(config, weights, variant)

    def read_rotations(self, config: Config) -> list[Rotation]:
        bases = config.number("rope_theta", 1_000_000), config.number("rope_local_base_freq", 10_000)
        full, sliding = read_rotations(config, self.sizes.head_size, self.max_length, bases=bases, scales_both=False)
        return [full if attention.window is None else sliding for attention, _ in self.layers]

    def embed(self, ids: Any) -> Any:
        return super().embed(ids) * math.sqrt(self.width)

    def predict(self, states: Any) -> Any:
        logits = super().predict(states)
        return tw.nn.activate(logits * (1 / self._logit_cap), "tanh") * self._logit_cap if self._logit_cap else logits
