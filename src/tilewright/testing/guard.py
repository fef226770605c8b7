"""Arrays next to an unmapped page, so that a stray access crashes instead of passing unseen."""

import ctypes
import faulthandler
import mmap
import sys
from collections.abc import Callable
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


def with_last_words(words: str, function: Callable[..., object], /, *args: object, **named: object) -> None:
    """Call the function. If the process crashes in it, standard error gets a traceback with those words."""

    def call() -> None:
        function(*args, **named)

    call.__code__ = call.__code__.replace(co_name=words)  # a frame's name is the only text that a crash prints
    was_enabled = faulthandler.is_enabled()
    if not was_enabled:
        faulthandler.enable(2)  # `sys.stderr` has no descriptor in a notebook
    try:
        call()
    finally:
        if not was_enabled:
            faulthandler.disable()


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
