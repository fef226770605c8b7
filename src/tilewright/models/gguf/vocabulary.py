"""A GGUF file's vocabulary, as the files that a tokenizer and a chat template are read from."""

import json
from dataclasses import dataclass
from typing import Any

from gguf import TokenType
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from tilewright.models.config import Config

_SPACE = "\N{LOWER ONE EIGHTH BLOCK}"  # as SentencePiece writes it
_MAX_PIECE_LENGTH = 256  # SentencePiece's own default is 16
# Many files name only one of the tokens that end an answer, so llama.cpp knows these by their text.
_END_TOKENS = ("<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<|endoftext|>", "<|end_of_text|>")


@dataclass(frozen=True)
class _Splitting:
    """How a text is cut into words, inside which tokens are merged. A file gives only a name for it."""

    patterns: tuple[str, ...]  # each cuts the pieces of the one before
    whole_words: bool = False  # whether a word that is a token is taken without any merging
    adds_bos: bool = False  # unless the file says


_CONTRACTIONS = "'s|'t|'re|'ve|'m|'ll|'d"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_SYMBOLS = r" ?[^\s\p{L}\p{N}]+"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_GPT2_WORDS = rf"{_CONTRACTIONS}| ?\p{{L}}+| ?\p{{N}}+|{_SYMBOLS}|\s+(?!\S)|\s+"
_LLAMA3_WORDS = rf"(?i:{_CONTRACTIONS})|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}|{_SYMBOLS}[\r\n]*|{_SPACES}"
_QWEN_WORDS = rf"(?i:{_CONTRACTIONS})|{_LEAD}\p{{L}}+|\p{{N}}|{_SYMBOLS}[\r\n]*|{_SPACES}"
_TEKKEN_WORDS = rf"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*|\p{{N}}|{_SYMBOLS}[\r\n/]*|{_SPACES}"
_SPLITTINGS = {
    "gpt-2": _Splitting((_GPT2_WORDS,)),
    "smollm": _Splitting((r"\p{N}", _GPT2_WORDS)),
    **dict.fromkeys(("qwen2", "deepseek-r1-qwen"), _Splitting((_QWEN_WORDS,))),
    **dict.fromkeys(("llama-bpe", "llama3", "llama-v3"), _Splitting((_LLAMA3_WORDS,), whole_words=True, adds_bos=True)),
    "tekken": _Splitting((_TEKKEN_WORDS,), whole_words=True, adds_bos=True),
}


class _Vocabulary:
    def __init__(self, settings: Config) -> None:
        self.settings = settings
        self.tokens: list[str] = _list_of(str, settings, "tokens")
        self.ids = {token: index for index, token in enumerate(self.tokens)}
        if len(self.ids) != len(self.tokens):
            raise settings.error("tokenizer.ggml.tokens holds a token twice")

    def for_each_token(self, kind: type, name: str, default: Any) -> list[Any]:
        if f"tokenizer.ggml.{name}" not in self.settings:
            return [default] * len(self.tokens)
        values = _list_of(kind, self.settings, name)
        if len(values) != len(self.tokens):
            raise self.settings.error(f"tokenizer.ggml.{name} has {len(values)} items, for {len(self.tokens)} tokens")
        return values

    def special(self, role: str, default: int | None = None) -> str | None:
        """The token that has a role such as "bos"."""
        key = f"tokenizer.ggml.{role}_token_id"
        index: int | None = self.settings.get(key, int, default)
        if index is not None and not 0 <= index < len(self.tokens):
            raise self.settings.error(f"{key} is {index}, and there are {len(self.tokens)} tokens")
        return None if index is None else self.tokens[index]


