import subprocess
import sys
from pathlib import Path


def test_a_slice_of_the_fuzzer():
    fuzzer = Path(__file__).parents[1] / "tools/fuzz.py"
    command = [sys.executable, fuzzer, "--rounds", "18", "--calls", "150", "--no-twins"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    assert int(result.stdout.splitlines()[-1].split()[0]) >= 18 * 150
