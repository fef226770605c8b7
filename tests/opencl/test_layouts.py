"""The reshapes on the device, byte for byte against those on the CPU."""

import numpy as np
import pytest

import tilewright as tw
from tilewright import opencl

SHAPES = [(1, 1), (24, 48), (2, 19, 37), (2, 1, 2, 5, 3), (0, 4), (3, 0)]


def _same(name, dtype, *sizes, **flags):
    for shape in SHAPES:
        bits = np.random.default_rng(shape).bytes(np.prod(shape) * np.dtype(dtype).itemsize)
        x = np.frombuffer(bits, dtype).reshape(shape)
        for view in (x, x.mT):
            ours, theirs = (getattr(module, name)(view, *sizes, **flags) for module in (opencl, tw.layout))
            assert (ours.shape, ours.dtype, ours.tobytes()) == (theirs.shape, theirs.dtype, theirs.tobytes())


@pytest.mark.parametrize("name", ["reshape_lhs", "reshape_rhs"])
@pytest.mark.parametrize(
    ("transpose", "interleave", "sizes", "dtype"),
    [
        (False, False, (2, 16, 3), np.uint8),
        (False, True, (5, 3, 2), np.float16),
        (True, False, (8, 2, 2), ">f4"),
        (True, True, (3, 4, 4), np.int64),
    ],
)
def test_reshapes(name, transpose, interleave, sizes, dtype):
    _same(name, dtype, *sizes, transpose=transpose, interleave=interleave)


@pytest.mark.parametrize("unroll", [False, True])
def test_interleave4x4(unroll):
    _same("interleave4x4", np.float32, 2, unroll=unroll)


def test_a_view_on_the_device_is_reshaped_there(on_device, whole):
    x = whole(2, 11, 9)
    y = opencl.interleave4x4(on_device(x)[:, 1::2, 3:], 2)
    assert y.get().tobytes() == tw.layout.interleave4x4(x[:, 1::2, 3:], 2).tobytes()


@pytest.mark.parametrize(
    ("x", "m0", "error"),
    [
        (np.ones(4), 2, ValueError),
        (np.ones((2, 2)), 0, ValueError),
        (np.ones((2, 2)), 2.0, TypeError),
        (np.ones((2, 2), object), 2, TypeError),
        (np.ones((2, 2), np.complex128), 2, TypeError),
    ],
)
def test_bad_arguments(x, m0, error):
    with pytest.raises(error):
        opencl.reshape_lhs(x, m0, 2)
