"""BERT (Devlin et al. 2018). Its relatives are subclasses that say how they differ."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

import tilewright as tw
from tilewright.conversion import Norm, prominence
from tilewright.dtypes import Array
from tilewright.models.config import Config
from tilewright.models.encoders.network import Head, Network, Task, last_layer
from tilewright.models.layers import ACTIVATIONS, Linear
from tilewright.models.weights import Weights

_EPS = 1e-12


@dataclass(frozen=True)
class Names:
    """What a family calls its settings in config.json, and its tensors in a checkpoint."""

    width: str = "hidden_size"
    embedding_width: str | None = None  # if it may differ
    inner_width: str = "intermediate_size"
    depth: str = "num_hidden_layers"
    heads: str = "num_attention_heads"
    activation: str = "hidden_act"
    eps: str | None = "layer_norm_eps"

    body: str = "bert"
    layers: str = "encoder.layer"
    query: str = "attention.self.query"
    key: str = "attention.self.key"
    value: str = "attention.self.value"
    mix: str = "attention.output.dense"
    attention_norm: str = "attention.output.LayerNorm"
    expand: str = "intermediate.dense"
    contract: str = "output.dense"
    output_norm: str = "output.LayerNorm"
    token_types: str | None = "embeddings.token_type_embeddings"

    summary: str = "bert.pooler.dense"
    classifier: str = "classifier"


class Layer(NamedTuple):
    project: Linear  # to queries, keys and values
    mix: Linear
    attention_norm: Norm
    expand: Linear
    contract: Linear
    output_norm: Norm


class Bert(Network):
    names = Names()
    summary_activation = "tanh"
    attention_bias: Array | None = None
    attention_inputs: Literal["float", "int16"] = "float"
    wide_dtype: type[np.floating] = np.float32  # of a layer's two widest arrays, which decide whether it fits in L2

    def __init__(self, config: Config, weights: Weights) -> None:
        config.choice("position_embedding_type", ["absolute"], "absolute")
        config.choice("is_decoder", [False], False)
        self.width = config.size(self.names.width)
        self.heads = config.size(self.names.heads)
        if self.width % self.heads:
            raise config.error(f"a width of {self.width} cannot be divided among {self.heads} heads")
        self.activation = ACTIVATIONS[config.choice(self.names.activation, ACTIVATIONS, "gelu")]
        self.eps = config.number(self.names.eps, _EPS) if self.names.eps else _EPS
        if weights.bits <= 8:  # each of these errs far less than the integer product that follows it
            self.attention_inputs = "int16"
            self.wide_dtype = np.float16
            self.activation = "gelu_rough" if self.activation == "gelu" else self.activation
        self.vocabulary = config.size("vocab_size")
        self.longest = config.size("max_position_embeddings", 512)
        self.type_count = config.size("type_vocab_size", 2) if self.names.token_types else 0

        body = weights.within(self.names.body)
        narrow = config.size(self.names.embedding_width, 128) if self.names.embedding_width else self.width
        self.words = body.table("embeddings.word_embeddings", self.vocabulary, narrow)
        self.positions = body.table("embeddings.position_embeddings", self.longest, narrow, exact=True)
        if self.names.token_types:
            self.types = body.table(self.names.token_types, self.type_count, narrow, exact=True)
        self.first_norm = body.norm("embeddings.LayerNorm", narrow)
        self.widen = None
        norms = [self.first_norm]
        if narrow != self.width:
            self.widen = body.linear({"embeddings_project": self.width}, narrow, after=self.first_norm)
            norms = [Norm(np.ones_like(self.widen.bias), None)]  # nothing tells how large its outputs are

        def layer(index: int) -> Weights:
            return body.under(f"{self.names.layers}.{index}")

        depth = config.size(self.names.depth)
        for index in range(depth):
            norms += [
                layer(index).norm(name, self.width) for name in (self.names.attention_norm, self.names.output_norm)
            ]
        self._prominence = prominence([norm.weight for norm in norms])  # they all lie on the residual path
        self.layers = [self._read_layer(config, layer(index), *norms[2 * index :][:3]) for index in range(depth)]

    def _read_layer(
        self, config: Config, weights: Weights, input_norm: Norm, attention_norm: Norm, output_norm: Norm
    ) -> Layer:
        names = self.names
        width = self.width
        inner_width = config.size(names.inner_width)
        projections = {names.query: width, names.key: width, names.value: width}
        return Layer(
            project=weights.linear(projections, width, after=self._in_effect(input_norm)),
            mix=weights.linear({names.mix: width}, width),
            attention_norm=attention_norm,
            expand=weights.linear({names.expand: inner_width}, width, after=self._in_effect(attention_norm)),
            contract=weights.linear({names.contract: width}, inner_width),
            output_norm=output_norm,
        )

    def _in_effect(self, norm: Norm) -> Norm:
        """A norm whose parameters are as large as this one's output tends to be."""
        return Norm(norm.weight * self._prominence, None if norm.bias is None else norm.bias * self._prominence)

    def read_head(self, weights: Weights, task: Task, outputs: int) -> Head:
        after = self._in_effect(self.layers[-1].output_norm)
        if task != "SequenceClassification":
            return weights.linear({last_layer(task): outputs}, self.width, after=after)
        summarize = weights.linear({self.names.summary: self.width}, self.width, after=after)
        classify = weights.linear({self.names.classifier: outputs}, self.width)
        return lambda first: classify(summarize(first, activation=self.summary_activation))

    def forward(self, ids: Any, positions: Any, types: Any, lengths: Any, *, first_only: bool = False) -> Any:
        x = tw.nn.embedding(ids, self.words, out_dtype=np.float32)
        if self.type_count:
            x += tw.nn.embedding(types, self.types)
        x += tw.nn.embedding(positions, self.positions)
        self._normalize(x, self.first_norm)
        if self.widen:
            x = self.widen(x)
        for layer in self.layers:
            attended = self._attend(layer.project(x, out_dtype=self.wide_dtype), lengths)
            if first_only and layer is self.layers[-1]:  # from here on, no token looks at another
                x = tw.nn.pool(x, lengths, "first")
                attended = tw.nn.pool(attended, lengths, "first")
            self._normalize(layer.mix(attended, residual=x, out=x), layer.attention_norm)
            inner = layer.expand(x, activation=self.activation, out_dtype=self.wide_dtype)
            self._normalize(layer.contract(inner, residual=x, out=x), layer.output_norm)
        return x

    def _attend(self, projected: Any, lengths: Any) -> Any:
        heads = projected.reshape(-1, 3, self.heads, self.width // self.heads)
        queries, keys, values = (heads[:, part] for part in range(3))
        attended = tw.nn.attention(
            queries, keys, values, bias=self.attention_bias, lengths=lengths, inputs=self.attention_inputs
        )
        return attended.reshape(-1, self.width)

    def _normalize(self, x: Any, norm: Norm) -> None:
        tw.nn.layer_norm(x, norm.weight, norm.bias, eps=self.eps, out=x)
