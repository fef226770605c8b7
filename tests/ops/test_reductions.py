import operator
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from tilewright import reference
from tilewright.dtypes import from_numpy
from tilewright.testing import guarded
from tilewright.testing.case import Case, placed, random_values
from tilewright.testing.operations.reductions import with_extremes

FLOATS = [np.float32, np.float16, ml_dtypes.bfloat16]
TYPES = [*FLOATS, np.int8, np.uint8]
WIDE_TYPES = [np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64, np.float64]


def values(shape, dtype=np.float32):
    return random_values(np.random.default_rng(0), shape, from_numpy(np.dtype(dtype)))


def assert_same(got, want):
    """Bit for bit, so that the sign of a zero counts."""
    assert Case("", np.array(got), np.array(want)).fault() is None


@pytest.mark.parametrize("minmax", [tw.minmax, reference.minmax])
@pytest.mark.parametrize(
    ("x", "pair"),
    [
        ([3, -1, 2], [-1, 3]),
        ([-3, -1, -2], [-3, -1]),
        ([0.0, -0.0], [-0.0, 0.0]),
        ([-0.0, 0.0], [-0.0, 0.0]),
        ([-0.0, -1], [-1, -0.0]),
        ([0.0, 1], [0.0, 1]),
        ([np.inf, 1, -np.inf], [-np.inf, np.inf]),
        ([1e-45, 3e-45], [1e-45, 3e-45]),
        ([np.inf, -np.nan, -np.inf], [np.nan, np.nan]),
    ],
)
def test_known_answers(minmax, x, pair):
    assert_same(minmax(np.float32(x)), np.float32(pair))


@pytest.mark.parametrize("dtype", FLOATS)
def test_no_nan_is_lost(vector_isa, dtype):
    for length in range(1, 131):
        for nan in (np.nan, -np.nan):
            x = values((length, length), dtype)
            np.fill_diagonal(x, nan)
            assert np.isnan([tw.minmax(row) for row in x]).all(), length
            assert np.isnan([tw.min(x, 1), tw.max(x, 1), *tw.minmax(x, 0)]).all(), length


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_every_16_bit_pattern(dtype):
    patterns = np.arange(1 << 16, dtype=np.uint16)
    x = np.stack([patterns, np.random.default_rng(0).permutation(patterns)]).view(dtype)
    assert_same(tw.minmax(x, 0), reference.minmax(x, 0))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("zero", [0.0, -0.0])
def test_one_zero_among_those_of_the_other_sign(vector_isa, dtype, zero):
    x = np.full((140, 140), zero, dtype)
    assert_same(tw.minmax(x), x[0, :2])
    np.fill_diagonal(x, -zero)
    for axis in (0, 1):
        assert_same(tw.minmax(x, axis), np.array([[-0.0] * 140, [0.0] * 140], dtype))


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("at_end", [True, False])
def test_nothing_is_read_past_either_end(vector_isa, dtype, at_end):
    for length in (1, 3, 15, 17, 63, 65, 257, 4099):
        x = values((3, length), dtype)
        for axis in (None, 0, 1):
            assert_same(tw.minmax(guarded(x, at_end=at_end), axis), reference.minmax(x, axis))


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("shape", [(), (1, 1), (5, 3, 4), (3, 1, 70, 33), (2, 3, 5, 7, 41)])
def test_every_choice_of_axes(dtype, shape):
    rng, x = np.random.default_rng(0), np.array(values(shape, dtype))
    subsets = (axes for count in range(x.ndim + 1) for axes in combinations(range(x.ndim), count))
    for axis in (None, *range(-x.ndim, 0), *subsets):
        low, high = reference.minmax(x, axis)
        assert_same(tw.minmax(placed(rng, x), axis), (low, high))
        kept = np.zeros(shape).min(axis, keepdims=True).shape
        assert_same(tw.min(placed(rng, x), axis, keepdims=True), low.reshape(kept))
        assert_same(tw.max(placed(rng, x), axis), high)


VIEWS = {
    "permuted": lambda x: x.transpose(2, 0, 1),
    "reversed": lambda x: x[::-1, :, ::-1],
    "stepped": lambda x: x[::2, 1::3, ::2],
    "broadcast": lambda x: np.broadcast_to(x[:, :1], x.shape),
    "windows": lambda x: np.lib.stride_tricks.sliding_window_view(x[0], 9, axis=1),
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "misaligned": lambda x: np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
}


