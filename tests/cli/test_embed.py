import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw

pytest.importorskip("tokenizers")

LINES = ["stale bread", "", "café\u2028moon\x0c tide", "  ", "tides."]


@pytest.fixture
def embed(cli, tiny_bert):
    def run(content, *options):
        Path("texts").write_bytes(content)
        return cli("embed", str(tiny_bert), "texts", "-o", "out.npy", *options)

    return run


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize(("newline", "end"), [("\n", "\n"), ("\n", ""), ("\r\n", "\r\n"), ("\r", "")])
def test_each_line_has_one_row(embed, tiny_bert, encoding, newline, end):
    (tiny_bert / "vocab.txt").unlink()
    vocabulary = {"?": 1, "stale bread": 2, "": 3, LINES[2]: 4, "  ": 5, "tides.": 6}  # any stray character shows
    tokenizers = sys.modules["tokenizers"]
    tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "?")).save(str(tiny_bert / "tokenizer.json"))
    assert embed((newline.join(LINES) + end).encode(encoding), "--json").json["shape"] == [5, 80]
    assert_array_equal(np.load("out.npy"), tw.models.load(tiny_bert).encode(LINES), strict=True)


def test_options(embed, tiny_bert):
    assert (
        "out.npy: (600, 80) float32"
        in embed(b"moon\ntide\n" * 300, "--prompt", "stale ", "--normalize", "--bits", "4").out
    )
    expected = tw.models.load(tiny_bert, bits=4).encode(["stale moon", "stale tide"] * 300, normalize=True)
    assert_array_equal(np.load("out.npy"), expected)


def test_an_empty_file_gives_no_rows(embed):
    assert embed(b"").status == 0
    assert np.load("out.npy").shape == (0, 80)


def test_a_failure_keeps_the_earlier_output(cli, embed, tiny_bert):
    Path("out.npy").write_text("earlier")
    assert "texts: line 3 is not UTF-8 text" in embed(b"a\nb\ncaf\xe9\n").failure
    assert "texts: line 1 is not UTF-8 text" in embed("moon".encode("utf-16")).failure
    assert "prompt_name is 'odd'" in embed(b"a", "--prompt-name", "odd").failure
    assert "is the input too" in cli("embed", str(tiny_bert), "out.npy", "-o", "./out.npy").failure
    assert "absent: No such file" in cli("embed", str(tiny_bert), "absent", "-o", "out.npy").failure
    assert "./absent: No such file" in cli("embed", "./absent", "texts", "-o", "out.npy").failure
    assert (Path("out.npy").read_text(), sorted(os.listdir())) == ("earlier", ["out.npy", "texts", "tiny-bert"])


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le"])
def test_text_with_nul_bytes_is_refused(embed, encoding):
    assert "texts: line 1 has a NUL byte" in embed("moon\r\ntide\r\nbread\r\n".encode(encoding)).failure
    assert not Path("out.npy").exists()


def test_no_input_is_replaced(cli, tiny_bert, monkeypatch):
    Path("texts").write_text("moon\n")
    before = {path: path.read_bytes() for path in (Path("texts"), *tiny_bert.iterdir())}
    with open("texts") as redirected:
        monkeypatch.setattr("sys.stdin", redirected)
        assert "is the input too" in cli("embed", "tiny-bert", "-o", "texts").failure
    with open(os.devnull) as pipe:  # which cannot say where its text came from
        monkeypatch.setattr("sys.stdin", pipe)
        for path in before:
            assert "may be an input" in cli("embed", "tiny-bert", "-o", str(path)).failure
    assert {path: path.read_bytes() for path in before} == before


def test_an_empty_file_and_earlier_embeddings_are_replaced_whatever_their_name(cli, tiny_bert):
    Path("out").touch()
    for rows in (1, 2):
        Path("texts").write_text("moon\n" * rows)
        assert cli("embed", "tiny-bert", "texts", "-o", "out").status == 0
        assert np.load("out").shape == (rows, 80)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_standard_input_streams_in_flat_memory(tiny_bert, tmp_path):
    code = """if True:
        import re, sys, tilewright.cli
        for texts in ("few", "-"):
            assert tilewright.cli.main(["embed", "tiny-bert", texts, "-o", "out.npy"]) == 0
            print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], file=sys.stderr)
    """
    line = b"moon" + b" " * 100 + b"\n"
    (tmp_path / "few").write_bytes(line * 1000)
    done = subprocess.run(
        [sys.executable, "-c", code], input=line * 40_000, cwd=tmp_path, capture_output=True, check=True
    )
    few, many = map(int, done.stderr.split())
    assert many - few < 5_000  # kB: the texts take 6,000 and their embeddings 12,800
    vectors = np.load(tmp_path / "out.npy")
    assert vectors.shape == (40_000, 80)
    assert (vectors == tw.models.load(tiny_bert).encode("moon")).all()
