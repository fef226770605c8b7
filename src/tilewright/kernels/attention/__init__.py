"""Attention: `softmax(scale * q @ k.T + bias) @ v` for each head, a page of keys at a time.

for each page of 128 keys:                      plain.py and cached.py cut the work into tasks
    lay the keys and values out                 pages.py; a cache has done so already
    for each band of about 24 queries:          attend.py, with its steps in bands.py
        scores  = queries @ keys                multiply.py
        weights = exp(scores - their maximum)
        partial = weights @ values              multiply.py
        merge it with the earlier pages'        partials.py
divide by the sum of the weights                partials.py

That is in floats. `shorts/` does the same in 16-bit integers.
"""
