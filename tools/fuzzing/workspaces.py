"""Puts a guard page after a call's registers, arena and scratch memory, and fills them with rubbish.

As they are, these blocks only grow, so a kernel that takes more than it planned for would pass unseen.
"""

import ctypes
import mmap
from dataclasses import dataclass

from tilewright.dtypes import i32, i64
from tilewright.ir import Function, Pointer, Ptr, round_up
from tilewright.isa import baseline
from tilewright.runtime import Routine, linker
from tilewright.runtime.workspace import Workspace

_RUBBISH = 0xFB  # a huge float, and an address that is not mapped
_NOTES = 16  # bytes before a block: the addresses of its allocation and of its guard page


@dataclass(frozen=True)
class _Allocate(Routine):
    def generate(self) -> Function:
        fn = Function(self.symbol, (i64,), self.isa.target, returns=Ptr())
        [size] = fn.args
        allocation = fn.call("PyMem_RawMalloc", Ptr(), size + _NOTES + 2 * mmap.PAGESIZE).address
        guard = round_up(allocation + _NOTES + size, mmap.PAGESIZE)
        with fn.when(allocation.ne(0)):
            notes = Pointer.at(guard - size - _NOTES, i64)
            notes[0], notes[1] = allocation, guard
            fn.run("memset", Pointer.at(guard - size), fn.const(i32, _RUBBISH), size)
            fn.run("mprotect", guard, mmap.PAGESIZE, 0)
        fn.finish(Pointer.at((guard - size) * allocation.ne(0).to(i64)))
        return fn


@dataclass(frozen=True)
class _Free(Routine):
    def generate(self) -> Function:
        fn = Function(self.symbol, (i64,), self.isa.target)
        [block] = fn.args
        with fn.when(block.ne(0)):
            notes = Pointer.at(block - _NOTES, i64)
            fn.run("mprotect", notes[1], mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_WRITE)
            fn.run("PyMem_RawFree", Pointer.at(notes[0]))
        fn.finish()
        return fn


def guard_workspaces() -> None:
    """Before the process's first call."""
    for name in ("memset", "mprotect"):
        linker.define(name, ctypes.addressof(ctypes.c_char.in_dll(ctypes.CDLL(None), name)))
    allocate, free = (linker.address_of(routine(baseline())) for routine in (_Allocate, _Free))
    linker.define("PyMem_RawMalloc", allocate)
    linker.define("PyMem_RawFree", free)


def renew_workspace() -> None:
    """The next call then gets just what it asks for."""
    workspace = Workspace.from_address(linker._addresses["tilewright_workspaces"])
    for block in (workspace.registers, workspace.arena, workspace.scratch):
        block.capacity = 0
