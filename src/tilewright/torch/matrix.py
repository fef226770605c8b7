"""A layer's weights in packed form, and the ways into and out of that form."""

import secrets
from collections.abc import Mapping
from typing import Any, Literal, TypeAlias
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from tilewright.dtypes import Array
from tilewright.ops import Packed, Quantized, gemm, pack, quantize, tensors
from tilewright.ops.factors import Inputs

Mode: TypeAlias = Inputs | Literal["half"]  # int8 weights with such inputs, or 16-bit floats

_alive: "WeakValueDictionary[int, Matrix]" = WeakValueDictionary()


class Matrix:
    """Holds the `Packed` of one weight, which is (K, N) if `k_first`, as in Conv1D, and else (N, K).

    PyTorch's graphs carry only tensors, so `handle` stands for the matrix there. It is an input of the graph,
    so layers of one shape share compiled code. It is random, so that it finds nothing in another process.
    """

    def __init__(self, mode: Mode, k_first: bool, state: Mapping[str, Tensor] | None = None) -> None:
        self.mode, self.k_first = mode, k_first
        self.packed: Packed
        self._mirrored: tuple[object, Tensor] | None = None
        self._bias: tuple[Tensor | None, int, Array | None] = None, 0, None
        _alive[key := secrets.randbits(63)] = self
        with torch.inference_mode(False):
            self.handle = torch.from_numpy(np.array([key], np.int64))
        if state:
            self.load(state)

    @staticmethod
    def of(handle: Tensor) -> "Matrix":
        if (matrix := _alive.get(int(handle.numpy()[0]))) is None:
            raise RuntimeError(
                "this graph's packed weights are gone: a traced or exported graph runs only in the process "
                "that holds its converted model; save the model itself, or its state_dict"
            )
        return matrix

    @property
    def shape(self) -> tuple[int, int]:
        return self.packed.shape if self.k_first else self.packed.shape[::-1]

    def multiply(self, x: Tensor, bias: Tensor | None) -> Tensor:
        """The result has the type of `x`. Compiled graphs read its memory as such, without looking."""
        if (dtype := x.dtype) is torch.float64:
            return self.multiply(x.float(), bias).double()
        array = None
        if bias is not None:  # its array is kept, since making one is a fifth of a small call
            known, address, array = self._bias
            if bias is not known or bias.data_ptr() != address:
                self._bias = bias, bias.data_ptr(), (array := tensors.to_array(bias, "bias"))
        y: Tensor = gemm(x, self.packed, array)
        return y if y.dtype is dtype else y.to(dtype)  # float16 and bfloat16 meet in float32

    def fill(self, weight: Tensor) -> None:
        weight = weight.detach() if self.k_first else weight.detach().T
        if self.mode == "half":
            self.packed = pack(_sixteen_bits(weight))
        else:
            self.packed = pack(quantize(weight, "column"), inputs=self.mode)

    def mirror(self, weight: Tensor) -> "Matrix":
        """Hold a copy of a float weight that lives on. It is packed again if PyTorch knows of a change."""
        version = None if weight.is_inference() else weight._version
        stamp = (weight.data_ptr(), version, weight.dtype, weight.shape, weight.stride())
        if self._mirrored is None or self._mirrored[0] != stamp:
            self.fill(weight)
            self._mirrored = stamp, weight.detach()  # held, so that no other weight can take its address
        return self

    def forget(self) -> None:
        """Drop what `mirror` made."""
        self._mirrored = None
        vars(self).pop("packed", None)

    def state(self) -> dict[str, Tensor]:
        """What was packed, exactly, in the weight's own orientation and under the names of a `state_dict`."""
        b = self.packed.unpack()
        arrays = {"weight": b} if self.mode == "half" else {"weight_codes": b.codes, "weight_scales": b.scales}
        state = {name: tensors.from_array(array) for name, array in arrays.items()}
        return {name: (part if self.k_first else part.T).contiguous() for name, part in state.items()}

    def load(self, state: Mapping[str, Tensor]) -> None:
        """The inverse of `state`, which may have come from a matrix of another mode."""
        if "weight" in state:
            self.fill(state["weight"])
            return
        b = Quantized(state["weight_codes"], state["weight_scales"])
        if self.mode == "half":
            self.fill(torch.from_numpy(b.dequantize()))
        else:
            self.packed = pack(b if self.k_first else b.T, inputs=self.mode)

    def values(self, dtype: torch.dtype) -> Tensor:
        """The floats that the packed weight stands for."""
        state = self.state()
        return (state["weight"] if "weight" in state else state["weight_codes"] * state["weight_scales"]).to(dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        owns_values = hasattr(self, "packed") and self._mirrored is None
        return Matrix, (self.mode, self.k_first, self.state() if owns_values else None)


def _sixteen_bits(weight: Tensor) -> Tensor:
    """float16 has three more bits, so bfloat16 is for values that it holds exactly or that need its range."""
    if weight.dtype in (torch.float16, torch.bfloat16):
        return weight
    if torch.equal(bfloats := weight.bfloat16(), weight):
        return bfloats
    halves = weight.half()
    return halves if halves.isfinite().all() else bfloats
