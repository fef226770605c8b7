"""The one list of kernels. The tester, the compile tests and `tw.list_kernels` all read it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

from tilewright.dtypes import BYTES, FLOATS, DType, f32, i8, i16, i32, u8, u32
from tilewright.isa import ISAS, Isa, runs_here
from tilewright.kernels.gemm import Epilogue, Gemm, PackWeights, Recipe
from tilewright.kernels.layout import Blocks, Rearrange
from tilewright.kernels.quantize import Encode, Factors, Measure
from tilewright.kernels.reduce import VECTORS, ReduceColumns, ReduceRows
from tilewright.kernels.square_abs import SquareAbs
from tilewright.runtime import Kernel, Routine, compiler


@dataclass(frozen=True)
class KernelInfo:
    """An operation on given types and one instruction set. Names and tiles may change between releases."""

    name: str
    operation: str
    types: tuple[str, ...]
    isa: str
    tile: tuple[int, ...]
    runs_here: bool
    variant: str  # for a quantized product, its `inputs`
    # The generators that it runs, with the most common choice for any option that they have.
    generators: tuple[Kernel, ...] = field(repr=False, compare=False)

    def ir(self) -> str:
        """The optimized LLVM IR of the kernel and of all that it calls."""
        return "\n".join(str(compilation.module) for compilation in self._compilations())

    def assembly(self) -> str:
        """The assembly of the kernel and of all that it calls, whether or not it runs here."""
        return "\n".join(compilation.assembly() for compilation in self._compilations())

    def _compilations(self) -> Iterator[compiler.Compilation]:
        routines: list[Routine] = list(self.generators)
        for routine in routines:  # which grows as it is walked
            routines += [callee for callee in dict.fromkeys(routine.callees) if callee not in routines]
            if routine.isa.name == self.isa:  # the thread pool belongs to the host's baseline
                yield compiler.optimize(routine.generate(), routine.isa)


def _entry(
    operation: str, types: tuple[DType, ...], tile: tuple[int, ...], *generators: Kernel, variant: str = ""
) -> KernelInfo:
    isa, names = generators[0].isa, tuple(dtype.name for dtype in types)
    name = ".".join(filter(None, [operation, "_".join(names), variant, isa.name]))
    return KernelInfo(name, operation, names, isa.name, tile, runs_here(isa), variant, generators)


def _products(isa: Isa) -> Iterator[KernelInfo]:
    quantized = [Recipe(isa, f32, i8, inputs) for inputs in ("row", "group", "float")]
    plain = [*(Recipe(isa, a, b) for a in BYTES for b in BYTES), *(Recipe(isa, x, x) for x in FLOATS)]
    for recipe in (*quantized, Recipe(isa, i8, i8, "row"), *plain):
        tiling, out = recipe.tiling, recipe.a if recipe.a.is_float else f32 if recipe.inputs else i32
        generators = Gemm(isa, recipe, Epilogue(out)), PackWeights(isa, recipe.layout)
        tile = (tiling.rows, tiling.columns, tiling.step)
        yield _entry("gemm", (recipe.a, recipe.b), tile, *generators, variant=recipe.inputs or "")


def _quantizers(isa: Isa) -> Iterator[KernelInfo]:
    for dtype in FLOATS:
        passes = (kind(isa, dtype, by_column) for kind in (Measure, Encode) for by_column in (False, True))
        yield _entry("quantize", (dtype,), (isa.lanes(i8),), *passes, Factors(isa))


def _reductions(isa: Isa) -> Iterator[KernelInfo]:
    for dtype in (*FLOATS, *BYTES):
        generators = ReduceRows(isa, dtype), ReduceColumns(isa, dtype)
        yield _entry("minmax", (dtype,), (VECTORS * isa.lanes(dtype),), *generators)
    yield _entry("square_abs", (i16,), (isa.lanes(i16),), SquareAbs(isa))


def _layouts(isa: Isa) -> Iterator[KernelInfo]:
    """Every choice of blocks has code of its own. A regular one and an awkward one stand for them all."""
    for dtype, (m0, k0, v0) in ((u8, (4, 4, 2)), (u32, (5, 3, 2))):
        blocks = Blocks(v0, m0, k0, "vcr")
        generators = (Rearrange(isa, dtype.size, blocks, False, restores) for restores in (False, True))
        yield _entry("layout", (dtype,), (m0, k0, v0), *generators)


_FAMILIES = (_products, _quantizers, _reductions, _layouts)


@cache
def kernels() -> dict[str, KernelInfo]:
    return {entry.name: entry for isa in ISAS for family in _FAMILIES for entry in family(isa)}


def list_kernels() -> list[KernelInfo]:
    """Every kernel, for every instruction set: its name, operation, types, tile, and whether it runs here."""
    return list(kernels().values())
