"""The public functions: check the arguments once, choose a kernel, call it."""

from tilewright.ops.control import get_num_threads, isas, set_num_threads, use_isa
from tilewright.ops.packed import Packed, pack
from tilewright.ops.products import gemm, matmul
from tilewright.ops.quantized import Quantized, quantize

__all__ = [
    "Packed",
    "Quantized",
    "gemm",
    "get_num_threads",
    "isas",
    "matmul",
    "pack",
    "quantize",
    "set_num_threads",
    "use_isa",
]
