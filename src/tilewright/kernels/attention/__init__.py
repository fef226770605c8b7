"""Attention: `softmax(scale * q @ k.T + bias) @ v` for each head, with an online softmax.

    for each span of tokens:                        a task: see plain.py, or cached.py for a cache
        for each page of 128 keys that it sees:     driver.py has these loops
            lay the keys and values out             a cache has done so already
            for each block of its queries that sees the page:
                scores  = queries @ keys
                weights = exp(scores - their maximum)
                partial = weights @ values
                merge it with the earlier pages'; after the last, divide it by the sum of the weights

A *method* does those steps in one arithmetic: `floats.py` on the layout of `pages.py`, and `shorts.py` on the 16-bit
codes of `codes.py`. Both take their softmax from `softmax.py`, and their products from `products.py`.
"""
