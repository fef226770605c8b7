import pickle

import numpy as np
import pytest

import tilewright as tw
from tilewright import reference
from tilewright.nn import strips

# x without its batch, the weights, then the stride, dilation and (before, after) of each axis.
LAYERS = {
    "3x3": ((9, 11, 64), (70, 64, 3, 3), [(1, 1, 1, 1)] * 2),
    "first": ((20, 23, 3), (16, 3, 7, 7), [(2, 1, 3, 3)] * 2),
    "pointwise": ((5, 7, 100), (33, 100, 1, 1), [(1, 1, 0, 0)] * 2),
    "pointwise with stride and padding": ((5, 7, 70), (9, 70, 1, 1), [(2, 1, 1, 0), (3, 1, 0, 2)]),
    "pointwise whose padding undoes its stride": ((3, 3, 8), (4, 8, 1, 1), [(2, 1, 1, 1)] * 2),
    "stride with dilation": ((12, 9, 5), (6, 5, 2, 3), [(2, 3, 0, 4), (3, 2, 2, 1)]),
    "larger than the image": ((2, 1, 20), (4, 20, 5, 4), [(1, 1, 2, 2), (1, 1, 3, 1)]),
    "groups": ((6, 6, 12), (9, 4, 3, 3), [(1, 1, 1, 1)] * 2),
    "rotated groups": ((4, 5, 128), (140, 64, 2, 2), [(1, 1, 1, 0)] * 2),
    "depthwise": ((7, 13, 53), (53, 1, 3, 3), [(1, 1, 1, 1)] * 2),
    "tall depthwise": ((270, 19, 70), (70, 1, 5, 5), [(2, 1, 2, 1), (2, 1, 0, 3)]),
    "depthwise with several outputs": ((9, 30, 7), (21, 1, 2, 5), [(2, 3, 4, 0), (2, 2, 3, 4)]),
    "depthwise signal": ((150, 40), (40, 1, 9), [(1, 1, 8, 0)]),
    "signal": ((300, 1), (20, 1, 10), [(5, 1, 0, 0)]),
    "more lines than are read in place": ((19, 5, 4), (5, 4, 17, 2), [(1, 1, 1, 1)] * 2),
    "more windows than a block's rows": ((23, 13, 4), (5, 4, 3, 3), [(1, 1, 1, 1), (1, 2, 2, 2)]),
    "dilated signal": ((40, 64), (8, 64, 3), [(1, 5, 5, 5)]),
}
layers = pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS)


def options(geometry):
    stride, dilation, *padding = zip(*geometry, strict=True)
    return {"stride": stride, "dilation": dilation, "padding": list(zip(*padding, strict=True))}


def floats(layer, batch=3):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((batch, *layer[0]), np.float32) * rng.uniform(0.1, 9, (batch, *[1] * len(layer[0])))
    return np.maximum(x, -0.5).astype(np.float32), rng.standard_normal(layer[1], np.float32)


