"""The stepped format, and error feedback."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors import safe_open

import tilewright as tw

rng = np.random.default_rng(0)
W = rng.standard_normal((200, 150), np.float32)
# Rows that mostly lie in a few directions, as a model's do.
ROWS = (rng.standard_normal((1000, 200)) * np.geomspace(1, 0.01, 200) @ rng.standard_normal((200, 200))).astype("f4")
SAMPLES, UNSEEN = ROWS[:800], ROWS[800:]


def stepped(x=W, per="column", **options):
    return tw.quantize(x, per, bits=4, stepped=True, **options)


def in_bytes(q):
    return tw.Quantized(q.codes, q.scales, rotated=q.rotated)


def error(q):
    return np.linalg.norm(UNSEEN @ (q.dequantize() - W)) / np.linalg.norm(UNSEEN @ W)


def test_it_is_rotated_int8_on_grids_in_four_and_a_quarter_bits():
    q = stepped()
    assert (q.bits, q.block, q.rotated, q.scales.shape, q.steps.shape) == (4, (32, 1), -2, (1, 150), (7, 150))
    assert stepped(rotate=False).rotated is None
    steps = q.steps.repeat(32, 0)[:200].astype(int)
    assert np.isin((q.codes + 15 * steps // 2) / steps, range(16)).all()
    assert error(q) < 0.1
    assert tw.pack(stepped(np.ones((1024, 256)))).nbytes == (1024 * 4.25 / 8 + 8) * 256  # its scales are held twice


@pytest.mark.parametrize("rows", ["gaussian", "saturating"])
def test_products_are_those_of_8_bits_where_pairs_would_saturate(rows):
    steps = rng.integers(14, 17, (7, 150), np.uint8)
    each = steps.repeat(32, 0)[:200].astype(int)
    codes = (rng.choice([0, 15, 15], (200, 150)) * each - 15 * each // 2).astype(np.int8)
    q = tw.Quantized(codes, np.ones((1, 150), np.float32), bits=4, block=(32, 1), steps=steps, rotated=-2)
    x = rng.standard_normal((40, 200), np.float32) if rows == "gaussian" else in_bytes(q).T[:40].dequantize()
    want = tw.reference.weights_matmul(x, codes, q.scales, rotated=True)
    for m in (1, 3, 5, 8, 40):
        with tw.use_isa("avx2" if "avx2" in tw.isas() else tw.isas()[0]):
            assert_array_equal(x[:m] @ tw.pack(q), want[:m])


@pytest.mark.parametrize(
    ("m", "k", "n"), [(0, 64, 3), (9, 0, 3), (9, 64, 0), (70, 700, 900), (6, 5000, 70), (11, 77, 130)]
)
def test_any_size_on_any_threads(m, k, n):
    x, q = rng.standard_normal((m, k), np.float32), stepped(rng.standard_normal((k, n), np.float32))
    want = x @ tw.pack(in_bytes(q))
    for threads in (1, 3):
        tw.set_num_threads(threads)
        assert_array_equal(x @ tw.pack(q), want)
        assert_array_equal(x[:1] @ tw.pack(q), want[:1])


def test_it_works_unpacked_on_either_side_and_in_a_program():
    q, rows = stepped(), stepped(UNSEEN, "row")
    want = UNSEEN @ in_bytes(q)
    assert_array_equal(UNSEEN @ q, want)
    assert_array_equal(rows @ tw.pack(q), in_bytes(rows) @ in_bytes(q))
    assert_array_equal(tw.program(lambda x, w: x @ tw.pack(stepped(w)))(UNSEEN, W), want)
    assert_array_equal(tw.program(lambda w: stepped(w).T)(W).steps, q.steps.T)


def test_files_and_pickles_keep_it_all(tmp_path):
    q = stepped()
    values = {"q": q.T, "w": tw.pack(q, input_scales=SAMPLES[0]), "empty": stepped(W[:0])}
    tw.save(tmp_path / "file", values)
    with safe_open(tmp_path / "file", "numpy") as file:
        assert file.metadata()["tilewright.version"] == "3"
    assert len(pickle.dumps(q)) < 0.58 * W.size
    for copies in (tw.load(tmp_path / "file"), pickle.loads(pickle.dumps(values))):
        assert repr(copies) == repr(values)
        assert_array_equal(UNSEEN @ copies["w"], UNSEEN @ values["w"])
        for same in (copies["q"].T, copies["w"].unpack()):
            assert_array_equal(same.codes, q.codes)
            assert_array_equal(same.steps, q.steps)


@pytest.mark.parametrize("format", [{"stepped": True, "bits": 4}, {"bits": 4}, {"bits": 4, "offsets": True}, {}])
def test_feedback_lowers_the_error_on_rows_like_the_samples(format):
    plain, fed = (tw.quantize(W, "column", samples=samples, **format) for samples in (None, SAMPLES))
    assert repr(fed) == repr(plain)
    assert error(fed) < 0.6 * error(plain)
    assert_array_equal(tw.quantize(W.T, "row", samples=SAMPLES, **format).codes, fed.codes.T)
    assert_array_equal(pickle.loads(pickle.dumps(fed)).codes, fed.codes)  # so they lie on their grids


@pytest.mark.parametrize(
    "samples", [SAMPLES[0], SAMPLES[:20], 0 * SAMPLES, SAMPLES * (np.arange(200) > 9), SAMPLES * 1e30]
)
def test_few_dead_or_huge_samples_do_no_harm(samples):
    assert error(stepped(samples=samples)) < 1.03 * error(stepped())


def test_a_column_that_is_zero_or_not_finite_spoils_no_other():
    x = W.copy()
    x[:, 0], x[5, 1] = 0, np.inf
    values = stepped(x, samples=SAMPLES).dequantize()
    assert not values[:, 0].any()
    assert np.isnan(values[:, 1]).all()
    assert_array_equal(values[:, 2:], stepped(samples=SAMPLES).dequantize()[:, 2:])


def rebuilt(**changes):
    q = stepped()
    return tw.Quantized(
        **{"codes": q.codes, "scales": q.scales, "bits": 4, "block": q.block, "steps": q.steps} | changes
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tw.quantize(W, "column", stepped=True), "needs bits=4"),
        (lambda: stepped(block=64), "blocks of 32"),
        (lambda: stepped(offsets=True), "no offsets"),
        (lambda: stepped(per="tensor"), 'pass per="row"'),
        (lambda: tw.pack(stepped(), inputs="float"), "cannot go with stepped"),
        (lambda: tw.pack(stepped(rotate=False).T), "across K"),
        (lambda: stepped(samples=SAMPLES[:, 1:]), r"shape \(800, 199\).*length 200"),
        (lambda: stepped(samples=SAMPLES[:0]), "at least one row"),
        (lambda: stepped(samples=SAMPLES * np.nan), "NaN"),
        (lambda: stepped(W[None], samples=SAMPLES), "one matrix"),
        (lambda: rebuilt(codes=stepped().codes + 1), "not on its block's grid"),
        (lambda: rebuilt(steps=stepped().steps * 0), "from 1 to 16"),
        (lambda: rebuilt(steps=stepped().steps[1:]), r"need \(7, 150\)"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_what_version_3_first_stored_loads_for_good():
    data = Path(__file__).parents[1] / "data"
    for stored in (
        tw.load(data / "version3-stepped.safetensors"),
        pickle.loads((data / "version3.pickle").read_bytes()),
    ):
        q = stored["w"].unpack()
        assert q.steps.tolist() == [[1, 16], [3, 2]]
        assert q.codes[[0, 1, 31, 32]].tolist() == [[-7, -120], [-6, -104], [8, 120], [-22, -15]]
        assert q.scales.tolist() == [[0.5, 3]]
