"""Writes the folders of a small encoder and a small decoder, with random weights and a tokenizer of made-up words."""

import json
from pathlib import Path

import numpy as np
import tokenizers

import tilewright as tw

WORDS = [f"w{number}" for number in range(600)]

# Wide enough that even one token's products are shared among threads.
WIDTH, INNER_WIDTH, LAYERS, HEADS, POSITIONS = 384, 768, 2, 6, 512
VOCABULARY = len(WORDS)


def write_encoder(folder: Path, rng: np.random.Generator) -> Path:
    tables = {"word": VOCABULARY, "position": POSITIONS, "token_type": 2}
    layer = {f"attention.{part}": [WIDTH, WIDTH] for part in ("self.query", "self.key", "self.value", "output.dense")}
    layer |= {"intermediate.dense": [INNER_WIDTH, WIDTH], "output.dense": [WIDTH, INNER_WIDTH]}
    layer |= {"attention.output.LayerNorm": [WIDTH], "output.LayerNorm": [WIDTH]}
    biased = {"embeddings.LayerNorm": [WIDTH]} | _repeated("encoder.layer", layer)
    shapes = {f"embeddings.{name}_embeddings.weight": [rows, WIDTH] for name, rows in tables.items()}
    for name, shape in biased.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return _write(folder, rng, shapes, model_type="bert")


def write_decoder(folder: Path, rng: np.random.Generator) -> Path:
    layer = {f"self_attn.{part}_proj": [WIDTH, WIDTH] for part in "qo"}
    layer |= {f"self_attn.{part}_proj": [WIDTH // 2, WIDTH] for part in "kv"}
    layer |= {f"mlp.{part}_proj": [INNER_WIDTH, WIDTH] for part in ("gate", "up")}
    layer |= {"mlp.down_proj": [WIDTH, INNER_WIDTH], "input_layernorm": [WIDTH], "post_attention_layernorm": [WIDTH]}
    parts = {"embed_tokens": [VOCABULARY, WIDTH], "norm": [WIDTH]} | _repeated("layers", layer)
    shapes = {f"model.{name}.weight": shape for name, shape in parts.items()}
    return _write(folder, rng, shapes, model_type="llama", num_key_value_heads=HEADS // 2, tie_word_embeddings=True)


def _repeated(prefix: str, layer: dict[str, list[int]]) -> dict[str, list[int]]:
    return {f"{prefix}.{number}.{name}": shape for number in range(LAYERS) for name, shape in layer.items()}


def _write(folder: Path, rng: np.random.Generator, shapes: dict[str, list[int]], **settings: object) -> Path:
    def noise(shape: list[int]) -> np.ndarray:
        return rng.standard_normal(shape, np.float32) / (1 if len(shape) == 1 else 16)

    folder.mkdir()
    tw.save(folder / "model.safetensors", {name: noise(shape) for name, shape in shapes.items()})
    sizes = {
        "hidden_size": WIDTH,
        "intermediate_size": INNER_WIDTH,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": HEADS,
        "max_position_embeddings": POSITIONS,
        "vocab_size": VOCABULARY,
    }
    (folder / "config.json").write_text(json.dumps(sizes | settings))
    ids = {token: number for number, token in enumerate(WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(ids, unk_token=WORDS[0]))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder
