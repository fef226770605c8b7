"""Every operation on plain NumPy arrays. These define the results, and share no code with the kernels."""

from tilewright.reference.activations import activate, gated, gelu, gelu_rough, gelu_tanh, sigmoid, silu, tanh
from tilewright.reference.attention import as_cached, attention
from tilewright.reference.blocks import dequantize_blocks, look_up, quantize_blocks
from tilewright.reference.conv import conv_transpose, float_conv, integer_conv, quantized_conv, requantize
from tilewright.reference.elementwise import apply, astype
from tilewright.reference.indexing import scatter
from tilewright.reference.layouts import interleave4x4, interleave_blocked, reshape_lhs, reshape_rhs
from tilewright.reference.products import (
    block_matmul,
    epilogue,
    float_matmul,
    grouped_matmul,
    integer_matmul,
    quantized_matmul,
    weights_matmul,
)
from tilewright.reference.quantization import quantize
from tilewright.reference.reductions import argmax, argmin, minmax, square_abs, topk
from tilewright.reference.rotary import rotary, rotary_angles
from tilewright.reference.rotation import rotate, unrotate
from tilewright.reference.rows import layer_norm, normalize, pool, rms_norm, softmax
from tilewright.reference.stepped import quantize_stepped
from tilewright.reference.sums import cumsum, reduce
from tilewright.reference.walks import avg_pool, depthwise_conv, max_pool, resize, windows

__all__ = [
    "activate",
    "apply",
    "argmax",
    "argmin",
    "as_cached",
    "astype",
    "attention",
    "avg_pool",
    "block_matmul",
    "conv_transpose",
    "cumsum",
    "depthwise_conv",
    "dequantize_blocks",
    "epilogue",
    "float_conv",
    "float_matmul",
    "gated",
    "gelu",
    "gelu_rough",
    "gelu_tanh",
    "grouped_matmul",
    "integer_conv",
    "integer_matmul",
    "interleave4x4",
    "interleave_blocked",
    "layer_norm",
    "look_up",
    "max_pool",
    "minmax",
    "normalize",
    "pool",
    "quantize",
    "quantize_blocks",
    "quantize_stepped",
    "quantized_conv",
    "quantized_matmul",
    "reduce",
    "requantize",
    "reshape_lhs",
    "reshape_rhs",
    "resize",
    "rms_norm",
    "rotary",
    "rotary_angles",
    "rotate",
    "scatter",
    "sigmoid",
    "silu",
    "softmax",
    "square_abs",
    "tanh",
    "topk",
    "unrotate",
    "weights_matmul",
    "windows",
]
