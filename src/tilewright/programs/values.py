"""What a function sees in place of its arrays while it is recorded. All that a tape cannot hold is refused."""

import operator
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NoReturn

import numpy as np

from tilewright.calls import Composite, Trace, View
from tilewright.calls.arrays import as_array
from tilewright.ops import matmul
from tilewright.programs.arithmetic import combine
from tilewright.programs.tape import Slot

if TYPE_CHECKING:
    from tilewright.programs.recording import Recording

_ALLOWED = "tilewright's operations, +, * and @, and the slicing and reshaping of its later axes"


def _refuse(what: str) -> NoReturn:
    raise TypeError(f"{what} cannot be recorded in a tw.program; a recorded value takes only {_ALLOWED}")


def _refusing(what: str) -> Callable[..., NoReturn]:
    return lambda *args, **kwargs: _refuse(what)


class Recorded:
    """A value that will be another in later calls. On its own, it stands for a length."""

    __slots__ = ("_recording", "_slot")

    def __init__(self, recording: "Recording", slot: Slot) -> None:
        self._recording = recording
        self._slot = slot

    def __repr__(self) -> str:
        return "<a length that may change>"

    __bool__ = _refusing("an `if` on a value")
    __len__ = _refusing("len()")
    __iter__ = _refusing("a loop over a value")
    __int__ = __index__ = __float__ = __complex__ = __round__ = _refusing("the use of a value as a Python number")
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refusing("a comparison")
    __hash__ = _refusing("the use of a value as a key")
    __array__ = __array_function__ = __array_ufunc__ = _refusing("a NumPy function")
    __torch_function__: Any = classmethod(_refusing("a PyTorch function"))
    __reduce_ex__ = _refusing("a copy or a pickle")
    __setitem__ = _refusing("an assignment to elements")
    __add__ = __radd__ = __mul__ = __rmul__ = _refusing("arithmetic on a length")
    __sub__ = __rsub__ = __neg__ = __pos__ = __abs__ = _refusing("a subtraction or a change of sign")
    __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _refusing("a division")
    __pow__ = __rpow__ = _refusing("a power")
    __and__ = __or__ = __xor__ = __invert__ = __lshift__ = __rshift__ = _refusing("an operation on bits")

    @property
    def _value(self) -> Any:
        return self._recording.values[self._slot.number]

    def _attribute(self, name: str) -> Any:
        return self._recording.take(_get_attribute, self, name)


class _RecordedOperand(Recorded):
    __slots__ = ()

    def __matmul__(self, other: Any) -> Any:
        return _matmul(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return _matmul(other, self)


class RecordedObject(_RecordedOperand):
    """A `Quantized`, a `Packed`, or another object that holds arrays."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"<a recorded {type(self._value).__name__.removesuffix('View')}>"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if callable(getattr(self._value, name, len)):
            _refuse(f"the attribute {name}")
        return self._attribute(name)


class RecordedArray(_RecordedOperand):
    __slots__ = ()

    def __repr__(self) -> str:
        return f"<a recorded array of {self.dtype}, with {self.ndim} axes>"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        _refuse(f"the attribute {name}")

    @property
    def dtype(self) -> Any:
        return self._value.dtype

    @property
    def ndim(self) -> int:
        return int(self._value.ndim)

    @property
    def shape(self) -> Any:
        """A length that may change is opaque. It can be handed to `reshape`, or to an operation."""
        return self._attribute("shape")

    def reshape(self, *shape: Any) -> Any:
        extents = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple | list) else shape
        extents = [extent if isinstance(extent, Recorded) else operator.index(extent) for extent in extents]
        return self._recording.take(_reshape, self, tuple(extents))

    def __getitem__(self, index: Any) -> Any:
        items = index if isinstance(index, tuple) else (index,)
        items = tuple(_plain_index(item) for item in items)
        counted = sum(item is not None and item is not Ellipsis for item in items)
        keeps_rows = items[:1] in ((), (slice(None),)) or (items[0] is Ellipsis and counted < self.ndim)
        if self.ndim and not keeps_rows:
            _refuse("an index on the first axis (tw.nn.embedding chooses rows)")
        return self._recording.take(_subscript, self, items)

    def __add__(self, other: Any) -> Any:
        return _combine("add", self, other)

    def __radd__(self, other: Any) -> Any:
        return _combine("add", other, self)

    def __iadd__(self, other: Any) -> Any:
        return _combine("add", self, other, in_place=self.ndim > 0)

    def __mul__(self, other: Any) -> Any:
        return _combine("multiply", self, other)

    def __rmul__(self, other: Any) -> Any:
        return _combine("multiply", other, self)

    def __imul__(self, other: Any) -> Any:
        return _combine("multiply", self, other, in_place=self.ndim > 0)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """NumPy comes here for `array + self` too."""
        if method != "__call__" or options or ufunc not in (np.add, np.multiply, np.matmul):
            _refuse(f"the NumPy function {ufunc.__name__}")
        return _matmul(*inputs) if ufunc is np.matmul else _combine("add" if ufunc is np.add else "multiply", *inputs)


def _plain_index(item: Any) -> Any:
    if isinstance(item, slice):
        return slice(*(None if part is None else operator.index(part) for part in (item.start, item.stop, item.step)))
    if item is None or item is Ellipsis:
        return item
    if isinstance(item, bool) or not isinstance(item, int | np.integer):
        _refuse("an index that is not a number or a slice (tw.nn.embedding chooses rows)")
    return int(item)


def _combine(operation: Literal["add", "multiply"], x: Any, y: Any, in_place: bool = False) -> Any:
    operands = []
    for operand in (x, y):
        if isinstance(operand, Recorded) and not isinstance(operand, RecordedArray):
            _refuse(f"arithmetic on {operand!r}")
        stays = isinstance(operand, RecordedArray) or type(operand) in (bool, int, float)
        operands.append(operand if stays else as_array(operand, "an operand"))
    recording = (x if isinstance(x, Recorded) else y)._recording
    return recording.take(partial(combine, operation, in_place), *operands)


def _matmul(a: Any, b: Any) -> Any:
    if all(isinstance(side, RecordedArray | np.ndarray) and side.dtype.kind in "iu" for side in (a, b)):
        _refuse("`@` between plain integers, which wraps around in NumPy and not in tw.matmul,")
    return matmul(a, b)


def _get_attribute(trace: Trace, value: View | Composite, name: str) -> Any:
    return getattr(value, name)


def _reshape(trace: Trace, view: View, shape: tuple[int, ...]) -> View:
    return view.reshape(shape)


def _subscript(trace: Trace, view: View, index: tuple[Any, ...]) -> View:
    return view[index]