@pytest.mark.parametrize("view", VIEWS)
def test_views(view):
    x = VIEWS[view](values((6, 50, 70)))
    for axis in (None, 0, 1, 2, (0, 2)):
        assert_same(tw.minmax(x, axis), reference.minmax(x.astype(np.float32), axis))


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("shape", "axis"), [((700_001,), None), ((2, 300_001), 1), ((200_003, 3), 0), ((301, 2100), 0), ((9001, 70), 1)]
)
def test_long_reductions_lose_no_segment(shape, axis, threads):
    tw.set_num_threads(threads)
    x = values(shape)
    for place in np.linspace(0, x.size - 2, 7).astype(int):
        x.flat[place : place + 2] = 100 + place, -100 - place
        assert_same(tw.minmax(x, axis), (x.min(axis), x.max(axis)))


def test_callers_on_many_threads():
    arrays = [values((300_000,)) + n for n in range(8)]
    with ThreadPoolExecutor(4) as callers:
        assert_same(list(callers.map(tw.minmax, arrays * 5)), [(x.min(), x.max()) for x in arrays] * 5)


def test_results_are_scalars_of_the_inputs_type():
    for dtype in TYPES:
        x = values((9,), dtype)
        assert {type(y) for y in (tw.min(x), tw.max(x, 0), *tw.minmax(x, initial=(1, 1)))} == {dtype}


@pytest.mark.parametrize("dtype", [*FLOATS, np.int8])
def test_initial_values_join_in_and_are_independent(dtype):
    x = np.array([3, -1, 2], dtype)
    assert tw.minmax(x, initial=(0, 7)) == (-1, 7)
    assert tw.minmax(x, initial=(7, -5)) == (-1, 3)
    assert (tw.min(x, initial=-5), tw.max(x, initial=0)) == (-5, 3)


def test_initial_nan_and_zero():
    x = np.float32([0.0, 1])
    assert_same(tw.minmax(x, initial=(np.nan, 5)), np.float32([np.nan, 5]))
    assert_same(tw.minmax(x, initial=(-0.0, -np.nan)), np.float32([-0.0, np.nan]))


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("axis", [None, 0])
def test_a_stream_folds_chunk_by_chunk(axis, keepdims):
    x, pair = values((500, 40)), None
    for chunk in np.split(x, [1, 200, 200, 499]):
        pair = tw.minmax(chunk, axis, initial=pair, keepdims=keepdims)
    assert_same(pair, (x.min(axis, keepdims=keepdims), x.max(axis, keepdims=keepdims)))


@pytest.mark.parametrize("dtype", WIDE_TYPES)
def test_wide_types(dtype):
    rng = np.random.default_rng(0)
    for shape in [(1, 1), (3, 70), (70, 3), (700, 3), (130, 131)]:
        x = with_extremes(rng, shape, from_numpy(np.dtype(dtype)))
        for axis in (None, 0, 1):
            assert_same(tw.minmax(placed(rng, x), axis), reference.minmax(x, axis))


def test_64_bit_values_never_pass_through_a_float():
    x = np.uint64([2**64 - 2, 2**64 - 3])
    assert tw.minmax(x) == (2**64 - 3, 2**64 - 2)
    assert tw.max(x, initial=2**64 - 1) == 2**64 - 1
    assert tw.max(np.float64([1, 1 + 2**-52])) > 1


def test_results_feed_the_next_operation():
    assert tw.max(tw.square_abs(np.int16([[3, 4], [-32768, -32768]]))) == 2**31
    assert tw.min(tw.matmul(np.int8([[100, 100]]), np.int8([[100, -100], [100, -100]]))) == -20000


@pytest.mark.parametrize("axis", [0, -1])
def test_a_scalar_passes_for_a_vector_as_in_numpy(axis):
    for keepdims in (False, True):
        assert_same(tw.max(np.float32(3), axis, keepdims=keepdims), np.float32(3).max(axis, keepdims=keepdims))


@pytest.mark.parametrize("axis", [None, 0, 1, (0, 2)])
@pytest.mark.parametrize("keepdims", [False, True])
def test_out_is_filled_and_returned(axis, keepdims):
    rng, x = np.random.default_rng(0), values((5, 70, 33))
    want = [np.asarray(end(x, axis, keepdims=keepdims)) for end in (np.min, np.max)]
    low, high, alone = (placed(rng, np.zeros_like(want[0])) for _ in range(3))
    assert all(map(operator.is_, tw.minmax(x, axis, keepdims=keepdims, out=(low, high)), (low, high)))
    assert tw.max(x, axis, keepdims=keepdims, out=alone) is alone
    assert_same([low, high, alone], [*want, want[1]])


@pytest.mark.parametrize("axis", [0, 1])
def test_out_may_overlap_the_input_or_be_the_initial(axis):
    x = values((70, 70))
    want = x.max(axis)
    assert_same(tw.max(x, axis, out=x[::-1, 3]), want)
    low, high = values((2, 70)) * 9
    want = np.minimum(x.min(axis), high), np.maximum(x.max(axis), low)
    assert_same(tw.minmax(x, axis, initial=(high, low), out=(low, high)), want)
    assert_same(tw.minmax(x[:0], 0, initial=(high, low), out=(low, high)), want[::-1])
    assert_same(tw.max(x, axis, initial=low, out=low), want[1])


