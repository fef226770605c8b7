"""Arrays that share a slab are as independent as any others."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tilewright.ops.slabs import streamed_zeros

MIB = 2**20
SIZES = [0, 100, MIB // 8 + 1, 3 * MIB - 1, 40 * MIB, 40 * MIB, 65 * MIB, MIB]


def resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def test_they_are_zero_aligned_and_apart_whichever_threads_ask():
    with ThreadPoolExecutor(4) as threads:
        arrays = list(threads.map(streamed_zeros, SIZES * 3))
    assert [array.size for array in arrays] == SIZES * 3
    for array in arrays[:4]:
        assert not array.any()
    spans = sorted((array.ctypes.data, array.size) for array in arrays if array.size)
    starts, sizes = np.array(spans).T
    assert not (starts % 64).any()
    assert (starts[:-1] + sizes[:-1] <= starts[1:]).all()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has slabs")
def test_a_view_keeps_its_values_and_a_neighbor_keeps_no_memory():
    kept = []
    before = resident()
    for number in range(1, 30):
        small, large = streamed_zeros(MIB // 8 + 1), streamed_zeros(8 * MIB + 1)
        small[:], large[:] = number, 255
        kept.append(small[-2:].view(np.uint16))
    del small, large
    assert [view[0] for view in kept] == [257 * number for number in range(1, 30)]
    assert resident() - before < 100 * MIB  # of the 235 that were written


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has slabs")
@pytest.mark.parametrize(
    "make", ["tw.pack(codes)", "filled(tw.nn.Cache(8, 4, 64))"], ids=["small weights", "a context's cache"]
)
def test_what_is_kept_among_temporaries_pins_no_addresses_that_huge_pages_could_fill(python, make):
    script = f"""
        import mmap
        codes = np.ones((512, 300), np.int8)
        def filled(cache):
            with tw.nn.extending([cache], [200]):
                return cache
        def mapped():
            return int(open("/proc/self/statm").read().split()[0]) * mmap.PAGESIZE
        {make}
        before = mapped()
        kept = [thing for number in range(1800) if (thing := {make}, number % 30 == 0)[1]]
        print((mapped() - before - sum(thing.nbytes for thing in kept)) >> 20)
    """
    assert int(python(script, TILEWRIGHT_NUM_THREADS=1).stdout) < 80  # the open slab has 64 MiB


def test_python_needs_no_name_for_huge_pages(python):
    script = """
        import mmap
        vars(mmap).pop("MADV_HUGEPAGE", None)
        print((x @ layer()).shape)
    """
    assert python(script).stdout == "(64, 1024)\n"


def test_too_much_is_a_memory_error():
    with pytest.raises(MemoryError):
        streamed_zeros(2**62)
