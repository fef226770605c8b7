"""Gathers, joins and padding, against NumPy."""

import numpy as np
import pytest

from tilewright.testing import lowerings

X = np.arange(2 * 3 * 4, dtype=np.float32).reshape(2, 3, 4)


def assert_same(got, want):
    np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("axis", [None, 0, -2, 2])
@pytest.mark.parametrize("indices", [1, [], [[0, -1], [1, -2]]], ids=str)
def test_take(indices, axis):
    indices = np.array(indices, np.int64)
    for x in (X, X.T, X[:, ::-1]):
        assert_same(lowerings.take(x, indices, axis), np.take(x, indices, axis))


def test_take_along_an_axis_broadcasts_the_others():
    indices = np.array([[[2], [-3]]] * 2)
    assert_same(lowerings.take_along_axis(X[:1], indices, 1), np.take_along_axis(X[:1], indices, 1))


@pytest.mark.parametrize("index", [3, -4, 2**63 - 1, -(2**63)])
def test_an_index_out_of_range_is_an_error_on_every_call(index):
    indices = np.zeros(21, np.int64)
    lowerings.take(X, indices, 1)
    indices[-1] = index
    with pytest.raises(IndexError, match=f"index {index} is out of bounds for an axis with size 3"):
        lowerings.take(X, indices, 1)


def test_an_unsigned_index_never_counts_from_the_end():
    with pytest.raises(IndexError, match="out of bounds"):
        lowerings.take(X, np.uint64([2**64 - 1]), 1)


@pytest.mark.parametrize(
    ("name", "axis"), [("concatenate", 0), ("concatenate", -1), ("concatenate", None), ("stack", -1)]
)
def test_joins_take_the_common_type(name, axis):
    x = X.astype(np.int8)[::-1]
    assert_same(lowerings.join(name, x, X, axis), getattr(np, name)([x, X, x], axis))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric", "wrap"])
def test_padding_may_be_wider_than_the_array(mode):
    widths = ((2, 0), (1, 8), (9, 3))
    options = {"constant_values": -1.5} if mode == "constant" else {}
    for x in (X, X[:1], X.T):
        assert_same(lowerings.pad(x, widths, mode, -1.5), np.pad(x, widths, mode, **options))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: lowerings.take(X, np.float32([0]), 0), TypeError, "indices is float32"),
        (lambda: lowerings.take(X, np.int64([0]), 3), np.exceptions.AxisError, "axis 3"),
        (lambda: lowerings.take(X[:0], np.int64([0]), 0), IndexError, "with size 0"),
        (lambda: lowerings.take_along_axis(X, np.int64([0]), 0), ValueError, "as many axes"),
        (lambda: lowerings.take_along_axis(X, np.zeros((1, 2, 4), int), 0), IndexError, "must broadcast"),
        (lambda: lowerings.join("concatenate", X, X[:, :1], 0), ValueError, "only their axis 0 may differ"),
        (lambda: lowerings.join("stack", X, X[:1], 0), ValueError, "must be the same"),
        (lambda: lowerings.pad(X[0, 0], ((-1, 0),), "edge", 0), ValueError, "not negative"),
        (lambda: lowerings.pad(X[0, 0, :0], ((1, 0),), "wrap", 0), ValueError, "empty axis"),
        (lambda: lowerings.pad(X[0, 0], ((1, 0),), "median", 0), ValueError, "mode is 'median'"),
    ],
)
def test_errors_name_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()
