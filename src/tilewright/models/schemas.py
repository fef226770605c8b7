"""Holding an answer to a JSON schema. `llguidance` says which tokens may come next."""

import json
from collections.abc import Collection

import llguidance
import numpy as np

from tilewright.dtypes import Array
from tilewright.models.tokenizer import Tokenizer

_NEVER = b"\xff"  # llguidance's sign for a token that is no text
# With free whitespace, a model may write nothing else.
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class _Tokens:
    """The form in which llguidance takes a vocabulary."""

    bos_token_id = None

    def __init__(self, tokens: list[bytes]) -> None:
        self.tokens = tokens
        self.eos_token_id = len(tokens) - 1

    def __call__(self, text: bytes) -> list[int]:
        """llguidance would tokenize text that the schema forces. The model chooses those tokens too, so it does not."""
        return []


def indexed_vocabulary(tokenizer: Tokenizer, size: int) -> llguidance.LLTokenizer:
    """It has one more token than the model, which stands for all that end an answer."""
    tokens = [tokenizer.bytes_of(index) or _NEVER + b"<%d>" % index for index in range(size)]
    return llguidance.LLTokenizer(llguidance.TokenizerWrapper(_Tokens([*tokens, _NEVER + b"<end>"])))


class Constraint:
    def __init__(self, vocabulary: llguidance.LLTokenizer, schema: str, end_ids: Collection[int]) -> None:
        laid_out = json.dumps(json.loads(schema) | {"x-guidance": _LAYOUT})
        grammar = f'%llguidance {{"no_forcing": true}}\nstart: %json {laid_out}'
        self._matcher = llguidance.LLMatcher(vocabulary, grammar, log_level=0)
        self._check("the schema is not supported")
        self._end_ids = [token for token in end_ids if 0 <= token < vocabulary.eos_token]

    @property
    def is_complete(self) -> bool:
        """Whether nothing more may follow."""
        return self._matcher.is_stopped()

    def applied(self, logits: Array) -> Array:
        is_allowed = np.frombuffer(self._matcher.compute_logit_bias(), np.uint8) != 0
        self._check("the answer cannot be held to the schema")
        is_allowed[self._end_ids] = is_allowed[len(logits)]
        return np.where(is_allowed[: len(logits)], logits, np.float32(-np.inf))

    def note(self, token: int) -> None:
        self._matcher.consume_token(token)
        self._check("the answer cannot be held to the schema")

    def _check(self, failure: str) -> None:
        if self._matcher.is_error():
            raise ValueError(f"{failure}: {self._matcher.get_error().splitlines()[0][:300]}")
