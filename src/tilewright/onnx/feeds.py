"""A model's inputs as its file declares them, and the checks of a feed against those."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from tilewright.calls.arrays import as_array
from tilewright.dtypes import Array
from tilewright.onnx.nets import Net, Value


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. A length is a number, a name, or None."""

    name: str
    type: str
    shape: list[int | str | None]


class Inputs:
    """One that has an initializer is optional, except before the format's version 4, which listed them all."""

    def __init__(self, model: onnx.ModelProto, net: Net) -> None:
        pairs = [(_Input(x, value), value.constant) for x, value in zip(model.graph.input, net.inputs, strict=True)]
        self.required = {x.name: x for x, default in pairs if default is None}
        self.optional = {x.name: x for x, default in pairs if default is not None and model.ir_version >= 4}

    def checked(self, feed: Mapping[str, Any]) -> tuple[tuple[str, ...], list[Array]]:
        """The optional inputs that it has; and its arrays, with theirs last."""
        if not isinstance(feed, Mapping):
            raise TypeError(f"the feed has type {type(feed).__name__}; it must be a dict from names to arrays")
        overridden = () if feed.keys() == self.required.keys() else self._overridden(feed)
        return overridden, [given.checked(feed[given.name]) for given in self._fed(overridden)]

    def shapes(self, overridden: tuple[str, ...]) -> list[tuple[int | None, ...]]:
        return [given.shape or () for given in self._fed(overridden)]

    def _overridden(self, feed: Mapping[str, Any]) -> tuple[str, ...]:
        if unknown := [name for name in feed if name not in self.required and name not in self.optional]:
            raise ValueError(f"the model has no input {unknown[0]!r}; its inputs are {list(self.required)}")
        if missing := [given for name, given in self.required.items() if name not in feed]:
            raise ValueError(f"the feed lacks the input {'; and '.join(map(str, missing))}")
        return tuple(name for name in self.optional if name in feed)

    def _fed(self, overridden: tuple[str, ...]) -> list["_Input"]:
        return [*self.required.values(), *map(self.optional.__getitem__, overridden)]


class _Input:
    def __init__(self, declared: onnx.ValueInfoProto, value: Value) -> None:
        self.name, self.dtype = declared.name, value.dtype
        self.described = described(declared, value)
        lengths = tuple(length if isinstance(length, int) else None for length in self.described.shape)
        self.shape = lengths if declared.type.tensor_type.HasField("shape") else None
        self._fixed = [(axis, length) for axis, length in enumerate(lengths) if length is not None]

    def __str__(self) -> str:
        return f"{self.name!r}, of {self.dtype}" + (f" and shape {self.described.shape}" * (self.shape is not None))

    def checked(self, given: Any) -> Array:
        x = given if type(given) is np.ndarray and given.dtype == self.dtype else self._converted(given)
        if self.shape is None or (x.ndim == len(self.shape) and all(x.shape[axis] == n for axis, n in self._fixed)):
            return x
        raise ValueError(f"the input {self.name!r} has shape {list(x.shape)}; it must be {self.described.shape}")

    def _converted(self, given: Any) -> Array:
        """Python's numbers take the input's type, if that keeps their meaning."""
        try:
            x = as_array(given, "it")
        except (TypeError, ValueError) as error:
            raise TypeError(f"the input {self}, is not an array: {error}") from None
        if not hasattr(given, "dtype") and x.dtype.kind in "biuf":
            cast = x.astype(self.dtype)
            x = cast if self.dtype.kind not in "biu" or np.array_equal(cast, x) else x
        if x.dtype != self.dtype:
            raise TypeError(f"the input {self.name!r} is {x.dtype}; it must be {self.dtype}")
        return x


def described(declared: onnx.ValueInfoProto, value: Value) -> NodeArg:
    type_name = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(value.dtype)).lower()
    lengths = [
        length.dim_value if length.HasField("dim_value") and length.dim_value >= 0 else length.dim_param or None
        for length in declared.type.tensor_type.shape.dim
    ]
    return NodeArg(declared.name, f"tensor({type_name})", lengths)
