"""`Penalties`: what is done to the logits before a token is chosen. Each step rounds alike on every CPU."""

import numpy as np

from tilewright.dtypes import Array
from tilewright.models.defaults import Defaults
from tilewright.models.options import Options


class Penalties:
    """In transformers' order: the biases, then the penalties, and last the tokens that the model suppresses."""

    def __init__(self, options: Options, defaults: Defaults, prompt: list[int], vocabulary: int) -> None:
        if (largest := max(options.logit_bias, default=0)) >= vocabulary:
            raise ValueError(f"logit_bias holds the id {largest}, and the model's ids are 0 to {vocabulary - 1}")
        self._options = options
        self._window = defaults.penalty_window
        self._biased = np.array(list(options.logit_bias), np.intp)
        self._biases = np.array(list(options.logit_bias.values()), np.float32)
        self._suppressed = [token for token in defaults.suppressed if 0 <= token < vocabulary]
        self._suppressed_first = [token for token in defaults.suppressed_first if 0 <= token < vocabulary]
        self._counts_answer = bool(options.presence_penalty or options.frequency_penalty)
        is_penalized = self._counts_answer or options.repetition_penalty != 1
        self._is_idle = not (is_penalized or options.logit_bias or self._suppressed or self._suppressed_first)
        self._ids = np.array(() if self._is_idle else prompt, np.intp)
        self._prompt_length = len(self._ids)

    def note(self, token: int) -> None:
        if not self._is_idle:
            self._ids = np.append(self._ids, token)

    def applied(self, logits: Array) -> Array:
        if self._is_idle:
            return logits
        options = self._options
        logits = logits.copy()
        logits[self._biased] += self._biases
        if options.repetition_penalty != 1:
            seen = self._ids[-self._window :]
            old, penalty = logits[seen], np.float32(options.repetition_penalty)
            logits[seen] = np.where(old < 0, old * penalty, old / penalty)
        if self._counts_answer:
            tokens, counts = np.unique(self._ids[self._prompt_length :], return_counts=True)
            logits[tokens] -= (counts * options.frequency_penalty + options.presence_penalty).astype(np.float32)
        logits[self._suppressed] = -np.inf
        if len(self._ids) == self._prompt_length:
            logits[self._suppressed_first] = -np.inf
        return logits
