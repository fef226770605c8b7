import runpy
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

EXAMPLE = str(Path(__file__).parents[2] / "examples" / "peak_power.py")
main = runpy.run_path(EXAMPLE)["main"]


def noise(count):
    return np.random.default_rng(0).integers(-1000, 1000, (count, 2)).astype("<i2")


@pytest.mark.parametrize("place", [0, 65_535, 65_536, 149_999])
def test_the_first_of_equal_peaks_is_found_in_any_chunk(place, tmp_path, capsys):
    x = noise(150_000)
    x[[place, -1]] = -32768
    x.tofile(path := tmp_path / "capture")
    main([str(path)])
    assert capsys.readouterr().out == f"Peak power 2,147,483,648 (+3.01 dBFS) at sample {place:,} of 150,000\n"


def test_silence(tmp_path, capsys):
    (path := tmp_path / "capture").write_bytes(bytes(40))
    main([str(path)])
    assert capsys.readouterr().out == "Peak power 0 (-inf dBFS) at sample 0 of 10\n"


def test_memory_is_bounded(tmp_path):
    (path := tmp_path / "capture").write_bytes(bytes(16 << 20))
    main([str(path)])  # compiles
    tracemalloc.start()
    try:
        main([str(path)])
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "No such file"), (b"", "holds no samples"), (bytes(300_002), "300,002 bytes are not a whole number")],
    ids=["missing", "empty", "cut short"],
)
def test_errors_name_the_cause(content, message, tmp_path):
    path = tmp_path / "capture"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(SystemExit, match=f"capture: .*{message}"):
        main([str(path)])


def test_a_pipe():
    x = noise(100_000)
    x[70_000] = 0, 16384
    result = subprocess.run([sys.executable, EXAMPLE, "/dev/stdin"], input=x.tobytes(), capture_output=True, check=True)
    assert result.stdout == b"Peak power 268,435,456 (-6.02 dBFS) at sample 70,000 of 100,000\n"
