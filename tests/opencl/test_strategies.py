"""Every strategy and layout against the reference, at the edges of its own blocks."""

import itertools
import random

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tilewright import opencl, reference
from tilewright.opencl import Config, choice
from tilewright.opencl.config import WIDTHS

TYPES = (np.float32, np.float16, ml_dtypes.bfloat16)
FLAGS = (False, True)


def _sample():
    """Each strategy with each of its layouts. The sizes are seeded, and reach every width."""
    layouts = [{"strategy": strategy} for strategy in ("plain", "plain", "local", "local", "local")]
    for transpose, interleave in itertools.product(FLAGS, FLAGS):
        rhs = {"rhs_transpose": transpose, "rhs_interleave": interleave, "h0": 2 + transpose}
        layouts.append({"strategy": "reshaped_rhs", **rhs})
        layouts.append({"strategy": "reshaped", "lhs_interleave": transpose != interleave, "v0": 2, **rhs})
    draw = random.Random(0)

    def spread(values):
        return itertools.cycle(draw.sample(values, len(values)))

    sizes = zip(
        spread((1, 2, 3, 4, 5, 6, 7, 8, 16)),
        spread(WIDTHS),
        spread(WIDTHS),
        spread(((1, 1), (2, 3), (4, 2), (3, 5))),
        spread((*TYPES, np.float32)),
        strict=False,
    )
    return [
        (Config(m0=m0, n0=n0, k0=k0, work_group=work_group, **layout), dtype)
        for layout, (m0, n0, k0, work_group, dtype) in zip(layouts, sizes, strict=False)
    ]


@pytest.mark.parametrize(("config", "dtype"), _sample(), ids=repr)
def test_a_configuration_on_ragged_shapes(config, dtype, whole):
    tall = config.m0 * max(config.v0, config.work_group[1])
    wide = config.n0 * max(config.h0, config.work_group[0])
    k0 = config.k0
    for m, n, k in [
        (1, 1, 1),
        (tall, wide, 2 * k0),
        (tall + 1, wide + 1, 3 * k0 - 1),
        (2 * tall - 1, 19, 35),
        (3, 5, 0),
    ]:
        a, b, c = whole(2, m, k, dtype=dtype), whole(2, k, n, dtype=dtype), whole(m, n, dtype=dtype)
        expected = reference.epilogue(reference.float_matmul(a, b), c, alpha=0.5, beta=2, out_dtype=dtype)
        for order in (np.ascontiguousarray, lambda x: x.mT.copy().mT):
            y = opencl.gemm(order(a), order(b), order(c), alpha=0.5, beta=2, config=config)
            assert_array_equal(y, expected, strict=True, err_msg=f"{m}x{n}x{k}")
        y = opencl.gemm(a[1], opencl.pack(b[1], config=config), c, alpha=0.5, beta=2, config=config)
        assert_array_equal(y, expected[1], strict=True, err_msg=f"{m}x{n}x{k}, packed")


@pytest.mark.parametrize("kind", ["cpu", "desktop", "mobile"])
def test_the_defaults_of_each_kind_of_device_with_a_limit_of_64_work_items(kind, pretend):
    pretend(kind=kind, max_items=64)
    random = np.random.default_rng(1)
    for m, n, k in [(1, 70, 65), (130, 101, 75)]:
        a, b = (random.standard_normal(shape).astype(np.float16) for shape in ((m, k), (k, n)))
        exact = reference.float_matmul(a, b)
        bound = 2.0**-11 * abs(exact) + k * 2.0**-24 * reference.float_matmul(abs(a), abs(b))
        assert (abs(opencl.gemm(a, b) - exact) <= bound).all()


def test_each_kind_of_device_gets_its_own_strategy(pretend):
    large, row = choice.Kind.of("float32", 1024, 1024, 1024), choice.Kind.of("float32", 1, 1024, 1024)
    for kind, strategy in {"cpu": "reshaped_rhs", "desktop": "local", "mobile": "reshaped"}.items():
        assert choice.choose(pretend(kind=kind), large).strategy == strategy
        assert choice.choose(pretend(kind=kind), row).strategy == "plain"


def test_a_default_shrinks_to_fit_local_memory(pretend, whole):
    pretend(kind="desktop", local_bytes=2048)
    a, b = whole(100, 100), whole(100, 100)
    assert_array_equal(opencl.gemm(a, b), a @ b)


@pytest.mark.parametrize("strategy", ["plain", "reshaped", "local"])
def test_the_eighth_row_of_a_block_lies_in_its_own_plane(strategy, whole, on_device):
    config = Config(strategy, m0=8, work_group=(2, 2))
    rows = [0, 1, 2, 3, 5, 6, 7, 8]
    stored, b = np.full((3, 10, 6), np.nan, np.float32), whole(6, 5)
    stored[:, rows] = whole(3, 8, 6)
    a = on_device(stored.reshape(3, 2, 5, 6))[:, :, :4]
    y = on_device(np.full((3, 2, 6, 5), -99, np.float32))
    opencl.gemm(a, b, out=y[:, :, :4], config=config)
    expected = np.full((3, 12, 5), -99, np.float32)
    expected[:, [0, 1, 2, 3, 6, 7, 8, 9]] = stored[:, rows] @ b
    assert_array_equal(y.get().reshape(3, 12, 5), expected)


@pytest.mark.parametrize(
    ("fields", "error", "message"),
    [
        ({"strategy": "fast"}, ValueError, "strategy is .fast.; it must be .plain."),
        ({"m0": 17}, ValueError, "m0 must be from 1 to 16"),
        ({"n0": 5}, ValueError, "n0 must be one of"),
        ({"k0": "4"}, TypeError, "k0 must be an integer"),
        ({"k0": 4.0}, TypeError, "k0 must be an integer"),
        ({"strategy": "reshaped", "h0": 0}, ValueError, "h0"),
        ({"strategy": "reshaped", "rhs_transpose": "no"}, TypeError, "True or False"),
        ({"strategy": "local", "v0": 2}, ValueError, "does not apply"),
        ({"work_group": 64}, TypeError, "pair"),
        ({"work_group": (0, 1)}, ValueError, "work_group"),
    ],
)
def test_a_bad_configuration_is_refused(fields, error, message):
    with pytest.raises(error, match=message):
        Config(**fields)


def test_a_configuration_is_a_frozen_value():
    config = Config("reshaped", np.int64(2), work_group=[4, 2])
    assert {config, eval(repr(config))} == {Config("reshaped", 2, work_group=(4, 2))}
    with pytest.raises(AttributeError):
        config.m0 = 3
