"""RoBERTa (Liu et al. 2019), which XLM-R and CamemBERT are too: BERT, with positions that count from padding's id."""

import numpy as np

from tilewright.dtypes import Array
from tilewright.models.config import Config
from tilewright.models.encoders.bert import Bert, Names
from tilewright.models.weights import Weights


class Roberta(Bert):
    names = Names(body="roberta", summary="classifier.dense", classifier="classifier.out_proj")

    def __init__(self, config: Config, weights: Weights) -> None:
        super().__init__(config, weights)
        self.padding = self.read_padding(config)
        if not 0 <= self.padding < self.longest - 1:
            raise config.error(f"positions start after the padding's id, {self.padding}, and there are {self.longest}")
        self.longest -= self.padding + 1

    def read_padding(self, config: Config) -> int:
        return int(config.get("pad_token_id", int, 1))

    def position_ids(self, ids: Array, lengths: Array) -> Array:
        """A padding token, should a text spell one out, takes its own id as its position, and is not counted."""
        is_word = ids != self.padding
        words_before = np.cumsum(np.append(0, is_word))
        starts = np.cumsum(lengths) - lengths
        counts = words_before[1:] - np.repeat(words_before[starts], lengths)
        return np.where(is_word, self.padding + counts, self.padding)
