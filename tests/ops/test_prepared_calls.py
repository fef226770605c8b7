"""A prepared call serves every size that passes the same checks, and no other."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from tilewright.calls import ARRAY, INTEGER, REAL, operation


def test_the_lowering_runs_once_for_each_outcome_of_its_comparisons():
    lowered = []

    @operation(x=ARRAY, start=INTEGER, limit=REAL)
    def tail(trace, x, start, limit):
        lowered.append(1)
        if x.shape[0] > 100 or limit < 0:
            raise ValueError(f"{x.shape[0]} rows and a limit of {limit}")
        return trace.dense_copy(x[start:]), x.shape[0] * 2

    for rows, start, limit in [(5, 1, 0.5), (100, 7, 3.0), (9, 20, 1e300)]:
        x = np.arange(rows * 3.0).reshape(rows, 3)
        copy, twice = tail(x, start, limit)
        assert (copy.tolist(), twice) == (x[start:].tolist(), 2 * rows)
    assert len(lowered) == 1
    for rows, limit in [(101, 1.0), (3, -1.0)]:
        with pytest.raises(ValueError, match=f"{rows} rows and a limit of {limit}"):
            tail(np.zeros((rows, 3)), 0, limit)


@operation(x=ARRAY)
def reshaped(trace, x, shape):
    return x.reshape(shape)


@settings(max_examples=300)
@given(st.data(), arrays.array_shapes(max_dims=4, min_side=0, max_side=4))
def test_one_prepared_view_after_another_follows_numpy(data, shape):
    whole = np.arange(np.prod(shape), dtype=np.int16).reshape(shape)
    x = whole.transpose(data.draw(st.permutations(range(whole.ndim))))
    x = x[tuple(data.draw(st.sampled_from([slice(None), slice(None, None, -1), slice(None, None, 2)])) for _ in shape)]
    new_shape = data.draw(st.sampled_from([(x.size,), x.shape[::-1], (1, *x.shape), (x.size, 1)]))
    np.testing.assert_array_equal(reshaped(x, new_shape), x.reshape(new_shape), strict=True)


def test_sizes_past_all_memory_are_refused():
    @operation(rows=INTEGER)
    def empty(trace, rows):
        trace.dense_copy(trace.constant(np.zeros(1)).broadcast_to((rows, rows)))

    empty(2)
    for rows in (1 << 31, 1 << 32, 1 << 61):  # the bytes of these wrap around to 0
        with pytest.raises(MemoryError, match=r"no memory for \d+ bytes"):
            empty(rows)
