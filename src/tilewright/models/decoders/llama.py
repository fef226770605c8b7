"""Llama (Touvron et al. 2023), which SmolLM2 is too. Mistral and Qwen are variants of it.

Steps work in place where they can: a prompt's values then stay in the CPU's cache, which saves up to a tenth.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.models.config import Config
from tilewright.models.decoders.frequencies import rotary_frequencies
from tilewright.models.decoders.network import join_heads, layers_of, split_heads, table_and_head
from tilewright.models.decoders.windows import Windows, no_windows
from tilewright.models.layers import ACTIVATIONS
from tilewright.models.weights import Weights


@dataclass(frozen=True)
class Variant:
    """Where the families differ. The first two are only defaults, for a config that leaves them out."""

    max_length: int
    head_size: int | None = None
    qkv_bias: bool = False
    output_bias: bool = False
    mlp_bias: bool = False
    head_norms: bool = False  # whether each head of Q and K is normalized
    windows: Windows = no_windows


def llama(config: Config, weights: Weights) -> "Llama":
    bias = config.flag("attention_bias", False)
    variant = Variant(max_length=2048, qkv_bias=bias, output_bias=bias, mlp_bias=config.flag("mlp_bias", False))
    return Llama(config, weights, variant)


class _Sizes:
    """What the layers need to know of the config."""

    def __init__(self, config: Config, variant: Variant) -> None:
        self.width = config.size("hidden_size")
        self.inner_width = config.size("intermediate_size")
        self.heads = config.size("num_attention_heads")
        self.key_heads = config.size("num_key_value_heads", self.heads)
        self.head_size = config.size("head_dim", variant.head_size or self.width // self.heads)
        self.eps = config.number("rms_norm_eps", 1e-6)
        self.activation = ACTIVATIONS[config.choice("hidden_act", ACTIVATIONS, "silu")]
        if self.heads % self.key_heads:
            raise config.error(f"{self.heads} attention heads cannot share {self.key_heads} key-value heads evenly")


class _Attention:
    def __init__(self, sizes: _Sizes, variant: Variant, weights: Weights, index: int) -> None:
        self.sizes = sizes
        self.index = index
        self.window = variant.windows(index)
        self.norm = weights.norm("input_layernorm", sizes.width, bias=False)

        weights = weights.under("self_attn")
        query_width = sizes.heads * sizes.head_size
        key_width = sizes.key_heads * sizes.head_size
        outputs = {"q_proj": query_width, "k_proj": key_width, "v_proj": key_width}
        self.qkv = weights.linear(outputs, sizes.width, bias=variant.qkv_bias, after=self.norm)
        self.output = weights.linear({"o_proj": sizes.width}, query_width, bias=variant.output_bias)
        names = ("q_norm.weight", "k_norm.weight") if variant.head_norms else ()
        self.head_gains = [weights.vector(name, sizes.head_size) for name in names]

    def __call__(self, x: Any, angles: Any, step: Any) -> Any:
        sizes = self.sizes
        qkv = self.qkv(tw.nn.rms_norm(x, self.norm.weight, eps=sizes.eps))
        q, k, v = split_heads(qkv, sizes.heads, sizes.key_heads)
        if self.head_gains:
            tw.nn.rms_norm(q, self.head_gains[0], eps=sizes.eps, out=q)
            tw.nn.rms_norm(k, self.head_gains[1], eps=sizes.eps, out=k)
        tw.nn.rotary(q, angles, out=q)
        tw.nn.rotary(k, angles, out=k)
        mixed = tw.nn.cached_attention(q, k, v, step, self.index, window=self.window)
        return self.output(join_heads(mixed), residual=x)


class _FeedForward:
    def __init__(self, sizes: _Sizes, variant: Variant, weights: Weights) -> None:
        self.sizes = sizes
        self.norm = weights.norm("post_attention_layernorm", sizes.width, bias=False)
        outputs = {"mlp.gate_proj": sizes.inner_width, "mlp.up_proj": sizes.inner_width}
        self.gate_and_up = weights.linear(outputs, sizes.width, bias=variant.mlp_bias, after=self.norm)
        self.down = weights.linear({"mlp.down_proj": sizes.width}, sizes.inner_width, bias=variant.mlp_bias)

    def __call__(self, x: Any) -> Any:
        sizes = self.sizes
        both = self.gate_and_up(tw.nn.rms_norm(x, self.norm.weight, eps=sizes.eps))
        gate, up = both[:, : sizes.inner_width], both[:, sizes.inner_width :]
        return self.down(tw.nn.gated(gate, up, activation=sizes.activation, out=gate), residual=x)


class Llama:
    def __init__(self, config: Config, weights: Weights, variant: Variant) -> None:
        self.sizes = sizes = _Sizes(config, variant)
        self.vocabulary = config.size("vocab_size")
        self.max_length = config.size("max_position_embeddings", variant.max_length)
        self.cache_type = weights.cache_type
        body = weights.within("model")
        layers = layers_of(body.under("layers"), config.size("num_hidden_layers"), "input_layernorm.weight")

        self.norm = body.norm("norm", sizes.width, bias=False)
        tied = config.flag("tie_word_embeddings", False)
        table = f"{body.prefix}embed_tokens"
        self.table, self.head = table_and_head(weights, table, self.vocabulary, self.norm, tied=tied)
        self.layers = [
            (_Attention(sizes, variant, layer, index), _FeedForward(sizes, variant, layer))
            for index, layer in enumerate(layers)
        ]
        self.frequencies = rotary_frequencies(config, sizes.head_size, self.max_length)

    def new_cache(self) -> tw.nn.Cache:
        return tw.nn.Cache(len(self.layers), self.sizes.key_heads, self.sizes.head_size, self.cache_type)

    def logits(self, ids: Any, step: Any, rows: Any) -> Any:
        angles = tw.nn.rotary_angles(step.positions, self.frequencies)
        x = tw.nn.embedding(ids, self.table, out_dtype=np.float32)
        for attention, feed_forward in self.layers:
            x = attention(x, angles, step)
            if attention.index == len(self.layers) - 1:  # from here on no token reads another
                x = tw.nn.embedding(rows, x)
            x = feed_forward(x)
        return tw.nn.rms_norm(x, self.norm.weight, eps=self.sizes.eps) @ self.head
