"""Symmetric int8 quantization."""

import numpy as np

from tilewright.dtypes import Array

_AXES = {"row": -1, "column": -2, "tensor": None}


@np.errstate(all="ignore")
def quantize(x: Array, per: str) -> tuple[Array, Array]:
    """int8 codes and float32 scales, with `x` close to `codes * scales`. The scales keep every axis."""
    x = x.astype(np.float32)
    absmax = np.abs(x).max(axis=_AXES[per], keepdims=True, initial=0)
    finite = np.isfinite(absmax)
    usable = finite & (absmax >= 2.0**-120)  # below that, 127 / absmax nears overflow
    scaled = np.where(usable, x * (np.float32(127) / absmax), 0).astype(np.float64)
    codes = np.sign(scaled) * np.floor(np.abs(scaled) + 0.5)
    scales = np.where(usable, absmax / np.float32(127), np.where(finite, 0, np.nan))
    return np.asarray(codes, np.int8), scales.astype(np.float32)
