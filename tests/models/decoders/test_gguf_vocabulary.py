"""A GGUF file's vocabulary gives llama.cpp's ids for awkward text.

llama.cpp takes minutes to build, so its ids are recorded, as digests. To print them again, install llama-cpp-python
and run this file as a script.
"""

import hashlib
import json
import tempfile

import pytest

from tilewright.models.config import Config
from tilewright.models.defaults import Defaults
from tilewright.models.files import Files
from tilewright.models.templates import ChatTemplate
from tilewright.models.tokenizer import read_tokenizer

gguf = pytest.importorskip("gguf")

TEXTS = [
    *("", " ", "  ", "\n", "\t\n \r\n\r\n  x", " leading and trailing  ", "a  b   c\n\n\nd \n"),
    *("I'm sure HE'LL don't 'tis y'all'D", "camelCase HTTPServer snake_case a/b/\n/c", "?!... (x)--[y]\n#z"),
    *("1 12 123 1234567 3.14 x2  9", "\u0663\u0664\u0665 \u00b2\u00bd \u2167"),
    *("caf\u00e9 cafe\u0301", "\u4f60\u597d\uff0c\u4e16\u754c", "a\u00a0b\u2003 c\u3000\u200bd \u2581e"),
    *("\U0001f469\u200d\U0001f467 \U0001f642!", "\x00\x1b[0m\x7f\ufeff"),
    *("<s>a</s> b<s><s>\n<tool> c <tool>d<s", "<0x41> <unk>"),
]
LLAMA_CPP = {
    "gpt-2": "35e33cb9465f72ab",
    "smollm": "e169b86fd1ef3739",
    "qwen2": "33ab331fc1f87913",
    "llama-bpe": "8ad205375eff2fbd",
    "tekken": "08cc92968d88aedf",
    "sentencepiece": "89c76c786d530372",
}
ADDED = {"<unk>": "UNKNOWN", "<s>": "CONTROL", "</s>": "CONTROL", "<tool>": "USER_DEFINED"}


def runs(texts, lengths):
    """Every short run of characters. As tokens, they merge across any place where a text was not cut as it should."""
    found = {text[start : start + n] for text in texts for n in lengths for start in range(len(text) - n + 1)}
    return sorted(found - {*ADDED}, key=lambda run: hashlib.sha256(run.encode()).digest())


def vocabulary(kind):
    """The settings under `tokenizer.ggml`."""
    if kind == "sentencepiece":
        single_bytes = [f"<0x{byte:02X}>" for byte in range(256)]
        pieces = runs([text.replace(" ", "\u2581") for text in TEXTS[:-5]], (1, 2, 3))
        settings = {"model": "llama", "scores": [-float(rank) for rank in range(len(ADDED) + 256 + len(pieces))]}
    else:
        letters = gguf.vocab.bytes_to_unicode()
        texts = ["".join(letters[byte] for byte in text.encode()) for text in TEXTS]
        single_bytes = list(letters.values())
        pieces = runs(texts, (2, 3, 4))
        merges = [f"{piece[:-1]} {piece[-1]}" for piece in pieces if piece[:-1] not in ADDED]
        settings = {"model": "gpt2", "pre": kind, "merges": merges}
    types = [*ADDED.values(), *["BYTE" if kind == "sentencepiece" else "NORMAL"] * 256, *["NORMAL"] * len(pieces)]
    return settings | {
        "tokens": [*ADDED, *single_bytes, *pieces],
        "token_type": [gguf.TokenType[name].value for name in types],
        "bos_token_id": 1,
        "eos_token_id": 2,
    }


def files(settings):
    from tilewright.models.gguf.vocabulary import tokenizer_files

    settings = {key if "." in key else f"tokenizer.ggml.{key}": value for key, value in settings.items()}
    contents = tokenizer_files(Config("model.gguf", settings))
    return Files.of_mapping("model.gguf", {name: text.encode() for name, text in contents.items()})


def digest(tokenize):
    return hashlib.sha256(json.dumps([tokenize(text) for text in TEXTS]).encode()).hexdigest()[:16]


@pytest.mark.parametrize("kind", LLAMA_CPP)
def test_the_ids_are_those_of_llama_cpp(kind):
    tokenizer = read_tokenizer(files(vocabulary(kind)))
    assert digest(tokenizer.ids) == LLAMA_CPP[kind]


@pytest.mark.parametrize("kind", ["gpt-2", "sentencepiece"])
def test_text_comes_back(kind):
    tokenizer = read_tokenizer(files(vocabulary(kind)))
    for text in TEXTS[:-2]:
        assert tokenizer.text(tokenizer.ids(text)) in (text, text.replace("\u2581", " "))
    assert tokenizer.text([1, 3, 2]) == "<tool>"


