import os
import subprocess
import sys

import pytest

import tilewright as tw
from tilewright.cli import COMMANDS, info


@pytest.mark.parametrize("command", [module.__name__.rpartition(".")[2] for module in COMMANDS])
def test_help(cli, command):
    assert command in cli("--help").out
    assert "--json" in cli(command, "--help").out


@pytest.mark.parametrize(
    ("argv", "cause"),
    [((), "COMMAND"), (("frob",), "frob"), (("gemm", "a", "b"), "-o"), (("info", "\x1b"), r"\x1b")],
)
def test_bad_usage_is_one_line(cli, argv, cause):
    assert cause in cli(*argv).failure


def test_a_stray_argument_points_to_the_help_of_its_command(cli):
    assert cli("check", "gemm").failure == "tilewright check: unrecognized arguments: gemm (see --help)"


def test_start_up_imports_nothing_heavy():
    code = "import sys, tilewright.cli; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert {"torch", "matplotlib", "ml_dtypes", "pyopencl", "rich", "onnxruntime"}.isdisjoint(modules.split())


def test_a_bad_environment_is_one_line():
    environment = os.environ | {"TILEWRIGHT_ISA": "abacus"}
    done = subprocess.run([sys.executable, "-m", "tilewright", "info"], env=environment, capture_output=True)
    assert done.returncode == 1
    [line] = done.stderr.splitlines()
    assert b"abacus" in line


def test_info(cli):
    with tw.use_isa("portable"):
        found, text = cli("info", "--json").json, cli("info").out
    assert (found["isa"], found["isas"], found["threads"]) == (
        "portable",
        list(tw.isas()),
        tw.get_num_threads(),
    )
    assert found["cpu"] in text
    assert bool(found["opencl"]["devices"]) != bool(found["opencl"]["problem"])


def test_info_says_why_there_is_no_opencl(cli, monkeypatch):
    def missing(name):
        raise ImportError("pip install pyopencl")

    monkeypatch.setattr(info, "import_module", missing)
    assert "none: pip install pyopencl" in cli("info").out
