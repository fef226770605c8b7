"""Hardware as data, and the only code that names a CPU's intrinsics."""

from functools import cache

from tilewright.isa import arm, host, x86
from tilewright.isa.records import Architecture, Dot, Isa, MatrixDot, MatrixUnit, Tiling

__all__ = [
    "ISAS",
    "Architecture",
    "Dot",
    "Isa",
    "MatrixDot",
    "MatrixUnit",
    "Tiling",
    "baseline",
    "runnable",
    "runs_here",
    "twin",
]

_FAMILIES = {family[0].architecture.name: family for family in (x86.ISAS, arm.ISAS)}
if host.architecture() not in _FAMILIES:
    raise ImportError(f"tilewright runs on {' and '.join(_FAMILIES)}, and this CPU is {host.architecture()}")

# Each family lists its best set first and its baseline last. Only the host's baseline is named "portable".
_NATIVE = _FAMILIES[host.architecture()]
ISAS = (*_NATIVE, *(isa for family in _FAMILIES.values() if family is not _NATIVE for isa in family[:-1]))


def baseline() -> Isa:
    return _NATIVE[-1]


def runs_here(isa: Isa) -> bool:
    is_built_in = isa.architecture is baseline().architecture and host.features().issuperset(isa.features)
    return is_built_in and (isa.is_allowed is None or isa.is_allowed())


@cache
def runnable() -> tuple[Isa, ...]:
    """The instruction sets that run here, best first."""
    return tuple(filter(runs_here, ISAS))


@cache
def twin(isa: Isa) -> Isa:
    """`isa`'s widths, tiles and layouts in plain IR, which runs here whatever `isa` needs."""
    return isa.as_twin_on(runnable()[0])