@pytest.mark.parametrize("kind", ["gpt-2", "sentencepiece"])
@pytest.mark.parametrize("adds", [False, True])
def test_the_file_says_whether_a_text_has_bos_and_eos(kind, adds):
    tokenizer = read_tokenizer(files(vocabulary(kind) | {"add_bos_token": adds, "add_eos_token": not adds}))
    assert tokenizer.ids("<tool>") == ([1, 3] if adds else [3, 2])


def test_the_template_and_the_end_tokens():
    settings = vocabulary("qwen2") | {"tokenizer.chat_template": "{{ bos_token + messages[0].content + eos_token }}"}
    settings["tokens"][3] = "<|im_end|>"
    found = files(settings | {"eot_token_id": 9})
    assert ChatTemplate(found, read_tokenizer(found)).render([{"role": "user", "content": "Hi"}]) == "<s>Hi</s>"
    assert found.config("generation_config.json").get("eos_token_id", list) == [2, 3, 9]


def with_tokens(kind, types):
    settings = vocabulary(kind)
    first = len(settings["tokens"])
    settings["tokens"] += types
    settings["token_type"] += [gguf.TokenType[name].value for name in types.values()]
    if "scores" in settings:
        settings["scores"] += [0.0] * len(types)
    return settings | {"eos_token_id": 1}, dict(zip(types, range(first, first + len(types)), strict=True))


@pytest.mark.parametrize("kind", ["qwen2", "sentencepiece"])
def test_tokens_that_llama_cpp_knows_by_their_text(kind):
    types = {"<|fim_pad|>": "USER_DEFINED", "<end_of_turn>": "NORMAL", "<|fim_prefix|>": "USER_DEFINED"}
    settings, ids = with_tokens(kind, types | {"[PAD7]": "UNUSED", "Zürich": "USER_DEFINED"})
    found = files(settings)
    assert Defaults.read(found).end_ids == [1, 2, ids["<|fim_pad|>"], ids["<end_of_turn>"]]
    tokenizer = read_tokenizer(found)
    assert tokenizer.text(list(ids.values())) == "Zürich"
    assert tokenizer.ids("<end_of_turn>Zürich", framed=False) == [ids["<end_of_turn>"], ids["Zürich"]]


def test_an_end_token_of_some_vocabularies_is_text_in_others():
    settings, ids = with_tokens("qwen2", dict.fromkeys(["<|end|>", "<|return|>", "<|call|>"], "CONTROL"))
    assert ids["<|end|>"] not in Defaults.read(files(settings)).end_ids
    assert read_tokenizer(files(settings)).text([ids["<|end|>"]]) == "<|end|>"


def test_the_files_own_way_of_sampling():
    sampling = {"general.sampling.top_k": 20, "general.sampling.penalty_repeat": 1.5, "suppress_tokens": [7]}
    found = Defaults.read(files(vocabulary("qwen2") | sampling))
    assert found.options == {"top_k": 20, "repetition_penalty": 1.5}
    assert (found.penalty_window, found.suppressed) == (64, [7])


def test_every_setting_of_the_format_is_accounted_for():
    from tilewright.models.gguf.settings import ledger
    from tilewright.models.gguf.vocabulary import tokenizer_files

    settings = Config("model.gguf", {f"tokenizer.ggml.{key}": value for key, value in vocabulary("qwen2").items()})
    tokenizer_files(settings)
    groups = (gguf.Keys.General, gguf.Keys.Tokenizer)
    keys = {key.format(name="x", id=0) for group in groups for name, key in vars(group).items() if name.isupper()}
    unknown = [key for key in keys - settings.asked if not ledger("llama").lists(key)]
    assert len(keys) > 60
    assert unknown == ["general.sampling.sequence"]  # which is refused, as any other would be


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"pre": "falcon"}, 'pre is "falcon", which is not supported'),
        ({"pre": "default"}, 'pre is "default", which is not supported'),
        ({"pre": None}, "pre is missing"),
        ({"model": "rwkv"}, 'model is "rwkv"'),
        ({"merges": ["no such"]}, "does not join two tokens"),
        ({"tokens": [1, 2]}, "tokens must hold str"),
        ({"token_type": [1]}, "token_type has 1 items"),
        ({"eos_token_id": 2**31}, "eos_token_id is 2147483648"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(ValueError, match=message):
        files(vocabulary("gpt-2") | settings)


def llama_cpp_tokenizer(kind):
    from llama_cpp import Llama

    with tempfile.NamedTemporaryFile() as file:
        writer = gguf.GGUFWriter(file.name, "llama")
        for key, value in vocabulary(kind).items():
            value_type = gguf.GGUFValueType.UINT32 if key.endswith("_id") else gguf.GGUFValueType.get_type(value)
            writer.add_key_value(f"tokenizer.ggml.{key}", value, value_type)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.close()
        llama = Llama(file.name, vocab_only=True, verbose=False)
    return lambda text: llama.tokenize(text.encode(), special=True)


if __name__ == "__main__":
    print({kind: digest(llama_cpp_tokenizer(kind)) for kind in LLAMA_CPP})
