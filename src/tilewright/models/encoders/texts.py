"""From texts and pairs of texts to ids, laid out and cut to a model's length as sentence-transformers does it."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import takewhile
from operator import eq
from typing import Any

import numpy as np

from tilewright.models.config import Config
from tilewright.models.encoders.batches import Tokens, grouped
from tilewright.models.templates import ChatTemplate
from tilewright.models.tokenizer import Text, Tokenizer, check_text

# The tokenizer gets this much at once: enough for its threads, while its records take some tens of megabytes at most.
_CHUNK_CHARACTERS = 2**17
_CHUNK_TEXTS = 2**10

_PROBES = ("probe of a query", "probe of a document")


class Cutter:
    """A prompt goes before a text, or before the first of a pair. `settings` is tokenizer_config.json."""

    def __init__(self, settings: Config, type_count: int) -> None:
        self.keeps_start = settings.choice("truncation_side", ["right", "left"], "right") == "right"
        self._has_types = type_count > 1 and _gives_types(settings)

    def sequences(self, tokenizer: Tokenizer, texts: Iterable[Text], prompt: str, limit: int) -> Iterator[Tokens]:
        if prompt and len(tokenizer.sequences([prompt], limit)[0][0]) >= limit:
            raise _no_room("the prompt fills", limit)
        prompted = (prompt + text if isinstance(text, str) else (prompt + text[0], text[1]) for text in texts)
        for chunk in grouped(prompted, _characters, _CHUNK_CHARACTERS, _CHUNK_TEXTS):
            for text, (ids, types) in zip(chunk, tokenizer.sequences(chunk, limit, self.keeps_start), strict=True):
                is_typed = self._has_types and not isinstance(text, str)
                yield Tokens(np.array(ids, np.int32), np.array(types, np.int32) if is_typed else None)

    def prompt_length(self, tokenizer: Tokenizer, prompt: str) -> int:
        """The tokens that a pooling may pass over: the prompt's, and the special ones before it."""
        return len(tokenizer.ids(prompt)) - tokenizer.closing if prompt else 0


class TemplateCutter(Cutter):
    """A chat template lays the texts out, with the prompt as a system's message. Its ending is never cut."""

    def __init__(self, settings: Config, template: ChatTemplate, options: Mapping[str, Any]) -> None:
        super().__init__(settings, type_count=0)
        self._template = template
        self._options = {"add_generation_prompt": False, **options}

    def shows_pairs(self) -> bool:
        try:
            shown = self._render(_PROBES, "")
        except ValueError:
            return False
        return all(probe in shown for probe in _PROBES)

    def sequences(self, tokenizer: Tokenizer, texts: Iterable[Text], prompt: str, limit: int) -> Iterator[Tokens]:
        endings: dict[bool, list[int]] = {}
        for text in texts:
            is_pair = not isinstance(text, str)
            if is_pair not in endings:
                endings[is_pair] = self._ending(tokenizer, prompt, limit, is_pair)
            parts = [tokenizer.shortened(part, limit, self.keeps_start) for part in (text if is_pair else [str(text)])]
            ids = tokenizer.ids(self._render(parts, prompt), framed=False)
            if len(ids) > limit:
                ids = ids[: limit - len(endings[is_pair])] + endings[is_pair] if self.keeps_start else ids[-limit:]
            yield Tokens(np.array(ids, np.int32))

    def prompt_length(self, tokenizer: Tokenizer, prompt: str) -> int:
        return 0

    def _ending(self, tokenizer: Tokenizer, prompt: str, limit: int, is_pair: bool) -> list[int]:
        """The tokens that follow any text."""
        if is_pair and not self.shows_pairs():
            raise ValueError("the model's chat template has no place for a query and a document")
        prompt = tokenizer.shortened(prompt, limit)
        short, long = (
            tokenizer.ids(self._render([filler] * (1 + is_pair), prompt), framed=False) for filler in ("a", "b c")
        )
        if len(short) > limit:
            raise _no_room("the chat template and the prompt fill", limit)
        shared = sum(1 for _ in takewhile(bool, map(eq, reversed(short), reversed(long))))
        return short[len(short) - shared :]

    def _render(self, parts: Iterable[str], prompt: str) -> str:
        parts = list(parts)
        roles = ["query", "document"] if len(parts) == 2 else ["user"]
        turns = [("system", prompt)] * bool(prompt) + list(zip(roles, parts, strict=True))
        return self._template.render([{"role": role, "content": text} for role, text in turns], None, self._options)


def as_list(items: Any, name: str) -> list[Any]:
    """Whatever has an order that the results can follow. A table would give the names of its columns."""
    is_table = hasattr(type(items), "columns")
    if is_table or not isinstance(items, Iterable) or isinstance(items, str | bytes | Mapping | set | frozenset):
        raise TypeError(f"{name} has type {type(items).__name__}; it must be a list")
    return list(items)


def as_texts(given: Any, *, pairs_any_two: bool) -> tuple[list[Text], bool]:
    """Texts or pairs, and whether just one was given. Two strings are a pair in a tuple, or with `pairs_any_two`."""
    items = [given] if isinstance(given, str) else as_list(given, "texts_or_pairs")
    is_pair = (pairs_any_two or isinstance(given, tuple)) and len(items) == 2 and isinstance(items[0], str)
    texts = [_checked(item, f"item {index}") for index, item in enumerate([items] if is_pair else items)]
    return texts, is_pair or isinstance(given, str)


def _checked(item: Any, name: str) -> Text:
    if not isinstance(item, tuple | list | np.ndarray):
        return check_text(item, name)
    if len(item) != 2:
        raise ValueError(f"{name} has {len(item)} parts; it must be a text or a pair of texts")
    first, second = (check_text(text, f"a text of {name}") for text in item)
    return first, second


def _no_room(cause: str, limit: int) -> ValueError:
    return ValueError(f"{cause} all {limit} tokens that the model reads, and no text is read")


def _gives_types(settings: Config) -> bool:
    """Whether transformers hands this tokenizer's token types to the model. Its generic class does so only if told."""
    if "model_input_names" in settings:
        return "token_type_ids" in settings.get("model_input_names", list)
    return bool(settings.get("tokenizer_class", str, "") != "TokenizersBackend")


def _characters(text: Text) -> int:
    return len(text) if isinstance(text, str) else sum(map(len, text))
