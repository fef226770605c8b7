"""GPT-2 (Radford et al. 2019). Its checkpoints hold the layers' weights as (inputs, outputs)."""

import math
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.models.config import Config
from tilewright.models.decoders.network import Attend, Network, join_heads, layers_of, split_heads, table_and_head
from tilewright.models.layers import ACTIVATIONS
from tilewright.models.weights import Weights


class _Sizes:
    """What the layers need to know of the config."""

    def __init__(self, config: Config) -> None:
        self.width = config.size("n_embd", 768)
        self.inner_width = config.size("n_inner", 4 * self.width)
        self.heads = config.size("n_head", 12)
        self.head_size = self.width // self.heads
        self.eps = config.number("layer_norm_epsilon", 1e-5)
        self.activation = ACTIVATIONS[config.choice("activation_function", ACTIVATIONS, "gelu_new")]
        self.scale = 1 / math.sqrt(self.width / self.heads) if config.flag("scale_attn_weights", True) else 1.0
        self.scales_by_depth = config.flag("scale_attn_by_inverse_layer_idx", False)
        if self.width % self.heads:
            raise config.error(f"a width of {self.width} cannot be shared evenly by {self.heads} heads")


class _Layer:
    def __init__(self, sizes: _Sizes, weights: Weights, index: int) -> None:
        width = sizes.width
        self.sizes = sizes
        self.index = index
        self.scale = sizes.scale / (index + 1) if sizes.scales_by_depth else sizes.scale
        self.attention_norm = weights.norm("ln_1", width)
        self.qkv = weights.linear({"attn.c_attn": 3 * width}, width, after=self.attention_norm, transposed=True)
        self.output = weights.linear({"attn.c_proj": width}, width, transposed=True)
        self.mlp_norm = weights.norm("ln_2", width)
        self.up = weights.linear({"mlp.c_fc": sizes.inner_width}, width, after=self.mlp_norm, transposed=True)
        self.down = weights.linear({"mlp.c_proj": width}, sizes.inner_width, transposed=True)

    def attend(self, x: Any, attend: Attend) -> Any:
        sizes = self.sizes
        qkv = self.qkv(tw.nn.layer_norm(x, *self.attention_norm, eps=sizes.eps))
        q, k, v = split_heads(qkv, sizes.heads, sizes.heads)
        mixed = attend(q, k, v, self.index, scale=self.scale)
        return self.output(join_heads(mixed), residual=x)

    def feed_forward(self, x: Any) -> Any:
        sizes = self.sizes
        inner = self.up(tw.nn.layer_norm(x, *self.mlp_norm, eps=sizes.eps), activation=sizes.activation)
        return self.down(inner, residual=x)


class GPT2(Network):
    def __init__(self, config: Config, weights: Weights) -> None:
        self.sizes = sizes = _Sizes(config)
        self.width = sizes.width
        self.vocabulary = config.size("vocab_size", 50_257)
        self.max_length = config.size("n_positions", 1024)
        body = weights.within("transformer")
        layers = layers_of(body.under("h"), config.size("n_layer", 12), "ln_1.weight")

        self.positions = body.table("wpe", self.max_length, sizes.width, exact=True)
        self.norm = body.norm("ln_f", sizes.width)
        tied = config.flag("tie_word_embeddings", True)
        self.table, self.head = table_and_head(weights, f"{body.prefix}wte", self.vocabulary, self.norm, tied=tied)
        self.layers = [_Layer(sizes, layer, index) for index, layer in enumerate(layers)]
        self.cache_shape = len(self.layers), sizes.heads, sizes.head_size
        self.cache_type = weights.cache_type

    def states(self, ids: Any, positions: Any, attend: Attend, rows: Any = None) -> Any:
        x = tw.nn.embedding(ids, self.table, out_dtype=np.float32) + tw.nn.embedding(positions, self.positions)
        for layer in self.layers:
            x = layer.attend(x, attend)
            if rows is not None and layer is self.layers[-1]:  # from here on no token reads another
                x = tw.nn.embedding(rows, x)
            x = layer.feed_forward(x)
        return tw.nn.layer_norm(x, *self.norm, eps=self.sizes.eps)
