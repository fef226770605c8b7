"""Block-quantized weights, against their formula and against ncnn itself."""

import pickle

import numpy as np
import pytest

from tilewright.ncnn import Gemm

INT8_TAG = bytes.fromhex("384b0d00")
M, N, K = 5, 7, 139  # no block, and no byte, ends where a row does


class Layer:
    def __init__(self, term):
        random = np.random.default_rng(term)
        self.term, bits, size = term, term // 100, 32 << term % 10
        codes = random.integers(1 - (1 << bits - 1), 1 << bits - 1, (N, K), np.int8)
        if bits < 8:  # ncnn defines nothing for -128
            codes[:, ::11] = -(1 << bits - 1)
        stream = np.unpackbits(codes.view(np.uint8)[..., None], -1, bits, "little").reshape(N, -1)
        self.rows = np.packbits(stream, -1, "little")
        self.multipliers = random.uniform(5, 20, (N, -(-K // size))).astype(np.float32)
        self.input_scales = random.choice(np.float32([0.5, 1, 4]), K) if term // 10 % 10 else None
        self.bias = random.standard_normal(N, np.float32)

        # Once scaled, each block of A is its codes times a power of two. So quantizing it loses nothing.
        whole = random.integers(-127, 128, (M, K)).astype(np.float32)
        whole[:, ::size] = 127
        scaled = whole * np.repeat(2.0 ** random.integers(-9, -3, (M, K)), size, 1)[:, :K]
        if bits < 8:
            scaled += random.uniform(0, 0.01, (M, K))
        self.a = (scaled / (1 if self.input_scales is None else self.input_scales)).astype(np.float32)
        self.y = 2 * (scaled @ (codes / np.repeat(self.multipliers, size, 1)[:, :K]).T + 0.5 * self.bias)

    def files(self, more="", tag=b""):
        line = f"Gemm g 1 1 in0 out 0=2.0 1=0.5 3=1 5=1 6=1 8={N} 9={K} 10=4 18={self.term} {more}"
        floats = [self.bias, self.multipliers, *([] if self.input_scales is None else [self.input_scales])]
        codes = tag + self.rows.tobytes() + bytes(-self.rows.size % 4)
        return ["Input in0 0 1 in0", line], codes + bytes(4) + b"".join(array.tobytes() for array in floats)

    def options(self):
        scales = {"B_data_quantize_scales": self.multipliers, "B_data_input_scales": self.input_scales}
        shape = {"int8_scale_term": self.term, "transB": 1, "constantK": K}
        return {"alpha": 2, "beta": 0.5, "B_data": self.rows, "C_data": self.bias, **scales, **shape}


def assert_close(actual, wanted):
    assert (actual.dtype, actual.shape) == (np.float32, wanted.shape)
    np.testing.assert_allclose(actual, wanted, atol=1e-5 * abs(wanted).max())


@pytest.mark.parametrize("term", [400, 411, 402, 610, 601, 602, 800, 801, 812])
def test_every_format_gives_what_ncnn_does(files, wheel, term):
    layer = Layer(term)
    y = files.load(*layer.files())["g"](layer.a)
    assert_close(y, layer.y)
    assert_close(y, wheel(in0=layer.a))
    np.testing.assert_array_equal(files.load(*layer.files(tag=INT8_TAG))["g"](layer.a), y)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(Gemm(**layer.options())))(layer.a), y)


def test_eight_bits_take_every_layout(files, wheel):
    layer = Layer(800)
    y = files.load(*layer.files("2=1 11=1 14=1"))["g"](layer.a.T)
    assert_close(y, layer.y.T[:, None])
    assert_close(y, wheel(in0=layer.a.T))


def test_a_later_layer_is_found(files):
    (start, first), weights = Layer(610).files()
    layer = Layer(400)
    (_, second), more_weights = layer.files()
    layers = files.load([start, first.replace("g 1 1 in0 out", "f 1 1 in0 x"), second], weights + more_weights)
    assert_close(layers["g"](layer.a), layer.y)
    assert repr(layers["f"]) == f"Gemm(int6 in blocks of 32, inputs=('A',), B=({K}, {N}), C=({N},))"


def test_a_file_that_is_cut_short(files):
    lines, weights = Layer(411).files()
    with pytest.raises(ValueError, match=r"layer 'g'.*model\.bin is cut short"):
        files.load(lines, weights[:-1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"int8_scale_term": term}, f"is {term}; for block-quantized") for term in (403, 420, 500, 4000)),
        ({"int8_scale_term": 2}, "need an int8_scale_term of 400 or more"),
        ({"int8_scale_term": 410}, "B_data_input_scales must be given"),
        ({"B_data_input_scales": np.ones(K)}, "and only then"),
        ({"B_data": None}, "constantB must be 1"),
        ({"transB": 0}, "transB must be 1"),
        ({"transA": 1}, "transA must be 0 .* 4 bits"),
        ({"constantK": K + 2}, r"shape \(7, 70\); 7 rows of 141 codes of 4 bits need \(7, 71\)"),
        ({"B_data_int8_scale": 1}, "blocks have their own"),
        ({"B_data_quantize_scales": None}, "must be given"),
        ({"B_data_quantize_scales": np.ones((5, N))}, r"it must have \(7, 5\)"),
        ({"B_data_quantize_scales": np.zeros((N, 5))}, "finite reciprocal"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        Gemm(**Layer(400).options() | options)
