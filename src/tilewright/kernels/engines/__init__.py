"""Tile engines. Each takes views of two operands and gives a tile of sums. No other code multiplies matrices.

`vector.py` keeps the sums in vector registers, and `matrix.py` in those of a matrix unit.
"""
