"""The public functions: check the arguments once, choose a kernel, call it."""

from tilewright.ops.control import get_num_threads, isas, set_num_threads, use_isa
from tilewright.ops.packed import Packed, pack
from tilewright.ops.power import square_abs
from tilewright.ops.products import gemm, matmul
from tilewright.ops.quantized import Quantized, quantize
from tilewright.ops.reductions import argmax, argmin, max, min, minmax, topk

__all__ = [
    "Packed",
    "Quantized",
    "argmax",
    "argmin",
    "gemm",
    "get_num_threads",
    "isas",
    "matmul",
    "max",
    "min",
    "minmax",
    "pack",
    "quantize",
    "set_num_threads",
    "square_abs",
    "topk",
    "use_isa",
]
