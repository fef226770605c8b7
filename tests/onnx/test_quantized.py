"""Quantized files, and `bits=8`."""

import numpy as np
import pytest

import tilewright as tw

F = np.float32
QDQ = """(uint8[n, {axes}] x) => (y) {{ a = DequantizeLinear(x, x_scale, x_zero)
    b = DequantizeLinear<axis = {axis}>(w, w_scale, w_zero)  c = DequantizeLinear<axis = 0>(bias, bias_scale)
    sums = {layer}  {end}  y = QuantizeLinear(end, y_scale, y_zero) }}"""
MLP = """(float[n, 64] x) => (y) { normed = LayerNormalization(x, gains)
    [first] a = MatMul(normed, w1)  b = Gelu(a)  [second] c = MatMul(b, w2)  [third] y = Gemm<transB = 1>(c, w3) }"""


@pytest.mark.parametrize(
    ("layer", "shape", "axis"),
    [
        ("Conv<pads = [1, 0, 1, 2]>(a, b, c)", (5, 6, 3, 3), 0),
        ("Gemm<transB = 1>(a, b, c)", (5, 6), 0),
        ("MatMul(a, b)", (6, 5), 1),
    ],
)
@pytest.mark.parametrize(("end", "y_zero"), [("Identity", 100), ("Relu", 0), ("Relu", 100)])
def test_codes_pass_through_an_integer_kernel(model, agree, layer, shape, axis, end, y_zero):
    """The scales are powers of two, so the reference is exact too, and has many ties."""
    rng = np.random.default_rng(0)
    scales = np.array([1, 2, 0.5, 1, 0.25], F)
    net = model(
        QDQ.format(axes="6, h, w" if len(shape) == 4 else "6", axis=axis, layer=layer, end=f"end = {end}(sums)"),
        w=rng.integers(-3, 4, shape, np.int8),
        w_scale=scales,
        w_zero=np.array([0, 1, -1, 0, 2], np.int8),
        bias=rng.integers(-99, 99, 5, np.int32),
        bias_scale=scales / 2,
        x_scale=F(0.5),
        x_zero=np.uint8(131),
        y_scale=F(4),
        y_zero=np.uint8(y_zero),
    )
    operators = agree(net, {"x": rng.integers(0, 256, (30, 6, 4, 4)[: len(shape)], np.uint8)}, tolerance=0)
    assert operators[0].startswith("QLinear")
    assert len(operators) == (3 if (end, y_zero) == ("Relu", 100) else 1)


@pytest.mark.parametrize(
    ("change", "is_on_codes"), [({}, True), ({"bias_zero": 7}, True), ({"product": 0.5}, True), ({"axis": 0}, False)]
)
def test_codes_that_a_kernel_cannot_take_are_dequantized(model, agree, change, is_on_codes):
    words = {"axis": 1, "bias_zero": 0, "product": 1} | change
    text = f"""(uint8[n, 2] codes) => (y) {{ x = DequantizeLinear(codes, one)
        w = DequantizeLinear<axis = {words["axis"]}>(weights, scales)
        b = DequantizeLinear<axis = 0>(bias, bias_scales, bias_zeros)  y = Gemm(x, w, b) }}"""
    scales = F([1, 0.25])
    bias = {"bias_scales": scales * words["product"], "bias_zeros": np.int32([0, words["bias_zero"]])}
    net = model(text, one=F(1), weights=np.int8([[1, 2], [3, 4]]), scales=scales, bias=np.int32([5, 6]), **bias)
    assert ("QLinearMatMul" in agree(net, {"codes": np.uint8([[9, 200]])}, tolerance=0)) == is_on_codes


@pytest.mark.parametrize(("scale", "zero", "steps"), [(0.5, 9, 1), (0.5, 8, 3), (2, 9, 3)])
def test_codes_are_only_moved_if_they_keep_their_meaning(model, agree, scale, zero, steps):
    text = """(uint8[n, m] x) => (y) {
        a = DequantizeLinear(x, x_scale, x_zero)  b = Transpose(a)  y = QuantizeLinear(b, y_scale, y_zero) }"""
    net = model(text, x_scale=F(0.5), x_zero=np.uint8(9), y_scale=F(scale), y_zero=np.uint8(zero))
    assert len(agree(net, {"x": np.uint8([[0, 9, 255]])}, tolerance=0)) == steps


