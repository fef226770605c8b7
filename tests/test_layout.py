from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tilewright as tw
from tilewright import layout, reference
from tilewright.testing import guarded
from tilewright.testing.case import placed

assert_same = partial(np.testing.assert_array_equal, strict=True)
ours_and_reference = pytest.mark.parametrize("module", [layout, reference], ids=["ours", "reference"])
NINE = np.arange(1, 10, dtype=np.uint8).reshape(3, 3)


def bits(shape, size=1, seed=0):
    """None is 0, so a value cannot pass for padding."""
    return np.random.default_rng(seed).integers(1, 256**size, shape, f"u{size}")


@ours_and_reference
@pytest.mark.parametrize(
    ("transpose", "interleave", "lhs", "rhs"),
    [
        (False, False, "12345678", "12563478"),
        (False, True, "12563478", "12345678"),
        (True, False, "13245768", "15263748"),
        (True, True, "13572468", "15372648"),
    ],
)
def test_the_four_orders(module, transpose, interleave, lhs, rhs):
    x, flags = np.arange(1, 9), {"transpose": transpose, "interleave": interleave}
    assert module.reshape_lhs(x.reshape(4, 2), 2, 2, 2, **flags).tolist() == [list(map(int, lhs))]
    assert module.reshape_rhs(x.reshape(2, 4), 2, 2, 2, **flags).tolist() == [list(map(int, rhs))]


@ours_and_reference
def test_known_interleavings(module):
    assert module.interleave_blocked(NINE, 2, 2).tolist() == [[1, 2, 4, 5, 3, 0, 6, 0], [7, 8, 0, 0, 9, 0, 0, 0]]
    assert module.interleave_blocked(NINE, 2, 2, True).tolist() == [[1, 4, 2, 5, 7, 0, 8, 0], [3, 6, 0, 0, 9, 0, 0, 0]]
    x = np.uint8([[1, 2, 3, 4], [5, 6, 7, 8]])
    assert module.interleave4x4(x).tolist() == [[1, 5, 0, 0, 2, 6, 0, 0, 3, 7, 0, 0, 4, 8, 0, 0]]
    assert module.interleave4x4(x[:, :3]).tolist() == [[1, 5, 0, 0, 2, 6, 0, 0, 3, 7, 0, 0]]
    assert module.interleave4x4(x[:, :3], unroll=True).tolist() == [[1, 2, 3, 0, 5, 6, 7, 0, *[0] * 8]]


