import pickle

import numpy as np
import pytest

import tilewright as tw
from tilewright.ncnn import Gemm

RANDOM = np.random.default_rng(0)
A, B = RANDOM.standard_normal((3, 4), np.float32), RANDOM.standard_normal((4, 5), np.float32)
CODES = RANDOM.integers(-127, 128, (4, 5), np.int8)
INT8_B = {"int8_scale_term": 2, "B_data": CODES, "B_data_int8_scale": 16}


def ones(*shape):
    return np.ones(shape, np.float32)


def test_alpha_scales_the_bias_too():
    y = Gemm(alpha=2, beta=0.5, int8_scale_term=2)([[1.0, -3, 4]], [[2], [0.5], [-1.5]], [10.0])
    np.testing.assert_allclose(y, [[-0.952694]], 1e-5)


def test_a_linear_layer_is_gemm():
    expected = tw.gemm(A, tw.Quantized(CODES, 1 / 16), B[0], alpha=2, beta=6)
    layer = Gemm(alpha=2, beta=3, C_data=B[0], **INT8_B)
    for same in (layer(A), layer(A[:, None]), layer(A.tolist()), pickle.loads(pickle.dumps(layer))(A)):
        np.testing.assert_array_equal(same, expected, strict=True)
    np.testing.assert_array_equal(layer(A[0]), expected[:1], strict=True)
    assert repr(layer) == "Gemm(int8, inputs=('A',), B=(4, 5), C=(5,))"


def test_a_vector_c_is_per_column_when_m_is_n_unless_its_type_is_declared():
    c, zeros = np.float32([1, 2]), np.zeros((2, 2), np.float32)
    assert Gemm()(zeros, zeros, c).tolist() == Gemm(C_data=c)(zeros, zeros).tolist() == [[1, 2], [1, 2]]
    per_row = Gemm(B_data=zeros, C_data=c, constant_broadcast_type_C=1)
    assert per_row(zeros).tolist() == [[1, 1], [2, 2]]


def test_c_may_be_absent():
    expected = tw.gemm(A, B)
    for y in (Gemm()(A, B), Gemm()(A, B, None), Gemm(constantC=1, constant_broadcast_type_C=-1)(A, B)):
        np.testing.assert_array_equal(y, expected)


def test_beta_zero_hides_a_nan():
    assert (Gemm(beta=0)(ones(5, 7), ones(7, 9), ones(5, 9) * np.nan) == 7).all()


def test_long_sums_do_not_wrap():
    k = 140_000
    np.testing.assert_allclose(Gemm(int8_scale_term=2)(ones(1, k), ones(k, 1)), [[k]], 1e-5)


def test_zeros_give_the_bias():
    assert (Gemm(int8_scale_term=2)(0 * A, 0 * B, [3.0]) == 3).all()


@pytest.mark.parametrize("constant", ["A", "B", "AB"])
def test_constants_are_copied(constant):
    operands = {"A": A.copy(), "B": B.copy(), "C": ones(5)}
    layer = Gemm(**{f"{name}_data": operands[name] for name in constant + "C"})
    for name in constant + "C":
        operands[name][...] = 0
    y = layer(*(operands[name] for name in "AB" if name not in constant))
    np.testing.assert_allclose(y, A @ B + 1, atol=1e-5)


@pytest.mark.parametrize(("options", "shape"), [({}, (3, 5)), ({"output_transpose": 1, "output_N1M": 1}, (5, 1, 3))])
def test_out(options, shape):
    layer, out = Gemm(**INT8_B, **options), np.empty(shape, np.float32)
    assert layer(A, out=out) is out
    np.testing.assert_array_equal(out, layer(A))
    with pytest.raises(ValueError, match="out has shape"):
        layer(A, out=ones(5, 3))


def test_a_tensor_gives_a_tensor():
    torch = pytest.importorskip("torch")
    layer = Gemm(**INT8_B)
    assert torch.equal(layer(torch.from_numpy(A)), torch.from_numpy(layer(A)))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"transA": 2}, ValueError, "transA is 2"),
        ({"alpha": "2"}, TypeError, "alpha has type str"),
        ({"output_elemtype": 4}, ValueError, "from 0 to 3"),
        ({"int8_scale_term": 5}, ValueError, "ncnn refuses"),
        ({"constantB": 1}, ValueError, "B_data is missing"),
        ({"constantB": 0, "B_data": B}, ValueError, "B_data is given"),
        ({"B_data": B, "constantN": 4}, ValueError, "constantN is 4, but B_data makes it 5"),
        ({"A_data": A, "B_data": B.T}, ValueError, "K must agree"),
        ({"B_data": CODES}, TypeError, "B_data is int8, which needs int8_scale_term=2"),
        ({"B_data": B, "B_data_int8_scale": 1}, ValueError, "is given, which needs int8_scale_term=2"),
        (INT8_B | {"B_data": None}, ValueError, "and an int8 B_data"),
        ({"B_data": B, "int8_scale_term": 2}, TypeError, "B_data is float32; it must be int8"),
        (INT8_B | {"B_data": B}, TypeError, "must be int8"),
        (INT8_B | {"B_data_int8_scale": None}, ValueError, "B_data_int8_scale must be given"),
        (INT8_B | {"B_data_int8_scale": [1, 2]}, ValueError, "has 2 values"),
        (INT8_B | {"B_data_int8_scale": 0}, ValueError, "finite reciprocal"),
        ({"C_data": B, "constant_broadcast_type_C": -1}, ValueError, "means no C"),
        ({"C_data": B, "constant_broadcast_type_C": 5}, ValueError, "from -1 to 4"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        Gemm(**options)


@pytest.mark.parametrize(
    ("options", "inputs", "error", "message"),
    [
        ({}, [A], TypeError, "takes A, B, an optional C, and was given 1"),
        ({"B_data": B, "C_data": B[0]}, [A, B], TypeError, "takes A, and was given 2"),
        ({}, [A, B.T], ValueError, "K must agree"),
        (INT8_B, [B], ValueError, "K must agree"),
        ({"A_data": A}, [A], ValueError, "K must agree"),
        ({}, [ones(3, 2, 4), B], ValueError, r"A has shape \(3, 2, 4\)"),
        ({}, [A, B, ones(2)], ValueError, r"C has shape \(2,\)"),
        ({}, [A, B, ones(5, 3)], ValueError, r"C has shape \(5, 3\)"),
        ({}, [A, B, ones(3, 1, 5)], ValueError, r"C has shape \(3, 1, 5\)"),
        ({"C_data": ones(1, 5), "constant_broadcast_type_C": 3}, [A, B], ValueError, r"needs \(3, 5\)"),
        ({"int8_scale_term": 2}, [A, CODES], TypeError, "B is int8"),
    ],
)
def test_bad_inputs(options, inputs, error, message):
    with pytest.raises(error, match=message):
        Gemm(**options)(*inputs)
