"""Whatever the installed libraries read of a model's settings, we read or list."""

import dataclasses
import inspect
import re
import sys

import pytest

import tilewright as tw
from tilewright.models import decoders, encoders, lora, unread
from tilewright.models.config import Config
from tilewright.models.encoders import modules, sentence_settings

transformers = pytest.importorskip("transformers")
sentence_transformers = pytest.importorskip("sentence_transformers")

SIZES = {"vocab_size": 8, "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
# Names in a family's file that belong to its docstrings, or to other classes than its config.
NO_SETTINGS = {
    "embedding_size",
    "text_config",
    "vision_config",
    "get_text_config",
    "image_token_id",
    "mm_tokens_per_image",
}


def strays(names, asked, ledger):
    assert names
    return {name for name in names if name not in asked and not ledger.lists(name)}


def parameters(function):
    return set(inspect.signature(function).parameters) - {"self"}


@pytest.mark.parametrize("family", [*encoders.FAMILIES, *decoders.FAMILIES])
def test_config(family, tmp_path):
    kind = transformers.CONFIG_MAPPING[family]
    config = kind(**SIZES, num_key_value_heads=1, head_dim=8, pad_token_id=0, bos_token_id=0, eos_token_id=0)
    auto = transformers.AutoModel if family in encoders.FAMILIES else transformers.AutoModelForCausalLM
    (network := auto.from_config(config)).save_pretrained(tmp_path)
    asked = tw.models.load(tmp_path)._files.config().asked

    source = inspect.getsource(sys.modules[type(network).__module__])
    names = {field.name for field in dataclasses.fields(kind)}
    names |= set(re.findall(r'(?:\bconfig\.|attr\((?:self\.)?config, ")(\w+)', source)) - NO_SETTINGS
    assert unread.ALIASES.get(family, {}) == kind.attribute_map
    assert not strays(names - kind.attribute_map.keys(), asked, unread.CONFIG)
    assert not (kind.extra_files or kind.extra_config_files)


def test_an_adapters_config():
    peft = pytest.importorskip("peft")
    lora.Lora(settings := Config("adapter", {"peft_type": "LORA"}))
    assert not strays({field.name for field in dataclasses.fields(peft.LoraConfig)}, settings.asked, lora.LEDGER)


def test_the_files_of_sentence_transformers(tiny_bert):
    theirs = sentence_transformers.sentence_transformer.modules
    first = theirs.Transformer(str(tiny_bert))
    steps = [theirs.Pooling(80), theirs.Dense(80, 8), theirs.Normalize()]
    model = sentence_transformers.SentenceTransformer(modules=[first, *steps])
    model.save(str(tiny_bert.parent / "saved"), create_model_card=False)
    files = tw.models.load(tiny_bert.parent / "saved")._files

    for index, step in enumerate(steps, 1):
        asked = files.config(f"{index}_{type(step).__name__}/config.json").asked
        assert not strays(step.config_keys, asked, modules.LEDGER)

    names = parameters(theirs.Transformer.__init__) - {"model_name_or_path"}
    ledger = sentence_settings.transformer_ledger("feature-extraction")
    assert not strays(names, files.config("sentence_bert_config.json").asked, ledger)
    their_files = re.findall(r"sentence_[\w-]+_config\.json", inspect.getsource(theirs.Transformer.load_config))
    assert set(their_files) == set(sentence_settings.TRANSFORMER_FILES)

    kinds = {*type(model).__mro__, sentence_transformers.CrossEncoder}
    source = "".join(
        inspect.getsource(inspect.getmodule(kind)) for kind in kinds if "_parse_model_config" in vars(kind)
    )
    names = set(re.findall(r'model_config(?:\.get\(|\[)"(\w+)"', source))
    assert not strays(names, files.config("config_sentence_transformers.json").asked, sentence_settings.MODEL_LEDGER)
