"""A layer's weights in packed form, and the ways into and out of that form."""

import secrets
from collections.abc import Mapping
from multiprocessing.reduction import ForkingPickler
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from tilewright.calls import tensors
from tilewright.conversion import Mode, format_for, pack_as, quantize_as
from tilewright.dtypes import Array
from tilewright.formats import Format
from tilewright.nn import embedding
from tilewright.ops import Packed, gemm, matmul, pack
from tilewright.torch import parts

_alive: "WeakValueDictionary[int, Matrix]" = WeakValueDictionary()


class Matrix:
    """Holds the `Packed` of one weight, which is (K, N) if `k_first`, as in Conv1D, and else (N, K).

    PyTorch's graphs carry only tensors, so `handle` stands for the matrix there. It is an input of the graph,
    so layers of one shape share compiled code. It is random, so that it finds nothing in another process.
    Pickles hold the name of this class and its first three arguments.
    """

    def __init__(self, mode: Mode, k_first: bool, state: Mapping[str, Tensor] | None = None, *, bits: int = 8) -> None:
        self.mode, self.bits, self.k_first = mode, bits, k_first
        self.packed: Packed
        self.is_table = False  # whether an embedding holds it
        self.floats: Tensor | None = None  # see `keep`
        self.parameters: WeakValueDictionary[torch.dtype, Tensor] = WeakValueDictionary()
        self.last_state: WeakValueDictionary[str, Tensor] = WeakValueDictionary()
        self._checksum: object = None  # of the floats that it mirrors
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
    def format(self) -> Format:
        return format_for(self.bits, self.mode)

    @property
    def shape(self) -> tuple[int, int]:
        return self.packed.shape if self.k_first else self.packed.shape[::-1]

    def empty_like(self) -> "Matrix":
        matrix = Matrix(self.mode, self.k_first, bits=self.bits)
        matrix.is_table = self.is_table
        return matrix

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

    def look_up(self, ids: Tensor, dtype: torch.dtype) -> Tensor:
        """The rows of an (N, K) weight, which are the columns of its `Packed`."""
        table = self.packed if self.floats is None else self.floats
        try:
            rows: Tensor = embedding(ids.reshape(-1), table)
        except ValueError as error:
            raise IndexError(*error.args) from None  # as nn.Embedding does
        return rows.reshape(*ids.shape, self.shape[1]).to(dtype)

    def fill(self, weight: Tensor) -> None:
        rows = weight.detach().T if self.k_first else weight.detach()
        if self.mode == "half":
            self.packed = pack(_sixteen_bits(rows).T)
        else:
            self.packed = pack_as(self.format, quantize_as(self.format, rows))
        if self.floats is not None:
            self.keep(weight)

    def keep(self, floats: Tensor) -> None:
        """Keep the floats that it was filled with too, unless it holds them exactly. Only products are then packed."""
        self.floats = None
        if not torch.equal(self.values(floats.dtype), floats):
            self.floats = floats.detach().clone(memory_format=torch.contiguous_format)

    def mirror(self, weight: Tensor) -> "Matrix":
        """Hold a copy of a float weight that lives on. Nothing tells of every write to it, so all of it is read."""
        floats = weight.detach().float() if weight.dtype is torch.float64 else weight.detach()
        factors = np.sqrt(np.arange(1, weight.shape[1] + 1, dtype=np.float32))
        checksum = weight.shape, weight.dtype, matmul(floats, factors).numpy().tobytes()
        if checksum != self._checksum:
            self.fill(weight)
            self._checksum = checksum
        return self

    def state(self) -> dict[str, Tensor]:
        """What it holds, exactly, under the names of a `state_dict`."""
        if self.floats is not None:
            return {parts.FLOATS: self.floats.clone()}
        weight = self._unpacked()
        if self.mode == "half":
            return {parts.FLOATS: tensors.from_array(weight).contiguous()}
        return parts.to_parts(weight)

    def load(self, state: Mapping[str, Tensor], shape: tuple[int, ...] = ()) -> None:
        """The inverse of `state`. Codes of another format are quantized again, but for those of the two defaults."""
        self.floats = None
        if parts.FLOATS in state:
            self.fill(parts.checked(state, parts.FLOATS, axes=2))
            return
        weight = parts.from_parts(state, self.k_first, shape)
        if weight.bits == self.bits == 8 and self.mode in ("rotated", "group"):
            self.mode = "rotated" if weight.rotated else "group"
        if self.mode != "half" and weight.bits == self.bits and bool(weight.rotated) == (self.mode == "rotated"):
            self.packed = pack_as(self.format, weight.T if self.k_first else weight)
        else:
            self.fill(torch.from_numpy(weight.dequantize()))

    def values(self, dtype: torch.dtype) -> Tensor:
        """The floats that the weight stands for."""
        if self.floats is not None:
            return self.floats.to(dtype, copy=True)
        weight = self._unpacked()
        values: Tensor = tensors.from_array(weight if self.mode == "half" else weight.dequantize())
        return values.contiguous().to(dtype)

    def _unpacked(self) -> Any:
        return self.packed.unpack() if self.k_first else self.packed.unpack().T

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduce(as_tensors=True)

    def _reduce(self, as_tensors: bool = False) -> tuple[Any, ...]:
        fields: dict[str, Any] = {"bits": self.bits, "is_table": self.is_table, "floats": self.floats}
        if hasattr(self, "packed") and self._checksum is None:
            is_in_tensors = as_tensors and self.floats is None
            fields |= {"state": (self.state(), self.shape)} if is_in_tensors else {"packed": self.packed}
        return Matrix, (self.mode, self.k_first), fields

    def __setstate__(self, fields: dict[str, Any]) -> None:
        state = fields.pop("state", None)
        vars(self).update(fields)
        if state:
            self.load(*state)


# torch.save stores tensors best. But multiprocessing sends a tensor as a descriptor of its memory, which is closed
# before the child has started if the tensor was made only to be sent.
ForkingPickler.register(Matrix, Matrix._reduce)


def _sixteen_bits(weight: Tensor) -> Tensor:
    """float16 has three more bits, so bfloat16 is for values that it holds exactly or that need its range."""
    if weight.dtype in (torch.float16, torch.bfloat16):
        return weight
    if torch.equal(bfloats := weight.bfloat16(), weight):
        return bfloats
    halves = weight.half()
    return halves if halves.isfinite().all() else bfloats
