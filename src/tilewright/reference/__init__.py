"""Every operation on plain NumPy arrays. These define the results, and share no code with the kernels."""

from tilewright.reference.activations import gelu, silu
from tilewright.reference.products import (
    epilogue,
    float_matmul,
    grouped_matmul,
    integer_matmul,
    quantized_matmul,
)
from tilewright.reference.quantization import quantize

__all__ = [
    "epilogue",
    "float_matmul",
    "gelu",
    "grouped_matmul",
    "integer_matmul",
    "quantize",
    "quantized_matmul",
    "silu",
]
