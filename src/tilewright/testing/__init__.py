"""The tester that holds a kernel against the reference. `tilewright check` runs it."""

import numpy as np

from tilewright.calls.control import forcing
from tilewright.isa import ISAS, twin
from tilewright.testing.comparison import compare
from tilewright.testing.guard import guarded
from tilewright.testing.registry import kernels, list_kernels

__all__ = ["check_kernel", "compare", "guarded", "list_kernels"]


def check_kernel(name: str, seed: int = 0, *, as_twin: bool = False) -> int:
    """Test one of `tw.list_kernels()` on sizes around its tile, between guard pages, and count the cases.

    A kernel that does not run here is tested as its twin: the same code, with plain arithmetic for the dot
    instruction. A wrong result is an `AssertionError` that says how to replay it.
    """
    if name not in kernels():
        raise ValueError(f"there is no kernel named {name!r}; tilewright.list_kernels() has the names")
    kernel, count = kernels()[name], 0
    isa = next(isa for isa in ISAS if isa.name == kernel.isa)
    with forcing(isa if kernel.runs_here and not as_twin else twin(isa)):
        for case in kernel.cases(kernel, np.random.default_rng(seed)):
            if fault := case.fault():
                replay = f"tilewright check --kernel {name} --seed {seed}"
                if as_twin:
                    replay = f"tilewright.testing.check_kernel({name!r}, {seed}, as_twin=True)"
                raise AssertionError(f"{name}, {case.description}: {fault}. Replay it with: {replay}")
            count += 1
    return count
