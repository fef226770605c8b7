"""Attention with 16-bit integers in both products, which x86 multiplies at twice the rate of floats.

quantize the queries, and transpose them        codes.py; kernel.py has these loops
for each page of 128 keys:
    quantize the keys and the values            codes.py
    for each band of 48 queries:                band.py
        scores  = keys @ queries                tiles.py
        weights = exp(scores - their maximum), quantized
        partial = weights @ values              tiles.py
        merge it with the earlier pages'; after the last page, divide it by the sum of the weights

Each lane of a vector of scores belongs to one query. So a softmax never folds lanes, which would be most of the work
for a short sequence, and the width of the vectors changes no bit. Each query, key and value has a scale of its own,
so no token's codes depend on another's.
"""

from tilewright.kernels.attention.shorts.kernel import ShortAttention

__all__ = ["ShortAttention"]
