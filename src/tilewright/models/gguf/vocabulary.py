"""A GGUF file's vocabulary, as the files that a tokenizer and a chat template are read from."""

import json
from dataclasses import dataclass
from typing import Any

from gguf import TokenType

from tilewright.models.config import Config
from tilewright.models.gguf.roles import Roles
from tilewright.models.tokenizer import specs
from tilewright.models.tokenizer.reading import AS_READ
from tilewright.models.tokenizer.specs import SPACE, Spec

_MAX_TOKEN_LENGTH = 256  # SentencePiece's own default is 16
_TEMPLATES = {"default": "tokenizer.chat_template", "tool_use": "tokenizer.chat_template.tool_use"}


@dataclass(frozen=True)
class _Splitting:
    """How a text is cut into words, inside which tokens are merged. A file gives only a name for it."""

    patterns: tuple[str, ...]  # each cuts the pieces of the one before
    whole_words: bool = False  # whether a word that is a token is taken without any merging
    adds_bos: bool = False  # unless the file says


_SPLITTINGS = {
    "gpt-2": _Splitting((specs.GPT2_WORDS,)),
    "smollm": _Splitting((r"\p{N}", specs.GPT2_WORDS)),
    **dict.fromkeys(("qwen2", "deepseek-r1-qwen"), _Splitting((specs.QWEN_WORDS,))),
    **dict.fromkeys(
        ("llama-bpe", "llama3", "llama-v3"), _Splitting((specs.LLAMA3_WORDS,), whole_words=True, adds_bos=True)
    ),
    **dict.fromkeys(("smaug-bpe", "dbrx"), _Splitting((specs.LLAMA3_WORDS,))),
    "tekken": _Splitting((specs.TEKKEN_WORDS,), whole_words=True, adds_bos=True),
}


class _Vocabulary:
    def __init__(self, settings: Config) -> None:
        self.settings = settings
        tokens = _list_of(str, settings, "tokens")
        self.tokens: list[str] = [token or f"[EMPTY_{index}]" for index, token in enumerate(tokens)]
        self.ids = {token: index for index, token in enumerate(self.tokens)}
        if len(self.ids) != len(self.tokens):
            raise settings.error("tokenizer.ggml.tokens holds a token twice")
        self.roles = Roles(settings, self.ids, self.for_each_token(int, "token_type", TokenType.NORMAL))

    def for_each_token(self, kind: type | tuple[type, ...], name: str, default: Any) -> list[Any]:
        if f"tokenizer.ggml.{name}" not in self.settings:
            return [default] * len(self.tokens)
        values = _list_of(kind, self.settings, name)
        if len(values) != len(self.tokens):
            raise self.settings.error(f"tokenizer.ggml.{name} has {len(values)} items, for {len(self.tokens)} tokens")
        return values


def tokenizer_files(settings: Config) -> dict[str, str]:
    """The text of each file, by name."""
    kind = settings.choice("tokenizer.ggml.model", ("gpt2", "llama", "none", "no_vocab"), "none")
    if kind in ("none", "no_vocab"):
        return {}
    vocabulary = _Vocabulary(settings)
    roles = vocabulary.roles
    if kind == "llama":
        spec = _sentencepiece(vocabulary)
        adds_bos = True
    else:
        splitting = _SPLITTINGS[settings.choice("tokenizer.ggml.pre", _SPLITTINGS)]
        spec = _byte_level(vocabulary, splitting)
        adds_bos = splitting.adds_bos

    bos, eos = roles.token("bos"), roles.token("eos")
    first = bos if settings.flag("tokenizer.ggml.add_bos_token", adds_bos) else None
    last = eos if settings.flag("tokenizer.ggml.add_eos_token", False) else None
    spec |= {"added_tokens": roles.added_tokens(), "post_processor": specs.framing(first, last)}
    texts = {role: token[0] for role, token in {"bos_token": bos, "eos_token": eos}.items() if token}
    if unknown := roles.token("unknown"):
        texts["unk_token"] = unknown[0]
    templates = [
        {"name": name, "template": settings.get(key, str)} for name, key in _TEMPLATES.items() if key in settings
    ]
    generation = {"bos_token_id": bos and bos[1], "eos_token_id": sorted(roles.end_ids), **_sampling(settings)}
    contents = {
        "tokenizer.json": spec,
        AS_READ: {"spec": {"model": {}}, "roles": texts},  # none of transformers' rules apply
        "tokenizer_config.json": {"chat_template": templates},
        "generation_config.json": generation,
    }
    return {file: json.dumps(content, ensure_ascii=False) for file, content in contents.items()}


def _sampling(settings: Config) -> dict[str, Any]:
    """As generation_config.json has it."""
    found = {name: settings.get(f"general.sampling.{name}", (int, float), None) for name in ("top_k", "top_p", "min_p")}
    found["suppress_tokens"] = settings.get("tokenizer.ggml.suppress_tokens", list, None)
    window = settings.get("general.sampling.penalty_last_n", int, 64)  # -1 stands for all tokens
    penalty = settings.number("general.sampling.penalty_repeat", 1)
    return found | {
        "repetition_penalty": penalty if window else 1,
        "gguf_penalty_window": window if window > 0 else None,
    }


def _byte_level(vocabulary: _Vocabulary, splitting: _Splitting) -> Spec:
    merges = []
    for merge in _list_of(str, vocabulary.settings, "merges"):
        left, _, right = merge.partition(" ")
        if not (left in vocabulary.ids and right in vocabulary.ids and left + right in vocabulary.ids):
            raise vocabulary.settings.error(f"the merge {merge[:80]!r} does not join two tokens into a third")
        merges.append((left, right))
    ids = vocabulary.roles.used_tokens()
    merges = [(left, right) for left, right in merges if left in ids and right in ids and left + right in ids]
    return specs.byte_level(
        {"vocab": ids, "merges": merges, "ignore_merges": splitting.whole_words}, splitting.patterns
    )


def _sentencepiece(vocabulary: _Vocabulary) -> Spec:
    """SentencePiece merges any two tokens that make a third, and first the pair whose outcome scores highest."""
    scores = vocabulary.for_each_token((float, int), "scores", 0.0)
    ids = vocabulary.roles.used_tokens()
    merges = [
        (token[:cut], token[cut:])
        for token in sorted(ids, key=lambda token: -scores[ids[token]])
        if len(token) <= _MAX_TOKEN_LENGTH and ids[token] not in vocabulary.roles.special_ids
        for cut in range(1, len(token))
        if token[:cut] in ids and token[cut:] in ids
    ]
    unknown = vocabulary.roles.token("unknown")
    adds_space = vocabulary.settings.flag("tokenizer.ggml.add_space_prefix", True)
    steps = [specs.replacing(" ", SPACE), *([{"type": "Prepend", "prepend": SPACE}] if adds_space else [])]
    model = {"vocab": ids, "merges": merges, "unk_token": unknown and unknown[0]}
    return specs.sentencepiece(model, {"type": "Sequence", "normalizers": steps}, None, adds_space=adds_space)


def _list_of(kind: type | tuple[type, ...], settings: Config, name: str) -> list[Any]:
    """All the items of a list in a GGUF file have one type."""
    items: list[Any] = settings.get(f"tokenizer.ggml.{name}", list)
    kinds = kind if isinstance(kind, tuple) else (kind,)
    if items and type(items[0]) not in kinds:
        raise settings.error(
            f"tokenizer.ggml.{name} must hold {kinds[0].__name__}, and holds {type(items[0]).__name__}"
        )
    return items
