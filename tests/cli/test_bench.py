import os
import subprocess
import sys
from pathlib import Path

import pytest

import tilewright as tw
from tilewright.bench import GBPS, TIME, Figure, Result, Row, Table, suites
from tilewright.cli.report import print_results

SMALL = ("--shape", "3x20x40", "--quick", "--threads", "1")


def test_json_has_the_figures_and_their_conditions(cli):
    found = cli("bench", *SMALL, "--json").json
    assert (found["machine"]["isa"], found["versions"]["tilewright"]) == (tw.isas()[0], tw.__version__)
    [table] = found["suites"]["headline"]
    [row] = table["rows"]
    assert (table["threads"], row["label"], row["work"]) == (1, "3x20x40", 4800)
    seconds = {name: result["seconds"] for name, result in row["results"].items()}
    assert row["ratio"] == pytest.approx(seconds[row["best_peer"]] / seconds["tilewright"])


def test_a_plot_and_an_absent_peer(cli, monkeypatch):
    pytest.importorskip("matplotlib")
    monkeypatch.setitem(sys.modules, "ncnn", None)
    assert "Absent: ncnn, as ncnn is not installed." in cli("bench", *SMALL, "--plot", "plot.PNG").out
    assert Path("plot.PNG").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["nothing"], "choose from headline"),
        (["--shape", "3x4"], "MxNxK"),
        (["--shape", "1000000000x1x1000000000"], "allocate"),
        (["--threads", "0"], "--threads"),
        (["--threads", "1000000"], "--threads"),
        (["--plot", "plot.txt"], ".png"),
    ],
)
def test_bad_options(cli, options, cause):
    assert cause in cli("bench", *options).failure


def test_an_interrupted_run_leaves_the_old_plot(cli, monkeypatch):
    def interrupt(name, settings):
        raise KeyboardInterrupt

    pytest.importorskip("matplotlib")
    monkeypatch.setattr(suites, "run", interrupt)
    Path("plot.png").write_text("old")
    assert cli("bench", "--plot", "plot.png").status == 130
    assert (os.listdir(), Path("plot.png").read_text()) == (["plot.png"], "old")


def test_numpy_is_not_slowed_by_openblas_coretype(cli, monkeypatch):
    started = []
    monkeypatch.setenv("OPENBLAS_CORETYPE", "Nehalem")
    monkeypatch.setattr(os, "execve", lambda _, argv, env: started.append((argv, env)) or sys.exit(3))
    monkeypatch.setattr(subprocess, "call", lambda argv, env: started.append((argv, env)) or 3)
    assert cli("bench", *SMALL) == (3, "", "")
    [(argv, environment)] = started
    assert argv[1:] == ["-m", "tilewright", "bench", *SMALL]
    assert set(os.environ) - set(environment) == {"OPENBLAS_CORETYPE"}


@pytest.mark.parametrize(
    ("unit", "cells"), [(GBPS, "4.00 2.00 (8.00)"), (TIME, "250 us 500 us (125 us)")], ids=["rate", "time"]
)
def test_the_table_as_text(capsys, unit, cells):
    results = {
        "ours": Result(250e-6, {"Gaussian": 0.011}),
        "peer": Result(500e-6),
        "cheat": Result(125e-6, unscored="it guesses"),
    }
    row = Row("[bold]", 1e6, results, {"copy": 8e9}, figures={"cosine": Figure(0.99876, "{:.3f}")})
    print_results(Table("Title", unit, 2, [row], notes=["A note."]))
    text = " ".join(capsys.readouterr().out.split())
    assert f"Title, 2 threads ({unit.name}) ours peer cheat cosine ratio of peak" in text
    assert f"[bold] {cells} 0.999 2.00x 50% Gaussian error 1.10% Score 1.50x" in text
    assert text.endswith("Shown and not scored: cheat, as it guesses. A note.")
