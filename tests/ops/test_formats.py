"""Rotation, blocks, 4 bits, offsets and input scales, through the public functions.

The tester holds each instruction set against the reference. These run on the best one, over the whole interface.
"""

import copy
import pickle
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from tilewright import reference
from tilewright.ops.stored import narrowest, pack_nibbles, unpack_nibbles

FORMATS = {
    "rotated": {"rotate": True},
    "blocks": {"block": 64},
    "int4": {"bits": 4},
    "offsets": {"offsets": True},
    "everything": {"bits": 4, "block": 16, "offsets": True, "rotate": True},
}
every_format = pytest.mark.parametrize("options", FORMATS.values(), ids=FORMATS)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def assert_same(got, want):
    assert (got is None) == (want is None)
    if want is not None:
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        np.testing.assert_array_equal(got, want)
        np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(want[want == 0]))


def assert_same_quantized(got, want):
    assert (got.bits, got.block, got.rotated) == (want.bits, want.block, want.rotated)
    for part in ("codes", "scales", "offsets"):
        assert_same(getattr(got, part), getattr(want, part))


def by_row(x, bits=8, block=None, offsets=False, rotate=False):
    """The reference's codes, scales and offsets."""
    block = block or (32 if bits == 4 else x.shape[-1])
    return reference.quantize_blocks(reference.rotate(x) if rotate else x, block, bits=bits, offsets=offsets)


def product(x, q, input_scales=None):
    block = q.block and q.block[0]
    options = {"block": block, "rotated": bool(q.rotated), "input_scales": input_scales}
    return reference.weights_matmul(x, q.codes, q.scales, q.offsets, **options)


