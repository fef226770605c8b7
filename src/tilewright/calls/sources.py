"""How a prepared call reads Python objects: arrays, numbers, options, and objects that hold them."""

import operator
import weakref
from collections.abc import Callable, Hashable
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from tilewright.calls import tensors
from tilewright.calls.script import Register
from tilewright.calls.symbols import Real, Symbol, bits_of, symbol, word
from tilewright.calls.views import Memory, View
from tilewright.runtime import capi
from tilewright.runtime.instructions import Op

if TYPE_CHECKING:
    from tilewright.calls.trace import Trace


class Bindable:
    """The base of objects that hold arrays and are arguments of operations, such as `Quantized`."""

    __slots__ = ()

    def _bind(self, source: "Source") -> "Composite":
        """What a lowering sees in place of this object. All that may differ between objects is read from `source`."""
        raise NotImplementedError


class Composite:
    """The base of frozen dataclasses of `View`s, sizes and constants, which stand for a `Bindable`."""

    def rebuild(self) -> tuple[Callable[..., object], tuple[Any, ...]]:
        """As `__reduce__`: the call that makes the real object, once the `View`s in it have become arrays."""
        raise TypeError("a program can return arrays, Quantized and Packed, and tuples, lists and dicts of them")


class Source:
    """An object among a call's arguments. With no register it is a constant, and the same in every call."""

    def __init__(self, trace: "Trace", value: Any, register: Register | None = None) -> None:
        self.trace = trace
        self.value = value
        self._register = register

    def attribute(self, name: str) -> "Source":
        """An attribute that is stored in the object. A property would run Python code in mid-check."""
        if isinstance(getattr(type(self.value), name, None), property):
            raise TypeError(f"{name} is a property of {type(self.value).__name__}; bind the attribute behind it")
        return self._part(Op.ATTRIBUTE, name, getattr(self.value, name))

    def item(self, key: str | int) -> "Source":
        """An item of a plain dict or list. A call in which it is missing is prepared afresh."""
        return self._part(Op.ITEM, key, self.value[key])

    def items(self) -> list["Source"]:
        """Those of a tuple or list. Later calls must have as many."""
        self._guard_type()
        operator.index(self._load(capi.SEQUENCE_LENGTH, len(self.value)))
        return [self.item(place) for place in range(len(self.value))]

    def bound(self) -> Any:
        """A `View` for an array, a `Composite` for a `Bindable`, and for all else the `constant`."""
        if type(self.value) is np.ndarray:
            return self.array()
        if isinstance(self.value, Bindable):
            self._guard_type()
            return self.value._bind(self)
        return self.constant()

    def array(self) -> View:
        array = self.value
        self._guard_type()
        operator.index(self._load(capi.ARRAY_NDIM, array.ndim) & 0xFFFFFFFF)
        self._guard_dtype()
        owner = self._register or self.trace.script.refer_to(array)
        address = self._load(capi.ARRAY_DATA, array.__array_interface__["data"][0])
        memory = Memory(self.trace.dense_copy, owner, address, self._load(capi.ARRAY_FLAGS, array.flags.num))
        shape = self._load_row(capi.ARRAY_SHAPE, array.shape)
        memory.whole = View(memory, array.dtype, shape, self._load_row(capi.ARRAY_STRIDES, array.strides))
        return memory.whole

    def integer(self) -> int:
        if self._register is None:
            return cast(int, self.value)
        self._guard_type()
        return symbol(self.trace.script, self.trace.script.once(Op.INTEGER, self._register), self.value)

    def real(self) -> Real | float:
        """Of a float, or of an int that fits in a word."""
        value, script = float(self.value), self.trace.script
        if self._register is None:
            return value
        if type(self.value) is int:
            bits = symbol(script, script.once(Op.TO_REAL, word(self.integer())), bits_of(value))
        else:
            self._guard_type()
            bits = self._load(capi.FLOAT_VALUE, bits_of(value))
        return Real(cast(Symbol, bits), value)

    def array_or_float(self) -> View:
        """A Python float is read where it lies, as an array with no axes."""
        if type(self.value) is not float:
            return self.array()
        self._guard_type()
        script, address = self.trace.script, id(self.value)
        owner = self._register or script.refer_to(self.value)
        start = symbol(script, self._register, address) if self._register else address
        memory = Memory(self.trace.dense_copy, owner, start + capi.FLOAT_VALUE, flags=0)
        memory.whole = View(memory, np.dtype(np.float64), (), ())
        return memory.whole

    def constant(self) -> Any:
        """The object itself. Later calls must have the same one, or an equal number, tuple or list."""
        value, script = self.value, self.trace.script
        if self._register is None:
            return value
        if type(value) is int and abs(value) < 1 << 62:
            return operator.index(self.integer())
        if type(value) is float:
            return float(self.real())
        if type(value) in (tuple, list):
            return type(value)(item.constant() for item in self.items())
        script.once(Op.GUARD_EQUAL, self._register, script.refer_to(value))
        if not isinstance(value, Hashable) or tensors.is_tensor(value):
            script.is_reusable = False  # it may change and still be the same object
        return value

    def identity(self) -> Callable[[], object]:
        """Later calls must have the same object. The result gives it back, and is a weak reference if it can be."""
        value, script = self.value, self.trace.script
        is_weak = type(value).__weakrefoffset__ != 0
        reference = weakref.ref(value) if is_weak else lambda: value
        if self._register:
            found = (
                script.once(Op.APPLY, script.refer_to(operator.call), script.refer_to(reference)) if is_weak else None
            )
            script.once(Op.GUARD_EQUAL, self._register, found or script.refer_to(value))
        return reference

    def guard_same(self, other: "Source") -> None:
        """That both stay one object, whichever it is."""
        if self._register and other._register and self._register != other._register:
            self.trace.script.once(Op.GUARD_EQUAL, self._register, other._register)

    def guard_length(self) -> None:
        """Of a dict."""
        self._guard_type()
        if self._register:
            script = self.trace.script
            length = script.once(Op.APPLY, script.refer_to(len), self._register)
            script.once(Op.GUARD_EQUAL, script.once(Op.INTEGER, length), len(self.value))

    def _part(self, op: Op, key: str | int, value: object) -> "Source":
        if self._register is None:
            return Source(self.trace, value)
        self._guard_type()
        script = self.trace.script
        if isinstance(self.value, tuple):  # which holds its items for as long as the call lasts
            return Source(self.trace, value, script.once(Op.LOAD, self._register, capi.TUPLE_ITEMS + 8 * int(key)))
        hooks = (type(self.value).__getattribute__ if op is Op.ATTRIBUTE else self.value.__getitem__, key.__hash__)
        if any(isinstance(hook, FunctionType | MethodType) for hook in hooks):
            script.is_reusable = False  # no Python may run while other calls are being tried
        return Source(self.trace, value, script.once(op, self._register, script.refer_to(key)))

    def _load(self, offset: int, value: int) -> int:
        """The word at an offset in the object. Today it is `value`, bar any bits of padding."""
        if self._register is None:
            return value
        return symbol(self.trace.script, self.trace.script.once(Op.LOAD, self._register, offset), value)

    def _load_row(self, offset: int, values: tuple[int, ...]) -> tuple[int, ...]:
        """The words to which the object points from an offset."""
        if self._register is None:
            return values
        script, row = self.trace.script, word(self._load(offset, 0))
        return tuple(symbol(script, script.once(Op.LOAD, row, 8 * n), value) for n, value in enumerate(values))

    def _guard_type(self) -> None:
        if self._register:
            operator.index(self._load(capi.OBJECT_TYPE, self.trace.script.refer_to(type(self.value))))

    def _guard_dtype(self) -> None:
        if self._register is None:
            return
        dtype, script = self.value.dtype, self.trace.script
        found = script.once(Op.LOAD, self._register, capi.ARRAY_DTYPE)
        if dtype.kind in "biufc" or dtype.isbuiltin == 2:  # an unpickled array has an equal type, not the same one
            codes = script.once(Op.LOAD, found, capi.DTYPE_CODES)
            script.once(Op.GUARD_EQUAL, codes, capi.dtype_codes(dtype))
        else:
            script.once(Op.GUARD_EQUAL, found, script.refer_to(dtype))
