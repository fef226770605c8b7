"""Corners of operators that ONNX's own node tests leave out. Each input is fed, and is a constant, in turn."""

import numpy as np
import onnx
import pytest

import tilewright as tw

F, H, INT = np.float32, np.float16, np.int32
INF, NAN, LARGEST = np.inf, np.nan, np.finfo(F).max


def declared(name, x):
    kind = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(x.dtype)).lower()
    return f"{kind}[{', '.join('?' * x.ndim)}] {name}".replace("[]", "")


@pytest.mark.parametrize(
    ("node", "inputs", "expected"),
    [
        ("y = Clip(a, b)", [F([-INF, 1, INF]), F(0)], F([0, 1, LARGEST])),
        ('y = Clip(a, "", b)', [H([-INF, 1]), H(0)], H([-65504, 0])),
        ("y = Shrink<lambd = 1.5, bias = 1.5>(a)", [INT([-5, 1, 5])], INT([-3, 0, 3])),
        ("y = Pow(a, b)", [INT([2, 1, -1, -2]), INT([-1, -3, -3, 3])], INT([0, 1, -1, -8])),
        ("y = ReduceL2(a)", [INT([60000, 80000])], INT([100000])),
        ("y = CumSum(a, b)", [H([2048, 1, 1]), INT(0)], H([2048, 2048, 2050])),
        ("y, places = TopK<largest = 0>(a, b)", [F([3, NAN, 1]), np.array([3])], F([1, 3, NAN])),
        ("y = Hardmax(a)", [np.zeros((2, 0), F)], np.zeros((2, 0), F)),
        ("y = Range(a, b, c)", [F(0), F(2.0**70), F(2.0**69)], F([0, 2.0**69])),
        ('y = ScatterND<reduction = "add">(a, b, c)', [F([1]), np.zeros((2, 0), int), F([[2], [4]])], F([7])),
        ("y = RMSNormalization(a, b)", [H([[2, -2]]), F([1e6, 1])], F([[1e6, -1]])),
        ("n = Neg(a)  y = RotaryEmbedding(n, b, c)", [F([[[[1, 2]]]]), F([[[0]]]), F([[[1]]])], F([[[[2, -1]]]])),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_corners(model, node, inputs, expected):
    inputs = dict(zip("abc", map(np.asarray, inputs), strict=False))
    for count in {0, 1, len(inputs)}:
        feed, constants = dict(list(inputs.items())[:count]), dict(list(inputs.items())[count:])
        text = f"({', '.join(map(declared, feed, feed.values()))}) => (y) {{ {node} }}"
        [y] = tw.onnx.InferenceSession(model(text, 23, **constants)).run(None, feed)
        np.testing.assert_allclose(y, expected, rtol=2e-6, strict=True)


def test_a_diagonal_needs_equal_lengths(model, noise):
    session = tw.onnx.InferenceSession(model('(float[n, m] x) => (y) { y = Einsum<equation = "ii">(x) }'))
    with pytest.raises(ValueError, match="the axes 'i' of one input have different lengths"):
        session.run(None, {"x": noise(2, 3)})


@pytest.mark.parametrize("to", [onnx.TensorProto.INT32, onnx.TensorProto.FLOAT])
def test_lengths_wrap_and_round_in_a_narrow_type(model, agree, noise, to):
    text = f"""(float[n] x) => (y) {{ shape = Shape(x)  product = Mul(shape, large)
        narrow = Cast<to = {to}>(product)  y = Cast<to = 7>(narrow) }}"""
    agree(model(text, large=np.int64(2**30 + 1)), *({"x": noise(n)} for n in (0, 1, 3)), tolerance=0)


def test_an_operator_that_is_written_out_gets_the_declared_shapes(model, agree, noise):
    text = """(float[1, 2, n] x) => (y) <float[1, 2, n] inner> {
        inner = Neg(x)  y, state = CausalConvWithState(inner, w) }"""
    agree(model(text, 27, w=noise(2, 1, 3)), {"x": noise(1, 2, 5)})
