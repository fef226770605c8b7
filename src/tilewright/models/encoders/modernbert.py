"""ModernBERT (Warner et al. 2024): norms come first, positions are rotary, and two layers in three have a window."""

from typing import Any, Literal, NamedTuple

import numpy as np

import tilewright as tw
from tilewright.conversion import Norm, prominence
from tilewright.models.config import Config
from tilewright.models.decoders.network import join_heads, layers_of, split_heads
from tilewright.models.encoders.network import Head, Network, Task
from tilewright.models.layers import ACTIVATIONS, Linear
from tilewright.models.rotation import read_rotations, rotate
from tilewright.models.weights import Weights
from tilewright.models.windows import sliding_windows


class Layer(NamedTuple):
    window: int | None
    attention_norm: Norm | None  # the first layer has none, since the embeddings end in one
    project: Linear  # to queries, keys and values
    mix: Linear
    mlp_norm: Norm
    expand: Linear  # to a gate and its values
    contract: Linear


class ModernBert(Network):
    attention_inputs: Literal["float", "int16"] = "float"
    wide_dtype: type[np.floating] = np.float32

    def __init__(self, config: Config, weights: Weights) -> None:
        self.width = config.size("hidden_size")
        self.inner_width = config.size("intermediate_size")
        self.heads = config.size("num_attention_heads")
        if self.width % self.heads:
            raise config.error(f"a width of {self.width} cannot be divided among {self.heads} heads")
        head_size = config.choice("head_dim", [self.width // self.heads], self.width // self.heads)
        self.vocabulary = config.size("vocab_size")
        self.longest = config.size("max_position_embeddings", 8192)
        self.eps = config.number("norm_eps", 1e-5)
        self.activation = ACTIVATIONS[config.choice("hidden_activation", ACTIVATIONS, "gelu")]
        if weights.bits <= 8:  # as in BERT
            self.attention_inputs = "int16"
            self.wide_dtype = np.float16
            self.activation = "gelu_rough" if self.activation == "gelu" else self.activation
        self.summary = {"cls": "first", "mean": "mean"}[config.choice("classifier_pooling", ["cls", "mean"], "cls")]
        self._head_activation = ACTIVATIONS[config.choice("classifier_activation", ACTIVATIONS, "gelu")]
        self._head_bias = config.flag("classifier_bias", False)
        self._norm_bias = config.flag("norm_bias", False)

        reach = config.size("sliding_window", config.size("local_attention", 128) // 2)  # to either side
        period = config.size("global_attn_every_n_layers", 3)
        windows = sliding_windows(config, reach + 1, lambda layer: layer % period > 0)

        body = weights.within("model")
        layers = list(layers_of(body.under("layers"), config.size("num_hidden_layers"), "mlp_norm.weight"))
        self.words = body.table("embeddings.tok_embeddings", self.vocabulary, self.width)
        self.first_norm = self._read_norm(body, "embeddings.norm")
        writers = {"attn.Wo": self.width, "mlp.Wo": self.inner_width}  # to the residual path
        self._prominence = prominence(
            [layer.row_lengths(name, self.width, inputs) for layer in layers for name, inputs in writers.items()]
        )
        self.layers = [self._read_layer(config, layer, index, windows(index)) for index, layer in enumerate(layers)]
        self.last_norm = self._read_norm(body, "final_norm")
        bases = config.number("global_rope_theta", 160_000), config.number("local_rope_theta", 10_000)
        self.rotations = read_rotations(config, head_size, self.longest, bases=bases, scales_both=True)
        self.longest = min(rotation.max_length for rotation in self.rotations)

    def _read_norm(self, weights: Weights, name: str) -> Norm:
        return weights.norm(name, self.width, bias=self._norm_bias)

    def _read_layer(self, config: Config, weights: Weights, index: int, window: int | None) -> Layer:
        width, inner_width = self.width, self.inner_width
        attention_norm = self._read_norm(weights, "attn_norm") if index else None
        mlp_norm = self._read_norm(weights, "mlp_norm")
        bias, mlp_bias = config.flag("attention_bias", False), config.flag("mlp_bias", False)
        after = self._in_effect(attention_norm) if attention_norm else self.first_norm
        project = weights.linear({"attn.Wqkv": 3 * width}, width, bias=bias, after=after)
        mix = weights.linear({"attn.Wo": width}, width, bias=bias)
        expand = weights.linear({"mlp.Wi": 2 * inner_width}, width, bias=mlp_bias, after=self._in_effect(mlp_norm))
        gate, up = weights.row_lengths("mlp.Wi", 2 * inner_width, width).reshape(2, -1)
        contract = weights.linear({"mlp.Wo": width}, inner_width, bias=mlp_bias, after=Norm(gate * up, None))
        return Layer(window, attention_norm, project, mix, mlp_norm, expand, contract)

    def _in_effect(self, norm: Norm) -> Norm:
        """A norm whose gains are as large as this one's output tends to be."""
        return Norm(norm.weight * self._prominence, norm.bias)

    def read_head(self, weights: Weights, task: Task, outputs: int) -> Head:
        dense = weights.linear({"head.dense": self.width}, self.width, bias=self._head_bias, after=self.last_norm)
        norm = self._read_norm(weights, "head.norm")
        classify = weights.linear({"classifier": outputs}, self.width, after=norm)
        return lambda x: classify(self._normalized(dense(x, activation=self._head_activation), norm))

    def forward(self, ids: Any, positions: Any, types: Any, lengths: Any, *, first_only: bool = False) -> Any:
        far, near = (rotation.angles(positions) for rotation in self.rotations)
        x = self._normalized(tw.nn.embedding(ids, self.words, out_dtype=np.float32), self.first_norm)
        for layer in self.layers:
            attended = self._attend(layer, x, far if layer.window is None else near, lengths)
            if first_only and layer is self.layers[-1]:  # from here on, no token looks at another
                x = tw.nn.pool(x, lengths, "first")
                attended = tw.nn.pool(attended, lengths, "first")
            layer.mix(attended, residual=x, out=x)
            both = layer.expand(self._normalized(x, layer.mlp_norm), out_dtype=self.wide_dtype)
            gate, up = both[:, : self.inner_width], both[:, self.inner_width :]
            layer.contract(tw.nn.gated(gate, up, activation=self.activation), residual=x, out=x)
        return self._normalized(x, self.last_norm)

    def _attend(self, layer: Layer, x: Any, angles: Any, lengths: Any) -> Any:
        projected = layer.project(self._normalized(x, layer.attention_norm), out_dtype=self.wide_dtype)
        q, k, v = split_heads(projected, self.heads, self.heads)
        rotate(q, angles)
        rotate(k, angles)
        return join_heads(tw.nn.attention(q, k, v, window=layer.window, lengths=lengths, inputs=self.attention_inputs))

    def _normalized(self, x: Any, norm: Norm | None) -> Any:
        return x if norm is None else tw.nn.layer_norm(x, *norm, eps=self.eps)
