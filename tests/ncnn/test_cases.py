"""Every option of the layer, against ncnn's formula and against ncnn itself."""

import itertools
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw

_, _shapes, _options = Path(__file__).with_name("cases.txt").read_text().split("\n\n")
SHAPES = [tuple(map(int, shape.split("x"))) for shape in _shapes.split()]
OPTIONS = _options.split()
C_TYPES = {"": -1, "1": 0, "M": 1, "Mx1": 2, "MxN": 3, "1xN": 4, "N": 4}
FLAGS = {
    "a": (2, "transA"),
    "b": (3, "transB"),
    "A": (4, "constantA"),
    "B": (5, "constantB"),
    "C": (6, "constantC"),
    "3": (11, "output_N1M"),
    "y": (14, "output_transpose"),
}

# ncnn's cases have no bias with only some operands constant, no float layer, and no bfloat16 (our flag g).
MIXES = [
    f"1.5,-0.7,{c},0,{''.join(constant)}{layout}"
    for constant in itertools.product(["", "A"], ["", "B"], ["", "C"])
    for c, layout in zip(["1", "M", "Mx1", "MxN", "1xN", "N"], ["3", "ay", "b", "aby3", "a", ""], strict=True)
]
NARROW = [f"2,0.5,N,{elemtype},{flags}" for elemtype in (0, 1) for flags in ("h", "g", "BCh", "ACg")]
FEW_SHAPES = [(1, 1, 1), (1, 35, 47), (35, 1, 47), (24, 24, 47), (47, 35, 48)]


def dynamic(x, axis):
    """ncnn's codes and multipliers."""
    multipliers = np.float32(127) / np.abs(x).max(axis, keepdims=True)
    scaled = (x * multipliers).astype(np.float64)
    return np.trunc(scaled + np.copysign(0.5, scaled)), multipliers


