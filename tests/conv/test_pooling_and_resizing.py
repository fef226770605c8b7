from fractions import Fraction
from itertools import product

import numpy as np
import pytest

import tilewright as tw
from tilewright import reference
from tilewright.nn import strips

COORDINATES = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")
ROUNDINGS = ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")


def images(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def by_pytorch(name, x, *args, **options):
    torch = pytest.importorskip("torch")
    return (
        getattr(torch.nn.functional, name)(torch.from_numpy(x).movedim(-1, 1), *args, **options).movedim(1, -1).numpy()
    )


def by_onnx(name, x, *inputs, **attributes):
    """Its reference, which has the channels first."""
    helper, evaluator = pytest.importorskip("onnx.helper"), pytest.importorskip("onnx.reference").ReferenceEvaluator
    names = ["" if value is None else f"x{place}" for place, value in enumerate((x, *inputs))]
    feeds = dict(zip(names, (np.moveaxis(x, -1, 1), *inputs), strict=True))
    return np.moveaxis(evaluator(helper.make_node(name, names, ["y"], **attributes)).run(None, feeds)[0], 1, -1)


@pytest.mark.parametrize("ceil_mode", [False, True])
def test_pooling_is_pytorchs_for_every_small_window(ceil_mode):
    compared = 0
    for length, window, stride, dilation in product((1, 2, 5, 6, 23), (1, 2, 3, 4), (1, 2, 3), (1, 2)):
        for padding in range(window // 2 + 1):
            x, given = images(2, length, 3), {"stride": stride, "padding": padding, "ceil_mode": ceil_mode}
            try:
                want = by_pytorch("max_pool1d", x, window, dilation=dilation, **given)
            except RuntimeError:
                with pytest.raises(ValueError, match=rf"\(2, {length}, 3\).*does not fit"):
                    tw.nn.max_pool(x, window, dilation=dilation, **given)
                continue
            np.testing.assert_array_equal(tw.nn.max_pool(x, window, dilation=dilation, **given), want)
            for counts in (False, True) if dilation == 1 else ():
                want = by_pytorch("avg_pool1d", x, window, count_include_pad=counts, **given)
                np.testing.assert_allclose(tw.nn.avg_pool(x, window, count_padding=counts, **given), want, atol=1e-6)
            compared += 1
    assert compared > 150


@pytest.mark.parametrize("counts", [False, True])
@pytest.mark.parametrize(
    ("given", "attributes"),
    [
        ({"padding": [(0, 2), (1, 0)]}, {"pads": [0, 1, 2, 0]}),
        ({"padding": "same"}, {"auto_pad": "SAME_UPPER"}),
        ({"padding": "same_lower"}, {"auto_pad": "SAME_LOWER"}),
        ({"dilation": (2, 3), "padding": 1}, {"dilations": [2, 3], "pads": [1] * 4}),
    ],
)
def test_a_mean_is_onnxs(given, attributes, counts):
    x = images(1, 8, 11, 2)
    want = by_onnx("AveragePool", x, kernel_shape=[3, 2], strides=[2, 1], count_include_pad=counts, **attributes)
    np.testing.assert_allclose(tw.nn.avg_pool(x, (3, 2), stride=(2, 1), count_padding=counts, **given), want, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_padding_is_never_the_greatest_and_nan_is(dtype):
    x = -np.arange(1, 101).reshape(1, 5, 4, 5).astype(dtype)
    x[0, 2, 2, 0] = np.nan if dtype is np.float32 else 0
    got = tw.nn.max_pool(x, 3, stride=2, padding=1)
    assert got.dtype == dtype and got[0, 0, 0, 0] == -1
    np.testing.assert_array_equal(got, reference.max_pool(x, (3, 3), [(2, 1, 1, 1)] * 2))


@pytest.mark.parametrize("coordinates", COORDINATES)
@pytest.mark.parametrize(("shape", "size"), [((4, 8), (8, 2)), ((3, 5), (7, 3)), ((1, 6), (3, 1))])
def test_resizing_is_onnxs(shape, size, coordinates):
    x, sizes = images(1, *shape, 1), np.array([1, 1, *size])
    modes = [("nearest", {"rounding": name}) for name in ROUNDINGS]
    modes += [
        (mode, {"antialias": a, "exclude_outside": b}) for mode in ("linear", "cubic") for a, b in np.ndindex(2, 2)
    ]
    for mode, given in modes:
        if coordinates == "pytorch_half_pixel" and 1 in size and mode != "nearest":
            continue  # ONNX's reference puts a lone result at -0.5, and its specification at 0
        attributes = {name.replace("rounding", "nearest_mode"): value for name, value in given.items()}
        want = by_onnx(
            "Resize", x, None, None, sizes, mode=mode, coordinate_transformation_mode=coordinates, **attributes
        )
        np.testing.assert_allclose(tw.nn.resize(x, size, mode=mode, coordinates=coordinates, **given), want, atol=1e-5)


@pytest.mark.parametrize("amount", [{"size": (13, 4)}, {"scale": 2}, {"scale": (0.7, 1.3)}, {"size": (1, 1)}])
@pytest.mark.parametrize(
    ("given", "theirs"),
    [
        ({}, {"mode": "nearest-exact"}),
        ({"coordinates": "asymmetric", "rounding": "floor"}, {"mode": "nearest"}),
        ({"mode": "linear"}, {"mode": "bilinear"}),
        ({"mode": "linear", "coordinates": "align_corners"}, {"mode": "bilinear", "align_corners": True}),
        ({"mode": "cubic"}, {"mode": "bicubic"}),
        (
            {"mode": "cubic", "cubic_a": -0.5, "antialias": True, "exclude_outside": True},
            {"mode": "bicubic", "antialias": True},
        ),
    ],
)
def test_resizing_is_pytorchs(amount, given, theirs):
    x = images(2, 10, 9, 19)
    want = by_pytorch("interpolate", x, amount.get("size"), amount.get("scale"), **theirs)
    np.testing.assert_allclose(tw.nn.resize(x, **amount, **given), want, atol=1e-5)


def test_a_scale_in_float32_is_the_decimal_that_was_meant():
    x = np.arange(10, dtype=np.int8).reshape(1, 10, 1)
    got = tw.nn.resize(x, scale=np.float32(0.7), coordinates="tf_half_pixel_for_nn", rounding="floor")
    assert got.ravel().tolist() == [0, 2, 3, 5, 6, 7, 9]
    np.testing.assert_array_equal(
        got, reference.resize(x, [Fraction(7, 10)], "nearest", "tf_half_pixel_for_nn", "floor")
    )


OPERATIONS = {
    "max_pool": lambda x: tw.nn.max_pool(x, 3, stride=2, padding=1, ceil_mode=True),
    "avg_pool": lambda x: tw.nn.avg_pool(x, (4, 3), stride=2, padding=[(3, 2), (0, 1)], ceil_mode=True),
    "nearest": lambda x: tw.nn.resize(x, scale=2.5, rounding="ceil"),
    "cubic": lambda x: tw.nn.resize(x, (x.shape[1] // 2, 2 * x.shape[2] + 1), mode="cubic", antialias=True),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_strips_change_no_bit(name, monkeypatch):
    x = images(2, 40, 21, 5)
    want = OPERATIONS[name](x)
    monkeypatch.setattr(strips, "_STRIP_BYTES", 500)
    planes = np.moveaxis(np.ascontiguousarray(np.moveaxis(x, -1, 1)), 1, -1)
    np.testing.assert_array_equal(tw.program(OPERATIONS[name])(planes), want)


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_program_is_recorded_once_for_all_sizes(name):
    recorded = []
    program = tw.program(lambda x: recorded.append(1) or OPERATIONS[name](x))
    for shape in [(2, 9, 8, 5), (3, 14, 21, 40), (0, 9, 8, 5)]:
        np.testing.assert_array_equal(program(images(*shape)), OPERATIONS[name](images(*shape)))
    assert len(recorded) == 1


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: tw.nn.max_pool(x, 0), ValueError, "window is 0"),
        (lambda x: tw.nn.max_pool(x, 2, stride=0), ValueError, r"stride is 0.*\(1, 4, 4, 3\)"),
        (lambda x: tw.nn.avg_pool(x, 2, padding=2), ValueError, "nothing but padding"),
        (lambda x: tw.nn.avg_pool(x.view(np.uint8), 2), TypeError, "x is uint8"),
        (lambda x: tw.nn.resize(x), TypeError, "either a size or a scale"),
        (lambda x: tw.nn.resize(x, 2, scale=2), TypeError, "either a size or a scale"),
        (lambda x: tw.nn.resize(x, (2,)), ValueError, "one for each axis"),
        (lambda x: tw.nn.resize(x, scale=0.1), ValueError, r"\(1, 4, 4, 3\).*from 1 to"),
        (lambda x: tw.nn.resize(x, scale=float("nan")), ValueError, "scale is nan"),
        (lambda x: tw.nn.resize(x, 2, mode="bilinear"), ValueError, "'linear'"),
        (lambda x: tw.nn.resize(x, 2, antialias=True), ValueError, "antialias needs"),
    ],
)
def test_bad_options_are_refused(call, error, message):
    with pytest.raises(error, match=message):
        call(images(1, 4, 4, 3))