def test_dynamic_quantizing_is_exact_on_every_instruction_set(model, agree, noise, vector_isa):
    text = """(float[n, 64] x) => (codes, scale, zero, y) {
        codes, scale, zero = DynamicQuantizeLinear(x)  y = MatMulInteger(codes, w, zero) }"""
    weights = np.tile(np.array([127, -128, 5], np.int8), (64, 1))  # whose pairs of products overflow 16 bits
    agree(model(text, w=weights), {"x": noise(9, 64) + 2}, tolerance=0)


@pytest.fixture
def mlp(model, noise):
    """The last layer reads one small feature beside a huge one, which 8 bits lose."""
    w2, w3 = noise(64, 64), noise(4, 64)
    w2[:, 0] *= 1000
    w3[:, 0] = 0
    return model(MLP, gains=1 + noise(64) / 9, w1=noise(64, 64) / 8, w2=w2, w3=w3)


def error_of(session, exact, feed):
    [y], [want] = session.run(["y"], feed), exact.run(["y"], feed)
    return np.linalg.norm(y - want) / np.linalg.norm(want)


def test_skip_and_samples_keep_layers_float(mlp, noise):
    exact, feed = tw.onnx.InferenceSession(mlp), {"x": noise(50, 64)}
    assert error_of(tw.onnx.InferenceSession(mlp, bits=8), exact, feed) > 0.1
    for options in ({"skip": ["third"]}, {"samples": [{"x": noise(50, 64)}]}):
        session = tw.onnx.InferenceSession(mlp, bits=8, **options)
        assert session.float_layers == ["third"]
        assert 0.001 < error_of(session, exact, feed) < 0.02
    assert error_of(tw.onnx.InferenceSession(mlp, bits=8, skip=exact.float_layers), exact, feed) == 0


def test_a_norm_says_which_channels_are_large(model, noise):
    """The weights undo the norm's gains, so with no scales the small channels would be lost."""
    gains = np.where(np.arange(64) % 16, 1, 100).astype(F)
    text = "(float[n, 64] x) => (y, sum) { a = LayerNormalization(x, gains)  y = MatMul(a, w)  sum = Add(a, y) }"
    net = model(text, gains=gains, w=noise(64, 64) / gains[:, None])
    assert error_of(tw.onnx.InferenceSession(net, bits=8), tw.onnx.InferenceSession(net), {"x": noise(9, 64)}) < 0.05


def test_8_bits_give_the_same_bits_everywhere(model, noise):
    text = """(float[n, 3, h, w] x) => (y) { a = Conv(x, first)  b = Relu(a)  c = Conv<pads = [1, 1, 1, 1]>(b, second)
        d = GlobalAveragePool(c)  e = Flatten(d)  y = MatMul(e, head) }"""
    net = model(text, first=noise(64, 3, 3, 3), second=noise(8, 64, 3, 3), head=noise(8, 5))
    session, x = tw.onnx.InferenceSession(net, bits=8), noise(3, 3, 7, 6)
    [y] = session.run(None, {"x": x})
    assert 0 < error_of(session, tw.onnx.InferenceSession(net), {"x": x}) < 0.03
    assert session.run(None, {"x": x[1:2]})[0].tobytes() == y[1].tobytes()
    with tw.use_isa("portable"):
        assert session.run(None, {"x": x})[0].tobytes() == y.tobytes()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"bits": 4}, "it must be 8"),
        ({"skip": ["first"]}, "need bits=8"),
        ({"bits": 8, "skip": ["fourth"]}, "no node of that name"),
        ({"bits": 8, "skip": "first"}, "a list of names"),
        ({"bits": 8, "samples": []}, "at least one feed"),
        ({"bits": 8, "samples": [{}]}, "lacks the input 'x'"),
    ],
)
def test_wrong_options(mlp, options, words):
    with pytest.raises((ValueError, TypeError), match=words):
        tw.onnx.InferenceSession(mlp, **options)


def test_a_bias_at_the_end_of_int32_does_not_wrap_round(model, agree):
    """Quantizers clip a bias to that, where a channel's weights are nearly 0."""
    text = """(uint8[n, 3] codes) => (y) { x = DequantizeLinear(codes, scale)  w = DequantizeLinear(weights, scale)
        b = DequantizeLinear(bias, product)  y = Gemm(x, w, b) }"""
    numbers = {"scale": np.float32(0.5), "product": np.float32(0.25), "bias": np.int32([2**31 - 1])}
    operators = agree(model(text, weights=np.int8([[100]] * 3), **numbers), {"codes": np.uint8([[9, 9, 9]])})
    assert "QLinearMatMul" in operators
