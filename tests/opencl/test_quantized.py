"""Products with int8 weights, bit for bit against the reference and the CPU."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from tilewright import opencl, reference
from tilewright.opencl import Config
from tilewright.opencl.operands import quantized_rows
from tilewright.opencl.stream import Stream


def _normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def _expected(x, w):
    return reference.quantized_matmul(*reference.quantize(x, "row"), w.codes, w.scales)


@pytest.mark.parametrize("kind", ["cpu", "desktop", "mobile"])
def test_packed_weights_give_the_bits_of_the_cpu(kind, pretend):
    pretend(kind=kind)
    w, bias = tw.quantize(_normal(1100, 21), per="column"), _normal(21)
    packed = opencl.pack(w)
    assert packed.shape == (1100, 21)
    for shape in [(1, 1100), (2, 7, 1100)]:
        x = _normal(*shape)
        options = {"alpha": 0.3, "beta": 0.7, "activation": (-20, 30)}
        y = opencl.gemm(x, packed, bias, **options)
        assert_array_equal(y, reference.epilogue(_expected(x, w), bias, **options), strict=True)
        assert_array_equal(y, tw.gemm(x, tw.pack(w), bias, **options))


@pytest.mark.parametrize("k", [1025, 131_071, 140_000])
def test_sums_are_exact_past_float32_and_int32(k):
    a, b = np.full((3, k), -128, np.int8), np.full((k, 2), -128, np.int8)
    # In the second row, large sums of an odd product cancel. What is left shows any rounding on the way.
    a[1], b[:, 1] = np.where(np.arange(k) <= k // 2, 127, -127), 127
    a[2] = 127
    one = np.ones((), np.float32)
    y = opencl.gemm(tw.Quantized(a, one), tw.Quantized(b, one), config=Config(m0=3, n0=2, work_group=(1, 1)))
    assert_array_equal(y, reference.integer_matmul(a, b).astype(np.float32))


@pytest.mark.parametrize(("kind", "long_division"), [("cpu", False), ("desktop", True)])
def test_rows_are_quantized_as_the_reference_does(kind, long_division, pretend, queue):
    traits = pretend(kind=kind)
    pretend(exact_division=traits.exact_division and not long_division)
    x = _normal(200, 21) * np.logspace(-30, 30, 200, dtype=np.float32)[:, None]
    x[0], x[1], x[2], x[3, 20], x[4, 5] = 0, 1e-40, 1e-38, np.nan, -np.inf
    x[5] = [127, 0.5, -0.5, 0.49999997, -2.5, 1.5, 126.5] * 3
    stream = Stream(queue)
    codes, scales = map(stream.to_host, quantized_rows(stream, stream.view("x", x[None])))
    expected_codes, expected_scales = reference.quantize(x[None], "row")
    assert_array_equal(codes, expected_codes)
    assert_array_equal(scales, expected_scales)


@pytest.mark.parametrize("kind", ["cpu", "desktop"])
def test_inputs_in_groups(kind, pretend):
    pretend(kind=kind)
    w = tw.quantize(_normal(300, 21), per="column")
    x = _normal(2, 7, 300) * np.logspace(-2, 2, 300, dtype=np.float32)
    assert_array_equal(x @ opencl.pack(w, inputs="group"), reference.grouped_matmul(x, w.codes, w.scales))


def test_a_bad_row_spoils_only_itself(on_device):
    w, x = tw.quantize(_normal(40, 21), per="tensor"), _normal(12, 40)
    x[1, 3], x[2], x[3] = np.inf, 0, x[3] * 1000
    y = (on_device(x) @ opencl.pack(w)).get()
    assert np.isnan(y[1]).all()
    assert_array_equal(y, _expected(x, w))


def test_every_mix_of_operands():
    x, weights = _normal(2, 12, 40), _normal(40, 21)
    rows, w = tw.quantize(x, per="row"), tw.quantize(weights, per="column")
    for a, b in [(x, w), (x.astype(np.float64), tw.pack(w)), (rows, weights), (rows, opencl.pack(w))]:
        assert_array_equal(opencl.gemm(a, b), _expected(x, w), strict=True)


def test_float_inputs_keep_what_an_outlier_would_hide():
    x, codes = np.ones((1, 256), np.float32), np.ones((256, 1), np.int8)
    x[0, 0], codes[0] = 1000, 0
    w = tw.Quantized(codes, np.ones((1, 1), np.float32))
    assert x @ opencl.pack(w) == 0
    assert x @ opencl.pack(w, inputs="float") == 255
    assert opencl.gemm(x, tw.pack(w, inputs="float")) == 255


def test_packing_takes_a_copy(on_device, whole, pretend):
    pretend(kind="desktop")
    a, b = whole(1, 6), whole(6, 5)
    stored = on_device(b)
    packed = opencl.pack(stored)
    stored.set(np.zeros_like(b))
    assert_array_equal(a @ packed, a @ b)


def test_what_cannot_be_packed_or_multiplied_is_refused():
    x = _normal(16, 16)
    w = tw.quantize(x, per="column")
    with pytest.raises(ValueError, match="vary along K"):
        opencl.pack(tw.quantize(x, per="row"))
    with pytest.raises(ValueError, match="vary along K"):
        opencl.gemm(w, w)
    with pytest.raises(ValueError, match="'column'"):
        opencl.pack(w, inputs="column")
    with pytest.raises(ValueError, match="divides 128"):
        opencl.gemm(x, opencl.pack(w, inputs="group", config=Config(k0=3)), config=Config(k0=3))
    with pytest.raises(ValueError, match=r"\(K, N\)"):
        opencl.pack(x[None])
    with pytest.raises(TypeError, match="right operand"):
        opencl.gemm(opencl.pack(w), x)
    with pytest.raises(ValueError, match="another layout"):
        opencl.gemm(x, opencl.pack(w, config=Config("reshaped_rhs", n0=16, k0=1)), config=Config())


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"bits": 4}, "4 bits"),
        ({"block": 64}, "blocks of"),
        ({"offsets": True}, "offsets"),
        ({"rotate": True}, "rotated"),
    ],
)
def test_formats_that_only_the_cpu_has_are_refused_by_name(options, named):
    x = _normal(64, 64)
    rows, w = tw.quantize(x, "row", **options), tw.quantize(x, "column", **options)
    for b in (w, tw.pack(w), tw.pack(w, inputs="float")):
        with pytest.raises(ValueError, match=f"b is quantized.*{named}.*OpenCL does not take"):
            opencl.pack(b)
        for a in (x, x[:0]):
            with pytest.raises(ValueError, match=f"b is quantized.*{named}.*OpenCL does not take"):
                opencl.gemm(a, b)
    with pytest.raises(ValueError, match=f"a is quantized.*{named}.*OpenCL does not take"):
        opencl.gemm(rows, x)


def test_input_scales_are_refused_by_name():
    x = _normal(16, 16)
    w = tw.pack(tw.quantize(x, "column"), input_scales=np.full(16, 2, np.float32))
    with pytest.raises(ValueError, match="b has input_scales, which OpenCL does not take"):
        opencl.pack(w)
    with pytest.raises(ValueError, match="b has input_scales, which OpenCL does not take"):
        opencl.gemm(x, w)


@pytest.mark.parametrize("activation", ["gelu_rough", "gelu_tanh", "sigmoid", "tanh"])
def test_activations_that_only_the_cpu_has_are_refused_by_name(activation):
    with pytest.raises(ValueError, match=f"activation is '{activation}'; OpenCL has"):
        opencl.gemm(_normal(2, 2), _normal(2, 2), activation=activation)
