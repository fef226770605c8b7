"""`square_abs`."""

from typing import Any

import numpy as np

from tilewright.dtypes import i16, u32
from tilewright.kernels.square_abs import SquareAbs
from tilewright.ops.arrays import as_array, as_output, as_result, batches, element_type, may_overlap, writable_in_place
from tilewright.ops.control import current_isa


def square_abs(x: Any, *, out: Any = None) -> Any:
    """`re**2 + im**2`, exactly: int16 of shape (..., 2), real then imaginary, to uint32 of shape (...)."""
    if _is_plain_chunk(x, out):
        SquareAbs.load(current_isa())(x, out)
        return out
    samples = as_array(x, "x")
    element_type(samples.dtype, "x", (i16,))
    if samples.shape[-1:] != (2,):
        raise ValueError(f"x has shape {samples.shape}; its last axis must hold 2 values, real then imaginary")
    shape, given = samples.shape[:-1], None
    if out is not None:
        given = as_output(out, shape)
        element_type(given.dtype, "out", (u32,))
    result = given if given is not None and writable_in_place(given, samples) else np.empty(shape, np.uint32)

    kernel = SquareAbs.load(current_isa())
    if len(shape) <= 1:
        kernel(samples, result)
    elif result.size:
        # To `batches`, each sample is a matrix: it gives the longest runs of them that the strides allow.
        for target, source in batches(result[..., None, None], samples[..., None, :]):
            kernel(source[:, 0], target[:, 0, 0])

    if given is None:
        return as_result(result, x)
    if result is not given:
        given[...] = result
    return out


def _is_plain_chunk(x: Any, out: Any) -> bool:
    """A stream's usual call. The full checks would take half as long as a chunk that fits in cache."""
    return (
        type(x) is type(out) is np.ndarray
        and x.dtype is i16.numpy
        and out.dtype is u32.numpy
        and out.ndim == 1
        and x.shape == (len(out), 2)
        and out.flags.carray
        and not may_overlap(out, x)
    )
