"""A folder's tokenizer gives transformers' ids, and our lists of settings are held against its own."""

import inspect
import json
import re

import pytest

from tilewright.models import defaults
from tilewright.models.files import Files
from tilewright.models.folder import Folder
from tilewright.models.tokenizer import classes, read_tokenizer, reading, specs

transformers = pytest.importorskip("transformers")

TEXTS = ["the moon ", " The  Moon\né", "a<|im_start|>b <new> c [MASK] <mask> the", "<s>the</s> the <|endoftext|>"]
LETTERS = [*"themonTMabcéÃ©Ċ<>|_[]/"]
ANGLED = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
MERGES = [("t", "h"), ("th", "e")]


def numbered(*tokens):
    return {token: index for index, token in enumerate(tokens)}


def write(folder, name, content):
    (folder / name).write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")


def layout(kind):
    """The files of a vocabulary. Its tokenizer.json has none of the steps that its class would give it."""
    pairs = {"vocab": numbered(*ANGLED, "Ġ", "▁", *LETTERS, "th", "the"), "merges": MERGES}
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *ANGLED, *LETTERS, *(f"##{letter}" for letter in LETTERS)]
    match kind:
        case "vocab.txt":
            return {"vocab.txt": "\n".join(words)}
        case "vocab.json":
            return {"vocab.json": pairs["vocab"], "merges.txt": "#version: 0.2\nt h\nth e\n"}
        case "wordpiece":
            cased = {"lowercase": False, "strip_accents": None, "handle_chinese_chars": True}
            return {"tokenizer.json": specs.wordpiece(numbered(*words), "[UNK]", cased)}
        case "bytes":
            return {"tokenizer.json": specs.byte_level(pairs)}
        case "sentencepiece":
            spec = specs.sentencepiece(pairs, {"type": "Prepend", "prepend": "▁"}, None, adds_space=True)
            return {"tokenizer.json": spec | {"post_processor": specs.framing(("<s>", 0), None)}}
    model = {"type": "Unigram", "unk_id": 3, "vocab": [[token, -1.0] for token in (*ANGLED, "▁", "▁the", *LETTERS)]}
    return {"tokenizer.json": specs.spec_of(model, None, specs.metaspace("always", split=True), None)}


LISTED = {"added_tokens_decoder": {"90": {"content": "<|im_start|>", "special": True}, "91": {"content": "<new>"}}}
BERTS = ("LayoutLM", "Lxmert", "MobileBert", "SqueezeBert", "ConvBert", "DPRContextEncoder", "DPRQuestionEncoder")
CASES = [
    ("bert", "vocab.txt", {}, {}),
    ("bert", "vocab.txt", {"do_lower_case": False}, {"added_tokens.json": {"<new>": 90}}),
    ("electra", "vocab.txt", {"tokenizer_class": "ConvBertTokenizer"}, {}),
    ("distilbert", "wordpiece", {}, {"special_tokens_map.json": {"cls_token": "<s>"}}),
    ("electra", "wordpiece", {"strip_accents": False, **LISTED}, {}),
    ("mpnet", "wordpiece", {}, {}),
    ("bert", "vocab.txt", {"do_basic_tokenize": False, "never_split": ["<new>"]}, {}),
    *(("bert", "wordpiece", {"tokenizer_class": f"{name}Tokenizer"}, {}) for name in BERTS),
    *(("roberta", "bytes", {"tokenizer_class": f"{name}Tokenizer"}, {}) for name in ("Bart", "Longformer", "CodeGen")),
    ("roberta", "vocab.json", {"add_prefix_space": True}, {}),
    ("roberta", "bytes", {"mask_token": {"__type": "AddedToken", "content": "<mask>", "lstrip": True}}, {}),
    ("xlm-roberta", "unigram", {}, {}),
    ("camembert", "unigram", {"add_prefix_space": False}, {}),
    ("bert", "unigram", {"tokenizer_class": "XLMRobertaTokenizerFast"}, {}),
    ("bert", "unigram", {"tokenizer_class": "PreTrainedTokenizerFast", "mask_token": "<mask>"}, {}),
    ("gpt2", "vocab.json", {"add_bos_token": True}, {}),
    ("gpt2", "bytes", {"add_bos_token": True, "additional_special_tokens": ["<new>"]}, {}),
    ("qwen2", "vocab.json", {"tokenizer_class": "LlamaTokenizer", "extra_special_tokens": {"x_token": "<new>"}}, {}),
    ("llama", "bytes", LISTED, {}),
    ("llama", "bytes", {"tokenizer_class": "LlamaTokenizerFast"}, {}),
    ("llama", "bytes", {"tokenizer_class": "GPTNeoXTokenizer"}, {}),
    ("llama", "sentencepiece", {"tokenizer_class": "LlamaTokenizer"}, {}),
    ("llama", "sentencepiece", {"tokenizer_class": "LlamaTokenizer", "legacy": True, "bos_token": None}, {}),
    ("mistral", "sentencepiece", {"tokenizer_class": "LlamaTokenizer", "eos_token": "</s>"}, {}),
]


