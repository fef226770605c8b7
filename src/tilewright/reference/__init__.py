"""Every operation on plain NumPy arrays. These define the results, and share no code with the kernels."""

from tilewright.reference.activations import gelu, silu
from tilewright.reference.layouts import interleave4x4, interleave_blocked, reshape_lhs, reshape_rhs
from tilewright.reference.products import (
    epilogue,
    float_matmul,
    grouped_matmul,
    integer_matmul,
    quantized_matmul,
)
from tilewright.reference.quantization import quantize
from tilewright.reference.reductions import minmax, square_abs

__all__ = [
    "epilogue",
    "float_matmul",
    "gelu",
    "grouped_matmul",
    "integer_matmul",
    "interleave4x4",
    "interleave_blocked",
    "minmax",
    "quantize",
    "quantized_matmul",
    "reshape_lhs",
    "reshape_rhs",
    "silu",
    "square_abs",
]
