"""Llama (Touvron et al. 2023), which SmolLM2 is too. Most other decoders are variants of it.

Steps work in place where they can: a prompt's values then stay in the CPU's cache, which saves up to a tenth.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.conversion import Norm
from tilewright.models.config import Config
from tilewright.models.decoders.network import Attend, Network, join_heads, layers_of, split_heads, table_and_head
from tilewright.models.layers import ACTIVATIONS, Linear
from tilewright.models.rotation import Rotation, read_rotation, rotate
from tilewright.models.weights import Weights
from tilewright.models.windows import Windows, no_windows


@dataclass(frozen=True)
class Variant:
    """Where the families differ. The first five are only defaults, for a config that leaves them out."""

    max_length: int
    head_size: int | None = None
    eps: float = 1e-6
    tied: bool = False
    activation: tuple[str, str] = ("hidden_act", "silu")  # with its key

    qkv_bias: bool = False
    output_bias: bool = False
    mlp_bias: bool = False
    fused: bool = False  # whether Q, K and V are one tensor, and the gate and its values another
    head_norms: bool = False  # whether each head of Q and K is normalized
    closing_norms: bool = False  # whether what a layer adds to its input is normalized first
    gain_offset: float = 0  # what a norm adds to the gains that the checkpoint holds
    scale: float | None = None  # of attention's scores
    windows: Windows = no_windows


def llama(config: Config, weights: Weights) -> "Llama":
    bias = config.flag("attention_bias", False)
    variant = Variant(max_length=2048, qkv_bias=bias, output_bias=bias, mlp_bias=config.flag("mlp_bias", False))
    return Llama(config, weights, variant)


class _Sizes:
    """What the layers need to know of the config."""

    def __init__(self, config: Config, variant: Variant) -> None:
        self.variant = variant
        self.width = config.size("hidden_size")
        self.inner_width = config.size("intermediate_size")
        self.heads = config.size("num_attention_heads")
        self.key_heads = config.size("num_key_value_heads", self.heads)
        self.head_size = config.size("head_dim", variant.head_size or self.width // self.heads)
        self.eps = config.number("rms_norm_eps", variant.eps)
        key, usual = variant.activation
        self.activation = ACTIVATIONS[config.choice(key, ACTIVATIONS, usual)]
        if self.heads % self.key_heads:
            raise config.error(f"{self.heads} attention heads cannot share {self.key_heads} key-value heads evenly")

    def read_norm(self, weights: Weights, name: str, width: int | None = None) -> Norm:
        gains = weights.vector(f"{name}.weight", width or self.width)
        return Norm(gains + np.float32(self.variant.gain_offset) if self.variant.gain_offset else gains, None)

    def normalized(self, x: Any, norm: Norm, out: Any = None) -> Any:
        return tw.nn.rms_norm(x, norm.weight, eps=self.eps, out=out)

    def added(self, x: Any, last: Linear, inner: Any, closing_norm: Norm | None) -> Any:
        """`x`, and what a layer's `last` product adds to it."""
        return last(inner, residual=x) if closing_norm is None else x + self.normalized(last(inner), closing_norm)


class _Attention:
    def __init__(self, sizes: _Sizes, weights: Weights, index: int) -> None:
        variant = sizes.variant
        self.sizes = sizes
        self.index = index
        self.window = variant.windows(index)
        self.norm = sizes.read_norm(weights, "input_layernorm")
        self.closing_norm = sizes.read_norm(weights, "post_attention_layernorm") if variant.closing_norms else None

        weights = weights.under("self_attn")
        query_width = sizes.heads * sizes.head_size
        key_width = sizes.key_heads * sizes.head_size
        outputs = {"q_proj": query_width, "k_proj": key_width, "v_proj": key_width}
        outputs = {"qkv_proj": sum(outputs.values())} if variant.fused else outputs
        self.qkv = weights.linear(outputs, sizes.width, bias=variant.qkv_bias, after=self.norm)
        self.output = weights.linear({"o_proj": sizes.width}, query_width, bias=variant.output_bias)
        names = ("q_norm", "k_norm") if variant.head_norms else ()
        self.head_norms = [sizes.read_norm(weights, name, sizes.head_size) for name in names]

    def __call__(self, x: Any, angles: Any, attend: Attend) -> Any:
        sizes = self.sizes
        q, k, v = split_heads(self.qkv(sizes.normalized(x, self.norm)), sizes.heads, sizes.key_heads)
        for heads, norm in zip((q, k), self.head_norms, strict=False):
            sizes.normalized(heads, norm, out=heads)
        if angles is not None:
            rotate(q, angles)
            rotate(k, angles)
        mixed = attend(q, k, v, self.index, scale=sizes.variant.scale, window=self.window)
        return sizes.added(x, self.output, join_heads(mixed), self.closing_norm)


