"""PyTorch's CPU tensors as NumPy arrays and back, without a copy, and without importing PyTorch first."""

import ctypes
import sys
from functools import cache
from typing import Any

import numpy as np

from tilewright.dtypes import Array, bf16
from tilewright.runtime import pool


def is_tensor(x: object) -> bool:
    return isinstance(x, getattr(sys.modules.get("torch"), "Tensor", ()))


def to_array(tensor: Any, name: str) -> Array:
    torch = sys.modules["torch"]
    if not tensor.is_cpu or tensor.layout is not torch.strided or tensor.is_nested:
        kind = "nested" if tensor.is_nested else str(tensor.layout).removeprefix("torch.")
        raise TypeError(f"{name} is a {kind} tensor on {tensor.device}; it must be a dense tensor on the CPU")
    is_bfloat16 = tensor.dtype is torch.bfloat16
    bits = tensor.detach().resolve_neg().view(torch.int16) if is_bfloat16 else tensor
    try:
        array: Array = bits.numpy(force=True)  # on the CPU, that copies only a negated view
    except TypeError:
        raise TypeError(f"{name} is {str(tensor.dtype).removeprefix('torch.')}, which NumPy cannot hold") from None
    return array.view(bf16.numpy) if is_bfloat16 else array


def to_output(tensor: Any) -> Array:
    array = to_array(tensor, "out")
    if tensor.is_neg():
        raise ValueError("out is a negated view, such as the imaginary part of a conjugate; it must hold its values")
    note_write(tensor)
    return array


def note_write(tensor: Any) -> None:
    """So that autograd knows that a value which it saved has changed."""
    sys.modules["torch"].autograd.graph.increment_version(tensor)


def from_array(array: Array) -> Any:
    torch = sys.modules["torch"]
    if array.dtype.type.__name__ == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def openmp_team() -> int:
    """The size of PyTorch's team. Its threads spin between operations, so ours would only fight them."""
    _lend_openmp()
    return int(sys.modules["torch"].get_num_threads())


@cache
def _lend_openmp() -> None:
    torch = sys.modules["torch"]
    if gomp_parallel := getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None):
        pool.borrow_openmp(ctypes.cast(gomp_parallel, ctypes.c_void_p).value or 0)