def test_a_broadcast_axis_is_read_once():
    x = np.broadcast_to(np.float32([[1], [3], [2]]), (1 << 20, 3, 1 << 30))
    assert tw.minmax(x) == (1, 3)


def test_empty():
    x = np.zeros((0, 3), np.uint8)
    assert tw.minmax(x, initial=(9, 2)) == (9, 2)
    assert_same(tw.max(x, 0, initial=4), np.uint8([4, 4, 4]))
    assert_same(tw.min(x, 1), np.uint8([]))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: tw.min(x.astype(np.complex64)), TypeError, "x is complex64; it must be int8, .* float64 or bool"),
        (lambda x: tw.min(x.astype(complex), initial=0), TypeError, "x is complex128"),
        (lambda x: tw.max(None), TypeError, "x has type NoneType"),
        (lambda x: tw.min(np.ma.array(np.float32([1, 2]), mask=[1, 0])), ValueError, "x has masked values"),
        (lambda x: tw.min(x, np.arange(2)), TypeError, "axis is array"),
        (lambda x: tw.min(x[:0]), ValueError, "nothing to reduce.*initial"),
        (lambda x: tw.minmax(x[:0], 0), ValueError, "nothing to reduce.*initial"),
        (lambda x: tw.min(x, 2), ValueError, "axis 2 is out of bounds"),
        (lambda x: tw.min(x, 1 << 70), ValueError, "only 2 axes"),
        (lambda x: tw.min(x, (0, -2)), ValueError, "repeated axis"),
        (lambda x: tw.min(x, 1.0), TypeError, "axis is 1.0"),
        (lambda x: tw.min(x, True), TypeError, "axis is True"),
        (lambda x: tw.min(x, initial=256), ValueError, "integer from 0 to 255"),
        (lambda x: tw.min(x, initial=0.5), ValueError, "integer from 0 to 255"),
        (lambda x: tw.min(x, initial=np.nan), ValueError, "integer from 0 to 255"),
        (lambda x: tw.min(x, initial="1"), TypeError, "initial has type str"),
        (lambda x: tw.min(x, 0, initial=[1, 2]), ValueError, r"must broadcast to \(3,\)"),
        (lambda x: tw.min(x.astype(np.int64), initial=2.0**63), ValueError, "to 9223372036854775807"),
        (lambda x: tw.min(x.astype(np.uint64), initial=-1), ValueError, "from 0 to 18446744073709551615"),
        (lambda x: tw.min(x[0, 0], 1), ValueError, "axis 1 is out of bounds"),
        (lambda x: tw.min(x[0, 0], (0,)), ValueError, "axis 0 is out of bounds"),
        (lambda x: tw.min(x, 0, out=x[:, 0]), ValueError, r"out has shape \(2,\); the result has shape \(3,\)"),
        (lambda x: tw.min(x, 0, out=np.zeros(3)), TypeError, "out is float64; it must be uint8"),
        (lambda x: tw.minmax(x, 0, out=x[0]), ValueError, "must be a pair"),
        (lambda x: tw.minmax(x, initial=1), TypeError, "must be a pair"),
        (lambda x: tw.minmax(x, initial=(1, 2, 3)), ValueError, "must be a pair"),
    ],
)
def test_errors_name_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call(np.ones((2, 3), np.uint8))


@pytest.mark.parametrize("name", ["float32", "float16", "bfloat16", "int8", "uint8"])
def test_a_tensor_gives_tensors(name):
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(values((5, 70), np.uint8) // 2).to(getattr(torch, name)).T
    torch.testing.assert_close(tw.minmax(x), (x.min(), x.max()), rtol=0, atol=0)
    torch.testing.assert_close(tw.max(x, 1), x.amax(1), rtol=0, atol=0)
    folded = tw.minmax(x[30:], 0, initial=tw.minmax(x[:30], 0))
    torch.testing.assert_close(folded, (x.amin(0), x.amax(0)), rtol=0, atol=0)


@pytest.mark.parametrize("length", [5 << 16, (5 << 16) + 7])
@pytest.mark.parametrize("step", [1, -2])
def test_no_segment_of_a_long_vector_is_missed(length, step):
    x = np.zeros(abs(step) * length, np.float32)[::step]
    for place in (0, 6, 7, 1 << 16, length - 2):
        x[place : place + 2] = -1, 2
        assert tw.minmax(x) == (-1, 2)
        x[place] = np.nan
        assert np.isnan(tw.minmax(x)).all()
        x[place : place + 2] = 0
