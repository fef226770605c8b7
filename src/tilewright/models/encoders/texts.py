"""From texts and pairs of texts to ids, cut to a model's length as sentence-transformers cuts them."""

from collections.abc import Iterable, Iterator

import numpy as np

from tilewright.models.config import Config
from tilewright.models.encoders.batches import Tokens, grouped
from tilewright.models.tokenizer import Text, Tokenizer

# The tokenizer gets this much at once: enough for its threads, while its records take some tens of megabytes at most.
_CHUNK_CHARACTERS = 2**17
_CHUNK_TEXTS = 2**10


class Cutter:
    """`limit` is sentence-transformers' own, which overrules the one in `tokenizer_settings`."""

    def __init__(self, limit: int | None, tokenizer_settings: Config, longest: int, type_count: int) -> None:
        tokenizer_limit = tokenizer_settings.number("model_max_length", longest)  # 1e30 stands for none
        self.limit = min(longest, limit or int(tokenizer_limit))
        self._keeps_start = tokenizer_settings.choice("truncation_side", ["right", "left"], "right") == "right"
        self._has_types = type_count > 1 and _gives_types(tokenizer_settings)

    def sequences(self, tokenizer: Tokenizer, texts: Iterable[Text]) -> Iterator[Tokens]:
        for chunk in grouped(texts, _characters, _CHUNK_CHARACTERS, _CHUNK_TEXTS):
            for text, (ids, types) in zip(
                chunk, tokenizer.sequences(chunk, self.limit, self._keeps_start), strict=True
            ):
                is_typed = self._has_types and not isinstance(text, str)
                yield Tokens(np.array(ids, np.int32), np.array(types, np.int32) if is_typed else None)


def _gives_types(settings: Config) -> bool:
    """Whether transformers hands this tokenizer's token types to the model. Its generic class does so only if told."""
    if "model_input_names" in settings:
        return "token_type_ids" in settings.get("model_input_names", list)
    return bool(settings.get("tokenizer_class", str, "") != "TokenizersBackend")


def _characters(text: Text) -> int:
    return len(text) if isinstance(text, str) else sum(map(len, text))
