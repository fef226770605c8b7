"""Kernels that reduce each line of an array to its sum, to its extremes, or to their places."""

from tilewright.kernels.reductions.argmax import ArgMaxAcross, ArgMaxAlong
from tilewright.kernels.reductions.cumsum import CumSum
from tilewright.kernels.reductions.minmax import MinMaxAcross, MinMaxAlong
from tilewright.kernels.reductions.sums import SumAcross, SumAlong
from tilewright.kernels.reductions.topk import TopK

__all__ = ["ArgMaxAcross", "ArgMaxAlong", "CumSum", "MinMaxAcross", "MinMaxAlong", "SumAcross", "SumAlong", "TopK"]