def hard_rows(k):
    x = normal(12, k)
    x[0] = 0
    x[1] = 1e-40
    x[2] *= 1e-38
    x[3, k // 2] = np.nan
    x[4, -1] = -np.inf
    x[5] += 1000
    x[6] = 3
    x[7] *= 1e30
    x[8] = -0.0
    return x


# Quantizing


@every_format
@pytest.mark.parametrize("shape", [(1,), (5000,), (1, 9000), (3, 31), (70, 333), (2, 3, 130)])
def test_codes_are_the_references_whatever_the_strides(options, shape):
    x = normal(*shape)
    for given in (x, np.asfortranarray(x), x.repeat(2, -1)[..., ::2]):
        q = tw.quantize(given, "row", **options)
        for got, want in zip((q.codes, q.scales, q.offsets), by_row(x, **options), strict=True):
            assert_same(got, want)
        if x.ndim == 2:
            assert_same_quantized(tw.quantize(given.T, "column", **options), q.T)


@every_format
def test_zero_tiny_and_non_finite_rows_are_quantized_as_the_reference_says(options):
    x = hard_rows(200)
    q = tw.quantize(x, "row", **options)
    for got, want in zip((q.codes, q.scales, q.offsets), by_row(x, **options), strict=True):
        assert_same(got, want)
    back = q.dequantize()
    assert not back[0].any()
    assert np.isnan(back[3:5]).any(axis=1).all()
    assert np.isfinite(np.delete(back, [3, 4], axis=0)).all()


@every_format
def test_dequantize_undoes_it_all(options):
    w = normal(200, 40)
    q = tw.quantize(w, "column", **options)
    assert np.linalg.norm(q.dequantize() - w) < (0.09 if q.bits == 4 else 0.008) * np.linalg.norm(w)
    assert_same(q.T.dequantize(), q.dequantize().T)
    assert_same_quantized(q.T.T, q)


def test_the_search_beats_plain_rounding_to_four_bits():
    blocks = normal(500, 32)
    extremes = np.take_along_axis(blocks, abs(blocks).argmax(1)[:, None], 1)
    rounded = np.rint(blocks / extremes * -8).clip(-8, 7) * extremes / -8
    fitted = [tw.quantize(blocks, "row", bits=4, offsets=offsets).dequantize() for offsets in (False, True)]
    plain, searched, with_offsets = (np.linalg.norm(x - blocks) for x in (rounded, *fitted))
    assert with_offsets < 0.93 * searched < 0.9 * plain


def test_an_offset_for_the_whole_tensor():
    x = normal(3, 4, 100) + 50
    q = tw.quantize(x, "tensor", offsets=True)
    assert q.scales.shape == q.offsets.shape == (1, 1, 1)
    assert abs(q.dequantize() - x).max() < 0.02


@every_format
@pytest.mark.parametrize(("m", "k", "n"), [(3, 0, 5), (0, 40, 5), (3, 40, 0)])
def test_empty_matrices(options, m, k, n):
    q = tw.quantize(normal(k, n), "column", **options)
    assert q.dequantize().shape == (k, n)
    w = tw.pack(q)
    assert_same_quantized(w.unpack(), q)
    assert_same(tw.matmul(normal(m, k), w, out=np.full((m, n), 7, np.float32)), np.zeros((m, n), np.float32))


# Products


@every_format
@pytest.mark.parametrize(("m", "k", "n"), [(1, 1, 1), (1, 576, 200), (19, 333, 70), (70, 130, 300)])
def test_products_have_the_references_bits(options, m, k, n):
    x, q = normal(m, k), tw.quantize(normal(k, n), "column", **options)
    w = tw.pack(q)
    assert (w.inputs, w.bits, w.block, w.rotated) == ("row", q.bits, q.block, q.rotated)
    assert_same_quantized(w.unpack(), q)
    for threads in (1, 3):
        tw.set_num_threads(threads)
        assert_same(x @ w, product(x, q))
    assert_same(tw.matmul(np.asfortranarray(x), w, out=np.empty((n, m), np.float32).T), product(x, q))


@every_format
def test_a_hard_row_leaves_the_others_alone(options):
    x, w = hard_rows(200), normal(200, 9)
    w[:, 2] = 0
    q = tw.quantize(w, "column", **options)
    y = x @ tw.pack(q)
    assert_same(y, product(x, q))
    assert np.isnan(y[3:5]).all()
    others = np.delete(y, [3, 4], axis=0)
    assert np.isfinite(others).all()
    assert not others[0].any()
    assert not others[:, 2].any()


def test_rotation_saves_what_an_outlier_would_ruin():
    x, w = normal(16, 512), normal(512, 64)
    x[:, 7] *= 100
    w[7] *= 0.01
    plain, rotated = (np.linalg.norm(x @ tw.quantize(w, "column", rotate=flag) - x @ w) for flag in (False, True))
    assert rotated < plain / 4


def test_batches_and_vectors_of_unpacked_weights():
    x, w = normal(2, 5, 100), normal(2, 100, 7)
    options = FORMATS["rotated"] | FORMATS["blocks"]
    matrices = [tw.quantize(matrix, "column", **options) for matrix in w]
    assert_same(x @ tw.quantize(w, "column", **options), np.stack([product(x[i], matrices[i]) for i in range(2)]))
    assert_same(x[0] @ tw.quantize(w[0, :, 0], "row", **options), product(x[0], matrices[0])[:, 0])
    assert_same(x[0, 0] @ matrices[0], product(x[0], matrices[0])[0])


def test_a_quantized_left_operand_in_the_weights_format():
    options = FORMATS["rotated"] | FORMATS["blocks"]
    x, w = normal(11, 200), normal(200, 40)
    a, b = tw.quantize(x, "row", **options), tw.quantize(w, "column", **options)
    assert_same(a @ b, product(x, b))
    assert_same(a @ w, product(x, b))


@pytest.mark.parametrize("name", ["rotated", "everything"])
def test_input_scales_come_first_and_stay_with_the_weights(name):
    x, scales = normal(9, 150), normal(150)
    q = tw.quantize(normal(150, 40), "column", **FORMATS[name])
    want = product(x, q, scales)
    w = tw.pack(q, input_scales=scales)
    scales[:] = 0
    for same in (w, tw.pack(w), pickle.loads(pickle.dumps(w))):
        assert_same(x @ same, want)


def test_float_inputs_stay_float():
    x, q = normal(7, 150), tw.quantize(normal(150, 70), "column", **FORMATS["everything"])
    scales = normal(150)
    got = x @ tw.pack(q, inputs="float", input_scales=scales)
    np.testing.assert_allclose(got, (x * scales).astype(np.float64) @ q.dequantize(), atol=1e-4)


def test_a_long_row_with_an_offset_does_not_wrap():
    x, w = np.ones((2, 140_000), np.float32), np.ones((140_000, 2), np.float32)
    w[0] = -3
    q = tw.quantize(w, "column", offsets=True)
    assert_same(x @ q, product(x, q))
    np.testing.assert_allclose(x @ q, 139_996, rtol=1e-5)


def test_a_program_quantizes_packs_and_multiplies():
    def steps(x, w, scales):
        q = tw.quantize(w, "column", rotate=True)
        packed = tw.pack(q, input_scales=scales)
        return x @ packed, tw.quantize(x, "row", bits=4).T, packed

    recorded = tw.program(steps)
    for m in (1, 40):
        args = normal(m, 150), normal(150, 40), normal(150)
        (y, q, packed), (want_y, want_q, _) = recorded(*args), steps(*args)
        assert_same(y, want_y)
        assert_same_quantized(q, want_q)
        assert_same(args[0] @ packed, want_y)


# Looking up


@every_format
def test_a_table_and_a_tied_head_give_the_same_rows(options):
    q, scales = tw.quantize(normal(50, 150), "row", **options), normal(150)
    ids = np.array([[49, 0], [7, 7]], np.int32)
    assert_same(tw.nn.embedding(ids, q), q.dequantize()[ids])
    assert_same(tw.nn.embedding(ids, tw.pack(q.T, input_scales=scales)), q.dequantize()[ids] * scales)


@pytest.mark.parametrize(("per", "options"), [("tensor", {}), ("column", {}), ("column", {"bits": 4})])
@pytest.mark.parametrize("order", "CF")
def test_a_table_may_have_its_scales_the_other_way(per, options, order):
    q = tw.quantize(normal(70, 37).copy(order), per, **options)
    ids = np.array([69, 0, 33])
    assert_same(tw.nn.embedding(ids, q, out_dtype=np.float16), q.dequantize()[ids].astype(np.float16))


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_a_head_of_floats_gives_its_columns(dtype):
    head = normal(37, 70).astype(dtype)
    assert_same(tw.nn.embedding([69, 1], tw.pack(head)), head.T[[69, 1]].astype(np.float32))


@pytest.mark.parametrize("bad", [-1, 50])
def test_an_id_out_of_range_is_refused_before_anything_is_written(bad):
    q, out = tw.quantize(normal(50, 64), "row", rotate=True), np.zeros((2, 64), np.float32)
    for table in (q, tw.pack(q.T, input_scales=np.ones(64))):
        with pytest.raises(ValueError, match=f"an id is {bad}, and the table has 50 rows"):
            tw.nn.embedding([3, bad], table, out=out)
    assert not out.any()


# Size and pickles


def test_four_bit_weights_take_less_than_057_bytes():
    w = tw.pack(tw.quantize(normal(1024, 512), "column", bits=4))
    assert w.nbytes < 0.57 * 1024 * 512
    assert len(pickle.dumps(w)) < 0.57 * 1024 * 512


@pytest.mark.parametrize(("scale", "size"), [(-(2.0**-100), 2), (1 + 2.0**-10, 2), (1 + 2.0**-20, 4)])
def test_scales_take_16_bits_only_where_that_is_exact(scale, size):
    scales = np.full((2, 64), scale, np.float32)
    assert narrowest(scales).itemsize == size
    w = tw.pack(tw.Quantized(np.ones((64, 64), np.int8), scales, block=(32, 1)))
    assert w.nbytes == 64 * 64 + scales.size * size
    assert_same(w.scales, scales)


@every_format
def test_pickles_and_copies_keep_it_all(options):
    q = tw.quantize(normal(67, 5), "column", **options)
    assert_same_quantized(pickle.loads(pickle.dumps(q.T)), q.T)
    assert_same_quantized(copy.deepcopy(q), q)
    assert_same_quantized(pickle.loads(pickle.dumps(tw.pack(q))).unpack(), q)


def test_a_pickle_of_a_later_version_is_refused():
    make, args, state = tw.quantize(normal(3, 5), "row", bits=4).__reduce__()
    with pytest.raises(ValueError, match="version 4"):
        make(*args).__setstate__(state | {"version": 4})


def test_four_bits_do_not_wait_for_ml_dtypes():
    code = "import sys, numpy as np, tilewright as tw; w = np.ones((64, 64), np.float32)\n"
    code += "w @ tw.pack(tw.quantize(w, 'column', bits=4)); sys.exit('ml_dtypes' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_nibbles_lie_low_half_first():
    codes = np.array([[1, -8, 7]], np.int8)
    assert pack_nibbles(codes).tolist() == [0x81, 0x07]
    assert_same(unpack_nibbles(pack_nibbles(codes), (1, 3)), codes)
    with pytest.raises(ValueError, match="take 3 uint8"):
        unpack_nibbles(pack_nibbles(codes), (2, 3))


# Refusals

X = normal(4, 64)
W = normal(64, 6)
CODES = np.zeros((64, 6), np.int8)
SCALES = np.ones((2, 6), np.float32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tw.quantize(W, "column", bits=6), "bits is 6; it must be 4 or 8"),
        (lambda: tw.quantize(W, "column", block=0), "block is 0; it must be 16, 32, 64, 128 or 256"),
        (lambda: tw.quantize(W, "tensor", block=32), 'per is "tensor", and blocks'),
        (lambda: tw.quantize(W, "tensor", bits=4), 'per is "tensor", and 4-bit'),
        (lambda: tw.quantize(W, "tensor", rotate=True), 'per is "tensor", and rotation'),
        (lambda: tw.Quantized(CODES + 8, SCALES, bits=4, block=(32, 1)), "a code is 8, which is out of the range"),
        (lambda: tw.Quantized(CODES - 9, 1.0, bits=4), "a code is -9"),
        (lambda: tw.Quantized(CODES, SCALES[:1], block=(32, 1)), r"scales have shape \(1, 6\).* need \(2, 6\)"),
        (lambda: tw.Quantized(CODES, SCALES, block=(32, 1), offsets=SCALES[:1]), "offsets have shape"),
        (lambda: tw.Quantized(CODES, SCALES, block=(32, 2)), r"block is \(32, 2\)"),
        (lambda: tw.Quantized(CODES[:, 0], SCALES[:, 0], block=(32, 1)), "too few axes"),
        (lambda: tw.Quantized(CODES, 1.0, rotated=2), "rotated is 2"),
        (lambda: tw.quantize(W[None], "column", bits=4).T, "batch axis"),
        (lambda: tw.pack(tw.quantize(W, "column", block=32), inputs="group"), '"group" cannot go with blocks'),
        (lambda: tw.pack(tw.quantize(W, "column", rotate=True), inputs="group"), '"group" cannot .* rotated'),
        (lambda: tw.pack(tw.quantize(W, "row", block=32)), "blocks of b .* across K"),
        (lambda: X @ tw.quantize(W, "row", rotate=True), "b is rotated along axis -1"),
        (lambda: tw.pack(tw.Quantized(CODES, np.ones_like(W), offsets=W)), "offsets of b vary along K"),
        (lambda: tw.pack(tw.quantize(W, "column"), input_scales=np.ones(6)), r"input_scales has shape \(6,\)"),
        (lambda: tw.pack(W, input_scales=np.ones(64)), "input_scales is for quantized weights"),
        (lambda: tw.quantize(X, "row") @ tw.quantize(W, "column", bits=4), "no blocks and b has blocks of 32"),
        (lambda: tw.quantize(X, "row", block=16) @ tw.pack(W), "blocks of 16 and b has no blocks"),
        (lambda: tw.quantize(X, "row", rotate=True) @ tw.quantize(W, "column"), "only a is rotated"),
        (lambda: tw.quantize(X, "row") @ tw.pack(tw.quantize(W, "column", rotate=True)), "only b is rotated"),
        (lambda: tw.quantize(X, "column", block=16) @ W, "blocks of a .* across K"),
        (lambda: tw.quantize(X, "row", offsets=True) @ W, "a has offsets"),
        (lambda: tw.quantize(X, "row") @ tw.pack(tw.quantize(W, "column"), input_scales=X[0]), "b has input_scales"),
        (lambda: tw.nn.embedding([0], tw.quantize(W, "column", rotate=True)), "rotated along its columns"),
    ],
)
def test_a_bad_format_is_a_value_error_that_names_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tw.quantize(W, "column", bits=4.0), "bits is 4.0"),
        (lambda: tw.quantize(W, "column", block=(32, 1)), "block is"),
        (lambda: tw.quantize(W, "column", rotate="yes"), "rotate must be True or False"),
        (lambda: tw.Quantized(CODES, SCALES, block=32), r"\(n, 1\) or \(1, n\)"),
        (lambda: tw.Quantized(CODES, 1.0, rotated=True), "it must be the axis"),
        (lambda: tw.Quantized(CODES, 1.0, offsets=np.float64(1)), "offsets is float64"),
        (lambda: tw.pack(tw.quantize(W, "column"), input_scales=np.ones(64, int)), "input_scales is int64"),
        (lambda: tw.nn.embedding([0], tw.pack(CODES)), "plain int8"),
    ],
)
def test_a_wrong_type_is_a_type_error(call, message):
    with pytest.raises(TypeError, match=message):
        call()
