import os
import subprocess
import sys
from pathlib import Path

DEMO = Path(__file__).parents[2] / "examples/demo.py"


def test_with_no_network_it_shows_the_product_alone(tmp_path):
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    printed = subprocess.run([sys.executable, DEMO], env=offline, capture_output=True, text=True, check=True).stdout
    errors = [float(line.split()[-1].rstrip("%")) for line in printed.splitlines() if line.endswith("%")]
    assert len(errors) == 4
    assert all(0.5 < error < 2 for error in errors)
    assert "The whole model is left out" in printed
