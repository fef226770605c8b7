"""Tiny random models of each family, saved by transformers with that family's own kind of tokenizer."""

import json
import shutil
import string
from functools import cache

import pytest

FAMILIES = ["bert", "distilbert", "roberta", "xlm-roberta", "mpnet"]
LETTERS = [*string.ascii_letters, *".,?é"]
WORDS = ["the", "moon", "tide", "bread", "stale", "query", "passage"]
SIZES = {
    "hidden_size": 80,
    "intermediate_size": 136,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 130,
    "layer_norm_eps": 1e-3,  # large enough to show if it is ignored
}
DISTILBERT_SIZES = {"dim": 80, "hidden_dim": 136, "n_layers": 2, "n_heads": 4, "max_position_embeddings": 130}


def new_tokenizer(transformers, family):
    wordpieces = [*WORDS, *LETTERS, *(f"##{letter}" for letter in LETTERS)]
    angled = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]

    def numbered(tokens):
        return {token: index for index, token in enumerate(tokens)}

    if family == "roberta":
        merges = [("t", "h"), ("th", "e"), ("Ġ", "the")]
        return transformers.RobertaTokenizer(numbered([*angled, "Ġ", *LETTERS, *map("".join, merges)]), merges)
    if family == "xlm-roberta":
        pieces = [*angled, "▁", *LETTERS, *(f"▁{word}" for word in WORDS)]
        return transformers.XLMRobertaTokenizer([(piece, -1.0) for piece in pieces])
    if family == "mpnet":
        return transformers.MPNetTokenizer(numbered([*angled, "[UNK]", *wordpieces]))
    kind = transformers.BertTokenizer if family == "bert" else transformers.DistilBertTokenizer
    return kind(numbered(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *wordpieces]))


@pytest.fixture(params=FAMILIES)
def family(request):
    return request.param


@pytest.fixture(scope="session")
def transformers():
    pytest.importorskip("torch")
    return pytest.importorskip("transformers")


@pytest.fixture(scope="session")
def sentence_transformers():
    return pytest.importorskip("sentence_transformers")


@pytest.fixture(scope="session")
def _originals(transformers, tmp_path_factory):
    import torch

    @cache
    def save(family, head, settings):
        tokenizer = new_tokenizer(transformers, family)
        tokenizer.model_max_length = 32
        sizes = {"vocab_size": len(tokenizer), **(DISTILBERT_SIZES if family == "distilbert" else SIZES)}
        if "roberta" in family:
            sizes["type_vocab_size"] = 1
        config = transformers.AutoConfig.for_model(family, **sizes | json.loads(settings))
        model = getattr(transformers, f"AutoModel{head}").from_config(config)
        random = torch.Generator().manual_seed(0)
        for name, parameter in model.named_parameters():  # as they start, biases are 0 and attention is nearly even
            is_gain = "norm.weight" in name.lower()
            parameter.data.normal_(float(is_gain), 1.0 if "relative" in name else 0.12, generator=random)
        folder = tmp_path_factory.mktemp(family)
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        return folder

    return save


@pytest.fixture
def checkpoint(_originals, tmp_path):
    """Makes a folder that a test may change. `head` is the end of a class's name, such as "ForMaskedLM"."""

    def make(family="bert", head="", **settings):
        return shutil.copytree(_originals(family, head, json.dumps(settings)), tmp_path / f"{family}{head}")

    return make


@pytest.fixture
def edit():
    """Sets keys in a JSON file, which need not exist."""

    def update(path, **settings):
        path.write_text(json.dumps((json.loads(path.read_text("utf-8")) if path.exists() else {}) | settings), "utf-8")

    return update
