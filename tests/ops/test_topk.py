"""`argmin`, `argmax` and `topk`."""

import operator

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from tilewright import reference
from tilewright.dtypes import NUMBERS, f32
from tilewright.testing.case import Case, placed
from tilewright.testing.operations.reductions import with_extremes

NAN, INF = np.nan, np.inf


def assert_same(got, want):
    assert Case("", got, want).fault() is None


def assert_top(x, k, axis=-1, given=None):
    for got, want in zip(tw.topk(x if given is None else given, k, axis), reference.topk(x, k, axis), strict=True):
        assert_same(got, want)


@pytest.mark.parametrize("module", [tw, reference], ids=["ours", "reference"])
@pytest.mark.parametrize(
    ("x", "least", "order"),
    [
        ([3, -1, 3, -1, 2], 1, [0, 2, 4, 1, 3]),
        ([-0.0, 0.0, -0.0], 0, [0, 1, 2]),
        ([0.0, -0.0, 1e-45, -1e-45], 3, [2, 0, 1, 3]),
        ([INF, -NAN, -INF, NAN], 1, [1, 3, 0, 2]),
        ([-INF, -INF], 0, [0, 1]),
    ],
)
def test_known_answers(module, x, least, order):
    x = np.float32(x)
    assert (module.argmin(x), module.argmax(x)) == (least, order[0])
    values, indices = module.topk(x, len(x))
    assert indices.tolist() == order
    assert values.tobytes() == x[order].tobytes()


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_every_type(dtype):
    rng = np.random.default_rng(0)
    name = "argmax" if NUMBERS.index(dtype) % 2 else "argmin"  # the tester's entries have the other
    for shape in [(1, 1), (3, 70), (700, 3), (130, 131), (2, 5000)]:
        x = with_extremes(rng, shape, dtype)
        for axis in (0, 1):
            assert_same(getattr(tw, name)(placed(rng, x), axis), getattr(reference, name)(x, axis))
            for k in (1, x.shape[axis] // 10, x.shape[axis]):
                assert_top(x, k, axis, placed(rng, x))


def test_the_first_nan_or_equal_wins_wherever_it_is(vector_isa):
    for length in (1, 2, 15, 16, 17, 70, 128, 129, 200):
        for best in (NAN, -NAN, 2):
            x = np.triu(np.full((length, length), best, np.float32))
            for axis, lines in ((1, x), (0, np.ascontiguousarray(x.T))):
                assert tw.argmax(lines, axis).tolist() == list(range(length))
            assert tw.topk(x, 1)[1].ravel().tolist() == list(range(length))


@pytest.mark.parametrize("misalignment", [0, 1, 37])
def test_places_past_what_a_byte_can_count(vector_isa, misalignment):
    x = np.zeros(70_000, np.uint8)[misalignment:]
    for place in range(len(x) - 1, 0, -127):
        x[place] = 1
        assert tw.argmax(x) == place


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_every_16_bit_pattern_is_sorted(dtype):
    assert_top(np.random.default_rng(0).permutation(1 << 16).astype(np.uint16).view(dtype), 1 << 16)


ORDERS = {
    "rising": lambda x: np.sort(x),
    "falling": lambda x: np.sort(x)[::-1].copy(),
    "rising in steps": lambda x: np.sort(x.round(1)),
    "constant": np.ones_like,
    "masked": lambda x: np.where(x > 2.5, x, -INF),
    "periodic": lambda x: np.resize(x[:16], x.shape),
    "of every size": lambda x: np.exp2(x * 20),
}


@pytest.mark.parametrize("order", ORDERS)
def test_data_in_any_order(order):
    x = ORDERS[order](np.random.default_rng(0).standard_normal(20_001, np.float32))
    assert tw.argmax(x) == x.argmax()
    for k in (1, 8, 50, 1000, len(x)):
        assert_top(x, k)


@pytest.mark.parametrize("shape", [(5, 3, 4), (3, 1, 70, 33), (2, 300, 3)])
def test_every_axis_as_in_numpy(shape):
    rng = np.random.default_rng(0)
    x = with_extremes(rng, shape, f32)
    for axis in (None, *range(-x.ndim, x.ndim)):
        for keepdims in (False, True):
            assert_same(tw.argmax(placed(rng, x), axis, keepdims=keepdims), x.argmax(axis, keepdims=keepdims))
        if axis is not None:
            assert_top(x, min(2, shape[axis]), axis, placed(rng, x))


def test_scalars_and_empty_arrays():
    assert {type(tw.argmax(np.float32(2), axis)) for axis in (None, 0, -1)} == {np.int64}
    assert tw.argmax(np.float32(2)) == 0
    assert_same(tw.argmax(np.zeros((0, 3), np.float32), 1), np.int64([]))
    assert_top(np.zeros((2, 3), np.float32), 0)
    assert_top(np.zeros((2, 0), np.float32), 0)
    assert_top(np.zeros((0, 3), np.float32), 2)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("shape", "axis"), [((700_001,), 0), ((2, 300_001), 1), ((300_003, 3), 0), ((301, 2100), 0)])
def test_long_lines_keep_the_order_of_their_segments(shape, axis, threads):
    tw.set_num_threads(threads)
    x = np.zeros(shape, np.float32)
    for place in np.linspace(x.size - 1, 0, 7).astype(int):
        x.flat[place] = 1
        assert_same(tw.argmax(x, axis), x.argmax(axis))
    assert_top(x, 9, axis)


def test_out_is_filled_and_returned_and_may_overlap():
    rng = np.random.default_rng(0)
    x = rng.integers(-99, 99, (70, 70))
    want = x.argmax(0)
    out = x[5]
    assert tw.argmax(x, 0, out=out) is out
    assert_same(out, want)
    want = reference.topk(x, 9)
    out = x[::-1, :9], placed(rng, np.zeros((70, 9), np.int64))
    assert all(map(operator.is_, tw.topk(x, 9, out=out), out))
    assert_same(np.array(out), np.array(want))


def test_a_tensor_gives_tensors():
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(np.random.default_rng(0).permutation(210).reshape(3, 70)).bfloat16()
    torch.testing.assert_close(tw.argmin(x, 1), x.argmin(1))
    torch.testing.assert_close(tw.topk(x, 5), tuple(x.topk(5)), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: tw.argmax(x[:0]), ValueError, r"shape \(0, 3\), so there is no value to choose"),
        (lambda x: tw.argmax(x, 2), ValueError, "axis 2 is out of bounds"),
        (lambda x: tw.argmax(x, (0, 1)), TypeError, "it must be None or an integer"),
        (lambda x: tw.argmax(x + 1j), TypeError, "x is complex64"),
        (lambda x: tw.argmax(x, 0, out=np.zeros(3, np.int32)), TypeError, "out is int32; it must be int64"),
        (lambda x: tw.topk(x, 4), ValueError, "k is 4; it must be from 0 to 3, the length of axis 1"),
        (lambda x: tw.topk(x, -1), ValueError, "k is -1"),
        (lambda x: tw.topk(x, 1.0), TypeError, "k must be an integer, not float"),
        (lambda x: tw.topk(x, 1, None), TypeError, "axis is None; it must be an integer"),
        (lambda x: tw.topk(x[0, 0], 1), ValueError, "x is a scalar"),
        (lambda x: tw.topk(x, 1, out=1), TypeError, r"a pair, \(values, indices\)"),
    ],
)
def test_errors_name_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call(np.ones((2, 3), np.float32))
