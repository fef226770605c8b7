"""Arrays next to an unmapped page, so that a stray access crashes instead of passing unseen."""

import ctypes
import mmap
import sys
from functools import cache

import numpy as np

from tilewright.dtypes import Array


def guarded(x: Array, *, at_end: bool = True) -> Array:
    """A copy of `x`, in C or Fortran order as `x` is, that ends (or else begins) at a page that cannot be touched."""
    page = mmap.PAGESIZE
    inside = -(-x.nbytes // page) * page
    pages = np.frombuffer(mmap.mmap(-1, inside + 2 * page), np.uint8)
    for start in (0, page + inside):
        _forbid(pages.ctypes.data + start, page)
    start = page + (inside - x.nbytes if at_end else 0)
    copy = pages[start : start + x.nbytes].view(x.dtype).reshape(x.shape, order="F" if np.isfortran(x) else "C")
    copy[...] = x
    return copy


def _forbid(address: int, size: int) -> None:
    where = ctypes.c_void_p(address), ctypes.c_size_t(size)
    if sys.platform == "win32":
        failed = not ctypes.windll.kernel32.VirtualProtect(*where, 1, ctypes.byref(ctypes.c_ulong()))
    else:
        failed = _libc().mprotect(*where, 0)
    if failed:
        raise OSError("the system refused to make a guard page")


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)
