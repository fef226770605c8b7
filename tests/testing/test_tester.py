import subprocess

import numpy as np
import pytest

import tilewright as tw
from tilewright.testing.case import Case


def test_a_wrong_result_says_how_to_replay_it(monkeypatch):
    right = tw.reference.quantized_matmul
    monkeypatch.setattr(tw.reference, "quantized_matmul", lambda *args: np.nextafter(right(*args), np.float32(9e9)))
    with pytest.raises(AssertionError, match=r"tilewright check --kernel gemm.float32_int8.row.portable --seed 5"):
        tw.testing.check_kernel("gemm.float32_int8.row.portable", 5)


def test_an_unknown_name_is_refused():
    with pytest.raises(ValueError, match="no kernel named"):
        tw.testing.check_kernel("gemm")


def test_comparison_is_by_bits_and_any_nan_will_do():
    assert Case("", np.float32([0.0]), np.float32([-0.0])).fault()
    assert Case("", np.float32([np.nan]), np.float32([1]), np.float64(9)).fault()
    assert not Case("", np.float32([np.nan]), -np.float32([np.nan])).fault()


@pytest.mark.parametrize(("at_end", "offset"), [(True, 5), (False, -1)])
def test_a_guard_page_stops_a_stray_read(python, at_end, offset):
    with pytest.raises(subprocess.CalledProcessError) as crash:
        python(f"""
            import ctypes
            a = tw.testing.guarded(np.zeros(5, np.uint8), at_end={at_end})
            print(ctypes.string_at(a.ctypes.data, 5), flush=True)
            ctypes.string_at(a.ctypes.data + {offset}, 1)
        """)
    assert crash.value.stdout
