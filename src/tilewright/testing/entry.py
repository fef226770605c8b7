"""An entry ties an operation's generators to the cases that hold them against the reference."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from tilewright.dtypes import DType
from tilewright.isa import runs_here
from tilewright.runtime import Kernel, Routine, compiler
from tilewright.testing.case import Case

Cases: TypeAlias = Callable[["KernelInfo", np.random.Generator], Iterator[Case]]


@dataclass(frozen=True)
class KernelInfo:
    """An operation on given types and one instruction set. Names and tiles may change between releases."""

    name: str
    operation: str
    types: tuple[str, ...]
    isa: str
    tile: tuple[int, ...]
    runs_here: bool
    variant: str  # tells apart entries of the same operation and types, such as a product's formats
    # The generators that it runs, with the most common choice for any option that they have.
    generators: tuple[Kernel, ...] = field(repr=False, compare=False)
    cases: Cases = field(repr=False, compare=False)

    def ir(self) -> str:
        """The optimized LLVM IR of the kernel and of all that it calls."""
        return "\n".join(str(compilation.module) for compilation in self._compilations())

    def assembly(self) -> str:
        """The assembly of the kernel and of all that it calls, whether or not it runs here."""
        return "\n".join(compilation.assembly() for compilation in self._compilations())

    def _compilations(self) -> Iterator[compiler.Compilation]:
        routines: list[Routine] = list(self.generators)
        for routine in routines:  # which grows as it is walked
            fn = routine.generate()
            routines += [callee for callee in fn.callees.values() if callee not in routines]
            yield compiler.optimize(fn, routine.isa)


def entry(
    operation: str,
    types: Sequence[DType],
    tile: tuple[int, ...],
    generators: Sequence[Kernel],
    cases: Cases,
    variant: str = "",
) -> KernelInfo:
    """`tile` holds the sizes at which the code takes another route. The cases try sizes around them."""
    isa = generators[0].isa
    names = tuple(dtype.name for dtype in types)
    name = ".".join(filter(None, [operation, "_".join(names), variant, isa.name]))
    return KernelInfo(name, operation, names, isa.name, tile, runs_here(isa), variant, tuple(generators), cases)
