"""A recorded value acts like a NumPy array."""

import numpy as np
import pytest

import tilewright as tw

RNG = np.random.default_rng(0)
TABLE = RNG.standard_normal((9, 2), np.float32)


def whole_floats(*shape):
    """Their sums are exact in any order."""
    return RNG.integers(-9, 10, shape).astype(np.float32)


def written(x):
    y = x * 2
    view, corner = y[::-1], y[0, 0, 0]
    y += 1
    y[..., 0] = 7
    y[1:] -= y[:-1]
    view[0] = x[0]
    np.maximum(x, y, out=y)
    total = before = x.sum()
    total += 1
    return y, view, corner, total, before


def filled(x):
    total = np.ones(x.shape[1:], x.dtype, like=x)
    total += x[0]
    return total, np.ones_like(x, bool), np.full_like(x, 3), np.zeros(2, like=x)


FUNCTIONS = {
    "operators": lambda x: (1 - x) / 3 * -abs(x) + x**2,
    "comparisons": lambda x: np.where((x > 0) & ~(x == 3) | (TABLE[0, 0] >= x), x, 0.5),
    "integers": lambda x: (x.astype(np.int32) // 4 % 3 << 2) ^ x.astype("i1"),
    "bounds": lambda x: np.rint(np.clip(x, -2, None).clip(max=5) / 2),
    "transposes": lambda x: (x.T, x.mT, x.transpose(1, 0, 2), np.moveaxis(x, 0, -1), np.swapaxes(x, 0, 1).ravel()),
    "axes": lambda x: (x[None, :, None].squeeze(0), np.expand_dims(x, (0, -1)), np.squeeze(x[:1], 0), x.flatten()),
    "slices": lambda x: (x[-1], x[1:, ::-1], x[..., : x.shape[0]], x[:, x.shape[1] - 1], x[0, 0, 0]),
    "broadcasts": lambda x: np.broadcast_to(x[:1], (2, *x.shape)),
    "joins": lambda x: (np.concatenate([x, x * 2], 1), np.stack([x, -x], -1), np.concatenate([x, TABLE], None)),
    "splits": lambda x: (np.split(np.concatenate([x, x]), 2), np.split(x, [1, x.shape[0]], axis=-1)),
    "pads": lambda x: (np.pad(x, 1), np.pad(x, [(0, 2), (1, 0), (0, -x.shape[2] % 4)], constant_values=2)),
    "takes": lambda x: (x[:, [0, -1]], x[..., None, [[0]]], np.take(x, 0, 2), x.take([]), x[x.argmin(0)]),
    "held tables": lambda x: np.asarray(TABLE, like=x)[x.argmax(1)],
    "sums": lambda x: (x.sum(), x.sum((0, 2), keepdims=True), np.mean(x[:2, :1], 0), np.cumsum(x, 1), (x > 0).sum(1)),
    "extremes": lambda x: (x.max(), np.min(x, 1), np.argmax(x, -1, keepdims=True), (x > 0).any(0)),
    "lengths": lambda x: (x.shape, x.size, np.ndim(x), x * x.shape[0], divmod(x.shape[1], 2)),
    "ranges": lambda x: (np.arange(x.shape[1], like=x), np.arange(x.shape[0] + 3, 1, -2, dtype="i1", like=x)),
    "written": written,
    "filled": filled,
}


def assert_same(got, want):
    assert type(got) is type(want)
    if isinstance(want, tuple | list):
        for ours, theirs in zip(got, want, strict=True):
            assert_same(ours, theirs)
    else:
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_one_recording_gives_what_numpy_gives_for_any_shape(name):
    runs = []
    program = tw.program(lambda x: runs.append(1) or FUNCTIONS[name](x))
    for x in (whole_floats(3, 4, 5), whole_floats(1, 1, 1), whole_floats(2, 6, 4).T, whole_floats(2, 1, 37)):
        assert_same(program(x), FUNCTIONS[name](x))
    assert len(runs) == 1


def test_a_view_of_an_argument_is_a_view_and_a_copy_is_a_copy():
    x = whole_floats(3, 4)
    view, *copies = tw.program(lambda x: (x.T[1:], x.astype(x.dtype), +x, x.copy(), x.flatten()))(x)
    assert np.shares_memory(view, x)
    assert not any(np.shares_memory(copy, x) for copy in copies)


def assign(x):
    x[...] = TABLE[:2]


def widen(x):
    y = x[:1] + 1
    y += x


MISFITS = {
    "broadcast": lambda x: x + TABLE[0],
    "reshape": lambda x: x.reshape(4),
    "index": lambda x: x[:, 1],
    "concatenate": lambda x: np.concatenate([x, TABLE]),
    "stack": lambda x: np.stack([x, TABLE[:2]]),
    "split": lambda x: np.split(x, 2),
    "squeeze": lambda x: x[1:].squeeze(0),
    "negative": lambda x: np.pad(x, 2 - x.shape[0]),
    "assignment": lambda x: assign(x.copy()) or x,
    "transposed": lambda x: x.T * TABLE[0],
}


@pytest.mark.parametrize("name", MISFITS)
def test_a_misfit_is_numpys_error_before_anything_is_written(name):
    def function(x, out):
        out += 1
        return MISFITS[name](x)

    fitting, misfit = whole_floats(2, 2), whole_floats(3, 3)[:, : 1 if name == "index" else 3]
    with pytest.raises((ValueError, IndexError)) as plain:
        function(misfit, np.zeros(1))
    used = tw.program(function)
    used(fitting, np.zeros(1))
    for program in (tw.program(function), used):
        out = np.zeros(1)
        with pytest.raises(plain.type):
            program(misfit, out)
        assert not out.any()


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (widen, ValueError),
        (lambda x: x.sum(2), np.exceptions.AxisError),
        (lambda x: x.transpose(0, 0), ValueError),
        (lambda x: x[0.5], IndexError),
        (lambda x: x & 1, TypeError),
        (lambda x: x.astype("u1") + 300, OverflowError),
        (lambda x: np.add(x, x, out=x.astype(int)), TypeError),
        (lambda x: x[[0, 3]], IndexError),
    ],
)
def test_other_errors_are_numpys(function, error):
    for call in (function, tw.program(function)):
        with pytest.raises(error):
            call(whole_floats(3, 4))


