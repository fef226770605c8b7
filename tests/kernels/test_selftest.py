from dataclasses import replace

import numpy as np
import pytest

import tilewright as tw
from tilewright.calls.control import forcing
from tilewright.isa import baseline


def test_an_instruction_that_differs_from_its_twin_is_refused():
    isa, dot = baseline(), baseline().integers.dot
    faulty = replace(dot, name="faulty", instruction=lambda acc, a, b: dot(acc, a, b) & -2)
    ones = np.ones((2, 2), np.int8)
    with forcing(replace(isa, integers=replace(isa.integers, dot=faulty))):
        with pytest.raises(RuntimeError, match=r"faulty gives wrong sums.*TILEWRIGHT_ISA"):
            tw.matmul(ones, ones)
