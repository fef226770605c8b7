"""The extreme values of an array and their places. `axes.py` has these and the sums for programs."""

from tilewright.ops.reductions.argmax import argmax, argmin
from tilewright.ops.reductions.minmax import max, min, minmax
from tilewright.ops.reductions.topk import topk

__all__ = ["argmax", "argmin", "max", "min", "minmax", "topk"]
