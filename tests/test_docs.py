"""The manual's examples run, its commands parse, its links lead somewhere, and it names all that is public."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import tilewright as tw
from tilewright import cli

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLES = {page.name: re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S) for page in PAGES}


@pytest.mark.parametrize("page", [name for name, blocks in EXAMPLES.items() if blocks])
def test_examples_run(page, tmp_path):
    script = tmp_path / "example.py"
    script.write_text(code := "\n".join(EXAMPLES[page]), "utf-8")
    for package in ("torch", "pyopencl", "dask", "transformers"):
        if re.search(rf"(import |from |tw\.)({package}|{package.removeprefix('py')})", code):
            pytest.importorskip(package)
    if "tw.opencl" in code and not tw.opencl.devices():
        pytest.skip("no OpenCL driver offers a device")
    result = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr


def commands_in(text):
    """The arguments of each `tilewright ...`, in a block of shell or in a sentence."""
    blocks = "".join(re.findall(r"^```sh\n(.*?)^```", text, re.M | re.S))
    lines = re.findall(r"(?:^|\| )tilewright (.*)", blocks, re.M) + re.findall(r"`tilewright ([^`]*)`", text)
    return [shlex.split(line, comments=True) for line in lines]


def help_of(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        cli._parser().parse_args([command, "--help"])
    return capsys.readouterr().out


def test_commands_parse(capsys):
    commands = [command for page in PAGES for command in commands_in(page.read_text("utf-8"))]
    assert len(commands) > len(cli.COMMANDS)
    for command in commands:
        if len(command) == 1:  # a sentence may just name one
            help_of(*command, capsys)
        else:
            cli._parser().parse_args(command)


def test_each_section_of_the_command_line_is_about_its_own_command(capsys):
    sections = dict(re.findall(r"^## (\w+)\n(.*?)(?=^## |\Z)", (ROOT / "docs/cli.md").read_text("utf-8"), re.M | re.S))
    assert {*sections, "serve", "tune"} == {module.__name__.rpartition(".")[2] for module in cli.COMMANDS}
    for name, text in sections.items():
        assert {command[0] for command in commands_in(text)} <= {name}
        assert set(re.findall(r"`(--[\w-]+)", text)) <= set(re.findall(r"--[\w-]+", help_of(name, capsys))), name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.M | re.S)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_reference_names_all_that_is_public():
    text = (ROOT / "docs/api.md").read_text("utf-8")
    for module in (tw, tw.layout, tw.models, tw.ncnn, tw.nn, tw.onnx, tw.reference, tw.testing):
        assert [name for name in module.__all__ if not re.search(rf"[`.]{name}\b", text)] == []


def test_the_tutorial_names_all_of_the_language():
    text = (ROOT / "docs/kernels.md").read_text("utf-8")
    between = {"u16", "u32"}  # "`u8` to `u64`"
    assert {name for name in tw.lang.__all__ if not re.search(rf"\b{name}\b", text)} == between