class _FeedForward:
    def __init__(self, sizes: _Sizes, weights: Weights) -> None:
        variant = sizes.variant
        self.sizes = sizes
        if variant.closing_norms:
            self.norm = sizes.read_norm(weights, "pre_feedforward_layernorm")
            self.closing_norm: Norm | None = sizes.read_norm(weights, "post_feedforward_layernorm")
        else:
            self.norm = sizes.read_norm(weights, "post_attention_layernorm")
            self.closing_norm = None
        outputs = {"mlp.gate_proj": sizes.inner_width, "mlp.up_proj": sizes.inner_width}
        outputs = {"mlp.gate_up_proj": sum(outputs.values())} if variant.fused else outputs
        self.gate_and_up = weights.linear(outputs, sizes.width, bias=variant.mlp_bias, after=self.norm)
        self.down = weights.linear({"mlp.down_proj": sizes.width}, sizes.inner_width, bias=variant.mlp_bias)

    def __call__(self, x: Any) -> Any:
        sizes = self.sizes
        both = self.gate_and_up(sizes.normalized(x, self.norm))
        gate, up = both[:, : sizes.inner_width], both[:, sizes.inner_width :]
        return sizes.added(
            x, self.down, tw.nn.gated(gate, up, activation=sizes.activation, out=gate), self.closing_norm
        )


class Llama(Network):
    """A family whose positions or embeddings differ is a subclass."""

    def __init__(self, config: Config, weights: Weights, variant: Variant) -> None:
        self.sizes = sizes = _Sizes(config, variant)
        self.width = sizes.width
        self.vocabulary = config.size("vocab_size")
        self.max_length = config.size("max_position_embeddings", variant.max_length)
        body = weights.within("model").within("transformer")  # the second is beside a head that finds answers
        layers = layers_of(body.under("layers"), config.size("num_hidden_layers"), "input_layernorm.weight")

        self.norm = sizes.read_norm(body, "norm")
        tied = config.flag("tie_word_embeddings", variant.tied)
        table = f"{body.prefix}embed_tokens"
        self.table, self.head = table_and_head(weights, table, self.vocabulary, self.norm, tied=tied)
        self.layers = [
            (_Attention(sizes, layer, index), _FeedForward(sizes, layer)) for index, layer in enumerate(layers)
        ]
        self.cache_shape = len(self.layers), sizes.key_heads, sizes.head_size
        self.cache_type = weights.cache_type

        self.rotations = self.read_rotations(config)
        self.max_length = min((each.max_length for each in self.rotations if each), default=self.max_length)

    def read_rotations(self, config: Config) -> Sequence[Rotation | None]:
        """For each layer."""
        return [read_rotation(config, self.sizes.head_size, self.max_length)] * len(self.layers)

    def embed(self, ids: Any) -> Any:
        return tw.nn.embedding(ids, self.table, out_dtype=np.float32)

    def states(self, ids: Any, positions: Any, attend: Attend, rows: Any = None) -> Any:
        angles = {rotation: rotation and rotation.angles(positions) for rotation in dict.fromkeys(self.rotations)}
        x = self.embed(ids)
        for (attention, feed_forward), rotation in zip(self.layers, self.rotations, strict=True):
            x = attention(x, angles[rotation], attend)
            if rows is not None and attention.index == len(self.layers) - 1:  # from here on no token reads another
                x = tw.nn.embedding(rows, x)
            x = feed_forward(x)
        return self.sizes.normalized(x, self.norm)
