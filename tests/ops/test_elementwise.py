"""Terms and the map kernel: NumPy's types and bits, our own formulas, and what one launch takes."""

import math
from functools import reduce

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from tilewright import reference
from tilewright.calls import ARRAY, INTEGER, OUTPUT, REAL, operation
from tilewright.dtypes import BY_NAME, f16, f32, i8
from tilewright.ops.elementwise import apply
from tilewright.ops.evaluation import evaluate
from tilewright.ops.products import matmul_term
from tilewright.ops.terms import astype
from tilewright.testing import lowerings
from tilewright.testing.case import Case
from tilewright.testing.operations.elementwise import special_values, with_special_values

RNG = np.random.default_rng(0)


def assert_same(got, want):
    assert Case("", got, want).fault() is None


def values(dtype, *shape):
    return RNG.random(shape) < 0.5 if dtype == "bool" else with_special_values(RNG, shape, BY_NAME[dtype])


def launched(build, *arrays):
    """The values of `build(trace, *views)`, and the kernels that gave them."""
    kernels = []

    def lowering(trace, *views):
        result = evaluate(trace, build(trace, *views))
        kernels.extend(type(launch.kernel).__name__ for launch in trace.launches)
        return result

    return operation()(lambda trace: lowering(trace, *map(trace.constant, arrays)))(), kernels


@pytest.mark.parametrize(
    ("name", "types"),
    [
        ("add", "bool bool"),
        ("multiply", "uint8 int8"),
        ("divide", "int32 float16"),
        ("floor_divide", "float32 float32"),
        ("floor_divide", "int32 int32"),
        ("remainder", "int64 int64"),
        ("fmod", "int16 int16"),
        ("less", "int64 uint64"),
        ("logical_xor", "float32 float32"),
        ("ceil", "float64"),
        ("square", "bfloat16"),
        ("isfinite", "int8"),
        ("where", "float32 float16 int8"),
        ("clip", "int16 int16 int8"),
    ],
)
def test_exact_operations_have_numpys_types_and_bits(name, types):
    arrays = [values(dtype, 999) for dtype in types.split()]
    with np.errstate(all="ignore"):
        assert_same(lowerings.apply(name, *arrays), getattr(np, name)(*arrays))


@pytest.mark.parametrize(
    ("name", "dtype"), [("minimum", "float32"), ("maximum", "float32"), ("power", "float32"), ("floor_divide", "int32")]
)
def test_every_pair_of_special_values(name, dtype):
    x = special_values(BY_NAME[dtype])
    assert_same(lowerings.apply(name, x[:, None], x), reference.apply(name, x[:, None], x))


@pytest.mark.parametrize(
    ("name", "dtype", "numbers"),
    [
        ("multiply", "float16", [0.1]),
        ("multiply", "float16", [np.float32(0.1)]),
        ("bitwise_xor", "uint64", [2**64 - 2]),
        ("less", "int8", [1000]),
        ("not_equal", "uint64", [-(2**70)]),
        ("power", "float32", [2]),
        ("power", "float32", [0.5]),
        ("clip", "int8", [-1000, 5]),
        ("clip", "float32", [-1, 2.5]),
    ],
)
def test_numbers_take_the_type_that_numpy_gives_them(name, dtype, numbers):
    x = values(dtype, 99)
    got, _ = launched(lambda trace, x: apply(name, x, *numbers), x)
    with np.errstate(all="ignore"):
        assert_same(got, x ** numbers[0] if name == "power" else getattr(np, name)(x, *numbers))


def test_numbers_and_sizes_are_run_time_values():
    lowered = []

    @operation(x=ARRAY, scale=REAL, shift=INTEGER)
    def scaled(trace, x, scale, shift):
        lowered.append(x.shape)
        return evaluate(trace, apply("divide", apply("add", apply("multiply", x, scale), shift), x.shape[1]))

    for shape, scale, shift in (((3, 5), 0.1, 4), ((70, 2), -2.5, 9), ((2, 300), 1e-3, -1)):
        x = RNG.standard_normal(shape, np.float32)
        assert_same(scaled(x, scale, shift), (x * scale + shift) / shape[1])
    assert len(lowered) == 1


