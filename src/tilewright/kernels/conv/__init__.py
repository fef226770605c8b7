"""Windows on channels-last images.

`rows.py` makes a convolution a product, and `images.py` quantizes its input. All else is a walk (`walk.py`).
"""
