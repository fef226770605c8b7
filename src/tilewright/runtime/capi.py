"""The C interfaces of CPython and NumPy: what generated code may call, and where objects keep their fields."""

import ctypes
from typing import Any

import numpy as np

# All that generated code may call outside itself. LLVM would bind an unknown name to null, without a word.
PYTHON_API = (
    *("PyErr_CheckSignals", "PyErr_Clear", "PyErr_Format", "PyErr_NoMemory", "PyExc_ValueError"),
    *("PyEval_RestoreThread", "PyEval_SaveThread", "PyMem_RawFree", "PyMem_RawMalloc"),
    *("PyBytes_AsString", "PyLong_AsLongLongAndOverflow", "PyLong_FromLongLong", "PyTuple_New", "PyTuple_SetItem"),
    *("PyObject_CallObject", "PyObject_GetAttr", "PyObject_GetItem"),
    *("Py_DecRef", "Py_IncRef", "_Py_NotImplementedStruct"),
    *("PyThread_acquire_lock", "PyThread_allocate_lock", "PyThread_release_lock", "PyThread_start_new_thread"),
)
# By their places in NumPy's table, which its ABI fixes.
NUMPY_API = {"PyArray_Type": 2, "PyArray_Return": 76, "PyArray_NewFromDescr": 94, "PyArray_SetBaseObject": 282}

# Offsets in bytes. Every object starts with a header that ends in its type.
_HEADER = object.__basicsize__
OBJECT_TYPE = _HEADER - 8
FLOAT_VALUE = _HEADER
SEQUENCE_LENGTH = _HEADER
SEQUENCE_ITEMS = _HEADER + 8  # a tuple's items start here, and a list's are pointed to from here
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
    open_capsule = python_api(
        "PyCapsule_GetPointer", ctypes.POINTER(ctypes.c_size_t), ctypes.py_object, ctypes.c_char_p
    )
    table = open_capsule(np._core._multiarray_umath._ARRAY_API, None)  # type: ignore[attr-defined]
    return found | {name: table[place] for name, place in NUMPY_API.items()}


def new_builtin(name: str, address: int) -> Any:
    """A Python function whose code is `PyObject *f(PyObject *self, PyObject **args, Py_ssize_t count)`."""
    definition = _PyMethodDef(name.encode(), address, _METH_FASTCALL, None)
    keep_forever(definition)  # CPython makes no copy
    create = python_api("PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
    return create(ctypes.addressof(definition), None, None)


def dtype_codes(dtype: np.dtype[Any]) -> int:
    return ctypes.c_int64.from_address(id(dtype) + DTYPE_CODES).value
