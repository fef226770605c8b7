"""Memory for what streams through the CPU again and again: packed weights, and the pages of a cache.

With pages of 4 KiB, such a stream waits for the translation of each, which on a virtual Ice Lake costs a fifth of
its speed. Linux gives huge pages, of 2 MiB, only where a program asks for them, and most of these arrays are
smaller than one. So they lie end to end in slabs.

An array that dies is unmapped. Were its pages only dropped, Linux would in time fill the hole again, to make a huge
page for a neighbor.
"""

import ctypes
import mmap
import sys
import weakref
from contextlib import suppress
from ctypes import c_int, c_size_t, c_ssize_t
from functools import partial
from itertools import starmap
from typing import Any

import numpy as np

from tilewright.calls.arrays import aligned_empty
from tilewright.dtypes import Array
from tilewright.ir import round_up

_SLAB_BYTES = 64 << 20  # of addresses: memory is taken only as it is written
_HUGE_PAGE_BYTES = 2 << 20
_LEAST_BYTES = 128 << 10  # the C library has a smaller array ready, with no call to the system

# Linux's numbers. A Python that was built on an old system has no names for them.
_MADV_FREE = 8
_MADV_HUGEPAGE = 14

# The start and the end of what is left of a slab. A thread takes it out while it cuts, so no lock is needed.
_open: list[tuple[int, int]] = []


class _Stretch:
    """The part of a slab that an array and its views keep alive."""

    def __init__(self, start: int, size: int) -> None:
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (size,), "data": (start, False)}
        # Linux splits a huge page that is partly unmapped only when memory runs short, or on this advice. That takes
        # a millisecond, and is worth it only among small arrays, where one that lives can pin many that have died.
        advised = size if size < _HUGE_PAGE_BYTES else 0
        calls = zip(starmap(_madvise, [(start, advised, _MADV_FREE)]), starmap(_munmap, [(start, size)]), strict=True)
        # The callback is `next(calls, watcher)`. It runs no Python, in which a Ctrl-C would be swallowed.
        self._watcher = weakref.ref(self, partial(next, calls))


def streamed_zeros(size: int) -> Array:
    """Bytes that start on a cache line. Their memory and their addresses go back to the system with the array."""
    if sys.platform != "linux" or size < _LEAST_BYTES:
        array = aligned_empty((size,))
        array.fill(0)
        return array
    room = round_up(size, mmap.PAGESIZE)
    start, end = _slab_with(room)
    if start + room < end:
        _open.append((start + room, end))
    return np.asarray(_Stretch(start, size))


def _slab_with(room: int) -> tuple[int, int]:
    with suppress(IndexError):
        start, end = _open.pop()
        if start + room <= end:
            return start, end
        _munmap(start, end - start)
    length = min(max(room, _SLAB_BYTES), sys.maxsize)
    start = _mmap(0, length, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
    if start == -1:
        raise MemoryError(f"there is no memory for {room} more bytes")
    _madvise(start, length, _MADV_HUGEPAGE)  # it does nothing on a system with no huge pages
    return start, start + length


def _c_function(name: str, returns: Any, *parameters: Any) -> Any:
    return ctypes.CFUNCTYPE(returns, *parameters)((name, ctypes.CDLL(None)))


if sys.platform == "linux":
    # Python's own mmap can be unmapped only as a whole.
    _mmap = _c_function("mmap", c_ssize_t, c_size_t, c_size_t, c_int, c_int, c_int, c_ssize_t)
    _munmap = _c_function("munmap", c_int, c_size_t, c_size_t)
    _madvise = _c_function("madvise", c_int, c_size_t, c_size_t, c_int)
