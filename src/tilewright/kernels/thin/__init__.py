"""Products that would not repay packing: few columns, few rows, or many tiny matrices. They read both sides in place.

`InOrder` and `Dots` give the sums. Where those are not yet the result, `Finish` scales them and runs the epilogue.
"""

from tilewright.kernels.thin.dots import CHUNK, MOST_COLUMNS, Dots
from tilewright.kernels.thin.finish import Finish
from tilewright.kernels.thin.in_order import InOrder
from tilewright.kernels.thin.multiply_add import WIDTH, sums_type

__all__ = ["CHUNK", "MOST_COLUMNS", "WIDTH", "Dots", "Finish", "InOrder", "sums_type"]
