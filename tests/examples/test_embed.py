import json
import math
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import save_file

tokenizers = pytest.importorskip("tokenizers")
embed = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "examples" / "embed.py")))

WIDTH, INNER, HEADS, LAYERS, POSITIONS = 48, 100, 4, 2, 24
WORDS = ["[PAD]", "[UNK]", "bread", "stale", "moon", "tide", "chain", "oil", "salt", "café"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A small BERT with random weights, saved as the hub would hold it."""
    folder, random = tmp_path_factory.mktemp("model"), np.random.default_rng(0)
    tensors = {
        f"embeddings.{name}_embeddings.weight": random.normal(size=(rows, WIDTH))
        for name, rows in {"word": len(WORDS), "position": POSITIONS, "token_type": 2}.items()
    }
    linears = {f"attention.self.{part}": (WIDTH, WIDTH) for part in ("query", "key", "value")}
    linears |= {"attention.output.dense": (WIDTH, WIDTH)}
    linears |= {"intermediate.dense": (INNER, WIDTH), "output.dense": (WIDTH, INNER)}
    norms = ["embeddings"]
    for layer in (f"encoder.layer.{i}" for i in range(LAYERS)):
        norms += [f"{layer}.attention.output", f"{layer}.output"]
        for name, shape in linears.items():
            tensors[f"{layer}.{name}.weight"] = random.normal(size=shape) / math.sqrt(shape[1])
            tensors[f"{layer}.{name}.bias"] = random.normal(0, 0.2, shape[0])
    for name in norms:
        tensors[f"{name}.LayerNorm.weight"] = random.normal(1, 0.2, WIDTH)
        tensors[f"{name}.LayerNorm.bias"] = random.normal(0, 0.2, WIDTH)
    save_file({name: value.astype(np.float32) for name, value in tensors.items()}, folder / "model.safetensors")
    config = {
        "model_type": "bert",
        "hidden_act": "gelu",
        "num_attention_heads": HEADS,
        "num_hidden_layers": LAYERS,
        "max_position_embeddings": POSITIONS,
        "layer_norm_eps": 1e-12,
    }
    (folder / "config.json").write_text(json.dumps(config))
    vocabulary = {word: index for index, word in enumerate(WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "[UNK]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def plain_bert(tensors, ids):
    """One text, in float64, head by head, with the true erf."""

    def linear(x, name):
        return x @ tensors[f"{name}.weight"].T + tensors[f"{name}.bias"]

    def norm(x, name):
        x = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
        return x * tensors[f"{name}.LayerNorm.weight"] + tensors[f"{name}.LayerNorm.bias"]

    tables = {"word": ids, "position": slice(len(ids)), "token_type": 0}
    x = sum(tensors[f"embeddings.{name}_embeddings.weight"][rows] for name, rows in tables.items())
    x = norm(x.astype(np.float64), "embeddings")
    for layer in (f"encoder.layer.{i}" for i in range(LAYERS)):
        parts = (np.hsplit(linear(x, f"{layer}.attention.self.{p}"), HEADS) for p in ("query", "key", "value"))
        heads = []
        for q, k, v in zip(*parts, strict=True):
            weights = np.exp(q @ k.T / math.sqrt(WIDTH // HEADS))
            heads.append(weights / weights.sum(1, keepdims=True) @ v)
        x = norm(x + linear(np.hstack(heads), f"{layer}.attention.output.dense"), f"{layer}.attention.output")
        inner = linear(x, f"{layer}.intermediate.dense")
        inner *= (1 + np.vectorize(math.erf)(inner / math.sqrt(2))) / 2
        x = norm(x + linear(inner, f"{layer}.output.dense"), f"{layer}.output")
    return x.mean(0) / np.linalg.norm(x.mean(0))


@pytest.mark.parametrize(("linear", "tolerance"), [("Float32Linear", 3e-4), ("Int8Linear", 2e-2)])
def test_padded_batches_match_a_plain_bert(folder, linear, tolerance):
    config, tensors, tokenizer = embed.load(folder)
    [(ids, mask)] = embed.tokenize(tokenizer, ["bread", "moon tide salt oil chain", "stale bread " * 50])
    assert mask.sum(1).tolist() == [1, 5, POSITIONS]
    found = embed.Encoder(config, tensors, getattr(embed, linear))(ids, mask)
    expected = [plain_bert(tensors, row[keep == 1]) for row, keep in zip(ids, mask, strict=True)]
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, expected, atol=tolerance)


def test_search_in_a_corpus_as_windows_saves_it(folder, tmp_path, capsys):
    corpus = tmp_path / "corpus.txt"
    lines = ["stale café bread", "", *["moon tide \x1b[2J"] * 40]
    corpus.write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    embed.main(["stale café bread", "--corpus", str(corpus), "--model", str(folder)])
    out = capsys.readouterr().out
    assert out.splitlines()[1].split(maxsplit=1) == ["1.000", "stale café bread"]
    assert "42 texts" in out
    assert r"moon tide \x1b[2J" in out
    assert 0.99 < float(re.search(r"worst ([\d.]+)", out)[1]) <= 1


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"\n \n", "holds no passages"), (b"caf\xe9", "not UTF-8"), (b"a", "lacks config")],
)
def test_bad_input_is_named(tmp_path, content, message):
    (tmp_path / "corpus.txt").write_bytes(content)
    with pytest.raises(SystemExit, match=message):
        embed.main(["--corpus", str(tmp_path / "corpus.txt"), "--model", str(tmp_path)])
