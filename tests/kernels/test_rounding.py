"""The values at which quantization changes its mind, in `quantize` and inside a product."""

import numpy as np
import pytest

import tilewright as tw

pytestmark = pytest.mark.usefixtures("isa")


def codes_by_each_route(row):
    identity = tw.Quantized(np.eye(len(row), dtype=np.int8), 1.0)
    q = tw.quantize(row[None], "row")
    yield q.codes[0]
    yield tw.quantize(row[:, None], "column").codes[:, 0]
    for inputs in ("row", "group"):
        yield np.rint((row @ tw.pack(identity, inputs=inputs)).astype(np.float64) / (q.scales.item() or 1))


def test_ties_go_away_from_zero_and_their_neighbours_do_not():
    ties = np.float32([0.5, -0.5, 1.5, 2.5, -2.5, 126.5])
    row = np.concatenate([np.float32([127]), ties, np.nextafter(ties, np.float32(0))])
    for codes in codes_by_each_route(row):
        assert codes.tolist() == [127, 1, -1, 2, 3, -3, 127, 0, 0, 1, 2, -2, 126]


def test_a_row_counts_as_zero_just_below_the_least_absmax():
    least = np.float32([2.0**-120, -(2.0**-120)])
    for row, want in ((least, [127, -127]), (np.nextafter(least, np.float32(0)), [0, 0])):
        for codes in codes_by_each_route(row):
            assert codes.tolist() == want
