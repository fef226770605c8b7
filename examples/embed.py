"""Semantic search with all-MiniLM-L6-v2, written in NumPy, with every linear layer in int8.

    pip install ".[examples]"
    python examples/embed.py "how do I keep bread from going stale?"
    python examples/embed.py "refund policy" --corpus passages.txt --model path/to/model

The same encoder also runs in float32, to show what the int8 one gains in time and loses in accuracy.
"""

import argparse
import json
import statistics
import sys
import time
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import tilewright as tw

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
FILES = ["config.json", "model.safetensors", "tokenizer.json"]
MAX_TOKENS = 256
BATCH = 32

PASSAGES = [
    "Wrap a loaf in linen and leave it at room temperature, since the fridge dries it out faster.",
    "A sourdough starter needs fresh flour and water every day, or once a week if it is kept cold.",
    "Salt the pasta water generously, and save a cup of it to loosen the sauce.",
    "Let a steak rest for five minutes before cutting, so that the juices stay in the meat.",
    "Tomatoes ripen sooner in a paper bag with a banana, which gives off ethylene.",
    "Prune apple trees in late winter, while they are dormant and their shape is easy to see.",
    "A bicycle chain lasts longer if you wipe it clean and oil it after every wet ride.",
    "If the car only clicks when you turn the key, the battery is probably flat.",
    "The night train leaves at ten and reaches the coast shortly after sunrise.",
    "Passports must be valid for six months beyond the date on which you arrive.",
    "The tides are raised by the pull of the Moon and, to a lesser degree, of the Sun.",
    "Octopuses have three hearts, and their blood is blue because it carries copper.",
    "Compound interest makes small, regular savings grow surprisingly large over decades.",
    "A cache miss can cost a processor as much time as several hundred additions.",
    "Storing weights in eight bits makes a neural network four times smaller.",
    "Going to bed at the same hour every night is the simplest cure for poor sleep.",
]


class Int8Linear:
    def __init__(self, weight, bias):
        self.weight, self.bias = tw.pack(tw.quantize(weight.T, per="column")), bias

    def __call__(self, x, activation=None):
        return tw.gemm(x, self.weight, self.bias, activation=activation)


class Float32Linear:
    def __init__(self, weight, bias):
        self.weight, self.bias = np.ascontiguousarray(weight.T), bias

    def __call__(self, x, activation=None):
        y = x @ self.weight
        y += self.bias
        if activation == "gelu":
            # NumPy has no erf. The tanh form, computed in place, is within 5e-4 and the fastest way.
            gate = y * y
            gate *= 0.0356774
            gate += 0.7978846
            gate *= y
            np.tanh(gate, out=gate)
            gate += 1
            y *= gate
            y *= 0.5
        return y


class Encoder:
    """BERT, then the mean over each text's tokens. `Linear` is one of the two classes above."""

    def __init__(self, config, tensors, Linear):
        def linear(*names):  # layers that share an input are joined into one
            parts = ([tensors[f"{name}.{kind}"] for name in names] for kind in ("weight", "bias"))
            return Linear(*map(np.concatenate, parts))

        def norm(name):
            return tensors[f"{name}.LayerNorm.weight"], tensors[f"{name}.LayerNorm.bias"]

        self.heads, self.epsilon = config["num_attention_heads"], config["layer_norm_eps"]
        self.words = tensors["embeddings.word_embeddings.weight"]
        first_segment = tensors["embeddings.token_type_embeddings.weight"][0]
        self.positions = tensors["embeddings.position_embeddings.weight"] + first_segment
        self.first_norm = norm("embeddings")
        self.layers = [
            (
                linear(*(f"{layer}.attention.self.{part}" for part in ("query", "key", "value"))),
                linear(f"{layer}.attention.output.dense"),
                norm(f"{layer}.attention.output"),
                linear(f"{layer}.intermediate.dense"),
                linear(f"{layer}.output.dense"),
                norm(f"{layer}.output"),
            )
            for layer in (f"encoder.layer.{i}" for i in range(config["num_hidden_layers"]))
        ]

    def __call__(self, ids, mask):
        """Unit vectors (texts, width), from token ids (texts, tokens) and a mask that is 0 on padding."""
        x = self.words[ids] + self.positions[: ids.shape[1]]
        x = self.normalize(x.reshape(ids.size, -1), *self.first_norm)  # one row a token, so one product a layer
        for project, mix, attention_norm, expand, contract, output_norm in self.layers:
            x += mix(self.attend(project(x), mask))
            x = self.normalize(x, *attention_norm)
            x += contract(expand(x, "gelu"))
            x = self.normalize(x, *output_norm)
        pooled = np.einsum("btw,bt->bw", x.reshape(*ids.shape, -1), mask)
        return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)

    def attend(self, projected, mask):
        queries, keys, values = projected.reshape(*mask.shape, 3, self.heads, -1).transpose(2, 0, 3, 1, 4)
        scores = queries @ keys.mT
        scores *= queries.shape[-1] ** -0.5
        scores += (mask[:, None, None, :] - 1) * 1e9
        scores -= scores.max(axis=-1, keepdims=True)
        np.exp(scores, out=scores)
        scores /= scores.sum(axis=-1, keepdims=True)
        return (scores @ values).transpose(0, 2, 1, 3).reshape(mask.size, -1)

    def normalize(self, x, gain, bias):
        x -= x.mean(axis=1, keepdims=True)
        x /= np.sqrt(np.vecdot(x, x)[:, None] / x.shape[1] + self.epsilon)
        x *= gain
        x += bias
        return x