@pytest.mark.parametrize(
    ("name", "operands", "error", "message"),
    [
        ("add", [np.int8([1]), 300], OverflowError, "300 out of bounds for int8"),
        ("add", [np.ones(3), np.ones(4)], ValueError, "do not broadcast"),
        ("add", [np.ones(3, np.complex64), 1], TypeError, "complex64"),
        ("add", [np.ones(3), 1j], TypeError, "real number"),
        ("subtract", [np.ones(3, bool), True], TypeError, "boolean subtract"),
        ("invert", [np.ones(3)], TypeError, "invert"),
        ("power", [np.int8([1]), -1], ValueError, "negative integer powers"),
    ],
)
def test_errors_are_numpys(name, operands, error, message):
    def build(trace):
        return apply(name, *(trace.constant(x) if isinstance(x, np.ndarray) else x for x in operands))

    with pytest.raises(error, match=message):
        launched(build)


def test_casts_round_once_and_never_depend_on_the_cpu():
    ties = np.array([1 + 2**-11 + 2**-40, 1 + 2**-11, 65519.99999999, 1e300, 2**-25 + 2**-70, np.nan])
    with np.errstate(over="ignore"):
        assert_same(lowerings.astype(ties, np.dtype(np.float16)), ties.astype(np.float16))
    assert lowerings.astype(np.array([1 + 2**-8 + 2**-40]), np.dtype(ml_dtypes.bfloat16)) == 1 + 2**-7
    for dtype, exponent in [("int32", 22), ("uint32", 23), ("int64", 30), ("int64", 54), ("uint64", 55)]:
        sign = -1 if dtype == "int64" else 1
        near_ties = np.array([sign * ((tie << exponent) + step) for tie in (465, 467) for step in (-1, 0, 1)], dtype)
        want = (sign * 2.0**exponent * np.array([464, 464, 466, 466, 468, 468])).astype(ml_dtypes.bfloat16)
        assert_same(lowerings.astype(near_ties, want.dtype), want)
        assert_same(reference.astype(near_ties, want.dtype), want)
    x = np.float32([-1.9, 300, np.nan, np.inf, -1e20])
    assert lowerings.astype(x, np.dtype(np.int32)).tolist() == [-1, 300, 0, 2**31 - 1, -(2**31)]
    assert lowerings.astype(x, np.dtype(np.uint8)).tolist() == [255, 44, 0, 255, 0]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 3e-7), ("float64", 2e-15)])
@pytest.mark.parametrize("name", ["exp", "log", "tanh", "sin", "cos", "erf", "power"])
def test_formulas_are_accurate_for_floats_of_every_size(name, dtype, tolerance):
    """Of the reference, whose bits the kernels have."""
    any_bits = RNG.integers(0, 256, 8000, np.uint8).view(dtype)
    x = np.concatenate([values(dtype, 3000), any_bits[np.isfinite(any_bits)]])
    operands = (x, values(dtype, len(x))) if name == "power" else (x,)
    with np.errstate(all="ignore"):
        want = getattr(np, name, np.vectorize(math.erf))(*(x.astype(np.float64) for x in operands)).astype(dtype)
    if (name, dtype) == ("power", "float64"):
        tolerance = 2e-13
    floor = tolerance if name in ("sin", "cos") else 2 * np.finfo(dtype).tiny
    np.testing.assert_allclose(reference.apply(name, *operands), want, rtol=tolerance, atol=floor)


def test_whole_powers_that_a_float_holds_are_exact():
    for dtype in (np.float32, np.float64):
        x, y = np.array([2, -3, 10, 0.5], dtype), np.array([3, 5, 7, -20], dtype)
        assert reference.apply("power", x, y).tolist() == [8, -243, 1e7, 2**20]


def test_an_estimated_power_has_the_bits_of_the_exact_one():
    """One special value sends its whole vector the exact way, so here there are none. Odd squares lie on ties."""
    bases = np.exp2(RNG.uniform(-1, 1, 20_000) * RNG.choice([0.5, 125], 20_000))
    exponents = RNG.uniform(-155, 130, bases.size) / np.log2(bases)
    odd = np.arange(4097, 5793, 2)
    for pair in ((bases, exponents), (odd, np.full(odd.size, 2)), (np.zeros(200), exponents[:200])):
        x, y = (values.astype(np.float32) for values in pair)
        assert_same(lowerings.apply("power", x, y), reference.apply("power", x, y))


def test_tanh_changes_its_formula_where_the_reference_does():
    x = np.nextafter(np.float32(0.3), np.float32([0, 0.3, 1]))
    assert_same(lowerings.apply("tanh", x), reference.apply("tanh", x))


