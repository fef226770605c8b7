"""Memory for what streams through the CPU again and again: packed weights, and the pages of a cache.

With pages of 4 KiB, such a stream waits for the translation of each, which on a virtual Ice Lake costs a fifth of
its speed. Linux gives huge pages, of 2 MiB, only where a program asks for them, and most of these arrays are
smaller than one. So they lie end to end in slabs.
"""

import ctypes
import mmap
import sys
import weakref
from contextlib import suppress
from functools import partial
from itertools import starmap

import numpy as np

from tilewright.calls.arrays import aligned_empty
from tilewright.dtypes import Array
from tilewright.ir import round_up

_SLAB_BYTES = 64 << 20  # of addresses: memory is taken only as it is written
_LEAST_BYTES = 128 << 10  # the C library has a smaller array ready, with no call to the system


class _Slab(mmap.mmap):
    watchers: list["weakref.ref[Array]"]  # of the arrays that were cut from it


# The slab that has room, and where that begins. A thread takes it out while it cuts, so no lock is needed.
_open: list[tuple[_Slab, int]] = []


def streamed_zeros(size: int) -> Array:
    """Bytes that start on a cache line. Their memory goes back to the system with the array, not with its slab."""
    if sys.platform != "linux" or size < _LEAST_BYTES:
        array = aligned_empty((size,))
        array.fill(0)
        return array
    room = round_up(size, mmap.PAGESIZE)
    slab, start = _slab_with(room)
    _open[:] = [(slab, start + room)]
    array = np.frombuffer(slab, np.uint8, size, start)
    # The callback is `next(calls, watcher)`. It runs no Python, in which a Ctrl-C would be swallowed.
    calls = starmap(_madvise, [(array.ctypes.data, room, mmap.MADV_DONTNEED)])
    slab.watchers.append(weakref.ref(array, partial(next, calls)))
    return array


def _slab_with(room: int) -> tuple[_Slab, int]:
    with suppress(IndexError):
        slab, start = _open.pop()
        if start + room <= len(slab):
            return slab, start
    try:
        slab = _Slab(-1, max(room, _SLAB_BYTES), mmap.MAP_PRIVATE)
    except (OSError, OverflowError):
        raise MemoryError(f"there is no memory for {room} more bytes") from None
    slab.watchers = []
    with suppress(OSError):  # a system may have no huge pages
        slab.madvise(mmap.MADV_HUGEPAGE)
    return slab, 0


if sys.platform == "linux":
    # Unlike mmap's own method, it raises nothing where a process has locked its memory.
    _madvise = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)(
        ("madvise", ctypes.CDLL(None))
    )
