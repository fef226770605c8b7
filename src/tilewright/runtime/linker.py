"""Generated functions, and their way into this process: from the cache if they are there, else compiled."""

import ctypes
import hashlib
import inspect
import os
import re
import threading
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from functools import cache, cached_property
from pathlib import Path
from typing import Any, ClassVar

import llvmlite.binding as llvm

from tilewright.dtypes import DType
from tilewright.ir import Function, Pointer, Ptr, Value
from tilewright.isa import Isa, baseline
from tilewright.runtime import cache as disk
from tilewright.runtime import compiler

# All that generated code may call outside itself. LLVM would bind an unknown name to null, without a word.
PYTHON_API = (
    *("PyErr_BadArgument", "PyErr_CheckSignals", "PyErr_NoMemory", "PyErr_Occurred"),
    *("PyEval_RestoreThread", "PyEval_SaveThread", "PyMem_RawFree", "PyMem_RawMalloc"),
    *("PyBuffer_Release", "PyObject_GetBuffer", "PyFloat_AsDouble", "PyLong_AsLongLong"),
    *("PyObject_CallNoArgs", "Py_DecRef", "Py_IncRef", "_Py_NoneStruct", "_Py_TrueStruct"),
    *("PyThread_acquire_lock", "PyThread_acquire_lock_timed", "PyThread_release_lock"),
)


def _layers_digest() -> bytes:
    package = Path(__file__).parents[1]
    layers = ("ir", "isa", "runtime", "kernels")
    files = [package / "dtypes.py", *(file for layer in layers for file in sorted((package / layer).rglob("*.py")))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()


# Source is read as it is imported. Later, an upgrade may have replaced it, and old code would be cached as new.
_LAYERS_DIGEST = _layers_digest()


@dataclass(frozen=True)
class Routine(ABC):
    """A generator of one function. Its fields are all that the code depends on, and so its key."""

    isa: Isa
    source_digest: ClassVar[bytes]

    def __init_subclass__(cls) -> None:
        try:
            source = Path(inspect.getfile(cls)).read_bytes()
        except (OSError, TypeError):  # it was typed at a prompt, so no other process can have the same
            source = os.urandom(16)
        cls.source_digest = hashlib.sha256(_LAYERS_DIGEST + source).digest()

    @abstractmethod
    def generate(self) -> Function: ...

    @property
    def callees(self) -> tuple["Subroutine", ...]:
        """The subroutines that the code calls. They are loaded first, without generating this one."""
        return ()

    @cached_property
    def symbol(self) -> str:
        """A name that reads well in a profile, and a hash that makes it unique."""
        values = (getattr(self, field.name) for field in fields(self))
        words = [type(self).__name__, *(str(getattr(value, "name", value)) for value in values if value)]
        digest = hashlib.sha256(repr(self).encode()).hexdigest()[:12]
        return re.sub(r"\W+", "_", "_".join(["tilewright", *words, digest]))


@dataclass(frozen=True)
class Subroutine(Routine):
    """A function that generated code calls. It is compiled once, however many kernels use it."""

    parameters: ClassVar[tuple[DType | Ptr, ...]]

    @abstractmethod
    def emit(self, fn: Function) -> None: ...

    def generate(self) -> Function:
        fn = Function(self.symbol, self.parameters, self.isa.target)
        self.emit(fn)
        fn.finish()
        return fn

    def call(self, fn: Function, *args: Value | Pointer | int) -> None:
        fn.run(self.symbol, *fn.arguments(type(self).__name__, self.parameters, args))


_lock = threading.RLock()
_addresses: dict[str, int] = {}
if hasattr(os, "register_at_fork"):  # a child must not inherit LLVM in the middle of a compile
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def python_api(name: str, returns: Any, *parameters: Any) -> Any:
    """A function of CPython's, with a prototype of our own, since those on `pythonapi` are everyone's."""
    return ctypes.PYFUNCTYPE(returns, *parameters)((name, ctypes.pythonapi))


def keep_forever(thing: object) -> None:
    python_api("Py_IncRef", None, ctypes.py_object)(thing)


def define(symbol: str, address: int) -> None:
    """Let generated code refer to something of this process."""
    llvm.add_symbol(symbol, address)
    _addresses[symbol] = address


def address_of(routine: Routine) -> int:
    with _lock:
        if routine.symbol not in _addresses:
            engine = _engine()
            for callee in routine.callees:
                address_of(callee)
            code = _object_code(routine)
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
            _addresses[routine.symbol] = engine.get_function_address(routine.symbol)
        return _addresses[routine.symbol]


@cache
def _engine() -> llvm.ExecutionEngine:
    for name in PYTHON_API:
        define(name, ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, name)))
    isa = baseline()  # an engine takes its target machine for good, so it gets one of its own
    machine = compiler.target_machine.__wrapped__(compiler.triple_for(isa), isa.architecture.baseline_cpu, ())
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    keep_forever(engine)  # daemon threads may run its code until the process ends
    return engine


def _object_code(routine: Routine) -> bytes:
    identity = (routine.source_digest, routine.symbol, llvm.get_process_triple(), llvm.llvm_version_info)
    key = hashlib.sha256(repr(identity).encode()).hexdigest()
    if (code := disk.read(key)) is None:
        fn = routine.generate()
        known = {*_addresses, *(callee.symbol for callee in routine.callees)}
        if missing := [
            name for name in fn.module.globals if not (name in known or name.startswith(("llvm.", fn.name)))
        ]:
            raise NameError(f"{routine.symbol} uses {missing}, which are not among its callees")
        code = compiler.optimize(fn, routine.isa).object_code()
        disk.write(key, code)
    return code