class Case:
    """Seeded operands, the layer's arguments and inputs, and the result by ncnn's formula."""

    def __init__(self, shape, options, int8=True):
        alpha, beta, c_shape, elemtype, self.flags = options.split(",")
        self.shape, self.int8, (m, n, k) = shape, int8, shape
        self.random = np.random.default_rng([*shape, *options.encode()])
        self.storage = np.float16 if "h" in self.flags else ml_dtypes.bfloat16 if "g" in self.flags else "f4"
        self.c_type = 4 if c_shape == "M" and m == n else C_TYPES[c_shape]
        self.inputs, self.data, self.scales = {}, {}, {}
        self.options = {"alpha": float(alpha), "beta": float(beta), "output_elemtype": int(elemtype)}

        a, a_scales = self.operand("A", (m, k), 1, "A_data_int8_scales")
        b, b_scale = self.operand("B", (k, n), None, "B_data_int8_scale")
        y = np.float32(a @ b) * (1 / (a_scales * b_scale))
        if c_shape:
            c = self.random.uniform(-1.2, 1.2, [{"M": m, "N": n, "1": 1}[x] for x in c_shape.split("x")])
            c = self.give("C", c.astype("f4" if "C" in self.flags else self.storage))
            y += np.float32(beta) * (c.reshape(m, 1) if self.c_type == 1 else c).astype("f4")
        y *= np.float32(alpha)
        y = y.T if "y" in self.flags else y
        self.expected = y[:, None] if "3" in self.flags else y
        self.dtype = np.dtype("f4" if elemtype == "1" and not int8 else self.storage)

    def give(self, name, stored):
        if name in self.flags:
            self.data[f"{name}_data"] = stored
        else:
            self.inputs[name] = stored[:, None] if "3" in self.flags and name != "C" else stored
        return stored

    def operand(self, name, shape, axis, scales_name):
        codes = self.random.integers(-126, 127, shape)
        multipliers = self.random.uniform(10, 20, (shape[0] if axis else 1, 1)).astype("f4")
        if self.int8 and name in self.flags:
            x, self.scales[scales_name] = codes.astype(np.int8), multipliers.ravel()
        else:
            near = codes + self.random.uniform(-0.25, 0.25, shape)  # ncnn's builds disagree near ties
            near[np.arange(shape[0]), self.random.integers(shape[1], size=shape[0])] = -127
            x = (near / multipliers).astype("f4" if name in self.flags else self.storage)
            codes, multipliers = dynamic(x.astype("f4"), axis) if self.int8 else (x, np.float32(1))
        self.give(name, x.T.copy() if name.lower() in self.flags else x)
        return codes.astype(np.float64), multipliers

    def layer(self):
        return tw.ncnn.Gemm(
            **{name: letter in self.flags for letter, (_, name) in FLAGS.items()},
            **dict(zip(["constantM", "constantN", "constantK"], self.shape, strict=True)),
            constant_broadcast_type_C=self.c_type,
            int8_scale_term=2 * self.int8,
            **self.options,
            **self.data,
            **self.scales,
        )

    def load(self, files):
        params = {key: int(letter in self.flags) for letter, (key, _) in FLAGS.items()}
        params |= dict(zip((0, 1, 13, 7, 8, 9), (*self.options.values(), *self.shape), strict=True))
        params |= {10: self.c_type, 18: 2 * self.int8}
        blobs = list(self.inputs) or ["unused"]  # ncnn runs no layer without an input
        layers = [f"Input {blob} 0 1 {blob}" for blob in blobs]
        layers.append(f"Gemm g {len(blobs)} 1 {' '.join(blobs)} out")
        layers[-1] += "".join(f" {key}={value}" for key, value in params.items())
        return files.load(layers, b"".join([*map(files.tagged, self.data.values()), *self.scales.values()]))["g"]

    def check(self, layer, expected):
        y = layer(*self.inputs.values())
        assert (y.shape, y.dtype) == (expected.shape, self.dtype), self.shape
        tolerance = 1e-5 + ml_dtypes.finfo(y.dtype).eps.astype("f4") / 2
        assert np.abs(y.astype("f4") - expected).max() <= tolerance * np.abs(expected).max(), self.shape

    def check_against(self, wheel, files):
        layer = self.load(files)
        self.check(layer, wheel(**self.inputs or {"unused": np.zeros(1)}))


def test_the_table_is_whole():
    assert (len(set(SHAPES)), len(set(OPTIONS))) == (53, 58)


@pytest.mark.parametrize("options", OPTIONS)
def test_ncnns_cases_meet_the_formula(options):
    for shape in SHAPES:
        case = Case(shape, options)
        case.check(case.layer(), case.expected)


@pytest.mark.parametrize("options", OPTIONS)
def test_ncnns_cases_meet_ncnn(options, wheel, files):
    for shape in SHAPES:
        Case(shape, options).check_against(wheel, files)


@pytest.mark.parametrize("int8", [True, False])
@pytest.mark.parametrize("options", MIXES + NARROW)
def test_other_mixes_meet_the_formula(options, int8, files):
    for shape in FEW_SHAPES:
        case = Case(shape, options, int8)
        case.check(case.layer(), case.expected)
        case.check(case.load(files), case.expected)


@pytest.mark.parametrize("int8", [True, False])
@pytest.mark.parametrize("options", MIXES)
def test_other_mixes_meet_ncnn(options, int8, wheel, files):
    for shape in FEW_SHAPES:
        Case(shape, options, int8).check_against(wheel, files)


@pytest.mark.parametrize("constant", ["", "A", "B", "AB"])
def test_the_same_bits_on_every_instruction_set(constant):
    case = Case((47, 35, 48), f"2.1,0.5,N,0,C{constant}")
    layer = case.layer()
    expected = layer(*case.inputs.values())
    for isa in tw.isas():
        with tw.use_isa(isa):
            np.testing.assert_array_equal(layer(*case.inputs.values()), expected, isa)
