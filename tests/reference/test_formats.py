import numpy as np
import pytest

from tilewright import reference


def relative_error(found, wanted):
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


def test_the_rotation_is_a_signed_hadamard_matrix_and_leaves_a_short_tail():
    matrix = reference.rotate(np.eye(70))
    hadamard = np.array([[(-1) ** (i & j).bit_count() for j in range(64)] for i in range(64)])
    assert np.array_equal(8 * matrix[:64, :64], 8 * matrix[:64, :1] * hadamard)
    assert np.array_equal(matrix @ matrix.T, np.eye(70))
    assert np.array_equal(matrix[64:, 64:], np.eye(6))
    assert np.array_equal(reference.unrotate(matrix), np.eye(70))


def test_a_constant_run_keeps_its_magnitude_in_every_place():
    assert np.array_equal(np.abs(reference.rotate(np.full(64, 3.0))), np.full(64, 3.0))


@pytest.mark.parametrize(
    ("bits", "offsets", "most_error"), [(8, False, 0.0056), (8, True, 0.005), (4, False, 0.082), (4, True, 0.071)]
)
def test_blocks_come_as_near_as_their_bits_allow(bits, offsets, most_error):
    x = np.random.default_rng(0).standard_normal((200, 330), np.float32)
    parts = reference.quantize_blocks(x, 32, bits=bits, offsets=offsets)
    assert relative_error(reference.dequantize_blocks(*parts, 32), x) < most_error


def test_the_search_beats_plain_rounding():
    x = np.random.default_rng(0).standard_normal((500, 32), np.float32)
    step = np.take_along_axis(x, np.abs(x).argmax(-1, keepdims=True), -1) / -8
    plain = np.clip(np.rint(x / step), -8, 7) * step
    searched = reference.dequantize_blocks(*reference.quantize_blocks(x, 32, bits=4), 32)
    assert relative_error(searched, x) < 0.96 * relative_error(plain, x)


def test_a_product_in_blocks_is_that_of_the_values_that_they_stand_for():
    rng = np.random.default_rng(0)
    x, weights = rng.standard_normal((5, 150), np.float32), rng.standard_normal((7, 150), np.float32) + 1
    factors = rng.uniform(0.5, 2, 150).astype(np.float32)
    parts = reference.quantize_blocks(reference.rotate(weights), 32, bits=4, offsets=True)
    found = reference.weights_matmul(x, *(part.T for part in parts), block=32, rotated=True, input_scales=factors)
    wanted = (x * factors) @ reference.unrotate(reference.dequantize_blocks(*parts, 32)).T
    assert relative_error(found, wanted) < 0.01
