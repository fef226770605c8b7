"""PyTorch's CPU tensors as NumPy arrays and back, without a copy, and without importing PyTorch first."""

import ctypes
import sys
from functools import cache
from typing import Any

import numpy as np

from tilewright.dtypes import Array, bf16
from tilewright.runtime import pool


def tensor_type() -> Any:
    """What `isinstance` takes to tell a tensor. Until PyTorch is imported, nothing is one."""
    return getattr(sys.modules.get("torch"), "Tensor", ())


def is_tensor(x: object) -> bool:
    return isinstance(x, tensor_type())


def to_array(tensor: Any, name: str) -> Array:
    torch = sys.modules["torch"]
    try:
        if not tensor.is_cpu:
            raise TypeError
        if tensor.dtype is torch.bfloat16:
            array = tensor.detach().resolve_neg().view(torch.int16).numpy().view(bf16.numpy)
        else:
            array = tensor.numpy(force=True)  # on the CPU, that copies only a negated view
    except (TypeError, RuntimeError) as error:
        raise _why_not_an_array(tensor, name, error) from None
    return array  # type: ignore[no-any-return]


def _why_not_an_array(tensor: Any, name: str, error: Exception) -> Exception:
    if not tensor.is_cpu or tensor.layout is not sys.modules["torch"].strided or tensor.is_nested:
        kind = "nested" if tensor.is_nested else str(tensor.layout).removeprefix("torch.")
        return TypeError(f"{name} is a {kind} tensor on {tensor.device}; it must be a dense tensor on the CPU")
    if isinstance(error, TypeError):
        return TypeError(f"{name} is {str(tensor.dtype).removeprefix('torch.')}, which NumPy cannot hold")
    return error


def to_output(tensor: Any, name: str) -> Array:
    array = to_array(tensor, name)
    if tensor.is_neg():
        raise ValueError(f"{name} is a negated view, such as a conjugate's imaginary part; it must hold its values")
    note_write(tensor)
    return array


def note_write(tensor: Any) -> None:
    """So that autograd knows that a value which it saved has changed."""
    sys.modules["torch"].autograd.graph.increment_version(tensor)


def from_array(array: Array) -> Any:
    torch = sys.modules["torch"]
    if array.itemsize == 2 and array.dtype.type.__name__ == "bfloat16":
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