def load(model):
    """The configuration, weights and tokenizer, from a folder or else from the model hub."""
    folder = Path(model)
    if not folder.is_dir():
        from huggingface_hub import snapshot_download

        folder = Path(snapshot_download(model, allow_patterns=FILES))
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        raise ValueError(f"{model} lacks {', '.join(missing)}")
    config = json.loads((folder / "config.json").read_bytes())
    if (config.get("model_type"), config.get("hidden_act")) != ("bert", "gelu"):
        raise ValueError(f"{model} is not a BERT model with gelu")
    weights = load_file(folder / "model.safetensors")
    tensors = {name.removeprefix("bert."): np.asarray(value, np.float32) for name, value in weights.items()}
    tokenizer = Tokenizer.from_buffer((folder / "tokenizer.json").read_bytes())
    tokenizer.enable_truncation(min(MAX_TOKENS, config["max_position_embeddings"]))
    tokenizer.enable_padding()
    return config, tensors, tokenizer


def tokenize(tokenizer, texts):
    """Batches of token ids and their masks."""
    batches = (tokenizer.encode_batch(texts[i : i + BATCH]) for i in range(0, len(texts), BATCH))
    return [
        (
            np.array([text.ids for text in batch]),
            np.array([text.attention_mask for text in batch], np.float32),
        )
        for batch in batches
    ]


def embed_in_turns(encoders, batches):
    """Each encoder's embeddings and median time. They take turns, so that a busy machine slows both."""
    embeddings, times = {}, {name: [] for name in encoders}
    for encoder in encoders.values():
        encoder(*batches[0])  # compiles kernels and starts threads
    for _ in range(max(1, 7 // len(batches))):
        for name, encoder in encoders.items():
            time.sleep(0.15)  # BLAS's threads spin for 0.1 s after a call, and would slow the next turn
            start = time.perf_counter()
            embeddings[name] = np.concatenate([encoder(*batch) for batch in batches])
            times[name].append(time.perf_counter() - start)
    return embeddings, {name: statistics.median(seconds) for name, seconds in times.items()}


def read_passages(path):
    try:
        passages = [line.strip() for line in path.read_text("utf-8-sig").split("\n") if line.strip()]
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text: {error}") from None
    if not passages:
        raise ValueError(f"{path} holds no passages")
    return passages


def printable(text):
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("query", nargs="?", default="How do I keep bread from going stale?")
    parser.add_argument("--corpus", type=Path, help="a UTF-8 file with one passage a line")
    parser.add_argument("--model", default=MODEL, help="a folder, or a name on the model hub")
    args = parser.parse_args(argv)
    try:
        passages = read_passages(args.corpus) if args.corpus else PASSAGES
        config, tensors, tokenizer = load(args.model)
    except (OSError, ValueError, SafetensorError) as error:
        sys.exit(f"embed.py: {printable(str(error))}")

    batches = tokenize(tokenizer, [args.query, *passages])
    encoders = {
        "int8": Encoder(config, tensors, Int8Linear),
        "float32": Encoder(config, tensors, Float32Linear),
    }
    embeddings, seconds = embed_in_turns(encoders, batches)

    print(f"Best matches for: {printable(args.query)}")
    similarity = embeddings["int8"][1:] @ embeddings["int8"][0]
    for index in np.argsort(-similarity)[:3]:
        print(f"  {similarity[index]:6.3f}  {printable(passages[index])}")

    tokens = sum(int(mask.sum()) for _, mask in batches)
    cosines = np.vecdot(embeddings["int8"], embeddings["float32"])
    print(f"\n{len(cosines)} texts, {tokens} tokens; threads: {tw.get_num_threads()}")
    print(f"  float32 {seconds['float32'] * 1e3:8.1f} ms")
    print(f"  int8    {seconds['int8'] * 1e3:8.1f} ms, {seconds['float32'] / seconds['int8']:.2f}x the speed")
    print(f"  cosine between the two: worst {cosines.min():.4f}, mean {cosines.mean():.4f}")


if __name__ == "__main__":
    main()
