"""Compile, cache and call generated code, and run it on many threads. It knows no particular kernel."""

from tilewright.runtime.kernel import Job, Kernel, Machine
from tilewright.runtime.linker import Routine
from tilewright.runtime.signature import Arguments, In, InOut, Out, Scalar, Signature, Tensor
from tilewright.runtime.subroutine import Subroutine

__all__ = [
    "Arguments",
    "In",
    "InOut",
    "Job",
    "Kernel",
    "Machine",
    "Out",
    "Routine",
    "Scalar",
    "Signature",
    "Subroutine",
    "Tensor",
]
