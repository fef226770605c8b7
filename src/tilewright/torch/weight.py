"""A converted layer's `weight`: a tensor with the old shape and dtype, and no floats behind it."""

from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from tilewright.calls import tensors
from tilewright.torch import operators
from tilewright.torch.matrix import Matrix

_aten = torch.ops.aten
_NEEDS_MEMORY = (Tensor.numpy, Tensor.tolist, Tensor.__array__, Tensor.__getitem__, Tensor.__setitem__)
_GET_DATA, _SET_DATA = Tensor.data.__get__, Tensor.data.__set__  # type: ignore[attr-defined]
_TRANSPOSES = (Tensor.T.__get__, Tensor.mT.__get__, Tensor.t, torch.t)  # type: ignore[attr-defined]
_VIEW_NAMES = ("view", "reshape", "flatten", "transpose", "permute", "narrow", "select", "chunk", "split", "unbind")
_VIEWS = (*_TRANSPOSES, *(getattr(Tensor, name) for name in _VIEW_NAMES))
_PRODUCTS = (torch.matmul, torch.mm, Tensor.matmul, Tensor.mm, Tensor.__matmul__)


class PackedWeight(Tensor):
    """Its metadata costs nothing. An operation unpacks its values, and one in place repacks them."""

    handle: Tensor
    k_first: bool
    matrix: Matrix  # absent from the stand-ins with which torch.compile traces
    defers_transposes = False  # set by a layer with a forward of its own, which may say `x @ self.weight.T`

    def __new__(cls, handle: Tensor, k_first: bool, shape: Sequence[int], dtype: torch.dtype) -> "PackedWeight":
        with torch.inference_mode(False):  # a view of an ordinary tensor must be an ordinary tensor
            if type(handle) is Tensor and handle.is_cpu:
                self = Tensor._make_subclass(cls, _without_memory(shape, dtype))
                self.matrix = Matrix.of(handle)
            else:
                self = Tensor._make_wrapper_subclass(cls, shape, (0, 0), dtype=dtype, device=handle.device)
        self.handle, self.k_first = handle, k_first
        return self

    def __init__(self, *_: object) -> None:
        pass

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.nn.functional.linear and len(args) > 1 and isinstance(args[1], cls):
            if not args[1].k_first:
                return linear(args[0], args[1], args[2] if len(args) > 2 else kwargs.get("bias"))
        elif func is torch.nn.functional.embedding and isinstance(args[1], cls):
            if not args[1].k_first and kwargs["max_norm"] is None:
                return embedding(args[0], args[1])
        elif not torch.compiler.is_compiling() and args and isinstance(args[0], cls) and hasattr(args[0], "matrix"):
            weight, *rest = args
            if func == _SET_DATA:
                return _refill(weight, rest[0].detach())
            if func == _GET_DATA:
                return _Unpacked.of(weight)
            if weight.defers_transposes and func in _TRANSPOSES and not weight.k_first:
                return _Transposed.of(weight)
            if func in _NEEDS_MEMORY or (func in _VIEWS and not torch._C._is_tracing()):
                return func(_Unpacked.of(weight), *rest, **kwargs)
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        if func is operators.linear and isinstance(args[1], cls):
            return func(args[0], args[1].handle, args[2], None, args[4])
        if func is operators.embedding and isinstance(args[1], cls):
            return func(args[0], args[1].handle, *args[2:])
        if func is _aten.embedding.default and isinstance(table := args[0], cls) and not table.k_first:
            return operators.embedding(args[1], table.handle, table.shape[1], table.dtype)
        if func in (_aten.detach.default, _aten.alias.default):
            return cls(args[0].handle, args[0].k_first, args[0].shape, args[0].dtype)
        if func is _aten.copy_.default and _are_alike(args[0], args[1]):
            args[0].matrix.load(args[1].matrix.state(), args[1].matrix.shape)  # the same codes, not rounded again
            return args[0]

        with torch.inference_mode(False):
            floats = {
                id(x): operators.values(x.handle, x.shape, x.dtype)
                for x in tree_leaves((args, kwargs))
                if isinstance(x, cls)
            }
        plain_args, plain_kwargs = tree_map_only(cls, lambda x: floats[id(x)], (args, kwargs))
        result = func(*plain_args, **plain_kwargs)
        given = dict(zip((formal.name for formal in func._schema.arguments), args, strict=False)) | kwargs
        for x in tree_leaves([given.get(formal.name) for formal in func._schema.arguments if formal.is_write]):
            if isinstance(x, cls):
                _refill(x, floats[id(x)])
                result = x if result is floats[id(x)] else result
        return result

    def __tensor_flatten__(self) -> tuple[list[str], tuple[bool, torch.dtype]]:
        return ["handle"], (self.k_first, self.dtype)

    @staticmethod
    def __tensor_unflatten__(inner: dict[str, Tensor], context: Any, shape: Any, strides: Any) -> "PackedWeight":
        return PackedWeight(inner["handle"], context[0], shape, context[1])

    def _stable_hash_for_caching(self) -> str:
        """For torch.compile's cache on disk. Compiled code does not depend on the values."""
        return repr((self.shape, self.dtype, self.k_first, self.requires_grad))

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return as_parameter, (self.matrix, self.dtype, self.requires_grad)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return as_parameter(deepcopy(self.matrix, memo), self.dtype, self.requires_grad)

    def __repr__(self, **_: object) -> str:  # type: ignore[override]
        return f"PackedWeight(shape={tuple(self.shape)}, dtype={self.dtype})"


