"""The specs of the usual kinds of tokenizer. They are plain data, which every version of `tokenizers` reads."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

Spec: TypeAlias = dict[str, Any]  # a tokenizer.json, or a part of one
Token: TypeAlias = tuple[str, int]  # its text and its id

SPACE = "\N{LOWER ONE EIGHTH BLOCK}"  # as SentencePiece writes it

# A byte-level vocabulary writes each byte as a letter that can be seen: itself, or else the next from U+0100 on.
_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
BYTE_OF = {chr(byte): byte for byte in _VISIBLE}
BYTE_OF |= {chr(0x100 + index): byte for index, byte in enumerate(sorted({*range(0x100)} - {*_VISIBLE}))}

_CONTRACTIONS = "'s|'t|'re|'ve|'m|'ll|'d"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_SYMBOLS = r" ?[^\s\p{L}\p{N}]+"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
GPT2_WORDS = rf"{_CONTRACTIONS}| ?\p{{L}}+| ?\p{{N}}+|{_SYMBOLS}|\s+(?!\S)|\s+"
LLAMA3_WORDS = rf"(?i:{_CONTRACTIONS})|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}|{_SYMBOLS}[\r\n]*|{_SPACES}"
QWEN_WORDS = rf"(?i:{_CONTRACTIONS})|{_LEAD}\p{{L}}+|\p{{N}}|{_SYMBOLS}[\r\n]*|{_SPACES}"
TEKKEN_WORDS = rf"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*|\p{{N}}|{_SYMBOLS}[\r\n/]*|{_SPACES}"


def spec_of(model: Spec, normalizer: Spec | None, words: Spec | None, decoder: Spec | None) -> Spec:
    """`words` cuts a text into words, inside which the `model` finds tokens."""
    steps = {"normalizer": normalizer, "pre_tokenizer": words, "post_processor": None, "decoder": decoder}
    return {"version": "1.0", "added_tokens": [], **steps, "model": model}


def wordpiece(vocabulary: Mapping[str, int], unknown: str, normalizer: Spec) -> Spec:
    model = {"unk_token": unknown, "continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    return spec_of(
        {"type": "WordPiece", **model, "vocab": vocabulary},
        {"type": "BertNormalizer", "clean_text": True, **normalizer},
        {"type": "BertPreTokenizer"},
        {"type": "WordPiece", "prefix": "##", "cleanup": True},
    )


def byte_level(model: Spec, patterns: Sequence[str] = (), *, adds_space: bool = False) -> Spec:
    """Byte pairs. Each pattern cuts the words of the one before, and with none they are cut as GPT-2's are."""
    to_bytes = {"type": "ByteLevel", "add_prefix_space": adds_space, "trim_offsets": True, "use_regex": not patterns}
    cuts = [{"type": "Split", "pattern": {"Regex": each}, "behavior": "Isolated", "invert": False} for each in patterns]
    return spec_of({"type": "BPE", **model}, None, {"type": "Sequence", "pretokenizers": [*cuts, to_bytes]}, to_bytes)


def sentencepiece(model: Spec, normalizer: Spec | None, words: Spec | None, *, adds_space: bool) -> Spec:
    """Pairs of characters, with a token for each byte of a character that has none."""
    decoding = [replacing(SPACE, " "), {"type": "ByteFallback"}, {"type": "Fuse"}]
    if adds_space:
        decoding.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    model = {"type": "BPE", **model, "byte_fallback": True}
    return spec_of(model, normalizer, words, {"type": "Sequence", "decoders": decoding})


def metaspace(prepending: str, *, split: bool) -> Spec:
    return {"type": "Metaspace", "replacement": SPACE, "prepend_scheme": prepending, "split": split}


def replacing(old: str, new: str) -> Spec:
    return {"type": "Replace", "pattern": {"String": old}, "content": new}


def framing(first: Token | None, last: Token | None) -> Spec:
    """A post-processor that sets these tokens around each text."""
    tokens = {name: token for name, token in {"first": first, "last": last}.items() if token}

    def around(text: str, kind: int) -> list[Spec]:
        names = [name for name in ("first", text, "last") if name == text or name in tokens]
        return [{"Sequence" if name == text else "SpecialToken": {"id": name, "type_id": kind}} for name in names]

    return {
        "type": "TemplateProcessing",
        "single": around("A", 0),
        "pair": around("A", 0) + around("B", 1),
        "special_tokens": {name: {"id": name, "ids": [id_], "tokens": [text]} for name, (text, id_) in tokens.items()},
    }


def added_token(text: str, index: int, *, special: bool, **flags: bool) -> Spec:
    """A token that is found in a text before it is cut into words. A special one has no text when it is decoded."""
    usual = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": not special}
    return {"id": index, "content": text, **usual, "special": special, **flags}


def steps_of(part: Spec | None, kind: str) -> list[Spec]:
    """The steps of a type, in a part that is one step or a sequence of them."""
    if not part:
        return []
    if part.get("type") != "Sequence":
        return [part] if part.get("type") == kind else []
    [steps] = (value for value in part.values() if isinstance(value, list))
    return [found for step in steps for found in steps_of(step, kind)]


def is_byte_level(spec: Spec) -> bool:
    return bool(steps_of(spec.get("decoder"), "ByteLevel") or steps_of(spec.get("pre_tokenizer"), "ByteLevel"))
