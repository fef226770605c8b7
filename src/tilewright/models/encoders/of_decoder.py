"""Any decoder's architecture as an encoder, such as Qwen3's embedders and rerankers. It needs no cache."""

from dataclasses import replace
from typing import Any

import tilewright as tw
from tilewright.models import decoders
from tilewright.models.config import Config
from tilewright.models.encoders.network import Head, Network, Task, last_layer
from tilewright.models.weights import Weights


class OfDecoder(Network):
    """`predicts_tokens` keeps the head that scores the vocabulary, as `predict`."""

    summary = "last"

    def __init__(self, config: Config, weights: Weights, *, predicts_tokens: bool) -> None:
        family = config.choice("model_type", decoders.FAMILIES)
        self._decoder = decoder = decoders.FAMILIES[family](config, replace(weights, with_head=predicts_tokens))
        self.predict = decoder.predict
        self.width = decoder.width
        self.vocabulary = decoder.vocabulary
        self.longest = decoder.max_length
        self.trailing_id = config.get("pad_token_id", int, None)
        self._is_causal = config.flag("is_causal", True) and decoder.is_causal
        if self._is_causal:  # of these families only Gemma knows the key, and others set it for code of their own
            config.choice("use_bidirectional_attention", [False], False)
        self._token_bias = config.flag("token_classification_bias", True)

    def forward(self, ids: Any, positions: Any, types: Any, lengths: Any, *, first_only: bool = False) -> Any:
        def attend(q: Any, k: Any, v: Any, layer: int, scale: float | None = None, window: int | None = None) -> Any:
            if window is not None and not self._is_causal:
                window += 1  # transformers then counts only the other tokens
            return tw.nn.attention(q, k, v, scale=scale, causal=self._is_causal, window=window, lengths=lengths)

        states = self._decoder.states(ids, positions, attend)
        return tw.nn.pool(states, lengths, "first") if first_only else states

    def read_head(self, weights: Weights, task: Task, outputs: int) -> Head:
        name = "score" if weights.has("score.weight") or task == "SequenceClassification" else last_layer(task)
        bias = {"SequenceClassification": False, "TokenClassification": self._token_bias}.get(task, True)
        return weights.linear({name: outputs}, self.width, bias=bias, after=self._decoder.norm)