class _Unpacked(Tensor):
    """A packed weight's values, or a view of them. Writes reach the weight: `weight.data[0].zero_()`."""

    source: tuple[Matrix, Tensor]  # and all of its values

    @classmethod
    def of(cls, weight: PackedWeight) -> Tensor:
        with torch.inference_mode(False):  # in which writes would not be counted
            values = weight.matrix.values(weight.dtype)
            self = values.as_subclass(cls)
        self.source, values.packed = (weight.matrix, values), weight.matrix.packed  # type: ignore[attr-defined]
        return self

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        sources: list[Any] = [x.source for x in tree_leaves((args, kwargs)) if isinstance(x, cls)]
        versions = [values._version for _, values in sources]
        with torch._C.DisableTorchFunctionSubclass():
            result = func(*args, **kwargs or {})
        for (matrix, values), version in zip(sources, versions, strict=True):
            if values._version != version:
                if values.packed is not matrix.packed:  # its other values would undo the write in between
                    raise RuntimeError("this packed weight has changed since the view was taken; take the view again")
                matrix.fill(values)
                values.packed = matrix.packed
            result = tree_map_only(Tensor, partial(cls._kept_in_touch, matrix, values), result)
        if isinstance(result, np.ndarray) and result.base is not None:
            result.flags.writeable = False  # nothing would tell us of a write
        return result

    @classmethod
    def _kept_in_touch(cls, matrix: Matrix, values: Tensor, result: Tensor) -> Tensor:
        if type(result) is not Tensor or not torch._C._is_alias_of(result, values):  # type: ignore[attr-defined]
            return result
        view = result.as_subclass(cls)
        view.source = matrix, values
        return view

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.clone().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.detach().clone()

    def _reduce_for_process(self) -> tuple[Any, ...]:
        """As an array, for the reason that `Matrix` has."""
        return tensors.from_array, (tensors.to_array(self.clone(), "weight"),)


ForkingPickler.register(_Unpacked, _Unpacked._reduce_for_process)


class _Transposed(Tensor):
    """`weight.T`, put off: as the right operand of a product it is never unpacked."""

    weight: PackedWeight

    @classmethod
    def of(cls, weight: PackedWeight) -> Tensor:
        self = Tensor._make_subclass(cls, _without_memory(weight.shape[::-1], weight.dtype))
        self.weight = weight
        return self

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _PRODUCTS and not kwargs and not isinstance(args[0], cls):
            return linear(args[0], args[1].weight, None)
        args, kwargs = tree_map_only(cls, lambda x: x.weight.clone().T, (args, kwargs or {}))
        return func(*args, **kwargs)


def _without_memory(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """`other.data = weight` takes our storage without asking. It gets NaN, where none would crash."""
    return torch.full((), torch.nan, dtype=dtype, device="cpu").expand(shape)


def as_parameter(matrix: Matrix, dtype: torch.dtype, requires_grad: bool) -> Tensor:
    """Pickles name this function."""
    weight = PackedWeight(matrix.handle, matrix.k_first, matrix.shape, dtype)
    weight._is_param = True  # how nn.Parameter marks a subclass of Tensor as one
    return weight.requires_grad_(requires_grad)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, mirror: Matrix | None = None) -> Tensor:
    """`weight` is a `PackedWeight`, or else floats, of which `mirror` keeps a packed copy."""
    if isinstance(x, Tensor) and x.is_nested:  # as nn.TransformerEncoder makes of a padded batch
        if x.layout is torch.jagged:
            rows = linear(x.values(), weight, bias, mirror)
            return torch.nested.nested_tensor_from_jagged(rows, x.offsets(), x.lengths())  # type: ignore[attr-defined]
        return torch.nested.as_nested_tensor([linear(part, weight, bias, mirror) for part in x.unbind()])
    if torch.is_autocast_enabled("cpu") and x.dtype in operators.FLOATS:
        x = x.to(torch.get_autocast_dtype("cpu"))
    owner: Any = mirror or weight
    y: Tensor
    if _is_for_a_graph(x):
        y = operators.linear(x, weight, bias, mirror and mirror.handle, weight.shape[int(owner.k_first)])
    else:
        matrix = mirror.mirror(weight) if mirror else owner.matrix
        grad = torch.is_grad_enabled()
        y = operators.EagerLinear.apply(x, weight, bias, matrix) if grad else matrix.multiply(x, bias)
    return y


def embedding(ids: Tensor, table: PackedWeight) -> Tensor:
    if _is_for_a_graph(ids) or (torch.is_grad_enabled() and table.requires_grad):
        rows: Tensor = operators.embedding(ids, table, table.shape[1], table.dtype)
        return rows
    return table.matrix.look_up(ids, table.dtype)


def _is_for_a_graph(x: Tensor) -> bool:
    return torch.compiler.is_compiling() or type(x) is not Tensor or torch._C._is_tracing()


def _are_alike(a: Tensor, b: Tensor) -> bool:
    both = isinstance(a, PackedWeight) and isinstance(b, PackedWeight)
    return both and (a.k_first, a.shape) == (b.k_first, b.shape)  # type: ignore[attr-defined]


def _refill(weight: PackedWeight, values: Tensor) -> None:
    is_resized = values.shape != weight.shape
    may_be_resized = weight.matrix.is_table and values.ndim == 2  # that is how transformers grows a vocabulary
    if (is_resized and not may_be_resized) or values.dtype != weight.dtype or not values.is_cpu:
        raise RuntimeError(
            f"a packed weight is {weight.dtype} of shape {tuple(weight.shape)} on the CPU, and cannot become "
            f"{values.dtype} of shape {tuple(values.shape)} on {values.device}; give the layer a new Parameter"
        )
    weight.matrix.fill(values)
    if is_resized:
        with torch._C.DisableTorchFunctionSubclass(), torch.inference_mode(False):
            weight.data = as_parameter(weight.matrix, weight.dtype, False)