def tokenizer_files(settings: Config) -> dict[str, str]:
    """The text of each file, by name."""
    kind = settings.choice("tokenizer.ggml.model", ("gpt2", "llama", "none", "no_vocab"), "none")
    if kind in ("none", "no_vocab"):
        return {}
    vocabulary = _Vocabulary(settings)
    if kind == "llama":
        tokenizer = _sentencepiece(vocabulary)
        adds_bos = True
    else:
        splitting = _SPLITTINGS[settings.choice("tokenizer.ggml.pre", _SPLITTINGS)]
        tokenizer = _byte_level(vocabulary, splitting)
        adds_bos = splitting.adds_bos
    _add_unmerged_tokens(tokenizer, vocabulary)

    bos = vocabulary.special("bos", 1 if kind == "llama" else None)
    eos = vocabulary.special("eos", 2 if kind == "llama" else None)
    first = bos if settings.flag("tokenizer.ggml.add_bos_token", adds_bos) else None
    last = eos if settings.flag("tokenizer.ggml.add_eos_token", False) else None
    tokenizer.post_processor = _framing(first, last, vocabulary)
    ends = {eos, vocabulary.special("eot"), vocabulary.special("eom"), *_END_TOKENS}
    end_ids = sorted(vocabulary.ids[token] for token in ends if token in vocabulary.ids)
    template = settings.get("tokenizer.chat_template", str, None)
    return {
        "tokenizer.json": tokenizer.to_str(),
        "tokenizer_config.json": json.dumps({"bos_token": bos, "eos_token": eos, "chat_template": template}),
        "generation_config.json": json.dumps({"bos_token_id": bos and vocabulary.ids[bos], "eos_token_id": end_ids}),
    }


def _framing(first: str | None, last: str | None, vocabulary: _Vocabulary) -> processors.TemplateProcessing:
    """Adds these tokens around a text. They go under plain names, since their own could be mistaken for syntax."""
    tokens = {name: token for name, token in {"first": first, "last": last}.items() if token}
    return processors.TemplateProcessing(
        [name for name in ("first", "$A", "last") if name == "$A" or name in tokens],
        special_tokens=[{"id": name, "ids": [vocabulary.ids[text]], "tokens": [text]} for name, text in tokens.items()],
    )


def _byte_level(vocabulary: _Vocabulary, splitting: _Splitting) -> Tokenizer:
    merges = []
    for merge in _list_of(str, vocabulary.settings, "merges"):
        left, _, right = merge.partition(" ")
        if not (left in vocabulary.ids and right in vocabulary.ids and left + right in vocabulary.ids):
            raise vocabulary.settings.error(f"the merge {merge[:80]!r} does not join two tokens into a third")
        merges.append((left, right))
    tokenizer = Tokenizer(models.BPE(vocabulary.ids, merges, ignore_merges=splitting.whole_words))
    cuts = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in splitting.patterns]
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*cuts, to_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _sentencepiece(vocabulary: _Vocabulary) -> Tokenizer:
    """SentencePiece merges any two tokens that make a third, and first the pair whose outcome scores highest."""
    scores = vocabulary.for_each_token(float, "scores", 0.0)
    ids = vocabulary.ids
    merges = [
        (token[:cut], token[cut:])
        for token in sorted(ids, key=lambda token: -scores[ids[token]])
        if len(token) <= _MAX_PIECE_LENGTH
        for cut in range(1, len(token))
        if token[:cut] in ids and token[cut:] in ids
    ]
    tokenizer = Tokenizer(models.BPE(ids, merges, unk_token=vocabulary.special("unknown", 0), byte_fallback=True))
    encoding: list[normalizers.Normalizer] = [normalizers.Replace(" ", _SPACE)]
    decoding = [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    if vocabulary.settings.flag("tokenizer.ggml.add_space_prefix", True):
        encoding.append(normalizers.Prepend(_SPACE))
        decoding.append(decoders.Strip(" ", left=1))
    tokenizer.normalizer = normalizers.Sequence(encoding)
    tokenizer.decoder = decoders.Sequence(decoding)
    return tokenizer


def _add_unmerged_tokens(tokenizer: Tokenizer, vocabulary: _Vocabulary) -> None:
    """These are found in a text before it is cut into words. The special ones leave no text when decoded."""
    types = vocabulary.for_each_token(int, "token_type", TokenType.NORMAL)
    is_special = {TokenType.CONTROL: True, TokenType.UNKNOWN: True, TokenType.USER_DEFINED: False}
    tokenizer.add_tokens(
        [
            AddedToken(token, special=is_special[kind], normalized=False)
            for token, kind in zip(vocabulary.tokens, types, strict=True)
            if kind in is_special
        ]
    )


def _list_of(kind: type, settings: Config, name: str) -> list[Any]:
    """All the items of a list in a GGUF file have one type."""
    items: list[Any] = settings.get(f"tokenizer.ggml.{name}", list)
    if items and type(items[0]) is not kind:
        raise settings.error(f"tokenizer.ggml.{name} must hold {kind.__name__}, and holds {type(items[0]).__name__}")
    return items
