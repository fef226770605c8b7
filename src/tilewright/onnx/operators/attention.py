"""Attention, as the rewrites find it spelled out, and the rotation of its queries and keys."""

from typing import Any

import numpy as np

from tilewright import nn
from tilewright.onnx.operators.elementwise import widened
from tilewright.onnx.operators.table import OPERATORS, Tensor, operator, recorded_like


@operator("tilewright.Attention")
def attention(
    q: Tensor,
    keys: Tensor,
    v: Tensor,
    bias: Tensor,
    *,
    scale: float,
    softmax: dict[str, Any],
    drops_nans: bool,
    inputs: Any = "float",
) -> Tensor:
    """`softmax(q @ keys * scale + bias) @ v`. `softmax` has that step's attributes; `drops_nans` zeroes its NaNs."""
    axis = softmax.get("axis", 1 if softmax["opset"] < 13 else -1)
    if q.ndim in (3, 4) and axis in (-1, q.ndim - 1) and _are_heads(q, keys, v, bias):
        by_token = (x.swapaxes(-3, -2) for x in (q, keys.mT, v))
        return nn.attention(*by_token, scale=scale, bias=bias, inputs=inputs).swapaxes(-3, -2)
    multiply = OPERATORS["MatMul"].function
    scores = multiply(q, keys) * scale
    weights = OPERATORS["Softmax"].function(scores if bias is None else scores + bias, **softmax)
    return multiply(np.where(np.isnan(weights), 0, weights) if drops_nans else weights, v)


def _are_heads(q: Tensor, keys: Tensor, v: Tensor, bias: Tensor) -> bool:
    """Whether nothing broadcasts but the bias."""
    if not (q.ndim == keys.ndim == v.ndim and q.shape[:-2] == keys.shape[:-2] == v.shape[:-2] and q.shape[-1]):
        return False
    if bias is None:
        return True
    pairs = zip(bias.shape[::-1], (*q.shape[:-1], keys.shape[-1])[::-1], strict=False)
    return bias.ndim <= q.ndim and all((have == 1 and type(have) is int) or have in (want, 1) for have, want in pairs)


@operator()
def RotaryEmbedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    """ONNX's own function needs the rank of `x`, which a file need not state."""
    heads = x.swapaxes(1, 2) if x.ndim == 4 else x.reshape(*x.shape[:2], num_heads, x.shape[2] // num_heads)
    if positions is not None:
        cos, sin = (np.take(recorded_like(table, positions), positions, 0) for table in (cos, sin))
    cos, sin = widened(cos)[:, :, None], widened(sin)[:, :, None]
    size = rotary_embedding_dim or heads.shape[3]
    if interleaved:
        first, second = heads[..., 0:size:2], heads[..., 1:size:2]
    else:
        first, second = heads[..., : size // 2], heads[..., size // 2 : size]
    pairs = np.stack([first * cos - second * sin, first * sin + second * cos], -1 if interleaved else -2)
    y = pairs.astype(x.dtype, copy=False).reshape(*heads.shape[:3], size)
    y = np.concatenate([y, heads[..., size:]], -1) if rotary_embedding_dim else y
    return y.swapaxes(1, 2) if x.ndim == 4 else y.reshape(x.shape)
