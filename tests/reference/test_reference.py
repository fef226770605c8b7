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


def test_gelu_tanh_and_sigmoid_are_good_to_1e_6():
    x = X.astype(np.float64)
    assert (
        worst_error(reference.gelu_tanh(X), x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2)
        < 1e-6
    )
    assert worst_error(reference.sigmoid(X), np.exp(-np.logaddexp(0, -x))) < 1e-6


def test_the_rough_gelu_is_good_to_2e_4_and_closer_far_out():
    errors = abs(reference.gelu_rough(X) - reference.gelu(X))
    assert errors.max() < 2e-4
    assert errors[abs(X) > 5].max() < 2e-6
    np.testing.assert_allclose(
        reference.gelu_rough(np.float32([np.nan, np.inf, -np.inf])), [np.nan, np.inf, 0], 0, 1e-6
    )


def test_tanh_is_good_to_1e_6_of_its_value_even_near_zero():
    x = np.concatenate([X, np.geomspace(1e-30, 1, 10_000, dtype=np.float32)])
    np.testing.assert_allclose(reference.tanh(x), np.tanh(x.astype(np.float64)), rtol=1e-6)


def test_activations_at_their_limits():
    limits = np.float32([np.nan, np.inf, -np.inf, 0])
    for activation in (reference.gelu, reference.gelu_tanh, reference.silu):
        np.testing.assert_array_equal(activation(limits), [np.nan, np.inf, 0, 0])
    np.testing.assert_array_equal(reference.sigmoid(limits), [np.nan, 1, 0, 0.5])
    np.testing.assert_array_equal(reference.tanh(limits), [np.nan, 1, -1, 0])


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
