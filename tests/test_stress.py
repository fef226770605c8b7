import subprocess
import sys
from pathlib import Path


def calls_checked(tool, *arguments):
    command = [sys.executable, Path(__file__).parents[1] / "tools" / tool, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return int(result.stdout.splitlines()[-1].split()[0])


def test_a_slice_of_the_fuzzer():
    assert calls_checked("fuzz.py", "--rounds", "18", "--calls", "150", "--no-twins") >= 18 * 150


def test_a_slice_of_the_soak():
    assert calls_checked("soak.py", "--seconds", "3", "--callers", "3") > 0
