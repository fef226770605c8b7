from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest


def pytest_pycollect_makemodule():
    if find_spec("pyopencl") is None:
        pytest.skip("pyopencl is not installed: pip install pyopencl")


@pytest.fixture(autouse=True)
def queue():
    from tilewright.opencl.device import default_queue

    try:
        return default_queue()
    except RuntimeError as error:
        pytest.skip(str(error))


@pytest.fixture(autouse=True)
def untuned(monkeypatch, tmp_path):
    """Keeps what the user has tuned out of the tests, and the reverse."""
    from tilewright.opencl import choice

    monkeypatch.setattr(choice.kernel_cache, "directory", lambda: tmp_path)
    choice.choose.cache_clear()
    yield
    choice.choose.cache_clear()


@pytest.fixture
def pretend(monkeypatch, queue):
    """Changes what the device says of itself."""
    from tilewright.opencl import device

    def change(**facts):
        traits = replace(device.traits(queue.device), **facts)
        monkeypatch.setattr(device, "traits", lambda _: traits)
        return traits

    return change


@pytest.fixture
def whole():
    """Makes floats that are small integers: their sums are exact in any order, so tests need no tolerance."""
    random = np.random.default_rng(0)
    return lambda *shape, dtype=np.float32: random.integers(-4, 5, shape).astype(dtype)


@pytest.fixture
def on_device(queue):
    from pyopencl.array import to_device

    return lambda x: to_device(queue, np.ascontiguousarray(x))
