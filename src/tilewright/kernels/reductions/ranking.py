"""Every element type in one order. A value's *rank* is a signed integer of its width, and the higher rank wins.

    signed integers     the value itself
    unsigned integers   the value with its top bit flipped
    floats              the bits of the magnitude, negated if the value is negative; so the two zeros are equal

NaN, of either sign and with any payload, has the highest rank of all, also where the order is turned round.

Ranking a float takes several instructions. So inner loops compare *keys*, and rank only the winner. A key is the
value itself, except for the 16-bit floats, which CPUs cannot compare: their key is their rank.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from math import nan
from operator import or_

from tilewright.dtypes import SIGNED, DType, bf16, f16, f32, f64
from tilewright.ir import Value, maximum, minimum, select
from tilewright.kernels.partials import fold_to

INFINITY_BITS = {f64: 0x7FF << 52, f32: 0xFF << 23, bf16: 0xFF << 7, f16: 0x1F << 10}


@dataclass(frozen=True)
class Ranking:
    dtype: DType
    largest_wins: bool = True

    @property
    def rank_type(self) -> DType:
        return SIGNED[self.dtype.bits]

    @property
    def highest(self) -> int:
        return (1 << self.dtype.bits - 1) - 1

    @property
    def lowest(self) -> int:
        return ~self.highest

    def of(self, values: Value) -> Value:
        bits = values.view(self.rank_type)
        if self.dtype.is_float:
            magnitude = bits & self.highest
            is_behind_zero = bits < 0 if self.largest_wins else bits >= 0
            rank = select(is_behind_zero, -magnitude, magnitude)
            return select(magnitude > INFINITY_BITS[self.dtype], self.highest, rank)
        rank = bits ^ self.lowest if self.dtype.kind == "uint" else bits
        return rank if self.largest_wins else ~rank

    def best_of(self, vectors: Sequence[Value]) -> Value:
        """The highest rank in each lane."""
        return self.of_key(self.winner([self.key(vector) for vector in vectors]))

    def key(self, values: Value) -> Value:
        return self.of(values) if self._keys_are_ranks else values

    def of_key(self, keys: Value) -> Value:
        return keys if self._keys_are_ranks else self.of(keys)

    def winner(self, keys: Sequence[Value], before: Value | None = None) -> Value:
        """In each lane, a key with the highest rank among `keys` and the winner `before`.

        `before` keeps its very bits unless it is outranked, since every NaN that wins is made the same one.
        """
        best = reduce(self._better, keys)
        if before is not None:
            best = self._better(best, before)  # which keeps a NaN in its second operand
        if not best.dtype.is_float:
            return best
        has_nan = reduce(or_, (key != key for key in keys))
        return select(has_nan, nan, best)

    def winner_of_lanes(self, keys: Value) -> Value:
        best = fold_to(1, keys, self._better)
        return select((keys != keys).bitmask() != 0, nan, best) if best.dtype.is_float else best

    def _better(self, x: Value, y: Value) -> Value:
        return maximum(x, y) if self.largest_wins or self._keys_are_ranks else minimum(x, y)

    @property
    def _keys_are_ranks(self) -> bool:
        return self.dtype in (f16, bf16)
