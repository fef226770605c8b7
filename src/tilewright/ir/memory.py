"""Pointers, variables and structures. No access assumes that its address is aligned, atomics aside."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from llvmlite import ir as ll

from tilewright.dtypes import SIGNED, DType, boolean, i32, i64, u8
from tilewright.ir.values import Operand, Value, llvm_type, unify

if TYPE_CHECKING:
    from tilewright.ir.function import Function

POINTER = ll.PointerType()


@dataclass(frozen=True)
class Ptr:
    """The type of a parameter or result that is a pointer."""

    dtype: DType = u8


class Pointer:
    """The address of elements of one type. `+` and `[]` count elements; `skip` counts bytes."""

    def __init__(self, fn: Function, value: ll.Value, dtype: DType = u8) -> None:
        self.fn, self._raw, self.dtype = fn, value, dtype

    @classmethod
    def at(cls, address: Value, dtype: DType = u8) -> Pointer:
        return cls(address.fn, address.fn.builder.inttoptr(address.raw, POINTER), dtype)

    @property
    def raw(self) -> ll.Value:
        return self.fn.reach(self._raw)

    @property
    def address(self) -> Value:
        return Value(self.fn, self.fn.builder.ptrtoint(self.raw, llvm_type(i64)), i64)

    def view(self, dtype: DType) -> Pointer:
        return Pointer(self.fn, self._raw, dtype)

    def skip(self, size: Value | int) -> Pointer:
        if isinstance(size, int) and size == 0:
            return self
        moved = self.fn.builder.gep(self.raw, [self.fn.index(size).raw], source_etype=llvm_type(u8))
        return Pointer(self.fn, moved, self.dtype)

    def __add__(self, count: Value | int) -> Pointer:
        return self.skip(count * self.dtype.size)

    def __getitem__(self, index: Value | int) -> Value:
        return (self + index).load()

    def __setitem__(self, index: Value | int, value: Operand) -> None:
        (self + index).store(self._element(value))

    def _element(self, value: Operand) -> Value:
        return unify(value, self.fn.const(self.dtype, 0))[0]

    def load(self, lanes: int = 1, count: Value | None = None) -> Value:
        """With `count`, which is less than `lanes`, read only that many elements. The other lanes are 0."""
        if count is None:
            loaded = self.fn.builder.load(self.raw, align=1, typ=llvm_type(self.dtype, lanes))
            return Value(self.fn, loaded, self.dtype, lanes)
        zeros = self.fn.const(self.dtype, 0, lanes)
        if self.dtype.bits in self.fn.target.masked_loads:
            name, mask = f"llvm.masked.load.{zeros.suffix}.p0", self.fn.first_lanes(count, lanes)
            return self.fn.intrinsic(name, zeros, self, self.fn.const(i32, 1), mask, zeros)
        buffer = self.fn.stack(self.dtype, lanes)
        buffer.store(zeros)
        for done, piece in _pieces(count, lanes):
            with self.fn.when((count & piece).ne(0)):
                (buffer + done).store((self + done).load(piece))
        return buffer.load(lanes)

    def store(self, value: Value, count: Value | None = None) -> None:
        """With `count`, which is less than the value's lanes, write only that many elements."""
        value = self._element(value)
        if count is None:
            self.fn.builder.store(value.raw, self.raw, align=1)
        elif self.dtype.bits in self.fn.target.masked_stores:
            name, mask = f"llvm.masked.store.{value.suffix}.p0", self.fn.first_lanes(count, value.lanes)
            self.fn.run(name, value, self, self.fn.const(i32, 1), mask)
        else:
            for done, piece in _pieces(count, value.lanes):
                rest = Var(value[:piece])
                with self.fn.when((count & piece).ne(0)):
                    (self + done).store(value[:piece])
                    rest.value = value[piece:]
                value = rest.value

    def prefetch(self) -> None:
        """Start to fetch this cache line. Any address will do."""
        self.fn.run("llvm.prefetch.p0", self, *(self.fn.const(i32, flag) for flag in (0, 3, 1)))

    def atomic_load(self) -> Value:
        loaded = self.fn.builder.load_atomic(self.raw, "seq_cst", self.dtype.size, typ=llvm_type(self.dtype))
        return Value(self.fn, loaded, self.dtype)

    def atomic(self, operation: Literal["xchg", "add"], value: Operand) -> Value:
        """Apply the operation, and give the element as it was before."""
        old = self.fn.builder.atomic_rmw(operation, self.raw, self._element(value).raw, "seq_cst")
        return Value(self.fn, old, self.dtype)

    def compare_and_swap(self, old: Operand, new: Operand) -> Value:
        """Whether the element was `old`, and so is now `new`."""
        result = self.fn.builder.cmpxchg(self.raw, self._element(old).raw, self._element(new).raw, "seq_cst")
        return Value(self.fn, self.fn.builder.extract_value(result, 1), boolean)


def _pieces(count: Value, lanes: int) -> list[tuple[Value, int]]:
    """A tail as one move for each bit of `count`, where LLVM would branch on every lane: (start, length)."""
    return [(count & -(2 << bit), 1 << bit) for bit in reversed(range(lanes.bit_length() - 1))]


class Var:
    """A mutable scalar or vector. LLVM keeps it in a register."""

    def __init__(self, initial: Value) -> None:
        self._like = initial
        self._slot = initial.fn.allocate(llvm_type(initial.dtype, initial.lanes))
        self.value = initial

    @property
    def value(self) -> Value:
        like = self._like
        return like.like(like.fn.builder.load(self._slot, typ=llvm_type(like.dtype, like.lanes)))

    @value.setter
    def value(self, value: Operand) -> None:
        self._like.fn.builder.store(unify(value, self._like)[0].raw, self._slot)


class Struct:
    """A ctypes structure in memory, so that Python and generated code share one statement of its layout.

    Each attribute is a pointer to that field, as a signed integer of the field's size.
    """

    def __init__(self, base: Pointer, layout: type[ctypes.Structure]) -> None:
        self.base, self._layout = base, layout

    def __getattr__(self, name: str) -> Pointer:
        field = getattr(self._layout, name)
        return self.base.skip(field.offset).view(SIGNED.get(8 * field.size, u8))
