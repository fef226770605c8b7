"""Choosing a device, and the errors that say what to do."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest

from tilewright import opencl
from tilewright.opencl import Config, device

ONES = np.ones((2, 2), np.float32)
PRODUCT = "import numpy as np, tilewright as tw; x = np.ones((100, 100), 'f2'); y = tw.opencl.gemm(x, x)\n"


def _python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=300)


def test_the_core_never_imports_pyopencl():
    code = "import sys, tilewright as tw, tilewright.cli; tw.gemm; print('pyopencl' in sys.modules)"
    assert _python(code).stdout == "False\n"


def test_without_pyopencl():
    assert "pip install pyopencl" in _python(f"import sys; sys.modules['pyopencl'] = None\n{PRODUCT}").stderr


def test_without_a_driver(monkeypatch):
    def no_platforms():
        raise cl.LogicError("clGetPlatformIDs failed: PLATFORM_NOT_FOUND_KHR")

    monkeypatch.setattr(cl, "get_platforms", no_platforms)
    monkeypatch.setattr(device, "_open", device._open.__wrapped__)
    assert opencl.devices() == []
    with pytest.raises(RuntimeError, match=r"install your GPU vendor's OpenCL driver.*POCL_CACHE_DIR"):
        opencl.gemm(ONES, ONES)


def test_gpus_come_first(monkeypatch):
    kinds = [(cl.device_type.CPU, True), (cl.device_type.GPU, True), (cl.device_type.GPU, False)]
    found = [SimpleNamespace(type=kind, host_unified_memory=shared) for kind, shared in kinds]
    monkeypatch.setattr(cl, "get_platforms", lambda: [SimpleNamespace(get_devices=lambda: found)])
    assert opencl.devices() == found[::-1]


def test_a_device_that_cannot_build_is_passed_over(monkeypatch, queue):
    sources, build = ["not a program", device._PROBE, "not a program", "nor this"], device.build
    monkeypatch.setattr(device, "build", lambda queue, _: build(queue, sources.pop(0)))
    monkeypatch.setattr(device, "devices", lambda: [queue.device] * 2)
    assert device._open.__wrapped__(None)[1].device == queue.device
    assert len(sources) == 2
    with pytest.raises(RuntimeError, match="no OpenCL device can build a kernel"):
        device._open.__wrapped__(None)


def test_pyopencl_ctx_is_honoured(monkeypatch, queue):
    platform = queue.device.platform
    monkeypatch.setenv("PYOPENCL_CTX", f"{platform.name}:{platform.get_devices().index(queue.device)}")
    assert device.default_queue().device == queue.device
    monkeypatch.setenv("PYOPENCL_CTX", "no such platform")
    with pytest.raises(RuntimeError, match="PYOPENCL_CTX='no such platform' names no device"):
        opencl.gemm(ONES, ONES)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems keep their caches elsewhere")
def test_an_unusable_cache_names_the_way_round(tmp_path):
    (plain := tmp_path / "plain").touch()
    setting = {"XDG_CACHE_HOME": str(plain), "POCL_CACHE_DIR": str(tmp_path), "PYOPENCL_NO_CACHE": "0"}
    assert "set PYOPENCL_NO_CACHE=1" in _python(PRODUCT, **setting).stderr
    assert _python(PRODUCT + "print(y.min())", **setting | {"PYOPENCL_NO_CACHE": "1"}).stdout == "100.0\n"


def test_a_first_product_is_silent(tmp_path):
    done = _python(PRODUCT + "print(y.min())", XDG_CACHE_HOME=str(tmp_path))
    assert (done.stdout, done.stderr) == ("100.0\n", "")


def test_a_failed_build_shows_its_log(queue):
    with pytest.raises(RuntimeError, match=r"(?s)update its driver.*undeclared_name"):
        device.build(queue, "__kernel void f(__global int *x) { *x = undeclared_name; }")


def test_limits_on_a_configuration(pretend):
    pretend(max_items=64, local_bytes=1024)
    with pytest.raises(ValueError, match=r"allows 64 work items.*such as \(8, 8\)"):
        opencl.gemm(ONES, ONES, config=Config(work_group=(16, 16)))
    with pytest.raises(ValueError, match="4,096 bytes of local memory"):
        opencl.gemm(ONES, ONES, config=Config("local", k0=16))


@pytest.mark.parametrize(("a", "b"), [((2**20, 1), (1, 2**20)), ((1, 2**20), (2**20, 2**20))])
def test_a_buffer_too_large_is_refused_before_any_copy(a, b):
    with pytest.raises(MemoryError, match="split the work"):
        opencl.gemm(np.broadcast_to(np.float32(1), a), np.broadcast_to(np.float32(1), b))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_real_limit_of_64_work_items_and_then_a_fork():
    code = "import os\nprint((y == 100).all(), flush=True)\nos.wait() if os.fork() else tw.opencl.gemm(x, x)"
    done = _python(PRODUCT + code, POCL_MAX_WORK_GROUP_SIZE="64")
    assert done.stdout == "True\n"
    assert "'spawn'" in done.stderr
