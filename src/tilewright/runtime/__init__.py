"""Compile, cache and call generated code, and run it on many threads. It knows no particular kernel."""

from tilewright.runtime.entry import Arguments, Kernel, Native, Tensor, scratch
from tilewright.runtime.linker import Routine, Subroutine
from tilewright.runtime.parallel import RUN, parallel, threads_for

__all__ = [
    "RUN",
    "Arguments",
    "Kernel",
    "Native",
    "Routine",
    "Subroutine",
    "Tensor",
    "parallel",
    "scratch",
    "threads_for",
]