@pytest.mark.parametrize(
    "derive",
    [
        lambda x: x.T.copy(),
        lambda x: np.copy(x.T),
        lambda x: x.T + 1,
        lambda x: x.T + x,
        lambda x: np.concatenate([x.T, x]),
        lambda x: x[:, 0].ravel(),
        lambda x: x[0].ravel(),
    ],
)
def test_a_write_through_a_reshape_reaches_what_it_would_in_numpy(derive):
    def function(x):
        derived = derive(x)
        derived.reshape(-1)[::2] = 77
        return derived, x

    x = whole_floats(4, 4)
    assert_same(tw.program(function)(x.copy()), function(x.copy()))


def test_a_view_with_no_axes_is_updated_and_a_value_may_have_more_axes():
    def function(x):
        corner = x[:1, :1].reshape(())
        corner += 1
        x[1] = x.max(0, keepdims=True)
        return x, divmod(x, 4)

    x = whole_floats(3, 2)
    assert_same(tw.program(function)(x.copy()), function(x.copy()))


@pytest.mark.parametrize("length", [3, 100_000])
def test_a_plain_array_that_changes_between_two_steps_is_refused(length):
    def function(x):
        offsets = np.zeros(length, np.float32)
        first = x + offsets
        offsets += 1
        return first, x + offsets

    with pytest.raises(TypeError, match="a change to a plain array"):
        tw.program(function)(whole_floats(length))


def test_a_plain_array_in_the_result_is_new_on_every_call():
    function = tw.program(lambda x: (x, np.zeros(2, np.float32)))
    function(TABLE)[1][:] = 5
    assert not function(TABLE)[1].any()


def test_an_array_that_the_function_made_cannot_carry_a_sum_into_the_next_call():
    def function(x):
        total = np.asarray(np.zeros(3), like=x)
        total += x

    with pytest.raises(ValueError, match="read-only"):
        tw.program(function)(np.ones(3))


def test_numpys_scalars_keep_their_types_and_do_not_count_as_arrays():
    def chain(x):
        for step in range(10):  # more than a launch may have of arrays
            x = x + np.int16(step * 1000)
        return x

    x, fast = np.arange(-9, 70, dtype=np.int8), tw.program(chain)
    np.testing.assert_array_equal(fast(x), chain(x), strict=True)
    assert len(fast.explain(x).splitlines()) == 2  # a heading, and one launch
