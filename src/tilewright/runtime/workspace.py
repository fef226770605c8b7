"""The memory of one native call. Calls at the same time each have their own, and it is kept for later ones."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

from tilewright.dtypes import i64
from tilewright.ir import Function, Pointer, Ptr, Struct, Value, Var, minimum, round_up, select
from tilewright.runtime.capi import zeroed_forever
from tilewright.runtime.linker import define

_SPARES = 27
_KEPT_BYTES = 64 << 20  # of each block of the first spare; each further spare keeps half of what the last did
_LARGEST = 1 << 62  # no system grants it, and rounding it up cannot overflow


class _Block(ctypes.Structure):
    _fields_ = (("allocation", ctypes.c_int64), ("capacity", ctypes.c_int64))


class Workspace(ctypes.Structure):
    _fields_ = (("taken", ctypes.c_int64), ("registers", _Block), ("arena", _Block), ("scratch", _Block))


define("tilewright_workspaces", zeroed_forever(_SPARES * ctypes.sizeof(Workspace)))


class Block:
    """One of a workspace's stretches of memory. It grows on demand, and then loses what it held."""

    def __init__(self, field: Pointer) -> None:
        self._fields = Struct(field, _Block)

    @property
    def start(self) -> Pointer:
        return Pointer.at(round_up(self._fields.allocation[0], 128))

    @property
    def capacity(self) -> Value:
        return self._fields.capacity[0]

    def reserve(self, size: Value) -> Value:
        """Whether there is now room for `size` bytes. It does not need the GIL."""
        fn = size.fn
        with fn.when(size > self.capacity, likely=False):
            self.free()
            capacity = round_up(minimum(size, _LARGEST), 128)
            allocation = fn.call("PyMem_RawMalloc", Ptr(), capacity + 127).address
            self._fields.allocation[0] = allocation
            self._fields.capacity[0] = select(allocation.ne(0), capacity, 0)
        return size <= self.capacity

    def free(self) -> None:
        self.start.fn.run("PyMem_RawFree", Pointer.at(self._fields.allocation[0]))
        self._fields.allocation[0] = 0
        self._fields.capacity[0] = 0


@contextmanager
def borrowed_workspace(fn: Function) -> Iterator[Struct]:
    """The first spare that no call is using, or else a new one. The GIL guards both ends."""
    spares = fn.symbol("tilewright_workspaces")
    number = Var(fn.index(0))

    def spare() -> Struct:
        return Struct(spares.skip(number.value * ctypes.sizeof(Workspace)), Workspace)

    with fn.forever() as leave:
        leave.when(number.value.eq(_SPARES))
        leave.when(spare().taken[0].eq(0))
        number.value += 1
    new = fn.stack(i64, ctypes.sizeof(Workspace) // 8)
    for word in range(ctypes.sizeof(Workspace) // 8):
        new[word] = 0
    workspace = Struct(Pointer.select(number.value < _SPARES, spare().base, new), Workspace)

    workspace.taken[0] = 1
    yield workspace
    for block in map(Block, (workspace.registers, workspace.arena, workspace.scratch)):
        with fn.when(block.capacity > fn.index(_KEPT_BYTES) >> number.value, likely=False):
            block.free()
    workspace.taken[0] = 0
