import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

DEMO = Path(__file__).parents[2] / "examples/demo.py"


def test_with_no_network_it_shows_the_product_alone(tmp_path):
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    printed = subprocess.run([sys.executable, DEMO], env=offline, capture_output=True, text=True, check=True).stdout
    errors = [float(error) for error in re.findall(r"([0-9.]+)%", printed)]
    assert len(errors) == 4
    assert all(0.5 < error < 2 for error in errors)
    assert "The whole model is left out" in printed


def test_a_figure_is_shown_only_if_most_rounds_agree_on_it(capsys):
    show_product = runpy.run_path(str(DEMO))["show_product"]
    ours = [1e-3] * 7
    rows = [
        ([4e-3] * 7, ours),
        ([4e-3, 0.251, 4e-3, 0.3, 4e-3, 4e-3, 9e-3], ours),
        ([0.251, 4e-3, 0.251, 0.251, 4e-3, 0.251, 0.251], ours),
        ([4e-3] * 7, [1e-3, 1e-3, 1e-3, 1.4e-3, 2e-3, 2e-3, 2e-3]),
    ]
    rounds = (seconds for row in rows for pair in zip(*row, strict=True) for seconds in pair)
    show_product.__globals__["one_round"] = lambda call: next(rounds)
    show_product()
    endings = [line.split()[-1] for line in capsys.readouterr().out.splitlines()[-4:]]
    assert endings == ["4.0x", "4.0x", "machine", "machine"]
