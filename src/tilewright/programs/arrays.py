"""An array, as a recorded function sees it: NumPy's operators, methods and indexing."""

import inspect
import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tilewright.graph import operators
from tilewright.ops import matmul
from tilewright.programs.functions import FUNCTIONS, array_operand, elementwise, record
from tilewright.programs.lengths import Length, as_length
from tilewright.programs.values import RecordedOperand, refuse

_signature = cache(inspect.signature)


def _call(name: str, *args: Any, **kwargs: Any) -> Any:
    try:
        _signature(FUNCTIONS[name]).bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{name} cannot be recorded in a tw.program with these arguments: {error}") from None
    return FUNCTIONS[name](*args, **kwargs)


def _method(name: str) -> Callable[..., Any]:
    return lambda *args, **kwargs: _call(name, *args, **kwargs)


class RecordedArray(RecordedOperand, NDArrayOperatorsMixin):
    __slots__ = ()

    def __repr__(self) -> str:
        return f"<a recorded array of {self.dtype}, with {self.ndim} axes>"

    @property
    def dtype(self) -> Any:
        return self._node.dtype

    @property
    def itemsize(self) -> Any:
        return self.dtype.itemsize

    @property
    def ndim(self) -> int:
        return len(self._node.shape)

    @property
    def shape(self) -> Any:
        return record(operators.SHAPE, self)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def T(self) -> Any:
        return self.transpose()

    @property
    def mT(self) -> Any:
        return self.swapaxes(-1, -2)

    sum, mean, prod, cumsum = map(_method, ("sum", "mean", "prod", "cumsum"))
    max, min, argmax, argmin, any, all = map(_method, ("max", "min", "argmax", "argmin", "any", "all"))
    astype, clip, take = map(_method, ("astype", "clip", "take"))
    ravel, squeeze, swapaxes = map(_method, ("ravel", "squeeze", "swapaxes"))

    def copy(self) -> Any:
        """In C order, unlike `np.copy`, so that a reshape of it is a view."""
        return record(operators.COPY, self) if self.ndim > 1 else self.astype(self.dtype)

    def flatten(self) -> Any:
        return self.copy().ravel()

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return _call("reshape", self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self, *axes: Any) -> Any:
        return _call("transpose", self, axes[0] if len(axes) == 1 else axes or None)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        items = _index_items(index)
        if chosen := [place for place, item in enumerate(items) if isinstance(item, RecordedArray | np.ndarray)]:
            return self._take(items, chosen[0])
        view = record(operators.INDEX, self, items)
        is_scalar = not view.ndim and all(item is not Ellipsis for item in items)
        return view.copy() if is_scalar else view  # a scalar does not see later writes

    def _take(self, items: tuple[Any, ...], place: int) -> Any:
        before, indices, after = items[:place], items[place], items[place + 1 :]
        if indices.dtype.kind == "b" or not {type(item) for item in before + after} <= _KEEPING_AXES:
            refuse("a mask, or an array of indices beside other arrays or numbers,", "index one axis at a time")
        view = record(operators.INDEX, self, (*before, slice(None), *after))
        return view.take(indices, -1 - len(after) if Ellipsis in before else place)

    def __setitem__(self, index: Any, value: Any) -> None:
        items = _index_items(index)
        if {type(item) for item in items} & {RecordedArray, np.ndarray}:
            refuse("an assignment through a mask or an array of indices", "np.where chooses between arrays")
        value = np.asarray(value, self.dtype) if type(value) in (bool, int, float, list) else array_operand(value)
        target = record(operators.INDEX, self, items)
        if value.ndim > target.ndim:  # leading axes of one element are dropped
            target = target[(None,) * (value.ndim - target.ndim)]
        record(operators.STORE, target, value)

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
        name = function.__name__
        if name not in FUNCTIONS or function is not getattr(np, name):
            refuse(f"the NumPy function {name}")
        like = {"like": self} if "like" in _signature(FUNCTIONS[name]).parameters else {}
        return _call(name, *args, **kwargs, **like)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = (None,), **options: Any) -> Any:
        """Python's operators come here too."""
        name, target = ufunc.__name__, out[0]
        if ufunc is np.divmod and method == "__call__" and not options and all(x is None for x in out):
            return elementwise("floor_divide", *inputs), elementwise("remainder", *inputs)
        if method != "__call__" or (name not in operators.ELEMENTWISE and ufunc is not np.matmul):
            refuse(f"the NumPy function {name}" + ("" if method == "__call__" else f".{method}"))
        if options:
            refuse(f"the argument {next(iter(options))} of {name}")
        if target is not None and not isinstance(target, RecordedArray):
            refuse("a write to a plain array", "write `a = a + x` for `a += x`, or make it with np.zeros_like(x)")
        result = _matmul(*inputs) if ufunc is np.matmul else elementwise(name, *inputs)
        if target is None or (target is inputs[0] and target._is_scalar):
            return result
        if not np.can_cast(result.dtype, target.dtype, "same_kind"):
            raise TypeError(f"cannot cast the output of {name} from {result.dtype} to {target.dtype}")
        record(operators.STORE, target, result)
        return target

    @property
    def _is_scalar(self) -> bool:
        """Whether NumPy would have given a scalar, which `+=` replaces and does not change."""
        return not self.ndim and self._node.operator not in _NEVER_SCALARS


_NEVER_SCALARS = {operators.ARGUMENT, operators.INDEX, operators.RESHAPE, operators.TRANSPOSE}
_KEEPING_AXES = {slice, type(None), type(Ellipsis)}


def _index_items(index: Any) -> tuple[Any, ...]:
    return tuple(map(_index_item, index if isinstance(index, tuple) else (index,)))


def _index_item(item: Any) -> Any:
    if isinstance(item, slice):
        return slice(*[None if part is None else as_length(part) for part in (item.start, item.stop, item.step)])
    if item is None or item is Ellipsis:
        return item
    if isinstance(item, Length | int | np.integer) and not isinstance(item, bool):
        return as_length(item)
    indices = np.empty(0, np.intp) if type(item) is list and not item else array_operand(item)
    if indices.dtype.kind not in "iub":
        raise IndexError(
            f"an index must be an integer, a slice, None, ... or an array of integers, not {indices.dtype}"
        )
    return indices


def _matmul(a: Any, b: Any) -> Any:
    if all(isinstance(side, RecordedArray | np.ndarray) and side.dtype.kind in "iu" for side in (a, b)):
        refuse("`@` between plain integers, which wraps around in NumPy and not in tw.matmul,")
    return matmul(a, b)
