import os
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

import tilewright as tw
from tilewright import reference

W = np.random.default_rng(0).standard_normal((24, 50))
MATRICES = {np.dtype(dtype).name: W.astype(dtype) for dtype in ("f2", "f4", "f8", ml_dtypes.bfloat16)}
OTHERS = {
    "bias": W[0].astype(ml_dtypes.bfloat16),
    "conv": W.reshape(4, 6, 50),
    "ids": np.arange(6).reshape(2, 3),
    "empty": np.zeros((10**12, 0), "f4"),
}


@pytest.fixture
def quantize(cli):
    def run(tensors, *options):
        save_file(tensors, "in", {"license": "MIT"})
        return cli("quantize", "in", "out", *options)

    return run


@pytest.mark.parametrize("per", ["row", "column", "tensor"])
def test_matrices_are_quantized_and_the_rest_copied(quantize, per):
    report = quantize(MATRICES | OTHERS, "--json", *["--per", per] * (per != "row")).json
    loaded, rows = tw.load("out"), {row["name"]: row for row in report["tensors"]}
    assert loaded.keys() == rows.keys() == (MATRICES | OTHERS).keys()
    for name, matrix in MATRICES.items():
        codes, scales = reference.quantize(matrix, per)
        np.testing.assert_array_equal(loaded[name].codes, codes, strict=True)
        np.testing.assert_array_equal(loaded[name].scales, scales, strict=True)
        exact = matrix.astype("f8")
        error = np.linalg.norm(codes * scales - exact) / np.linalg.norm(exact)
        assert rows[name]["relative_error"] == pytest.approx(error, 1e-4)
        assert (rows[name]["bytes_before"], rows[name]["bytes_after"]) == (matrix.nbytes, loaded[name].nbytes)
    for name, array in OTHERS.items():
        np.testing.assert_array_equal(loaded[name], array, strict=True)
        assert rows[name]["kept"]
    assert report["bytes_after"] == sum(value.nbytes for value in loaded.values())
    with safe_open("out", "numpy") as file:
        assert file.metadata()["license"] == "MIT"


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        (["--bits", "4"], {"per": "row", "bits": 4}),
        (["--block", "16", "--per", "column"], {"per": "column", "block": 16}),
        (["--rotate"], {"per": "row", "rotate": True}),
    ],
)
def test_other_formats_are_written_as_save_writes_them(cli, flags, options):
    matrix = np.tile(W, 3).astype("f4")
    tw.save("in", {"w": matrix, "bias": W[0]})
    tw.save("expected", {"w": (quantized := tw.quantize(matrix, **options)), "bias": W[0]})
    row, _ = cli("quantize", "in", "out", "--json", *flags).json["tensors"]
    assert _saved_again("out") == Path("expected").read_bytes()
    error = np.linalg.norm(quantized.dequantize() - matrix) / np.linalg.norm(matrix)
    assert row["relative_error"] == pytest.approx(error, 1e-4)
    assert cli("quantize", "out", "again", "--json").json["tensors"][0]["shape"] == [24, 150]
    assert _saved_again("again") == Path("expected").read_bytes()


def _saved_again(file):
    tw.save("resaved", tw.load(file))
    assert Path("resaved").stat().st_size == Path(file).stat().st_size
    return Path("resaved").read_bytes()


def test_options_that_do_not_fit_a_file(quantize):
    assert "--bits 16 is for a whole model" in quantize({"w": W}, "--bits", "16").failure
    assert "need --per row or --per column" in quantize({"w": W}, "--rotate", "--per", "tensor").failure
    assert "--revision is for a model on Hugging Face" in quantize({"w": W}, "--revision", "main").failure
    assert os.listdir() == ["in"]


def test_skip(quantize):
    tensors = dict.fromkeys(["a.embed", "h[0]", "h0.x"], W)
    out = quantize(tensors, "--skip", "*.embed", "--skip", "h[0]", "--skip", "typo").out
    assert [name for name, x in tw.load("out").items() if isinstance(x, tw.Quantized)] == ["h0.x"]
    assert "1 of 3 tensors" in out
    assert "No tensor matches  typo\n" in out


def test_our_own_files_keep_what_is_quantized_or_packed(cli):
    tw.save("in", {"q": (q := tw.quantize(W, "column")), "p": tw.pack(W.astype("f2")), "zeros": 0 * W})
    rows = cli("quantize", "in", "out", "--json").json["tensors"]
    assert [(bool(row["kept"]), row["relative_error"]) for row in rows] == [(True, 0), (True, 0), (False, 0)]
    loaded = tw.load("out")
    np.testing.assert_array_equal(loaded["q"].scales, q.scales)
    np.testing.assert_array_equal(loaded["p"].unpack(), W.astype("f2"))


def test_names_stay_text(quantize):
    assert r"[red]\x1b[2J" in quantize({"[red]\x1b[2J": W}).out


def test_a_failure_half_way_keeps_the_earlier_output(quantize):
    Path("out").write_text("earlier")
    failure = quantize({"a": W, "mask": np.where(W > 0, -np.inf, 0)}).failure
    assert "'mask' holds a NaN or an infinity" in failure and "--skip" in failure
    assert (Path("out").read_text(), sorted(os.listdir())) == ("earlier", ["in", "out"])


def test_a_full_disk_keeps_the_earlier_output(tmp_path):
    pytest.importorskip("resource")
    tw.save(tmp_path / "in", {"w": np.ones((1000, 1000), np.float32)})
    (tmp_path / "out").write_text("earlier")
    code = """if True:
        import resource, sys, tilewright.cli
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))
        sys.exit(tilewright.cli.main(["quantize", "in", "out"]))
    """
    done = subprocess.run([sys.executable, "-Bc", code], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (1, "tilewright: out: File too large\n")
    assert ((tmp_path / "out").read_text(), sorted(os.listdir(tmp_path))) == ("earlier", ["in", "out"])


def test_bad_paths(cli):
    assert "in: No such file" in cli("quantize", "in", "out").failure
    tw.save("in", {"w": W})
    assert "is the input too" in cli("quantize", "in", "./in").failure
    assert "no/out: No such file" in cli("quantize", "in", "no/out").failure
    os.truncate("in", 1000)
    assert "cannot load in: it is cut short" in cli("quantize", "in", "out").failure
    assert os.listdir() == ["in"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_memory_does_not_grow_with_the_number_of_tensors(tmp_path):
    code = """if True:
        import re, sys, tilewright.cli
        for name in sys.argv[1:]:
            assert tilewright.cli.main(["quantize", name, "out"]) == 0
            print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], file=sys.stderr)
    """
    matrix = np.ones((1024, 1024), np.float16)
    for count in (2, 40):
        tw.save(tmp_path / str(count), dict.fromkeys(map(str, range(count)), matrix))
    done = subprocess.run([sys.executable, "-c", code, "2", "40"], cwd=tmp_path, capture_output=True, check=True)
    few, many = map(int, done.stderr.split())
    assert many - few < 15_000  # kB: the input grew by 78,000, and the output by half that
