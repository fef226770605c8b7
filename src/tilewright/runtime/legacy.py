"""The way from Python into generated code: a `METH_FASTCALL` builtin that reads arrays as buffers.

It costs about 0.1 us for each array, where ctypes takes 3.
"""

import ctypes
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import ClassVar, TypeAlias

from tilewright.dtypes import DType, f32, f64, i32, i64, u8
from tilewright.ir import Function, Pointer, Ptr, Struct, Value, Var, round_up, select
from tilewright.runtime import pool, signature
from tilewright.runtime.capi import keep_forever, python_api
from tilewright.runtime.linker import Routine, address_of

Native: TypeAlias = Callable[..., bool | None]

_PYBUF_STRIDES, _METH_FASTCALL = 0x18, 0x80
_STACK_SCRATCH = 16 << 10


class _PyBuffer(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("buf", "obj", "len", "itemsize")),
        *((name, ctypes.c_int) for name in ("readonly", "ndim")),
        *((name, ctypes.c_void_p) for name in ("format", "shape", "strides", "suboffsets", "internal")),
    )


class _PyMethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@dataclass(frozen=True)
class Tensor(signature.Tensor):
    """An array of up to three axes, as (batch, rows, columns)."""

    ndim: Value
    itemsize: Value
    writable: Value


class Arguments:
    """A call's Python arguments, by name. One that the kernel never asks for may be anything."""

    def __init__(self, fn: Function, names: tuple[str, ...], objects: Pointer, cleanup: ExitStack) -> None:
        self._fn, self._names, self._objects, self._cleanup = fn, names, objects, cleanup
        self.result = Var(fn.symbol("_Py_NoneStruct").address)

    def _object(self, name: str) -> Pointer:
        return Pointer.at(self._objects[self._names.index(name)])

    def integer(self, name: str) -> Value:
        value: Value = self._fn.call("PyLong_AsLongLong", i64, self._object(name))
        return value

    def float32(self, name: str) -> Value:
        value: Value = self._fn.call("PyFloat_AsDouble", f64, self._object(name))
        return value.to(f32)

    def tensor(self, name: str, dtype: DType) -> Tensor:
        """Ask outside any loop or branch: the rest of the kernel runs only if the object is a buffer."""
        fn = self._fn
        view = Struct(fn.stack(u8, ctypes.sizeof(_PyBuffer)), _PyBuffer)
        status = fn.call("PyObject_GetBuffer", i32, self._object(name), view.base, fn.const(i32, _PYBUF_STRIDES))
        self._cleanup.enter_context(fn.when(status.eq(0), likely=True))
        self._cleanup.callback(fn.run, "PyBuffer_Release", view.base)
        shape, strides = [], []
        for from_end in (3, 2, 1):
            extent, stride, axis = Var(fn.index(1)), Var(fn.index(0)), view.ndim[0].to(i64) - from_end
            with fn.when(axis >= 0):
                extent.value = Pointer.at(view.shape[0], i64)[axis]
                stride.value = select(extent.value > 1, Pointer.at(view.strides[0], i64)[axis], 0)
            shape.append(extent.value)
            strides.append(stride.value)
        data, writable = Pointer.at(view.buf[0], dtype), view.readonly[0].eq(0)
        return Tensor(data, tuple(shape), tuple(strides), view.ndim[0], view.itemsize[0], writable)

    def answer(self, condition: Value) -> None:
        """Make the call return True if the condition holds."""
        self.result.value = select(condition, self._fn.symbol("_Py_TrueStruct").address, self.result.value)


@dataclass(frozen=True)
class Kernel(Routine):
    """A function that Python calls, with positional arguments that are checked already."""

    parameters: ClassVar[tuple[str, ...]]

    @abstractmethod
    def emit(self, fn: Function, args: Arguments) -> None: ...

    def generate(self) -> Function:
        fn = Function(self.symbol, (Ptr(), Ptr(i64), i64), self.isa.target, returns=Ptr())
        _, objects, count = fn.args
        cleanup = ExitStack()
        args = Arguments(fn, self.parameters, objects, cleanup)
        with fn.branch(count.eq(len(self.parameters))) as (matches, differs):
            with matches, cleanup:
                self.emit(fn, args)
            with differs:
                fn.call("PyErr_BadArgument", i32)
        failed = fn.call("PyErr_Occurred", Ptr()).address.ne(0)
        result = Pointer.at(select(failed, 0, args.result.value))
        fn.run("Py_IncRef", result)  # which passes over null
        fn.finish(result)
        return fn

    @property
    def native(self) -> Native:
        return _builtin(self)

    @classmethod
    @cache
    def load(cls, *fields: Hashable) -> Native:
        """The kernel with these fields, as a Python function. After the first time, this is one lookup."""
        return _builtin(cls(*fields))  # type: ignore[arg-type]


@cache
def _builtin(kernel: Kernel) -> Native:
    pool.get_limit()  # generated code reads it, so it must be settled
    definition = _PyMethodDef(kernel.symbol.encode(), address_of(kernel), _METH_FASTCALL, None)
    keep_forever(definition)  # CPython makes no copy
    new_builtin = python_api("PyCFunction_NewEx", ctypes.py_object, *[ctypes.c_void_p] * 3)
    builtin: Native = new_builtin(ctypes.addressof(definition), None, None)
    return builtin


@contextmanager
def scratch(fn: Function, size: Value) -> Iterator[Pointer]:
    """`size` bytes on a cache-line boundary. If there are none, the body is skipped for a `MemoryError`."""
    on_heap = size > _STACK_SCRATCH
    block = Var(fn.stack(u8, _STACK_SCRATCH).address)
    with fn.when(on_heap):
        block.value = fn.call("PyMem_RawMalloc", Ptr(), size + 63).address
    with fn.branch(block.value.ne(0)) as (granted, refused):
        with granted:
            yield Pointer.at(round_up(block.value, 64))
            with fn.when(on_heap):
                fn.run("PyMem_RawFree", Pointer.at(block.value))
        with refused:
            fn.call("PyErr_NoMemory", Ptr())


def threads_for(fn: Function, nanoseconds: Value, team: Value | None = None) -> Value:
    return fn.index(1)


@contextmanager
def parallel(
    fn: Function, tasks: Value, threads: Value, nanoseconds: Value, team: Value | None = None
) -> Iterator[tuple[Value, Value]]:
    with fn.loop(tasks) as task:
        yield task, fn.index(0)
