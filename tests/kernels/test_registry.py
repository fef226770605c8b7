"""Every kernel against the reference: on hardware if it runs here, and else as its twin."""

import pytest

import tilewright as tw
from tilewright.isa import ISAS

SETS = {isa.name: isa for isa in ISAS}


def code_of(kernel):
    """What shapes a kernel's code. Sets with the same vectors share all but their dots."""
    isa = SETS[kernel.isa]
    recipes = [generator.recipe for generator in kernel.generators if hasattr(generator, "recipe")]
    dots = {dot for recipe in recipes for dot in recipe.dots} | ({isa.shorts} if "int16" in kernel.variant else set())
    return kernel.operation, kernel.types, kernel.variant, kernel.tile, isa.target, frozenset(dots)


def is_wanted(kernel):
    """Another architecture's kernels run under QEMU, so twins are only for its plainest products."""
    is_plain = kernel.operation == "gemm" and kernel.variant in ("", "row")
    return is_plain or SETS[kernel.isa].architecture is ISAS[0].architecture


# Of the sets that share a kernel's code, the oldest one that runs here, or else the oldest.
WANTED = sorted(filter(is_wanted, tw.list_kernels()), key=lambda k: (k.runs_here, list(SETS).index(k.isa)))
DISTINCT = list({code_of(kernel): kernel.name for kernel in WANTED}.values())


@pytest.mark.parametrize("name", DISTINCT)
def test_kernel_matches_the_reference(name):
    assert tw.testing.check_kernel(name) > 0


@pytest.mark.parametrize("name", [name for name in tw.isas() if name in ("amx", "avx2", "portable")])
def test_twin_of_a_native_set_matches_too(name):
    assert tw.testing.check_kernel(f"gemm.float32_int8.row.{name}", as_twin=True) > 0


def test_every_set_has_every_kernel():
    kernels = tw.list_kernels()
    by_isa = {isa.name: {(k.operation, k.types, k.variant) for k in kernels if k.isa == isa.name} for isa in ISAS}
    assert all(found == by_isa["portable"] for found in by_isa.values())
    assert {k.isa for k in kernels if k.runs_here} == set(tw.isas())
