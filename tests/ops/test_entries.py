"""An index that can change: `len`, indexing and `concatenate` of a `Quantized`."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw

X = np.random.default_rng(0).standard_normal((6, 80), np.float32)
FORMATS = [{}, {"rotate": True}, {"bits": 4, "offsets": True}, {"bits": 4, "stepped": True}]
KEYS = [2, -1, slice(1, 4), slice(None, None, -2), slice(0), [], [4, 0, 0], np.arange(6) % 2 == 0]
concatenate = tw.Quantized.concatenate


@pytest.mark.parametrize("options", FORMATS)
def test_entries_keep_their_values(options):
    rows, columns = tw.quantize(X, "row", **options), tw.quantize(X.T, "column", **options)
    assert (len(rows), len(columns), len(list(rows))) == (6, 80, 6)
    for key in KEYS:
        assert_array_equal(rows[key].dequantize(), rows.dequantize()[key], strict=True)
        chosen = pickle.loads(pickle.dumps(columns[..., key]))
        assert_array_equal(chosen.dequantize(), columns.dequantize()[:, key], strict=True)
    assert np.shares_memory(rows[1:4].codes, rows.codes)


@pytest.mark.parametrize("options", FORMATS)
def test_an_index_that_grew_and_shrank_is_one_made_at_once(options):
    parts = [tw.quantize(x, "row", **options) for x in (X[:0], X[:1], X[1:])]
    index = concatenate(parts)[[0, 1, 5]]
    assert_array_equal(X @ index.T, X @ tw.quantize(X[[0, 1, 5]], "row", **options).T)
    assert_array_equal(X @ concatenate([part.T for part in parts], -1), X @ tw.quantize(X, "row", **options).T)


def test_scales_that_are_shared():
    whole, rows = tw.quantize(X, "tensor"), tw.quantize(X, "row")
    for q in (whole, rows, tw.quantize(X.reshape(2, 3, 80), "column")):
        for key in [1, (..., slice(32)), (slice(None), [2, 0]), (1, 2)]:
            assert_array_equal(q[key].dequantize(), q.dequantize()[key])
    joined = concatenate([whole, tw.quantize(3 * X, "tensor")[:0], rows])
    assert joined.scales.shape == (12, 1)
    assert_array_equal(joined.dequantize(), np.concatenate([whole.dequantize(), rows.dequantize()]))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda q, r: q[6], IndexError, "out of bounds"),
        (lambda q, r: q[0, 0, 0], IndexError, "too many"),
        (lambda q, r: q[None], IndexError, "not None"),
        (lambda q, r: q[[0], [1]], IndexError, "only slices"),
        (lambda q, r: r[:, :64], IndexError, "axis 1, so it must stay whole"),
        (lambda q, r: concatenate([r, r], 1), ValueError, "axis 1, so it must stay whole"),
        (lambda q, r: concatenate([q, q], 1), ValueError, "do not follow axis 1"),
        (lambda q, r: concatenate([q, tw.quantize(X, "column")]), ValueError, "do not follow axis 0"),
        (lambda q, r: concatenate([q, q[:, :8]]), ValueError, "must match"),
        (lambda q, r: concatenate([q, r]), ValueError, "differ in format"),
        (lambda q, r: concatenate([q, X]), TypeError, "quantize it first"),
        (lambda q, r: concatenate([]), ValueError, "at least one"),
    ],
)
def test_what_would_change_a_value_is_refused(change, error, message):
    with pytest.raises(error, match=message):
        change(tw.quantize(X, "row"), tw.quantize(X, "row", rotate=True))