@pytest.mark.parametrize(("model_type", "kind", "settings", "more"), CASES, ids=lambda value: str(value)[:30])
def test_the_ids_and_the_special_tokens_are_transformers(tmp_path, model_type, kind, settings, more):
    files = {"config.json": {"model_type": model_type}, "tokenizer_config.json": settings, **layout(kind), **more}
    for name, content in files.items():
        write(tmp_path, name, content)
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path)
    ours = read_tokenizer(Files.of_paths("model", Folder(tmp_path).find))
    assert [ours.ids(text) for text in TEXTS] == theirs(TEXTS).input_ids
    pair = theirs(*TEXTS[:2], return_token_type_ids=True)
    assert ours.sequences([tuple(TEXTS[:2])], 99) == [(pair.input_ids, pair.token_type_ids)]
    assert ours.roles == theirs.special_tokens_map


def test_spans_are_transformers(tmp_path):
    write(tmp_path, "vocab.txt", layout("vocab.txt")["vocab.txt"])
    theirs = transformers.BertTokenizer.from_pretrained(tmp_path, truncation_side="left")
    pair = ("the moon " * 999, "a b")
    encoded = theirs(*pair, truncation=True, max_length=12, return_offsets_mapping=True)
    parts = [-1 if part is None else part for part in encoded.sequence_ids()]
    expected = [(part, *span) for part, span in zip(parts, encoded.offset_mapping, strict=True)]
    assert read_tokenizer(Files.of_paths("model", Folder(tmp_path).find)).spans(pair, 12, keeps_start=False) == expected


def keys_read_by(function):
    return set(re.findall(r'(?:kwargs\.(?:pop|get)\(\s*|kwargs\[)"(\w+)"', inspect.getsource(function)))


def test_every_setting_of_a_tokenizer_is_accounted_for():
    files = Files.of_mapping("model", {"vocab.txt": layout("vocab.txt")["vocab.txt"].encode()})
    read_tokenizer(files)
    theirs = keys_read_by(transformers.PreTrainedTokenizerBase.__init__)
    theirs |= keys_read_by(transformers.TokenizersBackend.__init__)
    for name, ours in classes.CLASSES.items():
        if ours is not classes.GENERIC:
            parameters = inspect.signature(getattr(transformers, name).__init__).parameters
            theirs |= parameters.keys() - {"self", "args", "kwargs"}
            given = {role: parameters[role].default for role in parameters if role.endswith("_token")}
            assert not given or {role: text for role, text in given.items() if isinstance(text, str)} == ours.roles
    unread = {key for key in theirs if not key.endswith("_token")} - files.config("tokenizer_config.json").asked
    assert len(theirs) > 40
    assert [key for key in unread if not reading.SETTINGS.lists(key)] == []


def test_each_model_type_has_transformers_class():
    from transformers.models.auto import tokenization_auto

    from tilewright.models import decoders, encoders

    for model_type in {*decoders.FAMILIES, *encoders.FAMILIES, *classes.USUAL} - {"mistral"}:
        theirs = tokenization_auto.TOKENIZER_MAPPING_NAMES.get(model_type, "TokenizersBackend")
        assert classes.USUAL.get(model_type, "TokenizersBackend") == theirs
        is_misnamed = model_type in tokenization_auto.MODELS_WITH_INCORRECT_HUB_TOKENIZER_CLASS
        assert is_misnamed == (model_type in classes.OFTEN_MISNAMED)


def test_every_setting_of_generation_is_accounted_for():
    files = Files.of_mapping("model", {"generation_config.json": b"{}"})
    defaults.Defaults.read(files)
    unread = vars(transformers.GenerationConfig()).keys() - files.config("generation_config.json").asked
    assert len(unread) > 40
    assert [key for key in unread if not defaults.SETTINGS.lists(key)] == []
