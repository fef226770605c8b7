import math

import numpy as np

from tilewright import reference

X = np.concatenate([np.linspace(-20, 20, 200_001), np.linspace(-200, 200, 4001), [-3e38, 3e38]]).astype(np.float32)


def worst_error(got, true):
    return (abs(got - true) / np.maximum(1, abs(true))).max()


def test_gelu_is_good_to_1e_6():
    true = np.array([x * math.erfc(-x / math.sqrt(2)) / 2 for x in X.tolist()])
    assert worst_error(reference.gelu(X), true) < 1e-6


def test_silu_is_good_to_1e_6():
    x = X.astype(np.float64)
    assert worst_error(reference.silu(X), x * np.exp(-np.logaddexp(0, -x))) < 1e-6


def test_activations_at_their_limits():
    for activation in (reference.gelu, reference.silu):
        np.testing.assert_array_equal(activation(np.float32([np.nan, np.inf, -np.inf, 0])), [np.nan, np.inf, 0, 0])


def test_ties_round_away_from_zero():
    codes, scales = reference.quantize(np.float32([[127, 0.5, -2.5, 0.49999997, -126.5]]), "row")
    assert codes.tolist() == [[127, 1, -3, 0, -127]]
    assert scales.tolist() == [[1.0]]


def test_a_worked_product():
    a, b = np.float32([[1, -3, 4]]), np.float32([[2], [0.5], [-1.5]])
    (a_codes, a_scales), (b_codes, b_scales) = reference.quantize(a, "row"), reference.quantize(b, "column")
    assert reference.integer_matmul(a_codes, b_codes).item() == -11041
    product = reference.quantized_matmul(a_codes, a_scales, b_codes, b_scales)
    assert abs(reference.epilogue(product, np.float32(10), alpha=2, beta=1).item() + 0.952694) < 1e-5
