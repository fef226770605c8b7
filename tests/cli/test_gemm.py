import os
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from tilewright import reference

RANDOM = np.random.default_rng(0)
A, B = RANDOM.standard_normal((5, 200), np.float32), RANDOM.standard_normal((200, 9), np.float32)
EXPECTED = reference.quantized_matmul(*reference.quantize(A, "row"), *reference.quantize(B, "column"))


@pytest.fixture
def gemm(cli):
    def run(a, b, *options, output="y"):
        for name, content in {"a.npy": a, "b.npy": b}.items():
            Path(name).write_bytes(content) if isinstance(content, bytes) else np.save(name, content)
        return cli("gemm", "a.npy", "b.npy", "-o", output, *options)

    return run


@pytest.mark.parametrize("saved", [np.asarray, np.asfortranarray, np.float64, lambda x: x.astype(">f4")])
def test_the_product_and_its_error(gemm, saved):
    found = gemm(saved(A), saved(B), "--json").json
    np.testing.assert_array_equal(np.load("y"), EXPECTED, strict=True)
    error = np.linalg.norm(EXPECTED - A @ B) / np.linalg.norm(A @ B)
    assert found == {
        "output": "y",
        "shape": [5, 9],
        "dtype": "float32",
        "relative_error": pytest.approx(error, 1e-3),
    }


def test_groups(gemm):
    gemm(A, B, "--inputs", "group")
    np.testing.assert_array_equal(np.load("y"), reference.grouped_matmul(A, *reference.quantize(B, "column")))


@pytest.mark.parametrize(
    ("flags", "options"),
    [(["--bits", "4"], {"bits": 4}), (["--block", "64"], {"block": 64}), (["--rotate"], {"rotate": True})],
)
def test_other_formats(gemm, flags, options):
    gemm(A, B, *flags)
    np.testing.assert_array_equal(np.load("y"), A @ tw.quantize(B, "column", **options))
    assert "--rotate are for floats" in gemm(np.int8(A), np.int8(B), *flags).failure
    assert "group" in gemm(A, B, *flags, "--inputs", "group").failure


def test_integers_are_exact(gemm):
    gemm(np.full((1, 2), 250, np.uint8), np.full((2, 1), 120, np.int8))
    np.testing.assert_array_equal(np.load("y"), np.int32([[60000]]), strict=True)


@pytest.mark.parametrize(("a", "error"), [(A[:0], 0), (A * 0, 0), (A * np.nan, None)])
def test_json_stays_valid_without_an_error_to_divide(gemm, a, error):
    assert gemm(a, B, "--json").json["relative_error"] == error


@pytest.mark.parametrize(
    ("a", "cause"),
    [
        (A.T, "a.npy is (200, 5) and b.npy (200, 9)"),
        (np.float32(1), "a.npy is ()"),
        (A.astype(np.complex64), "a.npy is complex64"),
        (A.astype(np.int64), "both be floats, or both int8 or uint8, but a.npy is int64 and b.npy float32"),
        (A.astype(np.int8), "a.npy is int8 and b.npy float32"),
        (A.astype(object), "a.npy is not a complete .npy file"),
        (b"", "a.npy is not a complete .npy file"),
        (b"1,2,3\n4,5,6\n", "a.npy is not a complete .npy file"),
        (b"\x93NUMPY\x01\x00\x02\x00{\n", "a.npy is not a complete .npy file"),
    ],
)
def test_bad_input_leaves_the_old_output(gemm, a, cause):
    Path("y").write_text("old")
    assert cause in gemm(a, B).failure
    assert Path("y").read_text() == "old"
    assert sorted(os.listdir()) == ["a.npy", "b.npy", "y"]


def test_integers_have_no_choice_of_inputs(gemm):
    assert "--inputs group is for floats" in gemm(A.astype(np.int8), B.astype(np.int8), "--inputs", "group").failure


def test_a_file_cut_short(gemm):
    np.save("whole.npy", A)
    assert "a.npy is not a complete" in gemm(Path("whole.npy").read_bytes()[:-1], B).failure


@pytest.mark.parametrize("output", ["a.npy", "./b.npy", "link"])
def test_an_input_is_never_replaced(gemm, output):
    Path("link").symlink_to("b.npy")
    assert "is the input too" in gemm(A, B, output=output).failure
    assert np.array_equal(np.load("a.npy"), A)
    assert np.array_equal(np.load("b.npy"), B)


def test_bad_paths(cli, gemm):
    assert "no/y" in gemm(A, B, output="no/y").failure.replace(os.sep, "/")
    assert "not a regular file" in gemm(A, B, output=".").failure
    assert "gone.npy: No such file" in cli("gemm", "gone.npy", "b.npy", "-o", "y").failure


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such names or modes")
def test_names_stay_text_and_links_and_modes_survive(gemm):
    name = "[red]:smile:\x1b[2J"
    Path("y").touch(0o600)
    Path(name).symlink_to("y")
    assert r"[red]:smile:\x1b[2J" in gemm(A, B, output=name).out
    assert np.load("y").shape == (5, 9)
    assert Path("y").stat().st_mode & 0o777 == 0o600
