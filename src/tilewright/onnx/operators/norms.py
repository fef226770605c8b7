"""Norms."""

from math import prod
from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tilewright import nn
from tilewright.onnx.operators.elementwise import widened
from tilewright.onnx.operators.table import Tensor, is_float, operator
from tilewright.programs.lengths import as_numbers


@operator("tilewright.Norm")
def norm(x: Tensor, weight: Tensor = None, bias: Tensor = None, *, axes: Any, epsilon: float, centers: bool) -> Tensor:
    """A layer norm, or with no `centers` an RMS norm. The weight and the bias broadcast."""
    axes = normalize_axis_tuple(axes, x.ndim)
    if axes != (x.ndim - 1,) or not is_float(x) or not epsilon >= 0:
        deviations = widened(x) - np.mean(widened(x), axes, keepdims=True) if centers else widened(x)
        y = deviations * (1 / np.sqrt(np.mean(np.square(deviations), axes, keepdims=True) + epsilon))
    elif all(given is None or given.shape == x.shape[-1:] for given in (weight, bias)) and (centers or bias is None):
        return nn.layer_norm(x, weight, bias, eps=epsilon) if centers else nn.rms_norm(x, weight, eps=epsilon)
    else:
        y = (nn.layer_norm if centers else nn.rms_norm)(x, eps=epsilon)
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


def _axes_from(x: Tensor, axis: int) -> tuple[int, ...]:
    return tuple(range(normalize_axis_index(axis, x.ndim), x.ndim))


@operator(most_outputs=1)
def LayerNormalization(
    x: Tensor, weight: Tensor, bias: Tensor = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    return norm(x, weight, bias, axes=_axes_from(x, axis), epsilon=epsilon, centers=True)


@operator()
def RMSNormalization(
    x: Tensor, weight: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    x = x if x.dtype == weight.dtype else widened(x)  # the result has the weight's type
    return norm(x, weight, axes=_axes_from(x, axis), epsilon=epsilon, centers=False)


def _by_channel(x: Tensor, *parameters: Tensor) -> list[Tensor]:
    return [widened(given)[(slice(None), *[None] * (x.ndim - 2))] for given in parameters]


@operator()
def InstanceNormalization(x: Tensor, weight: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    """In plain steps, since its rows would run across the memory of a channels-last image."""
    axes = _axes_from(x, 2)
    weight, bias = _by_channel(x, weight, bias)
    mean = np.mean(widened(x), axes, keepdims=True)
    variance = np.mean(np.square(x - mean), axes, keepdims=True)
    return (x - mean) * (weight / np.sqrt(variance + epsilon)) + bias


@operator()
def GroupNormalization(
    x: Tensor, weight: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    """Before opset 21, the weight and the bias had one value for each group."""
    batch, channels, *space = x.shape
    groups = x.reshape(batch, num_groups, channels // num_groups, prod(space))
    weight, bias = (given.reshape(num_groups, -1, 1) for given in (weight, bias))
    return norm(groups, weight, bias, axes=(2, 3), epsilon=epsilon, centers=True).reshape(x.shape)


@operator(most_outputs=1)
def BatchNormalization(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: Literal[0] = 0,
    spatial: Literal[1] = 1,
) -> Tensor:
    weight, bias, mean, variance = _by_channel(x, weight, bias, mean, variance)
    return (x - mean) * (weight / np.sqrt(variance + epsilon)) + bias


@operator()
def LpNormalization(x: Tensor, *, axis: int = -1, p: Literal[1, 2] = 2) -> Tensor:
    x = widened(x)
    length = np.sum(abs(x), axis, keepdims=True) if p == 1 else np.sqrt(np.sum(x * x, axis, keepdims=True))
    return np.where(length == 0, 0, x / length)


@operator()
def LRN(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    channels = as_numbers(x.shape[1])
    reach = min((size - 1) // 2, channels), min(size // 2, channels)  # farther off there are only zeros
    squares = np.pad(np.square(widened(x)), [(0, 0), reach, *[(0, 0)] * (x.ndim - 2)])
    sums = sum((squares[:, first : first + channels] for first in range(1, sum(reach) + 1)), squares[:, :channels])
    return x / (bias + alpha / size * sums) ** beta
