"""Every kernel against the reference: on hardware if it runs here, and else as its twin."""

import pytest

import tilewright as tw
from tilewright.isa import ISAS

# Their code depends on a set's vectors, and not on its dots. So a twin's is that of the oldest set with those vectors.
DOTLESS = """activate argmax argmin avg_pool conv_transpose cumsum depthwise gated layer_norm layout map max_pool minmax
    normalize pool quantize resize rms_norm rotary rotary_angles softmax square_abs sum take topk""".split()  # noqa: SIM905
OLDEST = {isa.name for isa in {isa.target: isa for isa in ISAS}.values()}
DISTINCT = [k.name for k in tw.list_kernels() if k.runs_here or k.isa in OLDEST or k.operation not in DOTLESS]


@pytest.mark.parametrize("name", DISTINCT)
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
