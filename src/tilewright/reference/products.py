"""Matrix products, and the float steps that follow them. All take `np.matmul`'s batches of matrices."""

import numpy as np
from numpy.typing import DTypeLike

from tilewright.dtypes import Array
from tilewright.reference.activations import activate
from tilewright.reference.blocks import quantize_blocks
from tilewright.reference.floats import fma
from tilewright.reference.quantization import quantize
from tilewright.reference.rotation import rotate

_GROUP = 128


def integer_matmul(a: Array, b: Array) -> Array:
    """The exact product of 8-bit integers, as int64."""
    # float64 holds every partial sum exactly up to K = 2**37, and NumPy multiplies it far faster.
    return np.asarray(a.astype(np.float64) @ b.astype(np.float64), np.int64)


@np.errstate(all="ignore")
def float_matmul(a: Array, b: Array) -> Array:
    """The product in float64. Kernels sum in float32, in an order of their own, so they only come near it."""
    return np.asarray(a.astype(np.float64) @ b.astype(np.float64))


@np.errstate(all="ignore")
def quantized_matmul(
    a_codes: Array, a_scales: Array, b_codes: Array, b_scales: Array, b_offsets: Array | None = None
) -> Array:
    """The float32 product of quantized matrices whose scales do not vary along K."""
    product = (integer_matmul(a_codes, b_codes).astype(np.float32) * a_scales) * b_scales
    if b_offsets is not None:
        row_sums = a_codes.sum(-1, np.int64, keepdims=True).astype(np.float32) * a_scales
        product = product + row_sums * b_offsets
    return np.asarray(product)


@np.errstate(all="ignore")
def grouped_matmul(x: Array, b_codes: Array, b_scales: Array) -> Array:
    """The float32 product of floats, quantized in groups of 128 along K, with a quantized matrix."""
    terms = []
    for k in range(0, max(x.shape[-1], 1), _GROUP):
        codes, scales = quantize(x[..., k : k + _GROUP], "row")
        terms.append(integer_matmul(codes, b_codes[..., k : k + _GROUP, :]).astype(np.float32) * scales)
    return np.asarray(sum(terms[1:], terms[0]) * b_scales)


@np.errstate(all="ignore")
def block_matmul(
    a_codes: Array, a_scales: Array, b_codes: Array, b_scales: Array, b_offsets: Array | None, block: int
) -> Array:
    """The float32 product of matrices that are quantized in the same blocks along K. The blocks are added in order."""
    total = integer_matmul(a_codes[..., :0], b_codes[..., :0, :]).astype(np.float32)
    for index, k in enumerate(range(0, a_codes.shape[-1], block)):
        a, a_scale = a_codes[..., k : k + block], a_scales[..., index, None]
        sums = integer_matmul(a, b_codes[..., k : k + block, :]).astype(np.float32)
        total = fma(sums * a_scale, b_scales[..., index, None, :], total)
        if b_offsets is not None:
            row_sums = a.sum(-1, np.int64, keepdims=True).astype(np.float32)
            total = fma(row_sums * a_scale, b_offsets[..., index, None, :], total)
    return total


@np.errstate(all="ignore")
def weights_matmul(
    x: Array,
    codes: Array,
    scales: Array,
    offsets: Array | None = None,
    *,
    block: int | None = None,
    rotated: bool = False,
    input_scales: Array | None = None,
) -> Array:
    """Floats times quantized weights in any format: scale the channels, rotate, quantize, and multiply."""
    x = x.astype(np.float32)
    if input_scales is not None:
        x = x * input_scales
    if rotated:
        x = rotate(x)
    if block is None:
        return quantized_matmul(*quantize(x, "row"), codes, scales, offsets)
    x_codes, x_scales, _ = quantize_blocks(x, block)
    return block_matmul(x_codes, x_scales, codes, scales, offsets, block)


@np.errstate(all="ignore")
def epilogue(
    product: Array,
    c: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    activation: str | tuple[float, float] | None = None,
    residual: Array | None = None,
    out_dtype: DTypeLike = np.float32,
) -> Array:
    """`activation(product * alpha + beta * c) + residual`: each step rounds once in float32, then it narrows."""
    y = product.astype(np.float32) * np.float32(alpha)
    if c is not None and np.float32(beta) != 0:
        y = y + np.float32(beta) * np.asarray(c, np.float32)
    y = activate(y, activation)
    if residual is not None:
        y = y + np.asarray(residual, np.float32)
    return y.astype(out_dtype)
