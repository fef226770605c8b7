"""The tokenizer on its own. Nothing here needs transformers, so it also runs with tokenizers 1.x."""

import json
import os
import subprocess
import sys

import pytest

from tilewright.models.files import Files
from tilewright.models.tokenizer import BREAK, Tokenizer, read_tokenizer, specs, verbatim

pytest.importorskip("tokenizers")

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "moon", "tide", "##s", "a", "##a"]
BYTES = [*map(chr, [*range(33, 127), *range(161, 173), *range(174, 324)])]


def read(files, *, is_saved=False):
    contents = {name: (text if isinstance(text, str) else json.dumps(text)).encode() for name, text in files.items()}
    return read_tokenizer(Files.of_mapping("model", contents, is_saved=is_saved))


def byte_level(*added, special=True):
    spec = specs.byte_level({"vocab": {letter: index for index, letter in enumerate(BYTES)}, "merges": []})
    tokens = [specs.added_token(text, 256 + index, special=special) for index, text in enumerate(added)]
    return spec | {"added_tokens": tokens}


@pytest.fixture(scope="module")
def bert():
    return read({"vocab.txt": "\n".join(WORDS)})


def test_texts_and_pairs_are_framed_and_cut(bert):
    assert bert.ids("The moons") == [2, 5, 6, 8, 3]
    pair = ("the moon the moon", "tide tides")
    assert bert.sequences([pair, "a"], 8) == [([2, 5, 6, 5, 3, 7, 7, 3], [0] * 5 + [1] * 3), ([2, 9, 3], [0] * 3)]
    assert bert.sequences([pair], 8, keeps_start=False)[0][0] == [2, 6, 5, 6, 3, 7, 8, 3]
    with pytest.raises(ValueError, match="takes 2 tokens, and its tokenizer adds 3"):
        bert.sequences([pair], 2)


@pytest.mark.parametrize("keeps_start", [True, False])
def test_the_work_on_a_huge_text_follows_the_limit(bert, monkeypatch, keeps_start):
    read_characters = []
    encode = bert._encode
    monkeypatch.setattr(bert, "_encode", lambda texts: read_characters.extend(map(len, texts)) or encode(texts))
    huge = "the " + "moon " * 2_000_000 + "tide"
    [(ids, _)] = bert.sequences([("a", huge)], 6, keeps_start)
    assert ids == ([2, 9, 3, 5, 6, 3] if keeps_start else [2, 9, 3, 6, 7, 3])
    assert sum(read_characters) < 10_000
    with pytest.raises(ValueError, match="10000000 characters, and hardly any tokens"):
        bert.sequences(["a" * 10**7], 512, keeps_start)


@pytest.mark.parametrize("way", ["spans", "aligned"])
def test_where_tokens_lie(bert, way):
    """The second way is the one for tokenizers 1.x."""

    def found(tokenizer, text):
        if way == "aligned":
            return [text[start:stop] for start, stop in tokenizer._aligned(text, tokenizer.ids(text, framed=False))]
        return [text[start:stop] for *_, start, stop in tokenizer.spans(text, 99) if stop]

    assert found(bert, " Thé  moons\x00 x🙂y,你好[MASK]a") == [
        "Thé",
        "moon",
        "s",
        "x🙂y",
        ",",
        "你",
        "好",
        "[MASK]",
        "a",
    ]
    assert found(Tokenizer(byte_level("<s>"), {}), "aé<s>🙂b") == ["a", "é", "é", "<s>", *"🙂" * 4, "b"]


def test_a_break_keeps_a_special_token_as_text():
    tokenizer = Tokenizer(byte_level("<s>"), {})
    assert tokenizer.ids(f"<s><{BREAK}s>") == [256, *map(BYTES.index, "<s>")]


@pytest.mark.parametrize("layout", [{}, {"indent": 2, "sort_keys": True, "ensure_ascii": False}])
@pytest.mark.parametrize("before", [{}, {"decoder": {"vocab": [1]}}])
def test_tables_that_stay_text_come_back_whole(layout, before):
    tokens = ['"', "\\", '\\"]}', "[", "é", "merges", '"merges": [']
    for model in (
        {"vocab": dict.fromkeys(tokens, 1), "merges": [tokens[:2], tokens[2:4]], "dropout": None},
        {"merges": tokens, "vocab": {}},
        {"vocab": [[token, -0.1] for token in tokens], "byte_fallback": True},
    ):
        spec = verbatim.parsed(json.dumps(before | {"model": model}, **layout))
        assert isinstance(spec["model"]["vocab"], verbatim.Verbatim) != bool(before)
        assert json.loads(verbatim.written(spec)) == before | {"model": model}
        assert list(verbatim.ids_of(spec)) in ([], tokens, sorted(tokens))


def test_an_added_token_keeps_its_letters():
    tokenizer = Tokenizer(byte_level("Zürich", special=False), {})
    ids = tokenizer.ids("é Zürich!")
    assert (ids.count(256), tokenizer.text(ids)) == (1, "é Zürich!")


def test_a_model_that_an_older_release_saved_keeps_its_ids():
    files = {
        "tokenizer.json": byte_level(),
        "tokenizer_config.json": {"added_tokens_decoder": {"256": {"content": "<s>"}}, "split_special_tokens": True},
    }
    assert len(read(files, is_saved=True).ids("<s>")) == 3
    assert read({"vocab.txt": "\n".join(WORDS)}, is_saved=True).ids("The [MASK]") == [2, 5, 4, 3]


def test_a_model_that_is_saved_today_keeps_what_was_read():
    settings = {"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": True, "additional_special_tokens": ["<s>"]}
    contents = {"tokenizer.json": byte_level(), "tokenizer_config.json": settings}
    files = Files.of_mapping("model", {name: json.dumps(content).encode() for name, content in contents.items()})
    first = read_tokenizer(files)
    again = read_tokenizer(Files.of_mapping("saved", files.used, is_saved=True))
    assert again.ids("a<s>") == first.ids("a<s>") == [BYTES.index("Ġ"), BYTES.index("a"), 257]
    assert again.roles == first.roles


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tokenizer_class": "BertJapaneseTokenizer"}, 'tokenizer_class is "BertJapaneseTokenizer", which is not'),
        ({"tokenizer_class": "GPT2Tokenizer"}, "does not read this file"),
        ({"split_special_tokens": True}, "split_special_tokens is true"),
        ({"added_tokens_decoder": {"x": 1}}, "damaged"),
    ],
    ids=str,
)
def test_refusals(settings, message):
    with pytest.raises(ValueError, match=message):
        read({"vocab.txt": "\n".join(WORDS), "tokenizer_config.json": settings})


FORK = f"""
import os, signal
import tilewright as tw
from tilewright.models.files import Files
from tilewright.models.tokenizer import read_tokenizer

tw.set_num_threads(2)
tokenizer = read_tokenizer(Files.of_mapping("model", {{"vocab.txt": "\\n".join({WORDS}).encode()}}))
texts = ["the moon " * 50] * 64
expected = tokenizer.sequences(texts, 512)
if os.fork() == 0:
    signal.alarm(20)
    os._exit(tokenizer.sequences(texts, 512) != expected)
assert os.wait()[1] == 0
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_tokenizes_after_its_parent_used_threads():
    subprocess.run([sys.executable, "-c", FORK], env=os.environ | {"TOKENIZERS_PARALLELISM": "true"}, check=True)