def packed(x, weight, **more):
    return tw.nn.pack_filter(weight, groups=x.shape[-1] // weight.shape[1], **more)


@layers
def test_floats_are_pytorchs_in_its_own_layout(layer):
    torch = pytest.importorskip("torch")
    x, weight = floats(layer)
    given, groups = options(layer[2]), x.shape[-1] // weight.shape[1]
    bias, planes = weight.reshape(len(weight), -1)[:, 0], np.ascontiguousarray(np.moveaxis(x, -1, 1))
    padded = torch.nn.functional.pad(torch.from_numpy(planes), [n for pair in given["padding"][::-1] for n in pair])
    theirs = torch.conv2d if x.ndim == 4 else torch.conv1d
    want = theirs(padded, *map(torch.tensor, (weight, bias)), given["stride"], 0, given["dilation"], groups).numpy()

    out = np.empty_like(want)
    tw.nn.conv(np.moveaxis(planes, 1, -1), packed(x, weight), bias, **given, out=np.moveaxis(out, 1, -1))
    np.testing.assert_allclose(out, want, atol=1e-5 * abs(want).max())
    np.testing.assert_array_equal(tw.nn.conv(x, weight, bias, **given, groups=groups), np.moveaxis(out, 1, -1))


@layers
def test_eight_bits_are_the_references_whatever_the_batch_holds(layer):
    x, weight = floats(layer, batch=4)
    x[1, 0, 0], x[2] = np.nan, 0
    filter, given = packed(x, weight, bits=8), options(layer[2])
    got = tw.nn.conv(x, filter, **given)
    np.testing.assert_array_equal(got, reference.quantized_conv(x, weight, layer[2]))
    np.testing.assert_array_equal(got[3:], tw.nn.conv(x[3:], filter, **given))
    exact = reference.float_conv(x[3:], weight, layer[2])
    assert np.linalg.norm(got[3:] - exact) < 0.02 * np.linalg.norm(exact)


@layers
def test_integers_pad_with_their_zero_point(layer):
    rng = np.random.default_rng(0)
    x, weight = rng.integers(0, 256, (2, *layer[0]), np.uint8), rng.integers(-128, 128, layer[1], np.int8)
    zeros, bias = rng.integers(-128, 128, len(weight), np.int8), rng.integers(-9999, 9999, len(weight), np.int32)
    filter, given = packed(x, weight), options(layer[2])
    centered = np.moveaxis(np.moveaxis(weight, 0, -1).astype(int) - zeros, -1, 0)
    sums = reference.integer_conv(x.astype(int) - 77, centered, layer[2]) + bias
    np.testing.assert_array_equal(tw.nn.integer_conv(x, filter, bias, **given, x_zero=77, filter_zero=zeros), sums)

    sums = reference.integer_conv(x.astype(int) - 77, weight, layer[2])
    scale = (200 / abs(sums).max(tuple(range(x.ndim - 1)))).astype(np.float32)
    got = tw.nn.integer_conv(x, filter, **given, x_zero=np.uint8(77), scale=scale, out_zero=3, out_dtype=np.uint8)
    np.testing.assert_array_equal(got, reference.requantize(sums, scale, 3, np.uint8))


@pytest.mark.parametrize("name", ["3x3", "first", "pointwise", "dilated signal", "depthwise with several outputs"])
@pytest.mark.parametrize("limit", [300, 20_000])
def test_strips_change_no_bit(name, limit, monkeypatch):
    x, weight = floats(LAYERS[name], batch=5)
    filter, given = packed(x, weight, bits=8), options(LAYERS[name][2])
    want = tw.nn.conv(x, filter, **given)
    monkeypatch.setattr(strips, "_STRIP_BYTES", limit)
    planes = np.moveaxis(np.ascontiguousarray(np.moveaxis(x, -1, 1)), 1, -1)
    np.testing.assert_array_equal(tw.program(lambda x: tw.nn.conv(x, filter, **given))(planes), want)


@pytest.mark.parametrize("channels", [21, 1024])
def test_depthwise_padding_meets_its_weights_and_a_residual_is_added_once(channels):
    x, weight = floats(((8, 9, channels), (channels, 1, 3, 3)))
    weight[0, 0, 0, 0], by_image, y = np.inf, x[:, :1, :1], x.copy()
    with np.errstate(invalid="ignore"):
        want = reference.depthwise_conv(x, weight, [(1, 1, 1, 1)] * 2) + by_image + x
    filter = packed(x, weight)
    tw.program(lambda x, y: tw.nn.conv(x, filter, x[:, :1, :1], padding=1, residual=y, out=y))(x, y)
    np.testing.assert_array_equal(y, want)


def test_an_output_may_be_the_input_or_have_any_strides(monkeypatch):
    x, weight = floats(((8, 9, 64), (64, 64, 3, 3)))
    filter, by_image = packed(x, weight, bits=8), x[:, :1, :1]
    want = np.maximum(tw.nn.conv(x, filter, padding=1) + by_image, 0) + x[:, :1]
    cropped = np.empty((3, 8, 10, 64), np.float32)[:, ::-1, :9]
    tw.nn.conv(x, filter, by_image, padding="same", activation="relu", residual=x[:, :1], out=cropped)
    np.testing.assert_array_equal(cropped, want)
    monkeypatch.setattr(strips, "_STRIP_BYTES", 2000)
    tw.program(lambda x: tw.nn.conv(x, filter, x[:, :1, :1], padding=1, activation="relu", residual=x[:, :1], out=x))(x)
    np.testing.assert_array_equal(x, want)


@pytest.mark.parametrize("is_input", [True, False], ids=["the input", "the residual"])
def test_no_strip_overwrites_what_a_later_one_reads(is_input, monkeypatch):
    x, weight = floats(((8, 9, 64), (64, 64, 3, 3)))
    filter, other = packed(x, weight, bits=8), x.copy()

    def convolve(x, other, out):
        return tw.nn.conv(x, filter, padding=1, residual=other[::-1], out=out)

    want = convolve(x, other, None)
    monkeypatch.setattr(strips, "_STRIP_BYTES", 2000)
    np.testing.assert_array_equal(tw.program(convolve)(x, other, x if is_input else other), want)


@pytest.mark.parametrize(("padding", "pair"), [("same", (1, 2)), ("same_lower", (2, 1)), ("valid", (0, 0))])
def test_named_paddings(padding, pair):
    x, weight = floats(((9, 2), (3, 2, 4)))
    want = tw.nn.conv(x, weight, stride=2, padding=pair)
    np.testing.assert_array_equal(tw.nn.conv(x, weight, stride=2, padding=padding), want)


def test_gathering_a_window_spoils_no_other(vector_isa):
    """Each window is whole cache lines, and each of its lines of taps ends within a vector."""
    rng = np.random.default_rng(0)
    x, weight = (rng.integers(1, 9, shape).astype(np.float32) for shape in ((1, 9, 20, 3), (8, 3, 4, 4)))
    for channels, size in ((3, 4), (1, 4), (3, 2)):
        some, weights = x[..., :channels].copy(), weight[:, :channels, :size, :size]
        want = reference.float_conv(some, weights, [(1, 1, 1, 1)] * 2)
        np.testing.assert_array_equal(tw.nn.conv(some, weights, padding=1), want)


@pytest.mark.parametrize("extents", [(14, 18), (16, 16)])
def test_a_full_block_of_windows_is_read_in_place(vector_isa, extents):
    """Their addresses are noted a vector at a time, so the last ones pass the block's end."""
    tw.set_num_threads(1)
    rng = np.random.default_rng(0)
    x, weight = (rng.integers(1, 9, shape).astype(np.float32) for shape in ((1, *extents, 4), (8, 4, 3, 3)))
    np.testing.assert_array_equal(tw.nn.conv(x, weight, padding=1), reference.float_conv(x, weight, [(1, 1, 1, 1)] * 2))


def test_a_pointwise_filter_meets_padding_after_a_signal():
    x = np.ones((1, 9, 2), np.float32)
    assert tw.nn.conv(x[:, :3], x[:, :2, :1], padding=(0, 2)).ravel().tolist() == [2, 2, 2, 0, 0]


@pytest.mark.parametrize("bound", [1, 3e38])
def test_eight_bits_span_an_image_that_reaches_equally_far_each_way(bound):
    """Its zero point and its greatest value both round up, and its range may be more than a float holds."""
    x, weight = floats(LAYERS["first"])
    x, weight = x.clip(-0.5, 0.5) * 2 * np.float32(bound), weight / 1000
    want = reference.quantized_conv(x, weight, LAYERS["first"][2])
    assert np.isfinite(want).all()
    np.testing.assert_array_equal(tw.nn.conv(x, packed(x, weight, bits=8), **options(LAYERS["first"][2])), want)


def test_an_empty_batch_of_integers_meets_a_pointwise_filter():
    x, weight = np.zeros((0, 5, 7, 3), np.uint8), np.ones((4, 3, 1, 1), np.int8)
    assert tw.nn.integer_conv(x, weight, x_zero=3).shape == (0, 5, 7, 4)


@pytest.mark.parametrize("bits", [None, 8])
def test_an_empty_batch_gives_an_empty_result(bits):
    x, weight = floats(LAYERS["first"])
    assert tw.nn.conv(x[:0], packed(x, weight, bits=bits), stride=2).shape == (0, 7, 9, 16)


@pytest.mark.parametrize(
    ("shape", "given", "message"),
    [
        ((1, 8, 8, 6), {}, r"\(1, 8, 8, 6\).*\(4, 3, 3, 3\).*3 channels"),
        ((1, 2, 8, 3), {}, r"\(1, 2, 8, 3\).*\(3, 3\).*does not fit"),
        ((1, 8, 8, 3), {"dilation": 4}, "does not fit"),
        ((1, 8, 8, 3), {"stride": 0}, r"stride is 0.*\(1, 8, 8, 3\)"),
        ((1, 8, 8, 3), {"padding": -1}, "padding is -1"),
        ((1, 8, 8, 3), {"padding": (1, 1, 1)}, "padding is"),
        ((1, 8, 8, 3), {"padding": "full"}, "padding is 'full'"),
        ((1, 8, 8, 3), {"groups": 3}, "groups is 3"),
        ((1, 8, 3), {}, "as many axes"),
        ((8, 3), {}, "batch, length, channels"),
    ],
)
def test_what_does_not_fit_is_refused_with_the_shapes(shape, given, message):
    with pytest.raises(ValueError, match=message):
        tw.nn.conv(np.zeros(shape, np.float32), np.zeros((4, 3, 3, 3), np.float32), **given)


@pytest.mark.parametrize("name", ["3x3", "groups", "rotated groups", "pointwise", "depthwise with several outputs"])
@pytest.mark.parametrize("bits", [None, 8])
def test_a_filter_saves_and_pickles_for_any_cpu(name, bits, tmp_path):
    x, weight = floats(LAYERS[name])
    filter = packed(x, weight, bits=bits)
    tw.save(tmp_path / "filter", {"f": filter})
    with tw.use_isa("portable"):
        copies = [tw.load(tmp_path / "filter")["f"], pickle.loads(pickle.dumps(filter))]
    for copy in copies:
        assert (copy.shape, copy.groups, copy.bits) == (weight.shape, filter.groups, filter.bits)
        np.testing.assert_array_equal(tw.nn.conv(x, copy), tw.nn.conv(x, filter))


@pytest.mark.parametrize("name", ["3x3", "depthwise"])
def test_a_program_fuses_what_follows_a_packed_filter(name):
    x, weight = floats(LAYERS[name])
    filter = packed(x, weight, bits=8)
    block = tw.program(lambda x: np.maximum(tw.nn.conv(x, filter, padding=1) + x[..., :1], 0))
    assert "conv, add, maximum" in block.explain(x)
    np.testing.assert_array_equal(block(x), np.maximum(tw.nn.conv(x, filter, padding=1) + x[..., :1], 0))