def test_the_output_may_overlap_an_operand():
    @operation(x=ARRAY, y=ARRAY, out=OUTPUT)
    def subtract(trace, x, y, out):
        return evaluate(trace, apply("subtract", x, y), out)

    for views in (lambda a: (a, a[0], a), lambda a: (a, a.T, a), lambda a: (a[1:], a[:-1], a[:0:-1])):
        x, y, out = views(RNG.standard_normal((70, 70), np.float32))
        want = x - y
        assert_same(subtract(x, y, out), want)


def test_a_task_may_meet_a_few_copies_of_a_broadcast_row_and_then_more():
    """Rows differ by call and by batch, since a thread's patch still holds the one that it met last."""
    tw.set_num_threads(2)
    matrices = RNG.standard_normal((31, 23, 100), np.float32)[:, :22]  # each is two patches, and two more rows
    for count in range(20, 31):  # which moves the cuts between tasks
        x, rows = np.broadcast_to(matrices[:count], (3, count, 22, 100)), matrices[count, :3, None, None]
        assert_same(lowerings.apply("subtract", x, rows), x - rows)


def test_a_result_lies_in_memory_like_its_operand():
    x = RNG.standard_normal((2, 5, 6, 3), np.float32).transpose(0, 3, 1, 2)
    got = lowerings.apply("subtract", x, x[0, :, :1, :1])
    assert_same(got, x - x[0, :, :1, :1])
    assert got.strides == x.strides


def test_a_long_chain_and_many_arrays_are_cut_up():
    x, *others = RNG.standard_normal((16, 50), np.float32)
    got, kernels = launched(lambda trace, x: reduce(lambda y, _: apply("negative", y), range(63 * 17), x), x)
    assert_same(got, -x)
    assert kernels == ["Map"] * 17
    got, kernels = launched(lambda trace, *views: reduce(lambda a, b: apply("add", a, b), views), *others)
    assert_same(got, reduce(np.add, others))
    assert kernels == ["Map"] * 2


def test_a_costly_term_is_computed_before_it_is_broadcast():
    x = RNG.random((9, 40), np.float32)
    got, kernels = launched(lambda trace, x: apply("subtract", x, apply("sqrt", x[:, :1])), x)
    assert_same(got, x - np.sqrt(x[:, :1]))
    assert kernels == ["Map", "Map"]


@pytest.mark.parametrize("rows", [2, 70])
def test_an_epilogue_requantizes_integer_sums(rows):
    a, b = values("int8", rows, 40), values("int8", 40, 70)
    scales = RNG.random(70, np.float32) / 256

    def requantized(trace, a, b, scales):
        scaled = apply("multiply", astype(matmul_term(trace, a, b), f32), scales)
        return astype(apply("clip", apply("rint", scaled), -128, 127), i8)

    got, kernels = launched(requantized, a, b, scales)
    assert_same(got, np.rint(tw.matmul(a, b).astype(np.float32) * scales).clip(-128, 127).astype(np.int8))
    assert "Map" not in kernels


def test_two_products_take_an_epilogue_each_and_one_that_is_broadcast_takes_none():
    x, w, v = RNG.standard_normal((3, 20, 20), np.float32)

    def gated(trace, x, w, v):
        return apply("greater", astype(matmul_term(trace, x, w), f16), matmul_term(trace, x, v))

    got, kernels = launched(gated, x, w, v)
    assert_same(got, tw.matmul(x, w).astype(np.float16) > tw.matmul(x, v))
    assert "Map" not in kernels
    got, kernels = launched(lambda trace, x, w: apply("subtract", x, matmul_term(trace, x[0], w)), x, w)
    assert_same(got, x - tw.matmul(x[0], w))
    assert kernels[-1] == "Map"


def test_a_product_that_two_launches_need_is_computed_once():
    x, w, v = RNG.standard_normal((3, 20, 20), np.float32)

    def tangled(trace, x, w, v):
        first, second = matmul_term(trace, x, w), matmul_term(trace, x, v)
        return apply("add", apply("add", apply("negative", first), second), first)

    got, kernels = launched(tangled, x, w, v)
    assert_same(got, -tw.matmul(x, w) + tw.matmul(x, v) + tw.matmul(x, w))
    assert kernels.count("Gemm") == 2
