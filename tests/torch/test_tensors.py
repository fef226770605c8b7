"""Tensors in the public functions, and our tiles on PyTorch's threads."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import tilewright as tw
from tilewright.calls import tensors


@pytest.fixture
def packed():
    return tw.pack(tw.quantize(torch.randn(20, 7), "column"))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.int8])
def test_tensors_cross_without_a_copy(dtype):
    x = torch.nn.Parameter(torch.arange(24).reshape(4, 6).to(dtype), dtype.is_floating_point)[1:, ::2].T
    array = tensors.to_array(x, "x")
    back = tensors.from_array(array)
    assert array.astype(float).tolist() == x.tolist()
    assert (back.data_ptr(), back.stride(), back.dtype) == (x.data_ptr(), x.stride(), dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_tensor_in_gives_a_tensor_out(packed, dtype):
    x, out = torch.randn(3, 20).to(dtype).requires_grad_(), torch.empty(3, 7, dtype=dtype)
    expected = tensors.from_array(tensors.to_array(x, "x") @ packed)
    assert tw.gemm(x, packed, out=out) is out
    for y in (x @ packed, torch.matmul(x, packed), x @ packed.unpack(), x[None, None] @ packed, out):
        assert (y.dtype, y.requires_grad) == (dtype, False)
        assert torch.equal(y.reshape(3, 7), expected)


def test_a_lazily_negated_tensor(packed):
    x = torch.randn(3, 20, dtype=torch.complex64)
    assert x.conj().imag.is_neg()
    assert torch.equal(x.conj().imag @ packed, (-x.imag) @ packed)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x: x.to("meta"), "a is a strided tensor on meta"),
        (lambda x: x.to_sparse(), "a is a sparse_coo tensor"),
        (lambda x: x.to(torch.float8_e4m3fn), "a is float8_e4m3fn"),
    ],
)
def test_other_tensors_are_refused(packed, make, message):
    with pytest.raises(TypeError, match=message):
        tw.gemm(make(torch.ones(3, 20)), packed)


def test_callers_in_many_threads():
    x, w = torch.randn(64, 256), tw.pack(tw.quantize(torch.randn(256, 512), "column"))
    expected = x.numpy() @ w
    with ThreadPoolExecutor(4) as callers:
        for y in callers.map(lambda _: x @ w, range(100)):
            np.testing.assert_array_equal(y.numpy(), expected)


TEAMS = """
import os, signal, time
import numpy as np, torch, tilewright as tw

def thread_count():
    return len(os.listdir("/proc/self/task"))

def share_of_other_threads(call):
    process, mine = time.process_time(), time.thread_time()
    for _ in range(20):
        call()
    return 1 - (time.thread_time() - mine) / (time.process_time() - process)

os.sched_getaffinity = lambda _: range(2)  # else a machine with one core would start no worker
tw.set_num_threads(1)
torch.set_num_threads(2)
x, w = torch.randn(256, 1024), tw.pack(np.ones((1024, 1024), np.float32))
expected = x.numpy() @ w
torch.ones(1 << 20).sum()  # which starts its team
pytorchs = thread_count()
tw.set_num_threads(2)
assert np.array_equal((x @ w).numpy(), expected)
assert share_of_other_threads(lambda: x @ w) > 0.05
assert thread_count() == pytorchs

if not (child := os.fork()):  # OpenMP's threads are gone here, and to wait for them would hang
    signal.alarm(60)
    os._exit(0 if np.array_equal((x @ w).numpy(), expected) and thread_count() == 2 else 1)
assert os.waitpid(child, 0)[1] == 0
assert np.array_equal((x @ w).numpy(), expected) and thread_count() == pytorchs

torch.set_num_threads(1)
assert share_of_other_threads(lambda: x @ w) < 0.05
"""


@pytest.mark.skipif(sys.platform != "linux", reason="PyTorch has GNU OpenMP on Linux")
def test_tiles_run_on_pytorchs_threads_except_in_a_forked_child():
    passive = {
        "OMP_WAIT_POLICY": "passive",
        "OPENBLAS_NUM_THREADS": "1",
    }  # so that only work counts as CPU time
    subprocess.run([sys.executable, "-c", TEAMS], env=os.environ | passive, check=True, timeout=300)


def test_autograd_hears_of_a_write_to_out():
    x, out = torch.ones(3, 3, requires_grad=True), torch.ones(3, 3)
    loss = (x * out).sum()
    tw.matmul(x, x, out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        assert (tw.matmul(out, out, out=torch.empty(3, 3)) == 27).all()


def test_a_negated_view_is_refused_as_out():
    with pytest.raises(ValueError, match="negated view"):
        tw.matmul(torch.ones(3, 3), torch.ones(3, 3), out=torch.zeros(3, 3, dtype=torch.complex64).conj().imag)
