"""Convolution over channels-last images. `rows.py` makes it a product, and `images.py` quantizes its input."""
