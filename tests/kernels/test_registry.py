"""Every kernel against the reference: on hardware if it runs here, and else as its twin."""

import pytest

import tilewright as tw
from tilewright.isa import ISAS


@pytest.mark.parametrize("name", [kernel.name for kernel in tw.list_kernels()])
def test_kernel_matches_the_reference(name):
    assert tw.testing.check_kernel(name) > 0


@pytest.mark.parametrize("name", tw.isas())
def test_twin_of_a_native_set_matches_too(name):
    assert tw.testing.check_kernel(f"gemm.float32_int8.row.{name}", as_twin=True) > 0


def test_every_set_has_every_kernel():
    kernels = tw.list_kernels()
    by_isa = {isa.name: {(k.operation, k.types, k.variant) for k in kernels if k.isa == isa.name} for isa in ISAS}
    assert all(found == by_isa["portable"] for found in by_isa.values())
    assert {k.isa for k in kernels if k.runs_here} == set(tw.isas())
