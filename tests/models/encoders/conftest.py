"""Tiny random models of each family, saved by transformers with that family's own kind of tokenizer."""

import json
import shutil
import string
from functools import cache

import pytest

FAMILIES = ["bert", "distilbert", "roberta", "xlm-roberta", "mpnet", "camembert", "electra", "modernbert"]
LETTERS = [*string.ascii_letters, *".,?é01234"]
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
DECODER = {"num_key_value_heads": 2, "head_dim": 20, "pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
OWN = {
    **{family: {"type_vocab_size": 1} for family in ("roberta", "xlm-roberta", "camembert")},
    "electra": {"embedding_size": 48},
    "modernbert": {"local_attention": 8, "norm_eps": 1e-3, "global_attn_every_n_layers": 2, "pad_token_id": 0},
    "qwen3": DECODER,
    "gemma3_text": DECODER | {"sliding_window": 6, "sliding_window_pattern": 2},
    "gpt2": {"pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2},
}


def new_tokenizer(transformers, family):
    wordpieces = [*WORDS, *LETTERS, *(f"##{letter}" for letter in LETTERS)]
    angled = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]

    def numbered(tokens):
        return {token: index for index, token in enumerate(tokens)}

    if family in ("roberta", "gpt2"):
        merges = [("t", "h"), ("th", "e"), ("Ġ", "the")]
        return transformers.RobertaTokenizer(numbered([*angled, "Ġ", *LETTERS, *map("".join, merges)]), merges)
    if family in ("xlm-roberta", "camembert"):
        pieces = [*angled, "▁", *LETTERS, *(f"▁{word}" for word in WORDS)]
        kind = transformers.CamembertTokenizer if family == "camembert" else transformers.XLMRobertaTokenizer
        return kind(vocab=[(piece, -1.0) for piece in pieces])
    if family == "mpnet":
        return transformers.MPNetTokenizer(numbered([*angled, "[UNK]", *wordpieces]))
    kind = transformers.DistilBertTokenizer if family == "distilbert" else transformers.BertTokenizer
    tokenizer = kind(numbered(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *wordpieces]))
    if family in ("bert", "distilbert", "electra"):
        return tokenizer
    return transformers.TokenizersBackend(tokenizer_object=tokenizer.backend_tokenizer, pad_token="[PAD]")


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
        sizes = {"vocab_size": len(tokenizer), **(DISTILBERT_SIZES if family == "distilbert" else SIZES)} | OWN.get(
            family, {}
        )
        config = transformers.AutoConfig.for_model(family, **sizes | json.loads(settings))
        model = getattr(transformers, f"AutoModel{head}").from_config(config)
        random = torch.Generator().manual_seed(0)
        for name, parameter in model.named_parameters():  # as they start, biases are 0 and attention is nearly even
            is_gain = parameter.ndim == 1 and name.endswith("weight")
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
