"""Kernels run in the default floating-point mode on every thread, and put the caller's back."""

import pytest


@pytest.mark.parametrize("wrap", ["np.asarray", "torch.from_numpy"], ids=["our workers", "PyTorch's team"])
def test_a_caller_that_flushes_subnormals_gets_the_same_bits(python, wrap):
    pytest.importorskip("torch")
    script = f"""
        import torch
        a, w = np.full((600, 600), 1e-20, np.float32), tw.pack(np.full((600, 600), 1e-22, np.float32))
        tiny, wanted = np.float32([1e-38]), (a @ w).tobytes()
        torch.set_num_threads(2)
        assert torch.set_flush_denormal(True)
        for threads in (1, 2, 4):
            tw.set_num_threads(threads)
            for product in (lambda x: x @ w, tw.program(lambda x: x @ w)):
                assert np.asarray(product({wrap}(a))).tobytes() == wanted
        print(any(wanted), (tiny / 4).view(np.int32))
    """
    assert python(script).stdout == "True [0]\n"
