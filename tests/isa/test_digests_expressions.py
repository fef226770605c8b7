"""The bits of formulas and sums, as the reference gives them on x86. Every other CPU and system must match them."""

import hashlib

import numpy as np
import pytest

import tilewright as tw
from tilewright import reference
from tilewright.calls import ARRAY, operation
from tilewright.ops.elementwise import apply
from tilewright.ops.evaluation import evaluate
from tilewright.testing import lowerings

DIGEST = "06e35ccdd9fe4312"

WORDS = np.frombuffer(hashlib.shake_128(b"x").digest(4 * 37 * 2100), "<i4").reshape(37, 2100)
X = (WORDS >> 8).astype(np.float32) / 2**21
WIDE = np.ldexp(X[0], WORDS[1] % 40 - 10)  # from tiny to past where the sine takes its long way


def formulas(apply, x, y):
    """The chains of the tester's entries, so that no other kernel is compiled."""
    first, last = ("sin", "erf") if x.dtype == np.float32 else ("cos", "tanh")
    return apply(last, apply("log", apply("power", apply(first, x), y)))


@operation(x=ARRAY, y=ARRAY)
def ours(trace, x, y):
    return evaluate(trace, formulas(apply, x, y))


def digest(chain, total, running):
    results = [chain(WIDE.astype(dtype), X[2].astype(dtype)) for dtype in (np.float32, np.float64)]
    results += [function(X, axis) for function in (total, running) for axis in (0, 1)]
    results += [total(X, None)]
    return hashlib.sha256(b"".join(np.nan_to_num(x).tobytes() for x in results)).hexdigest()[:16]


def test_the_reference_gives_the_digest():
    def chain(x, y):
        return formulas(reference.apply, x, y)

    assert digest(chain, lambda x, axis: reference.reduce("sum", x, axis), reference.cumsum) == DIGEST


@pytest.mark.parametrize("name", tw.isas())
def test_formulas_and_sums_have_the_same_bits_everywhere(name):
    def total(x, axis):
        return lowerings.reduce("sum", x, axis, False, None)

    with tw.use_isa(name):
        assert digest(ours, total, lambda x, axis: lowerings.cumsum(x, axis, None)) == DIGEST
