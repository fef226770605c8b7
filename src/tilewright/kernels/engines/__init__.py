"""Tile engines. Each takes views of two operands and gives a tile of sums.

`vector.py` keeps the sums in vector registers, and `matrix.py` in those of a matrix unit. `twins.py` has the
arithmetic of their instructions in plain code.
"""
