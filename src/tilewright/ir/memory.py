"""Pointers, variables and structures. No access assumes that its address is aligned, atomics aside."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NoReturn

from llvmlite import ir as ll

from tilewright.dtypes import SIGNED, DType, boolean, i32, i64, u8, u64
from tilewright.ir.constants import llvm_type
from tilewright.ir.values import Operand, Value, clamp, select, unify

if TYPE_CHECKING:
    from tilewright.ir.function import Function

POINTER = ll.PointerType()


@dataclass(frozen=True)
class Ptr:
    """The type of a parameter or result that is a pointer. `Ptr()` takes a pointer to anything."""

    dtype: DType = u8


class Pointer:
    """The address of elements of one type. `+` and `[]` count elements; `skip` counts bytes."""

    def __init__(self, fn: Function, value: ll.Value, dtype: DType = u8) -> None:
        if dtype is boolean:
            raise TypeError("booleans have no form in memory: convert them with .to() first")
        self.fn = fn
        self._raw = value
        self.dtype = dtype

    def __repr__(self) -> str:
        return f"a pointer to {self.dtype}"

    @classmethod
    def at(cls, address: Value, dtype: DType = u8) -> Pointer:
        if address.dtype not in (i64, u64) or address.lanes > 1:
            raise TypeError(f"an address is one 64-bit integer, not {address}")
        return cls(address.fn, address.fn._builder.inttoptr(address._llvm, POINTER), dtype)

    @classmethod
    def select(cls, condition: Value, chosen: Pointer, otherwise: Pointer) -> Pointer:
        """It has the type of the one that is `chosen`."""
        return cls.at(select(condition, chosen.address, otherwise.address), chosen.dtype)

    @property
    def _llvm(self) -> ll.Value:
        return self.fn._scopes.checked(self._raw)

    @property
    def is_in_scope(self) -> bool:
        return self.fn._scopes.holds(self._raw)

    @property
    def address(self) -> Value:
        return Value(self.fn, self.fn._builder.ptrtoint(self._llvm, llvm_type(i64)), i64)

    def view(self, dtype: DType) -> Pointer:
        return self._derived(self._raw, dtype)

    def is_view_of(self, other: Pointer) -> bool:
        return self._raw is other._raw

    def skip(self, size: Value | int) -> Pointer:
        if isinstance(size, int) and size == 0:
            return self
        moved = self.fn._builder.gep(self._llvm, [self.fn.index(size)._llvm], source_etype=llvm_type(u8))
        return self._derived(moved, self.dtype)

    def _derived(self, value: ll.Value, dtype: DType) -> Pointer:
        """Another pointer into the same memory."""
        return Pointer(self.fn, value, dtype)

    def __add__(self, count: Value | int) -> Pointer:
        elements = count if isinstance(count, int) else self.fn.index(count)  # widened before it can overflow
        return self.skip(elements * self.dtype.size)

    def __eq__(self, other: object) -> NoReturn:
        raise TypeError("pointers are compared by their .address")

    __hash__ = object.__hash__

    def __iter__(self) -> NoReturn:
        raise TypeError("a pointer has no length to iterate over: use fn.loop")

    def __getitem__(self, index: Value | int) -> Value:
        return (self + index).load()

    def __setitem__(self, index: Value | int, value: Operand) -> None:
        (self + index).store(self._scalar(value))

    def _scalar(self, value: Operand) -> Value:
        if isinstance(value, Value) and value.lanes > 1:
            raise TypeError(f"{value} does not fit in one element: use .store()")
        return self._elements(value)

    def _elements(self, value: Operand) -> Value:
        if not isinstance(value, Value):
            return self.fn.const(self.dtype, value)
        if value.dtype is not self.dtype or value.fn is not self.fn:
            raise TypeError(f"cannot store {value} of {value.fn.name} through {self} of {self.fn.name}")
        return value

    def load(self, lanes: int = 1, count: Value | None = None) -> Value:
        """With `count`, read only the lanes below it. The others are 0."""
        fn = self.fn
        if count is None:
            loaded = fn._builder.load(self._llvm, align=1, typ=llvm_type(self.dtype, lanes))
            return Value(fn, loaded, self.dtype, lanes)
        zeros = fn.const(self.dtype, 0, lanes)
        if lanes > 1 and self.dtype.bits in fn.target.masked_loads:
            mask = fn.first_lanes(count, lanes)
            return fn.intrinsic(f"llvm.masked.load.{zeros.suffix}.p0", zeros, self, fn.const(i32, 1), mask, zeros)
        buffer = fn.stack(self.dtype, lanes)
        buffer.store(zeros)
        for wanted, start, length in _parts(fn.index(count), lanes):
            with fn.when(wanted):
                (buffer + start).store((self + start).load(length))
        return buffer.load(lanes)

    def store(self, value: Operand, count: Value | None = None) -> None:
        """With `count`, write only the lanes below it."""
        fn, elements = self.fn, self._elements(value)
        if count is None:
            fn._builder.store(elements._llvm, self._llvm, align=1)
        elif elements.lanes > 1 and self.dtype.bits in fn.target.masked_stores:
            mask = fn.first_lanes(count, elements.lanes)
            fn.run(f"llvm.masked.store.{elements.suffix}.p0", elements, self, fn.const(i32, 1), mask)
        else:
            self._store_in_parts(elements, fn.index(count))

    def _store_in_parts(self, value: Value, count: Value) -> None:
        for wanted, start, length in _parts(count, value.lanes):
            rest = Var(value[:length])  # the lanes that smaller parts choose from
            with self.fn.when(wanted):
                (self + start).store(value[:length])
                if length < value.lanes:
                    rest.value = value.take(min(lane, value.lanes - 1) for lane in range(length, 2 * length))
            value = rest.value

    def prefetch(self, level: Literal[1, 2] = 1) -> None:
        """Start to fetch this line into a level of the cache. Any address will do.

        Level 2 suits a stream from memory: more of those fetches can be under way, and no load waits behind them.
        """
        self.fn.run("llvm.prefetch.p0", self, *(self.fn.const(i32, flag) for flag in (0, 4 - level, 1)))

    def atomic_load(self) -> Value:
        loaded = self.fn._builder.load_atomic(self._llvm, "seq_cst", self.dtype.size, typ=llvm_type(self.dtype))
        return Value(self.fn, loaded, self.dtype)

    def publish(self, value: Operand) -> None:
        """Store it, so that a thread which loads it sees our earlier stores too. Unlike `atomic`, it does not wait."""
        builder, raw = self.fn._builder, self._scalar(value)._llvm
        # `builder.store_atomic` would ask an opaque pointer for its type.
        builder._insert(ll.StoreAtomicInstr(builder.block, raw, self._llvm, "release", self.dtype.size))

    def atomic(self, operation: Literal["xchg", "add", "max"], value: Operand) -> Value:
        """Apply the operation, and give the element as it was before."""
        old = self.fn._builder.atomic_rmw(operation, self._llvm, self._scalar(value)._llvm, "seq_cst")
        return Value(self.fn, old, self.dtype)

    def compare_and_swap(self, old: Operand, new: Operand) -> Value:
        """Whether the element was `old`, and so is now `new`."""
        result = self.fn._builder.cmpxchg(self._llvm, self._scalar(old)._llvm, self._scalar(new)._llvm, "seq_cst")
        return Value(self.fn, self.fn._builder.extract_value(result, 1), boolean)


def _parts(count: Value, lanes: int) -> Iterator[tuple[Value, Value, int]]:
    """A tail as one move for each bit of `count`, where LLVM would branch on every lane: (wanted, start, length)."""
    count = clamp(count, 0, lanes)
    for bit in reversed(range(lanes.bit_length())):
        length = 1 << bit
        yield (count & length) != 0, count & -2 * length, length


class Var:
    """A mutable scalar or vector. LLVM keeps it in a register."""

    __slots__ = ("_initial", "_slot", "_store")

    def __init__(self, initial: Value) -> None:
        if not isinstance(initial, Value):
            raise TypeError(f"a Var takes its type from a run-time value, not from {initial!r}: see fn.const")
        self._initial = initial
        self._slot = initial.fn._allocate(llvm_type(initial.dtype, initial.lanes))
        self._store = initial.fn._builder.store(initial._llvm, self._slot)

    @property
    def value(self) -> Value:
        initial, fn = self._initial, self._initial.fn
        if not fn._scopes.holds(self._store):
            raise TypeError("this Var was made in a block that has ended, and so may not be set: make it before")
        return initial._like(fn._builder.load(self._slot, typ=llvm_type(initial.dtype, initial.lanes)))

    @value.setter
    def value(self, value: Operand) -> None:
        value, _ = unify(value, self._initial)
        if value.lanes != self._initial.lanes:
            raise TypeError(f"{value} does not fit in a Var of {self._initial}")
        value.fn._builder.store(value._llvm, self._slot)

    def __bool__(self) -> NoReturn:
        raise TypeError("a Var has no truth while code is generated: use its .value in fn.when or select")

    def __eq__(self, other: object) -> NoReturn:
        raise TypeError("a Var is compared by its .value")

    __hash__ = object.__hash__


class Struct:
    """A ctypes structure in memory, so that Python and generated code share one statement of its layout.

    Each attribute is a pointer to that field, as a signed integer of the field's size.
    """

    def __init__(self, base: Pointer, layout: type[ctypes.Structure]) -> None:
        self.base, self._layout = base, layout

    def __getattr__(self, name: str) -> Pointer:
        field = getattr(self._layout, name)
        return self.base.skip(field.offset).view(SIGNED.get(8 * field.size, u8))
