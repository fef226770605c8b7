"""Kernels that reduce each line of an array to its extremes, or to their places."""

from tilewright.kernels.reductions.argmax import ArgMaxAcross, ArgMaxAlong
from tilewright.kernels.reductions.gather import Gather
from tilewright.kernels.reductions.minmax import MinMaxAcross, MinMaxAlong
from tilewright.kernels.reductions.topk import TopK

__all__ = ["ArgMaxAcross", "ArgMaxAlong", "Gather", "MinMaxAcross", "MinMaxAlong", "TopK"]
