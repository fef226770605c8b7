"""From texts and pairs of texts to ids, cut to a model's length as sentence-transformers cuts them."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

import tilewright as tw
from tilewright.dtypes import Array
from tilewright.models.config import Config
from tilewright.models.encoders.batches import Tokens, grouped
from tilewright.models.extra import needed
from tilewright.models.tokenizer import tokenizing

Text: TypeAlias = str | tuple[str, str]

# The tokenizer gets this much at once: enough for its threads, while its records take some tens of megabytes at most.
_CHUNK_CHARACTERS = 2**17
_CHUNK_TEXTS = 2**10

_CHARACTERS_TRIED = 16  # for each token; English has 4 or 5
_LONGEST_WORD = 100  # in tokens; WordPiece makes a longer one a single unknown token

_UNSUPPORTED = ("config_args", "config_kwargs", "tokenizer_args", "processor_kwargs", "processing_kwargs")


class Cutter:
    """`settings` is sentence-transformers' config of the transformer, and `tokenizer_settings` the tokenizer's own."""

    def __init__(self, settings: Config, tokenizer_settings: Config, longest: int, type_count: int) -> None:
        for key in _UNSUPPORTED:
            if settings.get(key, dict, {}):
                raise settings.error(f"{key} is not supported")
        tokenizer_limit = tokenizer_settings.number("model_max_length", longest)  # 1e30 stands for none
        self.limit = min(longest, settings.size("max_seq_length", int(tokenizer_limit)))
        self._keeps_start = tokenizer_settings.choice("truncation_side", ["right", "left"], "right") == "right"
        self._has_types = type_count > 1 and _gives_types(tokenizer_settings)

    def sequences(self, tokenizer: Any, texts: Iterable[Text]) -> Iterator[Tokens]:
        shortened = (self._shortened(tokenizer, text) for text in texts)
        for chunk in grouped(shortened, _characters, _CHUNK_CHARACTERS, _CHUNK_TEXTS):
            for text, encoding in zip(chunk, _encode(tokenizer, chunk), strict=True):
                kept = self._kept(encoding) if len(encoding) > self.limit else slice(None)
                ids = np.array(encoding.ids, np.int32)[kept]
                is_typed = self._has_types and not isinstance(text, str)
                yield Tokens(ids, np.array(encoding.type_ids, np.int32)[kept] if is_typed else None)

    def _shortened(self, tokenizer: Any, text: Text) -> Text:
        """Of a very long text, only a start that has the same first tokens, since all the others will be cut.

        A cut changes the tokens of the word that it splits, so it is made at least a whole limit beyond those kept.
        """
        if not (isinstance(text, str) and self._keeps_start):
            return text
        size = _CHARACTERS_TRIED * self.limit
        while len(text) > 2 * size:
            if len(_encode(tokenizer, [text[:size]])[0]) > 2 * self.limit + _LONGEST_WORD:
                return text[:size]
            size *= 4
        return text

    def _kept(self, encoding: Any) -> Array:
        """The indices of the tokens that stay. Special tokens all do, and of a pair the longer text is cut first."""
        owners = np.array(encoding.sequence_ids)
        special, first, second = (np.flatnonzero(owners == owner) for owner in (None, 0, 1))
        room = self.limit - len(special)
        if room < 0:
            raise ValueError(f"the model takes {self.limit} tokens, and its tokenizer adds {len(special)} of its own")
        shorter, longer = sorted([first, second], key=len)
        shorter = self._cut(shorter, room // 2)
        longer = self._cut(longer, room - len(shorter))
        return np.sort(np.concatenate([special, shorter, longer]))

    def _cut(self, indices: Array, count: int) -> Array:
        return indices[:count] if self._keeps_start else indices[::-1][:count]


def fold_case(tokenizer: Any) -> None:
    """Makes a tokenizer read every text in lower case."""
    normalizers = needed("tokenizers").normalizers
    steps = [] if tokenizer.normalizer is None else [tokenizer.normalizer]
    tokenizer.normalizer = normalizers.Sequence([normalizers.Lowercase(), *steps])


def _encode(tokenizer: Any, texts: list[Text]) -> list[Any]:
    """The tokenizer's batches start threads of its own, so one thread does without them."""
    with tokenizing():
        if len(texts) > 1 and tw.get_num_threads() > 1:
            return list(tokenizer.encode_batch_fast(texts))
        return [tokenizer.encode(text) if isinstance(text, str) else tokenizer.encode(*text) for text in texts]


def _gives_types(settings: Config) -> bool:
    """Whether transformers hands this tokenizer's token types to the model. Its generic class does so only if told."""
    if "model_input_names" in settings:
        return "token_type_ids" in settings.get("model_input_names", list)
    return bool(settings.get("tokenizer_class", str, "") != "TokenizersBackend")


def _characters(text: Text) -> int:
    return len(text) if isinstance(text, str) else sum(map(len, text))
