"""MPNet (Song et al. 2020): RoBERTa with no token types, and a bias on attention by the distance between tokens."""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tilewright.dtypes import Array
from tilewright.models.config import Config
from tilewright.models.encoders.roberta import Roberta
from tilewright.models.weights import Weights

# The least distance in each bucket of one direction: 0 to 7, then 8 * 2**(i/2), rounded up.
_BUCKET_STARTS = np.array([0, 1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 23, 32, 46, 64, 91])


class MPNet(Roberta):
    names = replace(
        Roberta.names,
        body="mpnet",
        query="attention.attn.q",
        key="attention.attn.k",
        value="attention.attn.v",
        mix="attention.attn.o",
        attention_norm="attention.LayerNorm",
        token_types=None,
    )

    def __init__(self, config: Config, weights: Weights) -> None:
        super().__init__(config, weights)
        buckets = config.choice("relative_attention_num_buckets", [32], 32)
        table = weights.within(self.names.body).table(
            "encoder.relative_attention_bias", buckets, self.heads, exact=True
        )
        self.attention_bias = _relative_bias(table, self.longest)

    def read_padding(self, config: Config) -> int:
        return 1  # transformers ignores pad_token_id here


def _relative_bias(table: Array, longest: int) -> Array:
    """The bias, as (heads, queries, keys). It depends only on key - query, so all its rows are views of one."""
    offsets = np.arange(1 - longest, longest)
    buckets = np.searchsorted(_BUCKET_STARTS, abs(offsets), side="right") - 1
    buckets[offsets > 0] += len(_BUCKET_STARTS)
    by_offset = np.ascontiguousarray(table[buckets].T)
    return sliding_window_view(by_offset, longest, axis=1)[:, ::-1]