@ours_and_reference
@pytest.mark.parametrize(
    "want",
    [
        [[1, 2, 4, 5, 3, 0], [7, 8, 0, 0, 9, 0]],  # too narrow for the 6
        [[1, 2, 4, 5, 99]],  # the last column is left alone
        [[1, 2, 4, 5, 3, 0, 6, 0, 0, 0, 0, 0], [7, 8, 0, 0, 9, *[0] * 7], [0] * 12],
        [[99]],
    ],
)
def test_an_out_of_another_shape(module, want):
    assert module.interleave_blocked(NINE, 2, 2, out=np.full_like(want, 99, np.uint8)).tolist() == want


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("interleave", [False, True])
def test_the_reference_follows_the_formula(transpose, interleave):
    x, (m0, k0, v0) = bits((23, 11)), (3, 4, 2)
    m, k = np.indices(x.shape)
    r, v, c = m % m0, m // m0 % v0, k % k0
    offset = [
        [(v * m0 + r) * k0 + c, (r * v0 + v) * k0 + c],
        [(v * k0 + c) * m0 + r, (c * v0 + v) * m0 + r],
    ][transpose][interleave]
    want = np.zeros((4, 72), np.uint8)
    want[m // (m0 * v0), k // k0 * m0 * k0 * v0 + offset] = x
    assert_same(reference.reshape_lhs(x, m0, k0, v0, transpose=transpose, interleave=interleave), want)


@settings(max_examples=15)  # each compiles up to four kernels, so it tries many shapes
@given(
    side=st.sampled_from(["lhs", "rhs"]),
    size=st.sampled_from([1, 2, 4, 8]),
    blocks=st.tuples(st.integers(1, 20), st.integers(1, 20), st.integers(1, 3)),
    flags=st.fixed_dictionaries({"transpose": st.booleans(), "interleave": st.booleans()}),
    seed=st.integers(0, 1000),
)
def test_round_trips(side, size, blocks, flags, seed):
    rng = np.random.default_rng(seed)
    for _ in range(12):
        x = bits((*rng.integers(1, 3, rng.integers(3)), *(300 ** rng.random(2)).astype(int)), size, seed)
        y = getattr(layout, f"reshape_{side}")(placed(rng, x), *blocks, **flags)
        assert_same(y, getattr(reference, f"reshape_{side}")(x, *blocks, **flags))
        assert_same(getattr(layout, f"restore_{side}")(placed(rng, y), x.shape, *blocks, **flags), x)


@settings(max_examples=60)
@given(shape=st.tuples(st.integers(0, 70), st.integers(0, 70)), transposed=st.booleans())
def test_blocked_round_trips(shape, transposed):
    x = bits((2, *shape))
    y = layout.interleave_blocked(x, 8, 4, transposed)
    assert_same(y, reference.interleave_blocked(x, 8, 4, transposed))
    assert_same(layout.deinterleave_blocked(y, x.shape, 8, 4, transposed), x)
    assert_same(layout.deinterleave_blocked(y, shape, 8, 4, transposed), x)


@settings(max_examples=60)
@given(rows=st.integers(0, 12), width=st.integers(0, 700), transposed=st.booleans(), seed=st.integers(0, 1000))
def test_any_out_is_filled_by_the_rule(rows, width, transposed, seed):
    x, before = bits((2, 37, 50)), bits((2, rows, width), seed=1)
    out = placed(np.random.default_rng(seed), before)
    assert layout.interleave_blocked(x, 8, 4, transposed, out=out) is out
    assert_same(out, reference.interleave_blocked(x, 8, 4, transposed, out=before))


@pytest.mark.parametrize("transposed", [False, True])
def test_nothing_is_touched_past_either_end(vector_isa, transposed):
    for shape in [(1, 1), (7, 3), (32, 32), (33, 65), (300, 530)]:
        want = reference.interleave_blocked(x := bits(shape), 8, 4, transposed)
        for at_end in (True, False):
            out = guarded(~want, at_end=at_end)
            assert_same(layout.interleave_blocked(guarded(x, at_end=at_end), 8, 4, transposed, out=out), want)


@pytest.mark.parametrize("unroll", [False, True])
def test_interleave4x4_with_several_blocks(unroll):
    x = bits((2, 29, 43), 2)
    assert_same(layout.interleave4x4(x, 3, unroll=unroll), reference.interleave4x4(x, 3, unroll=unroll))


def test_blocks_larger_than_the_matrix():
    x = bits((50, 70))
    y = layout.reshape_lhs(x, 100, 300, 2)
    assert_same(y, reference.reshape_lhs(x, 100, 300, 2))
    assert_same(layout.restore_lhs(y, x.shape, 100, 300, 2), x)


@pytest.mark.parametrize("dtype", ["f8", ">f8", "c8", "M8[s]", "S8", "i4,f4"])
def test_bits_are_copied_whatever_they_mean(dtype):
    x = bits((9, 7), 8)
    x[0, :2] = 0x7FF0000000000001, 1 << 63  # a signaling NaN, and -0
    y = layout.interleave_blocked(x.view(dtype), 2, 2)
    assert y.dtype == dtype
    assert_same(y.view(np.uint64), reference.interleave_blocked(x, 2, 2))


def test_out_in_the_other_byte_order():
    x, out = bits((4, 6), 8), np.zeros((2, 12), np.dtype(np.uint64).newbyteorder())
    assert layout.interleave_blocked(x, 2, 2, out=out).tolist() == reference.interleave_blocked(x, 2, 2).tolist()


def test_views_with_many_batch_axes():
    x = bits((3, 2, 4, 20, 30))
    for view in (x[::2, :, ::-1], x.transpose(3, 1, 4, 0, 2), np.broadcast_to(x[:1, ..., :1], x.shape), x[:, :0]):
        assert_same(layout.interleave_blocked(view, 8, 4), reference.interleave_blocked(view, 8, 4))


def test_out_may_be_the_input():
    x = bits((64, 640))
    want = reference.interleave_blocked(x, 8, 4)
    assert_same(layout.interleave_blocked(x, 8, 4, out=x.reshape(want.shape)), want)


@pytest.mark.parametrize("transposed", [False, True])
def test_threads_do_not_share_buffers(transposed):
    tw.set_num_threads(3)
    x = bits((1501, 2802))[:, ::2]
    assert_same(layout.interleave_blocked(x, 8, 4, transposed), reference.interleave_blocked(x, 8, 4, transposed))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: layout.reshape_lhs(NINE, 0, 2), ValueError, "m0 must be at least 1, not 0"),
        (lambda: layout.reshape_rhs(NINE, 2, 2, -1), ValueError, "h0 must be at least 1, not -1"),
        (lambda: layout.reshape_lhs(NINE, 2, 2.0), TypeError, "k0 must be an integer, not float"),
        (lambda: layout.reshape_lhs(NINE, [2], 2), TypeError, "m0 must be an integer, not list"),
        (lambda: layout.interleave4x4(NINE, True), TypeError, "mult must be an integer, not bool"),
        (lambda: layout.reshape_lhs(NINE, 1 << 40, 2), ValueError, "the limit is"),
        (lambda: layout.interleave4x4(NINE[0]), ValueError, "must be a matrix"),
        (lambda: layout.interleave4x4(NINE.astype(complex)), TypeError, "1, 2, 4 or 8 bytes"),
        (lambda: layout.interleave4x4(NINE.astype(object)), TypeError, "x is object"),
        (lambda: layout.interleave_blocked(NINE, 2, 2, out=np.zeros((2, 8))), TypeError, "must be uint8"),
        (lambda: layout.interleave_blocked(NINE, 2, 2, out=bits((2, 2, 8))), ValueError, "a matrix for each"),
        (lambda: layout.restore_lhs(NINE, (3, 3), 2, 2), ValueError, r"is packed as \(2, 8\)"),
        (lambda: layout.restore_rhs(NINE, (3, -3), 2, 2), ValueError, "that of a matrix"),
        (lambda: layout.deinterleave_blocked(NINE, 3, 2, 2), TypeError, "sequence of integers"),
    ],
)
def test_errors_name_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_tensor_gives_a_tensor():
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(NINE).bfloat16()
    y = layout.interleave_blocked(x, 2, 2)
    assert (y.dtype, y.tolist()) == (torch.bfloat16, reference.interleave_blocked(NINE, 2, 2).tolist())
    assert torch.equal(layout.deinterleave_blocked(y, x.shape, 2, 2), x)
