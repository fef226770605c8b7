from functools import partial

import numpy as np
import pytest

import tilewright as tw
from tilewright import reference
from tilewright.testing import guarded

assert_same = partial(np.testing.assert_array_equal, strict=True)


def samples(*shape):
    return np.random.default_rng(0).integers(-32768, 32768, (*shape, 2), np.int16)


@pytest.mark.parametrize("square_abs", [tw.square_abs, reference.square_abs])
def test_known_answers(square_abs):
    assert_same(square_abs(np.int16([[3, -4], [-32768, -32768]])), np.uint32([25, 2147483648]))


@pytest.mark.parametrize(("sample", "power"), [((-32768, -32768), 2**31), ((32767, 32767), 2147352578), ((3, 4), 25)])
def test_extremes_in_the_body_and_the_tail(vector_isa, sample, power):
    for length in (1, 64, 75):
        assert_same(tw.square_abs(np.int16([sample] * length)), np.uint32([power] * length))


@pytest.mark.parametrize("at_end", [True, False])
def test_nothing_is_touched_past_either_end(vector_isa, at_end):
    for length in (*range(1, 70), 1023, 1025, 16385):
        x, out = samples(length), guarded(np.zeros(length, np.uint32), at_end=at_end)
        assert tw.square_abs(guarded(x, at_end=at_end), out=out) is out
        assert_same(out, reference.square_abs(x))


def test_out_may_start_anywhere_in_a_page():
    x = samples(2100)
    for start in range(0, 4096, 61):
        memory = np.full(start + x.nbytes + 64, 7, np.uint8)
        out = tw.square_abs(x, out=memory[start:-64].view(np.uint32))
        assert_same(out, reference.square_abs(x))
        assert {*memory[:start], *memory[-64:]} == {7}


VIEWS = {
    "dense": lambda x: x,
    "planar": np.asfortranarray,
    "parts exchanged": lambda x: x[..., ::-1],
    "stepped": lambda x: x[::2, ::-1, ::3],
    "one long axis": lambda x: x[0, 0, ::-1],
    "broadcast": lambda x: np.broadcast_to(x[:, :, :1, :1], x.shape),
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "misaligned": lambda x: np.frombuffer(b"\0" + x.tobytes(), np.int16, offset=1).reshape(x.shape),
}


@pytest.mark.parametrize("view", VIEWS)
def test_views_in_and_out(vector_isa, view):
    x = VIEWS[view](samples(3, 4, 1100))
    want = reference.square_abs(x)
    assert_same(tw.square_abs(x), want)
    spaced = np.zeros((*want.shape, 2), np.uint32)
    for out in (spaced[..., 0], np.zeros_like(want, order="F"), np.zeros(want.shape, want.dtype.newbyteorder())):
        assert tw.square_abs(x, out=out) is out
        assert_same(out.astype(np.uint32), want)
    assert not spaced[..., 1].any()


@pytest.mark.parametrize("place", [np.s_[:-1], np.s_[1:], np.s_[:0:-1]], ids=["same", "shifted", "reversed"])
def test_out_may_overlap_the_input(place):
    memory = samples(3001)
    x, out = memory[:-1], memory.view(np.uint32)[place, 0]
    want = reference.square_abs(x)
    assert_same(tw.square_abs(x, out=out), want)


@pytest.mark.parametrize("shape", [(0,), (3, 0), (0, 2, 5)])
def test_empty_gives_empty(shape):
    assert_same(tw.square_abs(samples(*shape)), np.zeros(shape, np.uint32))


def test_one_sample_gives_a_scalar():
    power = tw.square_abs(np.int16([3, 4]))
    assert (type(power), power) == (np.uint32, 25)
    assert tw.square_abs(np.int16([3, 4]), out=np.zeros((), np.uint32)) == 25


def test_threads():
    tw.set_num_threads(3)
    x = samples(1_000_003)
    assert_same(tw.square_abs(x), reference.square_abs(x))


@pytest.mark.parametrize(
    ("x", "out", "error", "message"),
    [
        (np.ones((4, 2), np.uint16), None, TypeError, "x is uint16; it must be int16"),
        (np.ones((4, 2), np.uint16), np.zeros(4, np.uint32), TypeError, "x is uint16; it must be int16"),
        (np.ones((4, 3), np.int16), np.zeros(4, np.uint32), ValueError, "last axis must hold 2"),
        (np.ones(4, np.int16), None, ValueError, "last axis must hold 2"),
        (np.int16(1), None, ValueError, "last axis must hold 2"),
        (samples(4), np.zeros(4, np.int32), TypeError, "out is int32; it must be uint32"),
        (samples(4), np.zeros(5, np.uint32), ValueError, r"result has shape \(4,\)"),
        (samples(4), np.frombuffer(bytes(16), np.uint32), ValueError, "read-only"),
        (samples(4), [0] * 4, TypeError, "out has type list"),
    ],
)
def test_errors_name_the_cause_and_write_nothing(x, out, error, message):
    with pytest.raises(error, match=message):
        tw.square_abs(x, out=out)
    assert not np.any(out)


def test_a_tensor_gives_a_tensor():
    torch = pytest.importorskip("torch")
    x, out = samples(3, 40), torch.zeros((3, 40), dtype=torch.uint32)
    assert_same(tw.square_abs(torch.from_numpy(x)).numpy(), reference.square_abs(x))
    assert tw.square_abs(x, out=out) is out
    assert_same(out.numpy(), reference.square_abs(x))
