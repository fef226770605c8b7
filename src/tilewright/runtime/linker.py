"""Generated functions, and their way into this process: from the cache if they are there, else compiled."""

import hashlib
import re
from _thread import RLock  # gevent leaves it as it is
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from functools import cache, partial

import llvmlite.binding as llvm

from tilewright.forks import cached_property, undivided
from tilewright.ir import Function
from tilewright.isa import Isa, baseline
from tilewright.runtime import cache as disk
from tilewright.runtime import capi, compiler
from tilewright.runtime.fingerprint import fingerprint, note_source


@dataclass(frozen=True)
class Routine(ABC):
    """A generator of one function. Its fields are all that the code depends on, and so its key."""

    isa: Isa

    def __init_subclass__(cls) -> None:
        note_source(cls)

    @abstractmethod
    def generate(self) -> Function: ...

    @cached_property
    def fingerprint(self) -> tuple[str, bool]:
        """A digest of all that its code depends on, and whether another process can trust it."""
        return fingerprint(self)

    @cached_property
    def symbol(self) -> str:
        """A name that reads well in a profile, and a digest that makes it unique."""
        digest, _ = self.fingerprint
        return re.sub(r"\W+", "_", f"tilewright {self.label} {digest[:24]}", flags=re.ASCII)

    @property
    def label(self) -> str:
        values = (getattr(self, field.name) for field in fields(self))
        return " ".join([type(self).__name__, *(str(getattr(value, "name", value)) for value in values if value)])


_lock = RLock()
_addresses: dict[str, int] = {}
_unlinked: dict[str, tuple[bytes, list[Routine]]] = {}  # compiled, and waiting for their callees


def define(symbol: str, address: int) -> None:
    """Let generated code refer to something of this process."""
    llvm.add_symbol(symbol, address)
    _addresses[symbol] = address


def address_of(routine: Routine) -> int:
    """Where the routine's code is, with all that it calls."""
    if routine.symbol not in _addresses:
        # One function at a time, so that Ctrl-C and forks do not wait for all of them.
        for callee in undivided(partial(_load_or_compile, routine)):
            address_of(callee)
        undivided(partial(_store_and_link, routine))
    return _addresses[routine.symbol]


def object_code(routine: Routine, fn: Function) -> bytes:
    """Of what the routine has generated: from the cache, or else left there. It need not run on this CPU."""
    if (entry := _read(routine.symbol)) is not None:
        return entry[0]
    code = compiler.optimize(fn, routine.isa).object_code()
    _store(routine, code, list(fn.callees.values()))
    return code


def _load_or_compile(routine: Routine) -> list[Routine]:
    """Gives the callees that have to be linked before it can be."""
    with _lock:
        if routine.symbol not in _unlinked:
            if _load(routine.symbol):
                return []
            _unlinked[routine.symbol] = _compile(routine)
        _, callees = _unlinked[routine.symbol]
        return callees


def _store_and_link(routine: Routine) -> None:
    with _lock:
        if routine.symbol in _addresses:
            return
        code, callees = _unlinked[routine.symbol]
        _store(routine, code, callees)
        _link(routine.symbol, code)


def _store(routine: Routine, code: bytes, callees: list[Routine]) -> None:
    _, is_shareable = routine.fingerprint
    if is_shareable:
        symbols = " ".join(callee.symbol for callee in callees)
        disk.write(_key(routine.symbol), symbols.encode() + b"\n" + code)


def _read(symbol: str) -> tuple[bytes, list[str]] | None:
    """A function's object code and its callees' symbols, if the cache has them."""
    if (entry := disk.read(_key(symbol))) is None:
        return None
    callees, _, code = entry.partition(b"\n")
    return code, callees.decode().split()


def _load(symbol: str) -> bool:
    """Link a function from the cache, if it is there with all its callees. Nothing is generated."""
    if symbol in _addresses:
        return True
    if (entry := _read(symbol)) is None:
        return False
    code, callees = entry
    if not all(map(_load, callees)):
        return False
    _link(symbol, code)
    return True


def _compile(routine: Routine) -> tuple[bytes, list[Routine]]:
    """The routine's object code, and the routines that it calls."""
    fn = routine.generate()
    known = {*capi.PYTHON_API, *capi.NUMPY_API, *_addresses, *fn.callees}
    unknown = [name for name in fn.externals if name not in known]
    if unknown:
        raise NameError(f"{routine.symbol} uses {unknown}, which nothing defines")
    return compiler.optimize(fn, routine.isa).object_code(), list(fn.callees.values())


def _link(symbol: str, code: bytes) -> None:
    engine = _engine()
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _addresses[symbol] = engine.get_function_address(symbol)
    _unlinked.pop(symbol, None)


def _key(symbol: str) -> str:
    identity = (symbol, llvm.get_process_triple(), llvm.llvm_version_info)
    return hashlib.sha256(repr(identity).encode()).hexdigest()


@cache
def _engine() -> llvm.ExecutionEngine:
    try:
        llvm.check_jit_execution()  # else the first call would crash
    except OSError as error:
        raise OSError(
            error.errno,
            "this process may not execute the machine code that tilewright generates. "
            "Lift the restriction, such as systemd's MemoryDenyWriteExecute or SELinux's deny_execmem",
        ) from None
    for name, address in capi.addresses().items():
        define(name, address)
    isa = baseline()  # an engine takes its target machine for good, so it gets one of its own
    machine = compiler.target_machine.__wrapped__(compiler.triple_for(isa), isa.architecture.baseline_cpu, ())
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    capi.keep_forever(engine)  # daemon threads may run its code until the process ends
    return engine
