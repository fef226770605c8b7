"""The one list of kernels. The tester, the compile tests and `tw.list_kernels` all read it."""

import pkgutil
from functools import cache

from tilewright.forks import import_late
from tilewright.isa import ISAS
from tilewright.testing import operations
from tilewright.testing.entry import KernelInfo


@cache
def kernels() -> dict[str, KernelInfo]:
    names = [f"{operations.__name__}.{module.name}" for module in pkgutil.iter_modules(operations.__path__)]
    modules = [import_late(name) for name in names]
    return {entry.name: entry for isa in ISAS for module in modules for entry in module.entries(isa)}


def list_kernels() -> list[KernelInfo]:
    """Every kernel, for every instruction set: its name, operation, types, tile, and whether it runs here."""
    return list(kernels().values())
