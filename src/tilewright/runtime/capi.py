"""The C interfaces of CPython and NumPy: what generated code may call, and where objects keep their fields."""

import ctypes
import struct
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

# All that generated code may call outside itself. LLVM would bind an unknown name to null, without a word.
PYTHON_API = (
    *("PyErr_CheckSignals", "PyErr_Clear", "PyErr_Format"),
    *("PyExc_IndexError", "PyExc_MemoryError", "PyExc_ValueError"),
    *("PyEval_RestoreThread", "PyEval_SaveThread", "PyGC_Disable", "PyGC_Enable", "PyMem_RawFree", "PyMem_RawMalloc"),
    *("PyBytes_AsString", "PyLong_AsLongLongAndOverflow", "PyLong_FromLongLong", "PyTuple_New", "PyTuple_SetItem"),
    *("PyObject_CallObject", "PyObject_CallOneArg", "PyObject_GetAttr", "PyObject_GetItem"),
    *("Py_DecRef", "Py_IncRef", "_Py_NotImplementedStruct"),
    *("PyThread_acquire_lock", "PyThread_allocate_lock", "PyThread_release_lock", "PyThread_start_new_thread"),
)
# By their places in NumPy's table, which its ABI fixes.
NUMPY_API = {"PyArray_Type": 2, "PyArray_Return": 76, "PyArray_NewFromDescr": 94, "PyArray_SetBaseObject": 282}
_NUMPY_ABI = 0x02000000

# Offsets in bytes, which `_assumptions` checks. Every object starts with a header that ends in its type.
_HEADER = object.__basicsize__
OBJECT_TYPE = _HEADER - 8
FLOAT_VALUE = _HEADER
SEQUENCE_LENGTH = _HEADER
TUPLE_ITEMS = tuple.__basicsize__
LIST_ITEMS = _HEADER + 8  # a pointer to them
ARRAY_DATA = _HEADER
ARRAY_NDIM = _HEADER + 8  # 32 bits
ARRAY_SHAPE = _HEADER + 16
ARRAY_STRIDES = _HEADER + 24
ARRAY_DTYPE = _HEADER + 40
ARRAY_FLAGS = _HEADER + 48
DTYPE_CODES = _HEADER + 8  # the kind, letter, byte order and number of a type, in one word
WRITEABLE = 0x400  # among an array's flags

_METH_FASTCALL = 0x80


class _PyMethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def python_api(name: str, returns: Any, *parameters: Any) -> Any:
    """A function of CPython's, with a prototype of our own, since those on `pythonapi` are everyone's."""
    return ctypes.PYFUNCTYPE(returns, *parameters)((name, ctypes.pythonapi))


def keep_forever(thing: object) -> None:
    python_api("Py_IncRef", None, ctypes.py_object)(thing)


def zeroed_forever(size: int) -> int:
    """The address of memory that is never freed, since daemon threads may use it until the process ends."""
    calloc = python_api("PyMem_RawCalloc", ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)
    address: int = calloc(1, size + 128)
    return address + -address % 128


def addresses() -> dict[str, int]:
    """Where each name of the two interfaces is in this process."""
    found = {name: ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, name)) for name in PYTHON_API}
    table = _numpy_table()
    return found | {name: table[place] for name, place in NUMPY_API.items()}


def _numpy_table() -> Any:
    open_capsule = python_api(
        "PyCapsule_GetPointer", ctypes.POINTER(ctypes.c_size_t), ctypes.py_object, ctypes.c_char_p
    )
    return open_capsule(np._core._multiarray_umath._ARRAY_API, None)  # type: ignore[attr-defined]


def new_builtin(name: str, address: int) -> Any:
    """A Python function whose code is `PyObject *f(PyObject *self, PyObject **args, Py_ssize_t count)`."""
    definition = _PyMethodDef(name.encode(), address, _METH_FASTCALL, None)
    keep_forever(definition)  # CPython makes no copy
    create = python_api("PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
    return create(ctypes.addressof(definition), None, None)


def dtype_codes(dtype: np.dtype[Any]) -> int:
    return ctypes.c_int64.from_address(id(dtype) + DTYPE_CODES).value


def check_interpreter() -> None:
    """Refuses a Python or a NumPy in which generated code would crash, or read the wrong memory."""
    if sys.implementation.name != "cpython" or struct.calcsize("P") != 8:
        raise ImportError("tilewright needs a 64-bit CPython")
    if not getattr(sys, "_is_gil_enabled", lambda: True)():  # the GIL guards the lists of prepared calls
        raise ImportError("tilewright needs the GIL, and this Python is free-threaded: run it with PYTHON_GIL=1")
    for field, is_in_place in _assumptions():
        if not is_in_place:
            raise ImportError(
                f"tilewright does not know where Python {sys.version.split()[0]} with NumPy {np.__version__} "
                f"keeps {field}; it needs a newer tilewright, or an older Python or NumPy"
            )


def _assumptions() -> Iterator[tuple[str, bool]]:
    """Each is tried on a real object. A pointer is followed only once the fields around it have been found."""

    def read(address: int, layout: str) -> tuple[Any, ...]:
        return struct.unpack(layout, ctypes.string_at(address, struct.calcsize(layout)))

    def follow(address: int, layout: str) -> tuple[Any, ...]:
        return read(read(address, "P")[0], layout)

    number, dtype = 1.5, np.dtype(">i2")
    array = np.empty((3, 5), dtype)
    pair, items = (number, array), [number, array]
    places = (id(number), id(array))
    yield "an object's type", all(read(id(x) + OBJECT_TYPE, "P") == (id(type(x)),) for x in (*pair, pair, items))
    yield "a float's value", read(id(number) + FLOAT_VALUE, "d") == (number,)
    yield "a sequence's length", all(read(id(x) + SEQUENCE_LENGTH, "n") == (2,) for x in (pair, items))
    yield "a tuple's items", read(id(pair) + TUPLE_ITEMS, "2P") == places
    ends_in_capacity = list.__basicsize__ == LIST_ITEMS + 16
    yield "a list's items", ends_in_capacity and follow(id(items) + LIST_ITEMS, "2P") == places

    table = _numpy_table()
    abi = ctypes.PYFUNCTYPE(ctypes.c_uint)(table[0])()
    yield "NumPy's functions", abi == _NUMPY_ABI and table[NUMPY_API["PyArray_Type"]] == id(np.ndarray)
    yield "an array's data", read(id(array) + ARRAY_DATA, "P") == (array.ctypes.data,)
    yield "an array's number of axes", read(id(array) + ARRAY_NDIM, "i") == (array.ndim,)
    yield "an array's type", read(id(array) + ARRAY_DTYPE, "P") == (id(array.dtype),)
    for is_writeable in (True, False):
        array.flags.writeable = is_writeable
        [flags] = read(id(array) + ARRAY_FLAGS, "i")
        yield "an array's flags", flags == array.flags.num and bool(flags & WRITEABLE) == is_writeable
    yield "an array's shape", follow(id(array) + ARRAY_SHAPE, "2n") == array.shape
    yield "an array's strides", follow(id(array) + ARRAY_STRIDES, "2n") == array.strides
    yield "a type's codes", read(id(dtype) + DTYPE_CODES, "3sxi") == (b"ih>", dtype.num)


check_interpreter()
