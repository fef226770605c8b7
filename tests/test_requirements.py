import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement


@pytest.mark.parametrize(
    ("system", "machine", "allowed"),
    [
        ("darwin", "x86_64", ["0.45.1"]),
        ("darwin", "arm64", ["0.45.1", "0.46.0"]),
        ("linux", "x86_64", ["0.45.1", "0.46.0"]),
    ],
)
def test_intel_macs_get_the_last_llvmlite_that_has_a_wheel_there(system, machine, allowed):
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    versions = ["0.45.1", "0.46.0"]
    for requirement in map(Requirement, project["dependencies"]):
        applies = not requirement.marker or requirement.marker.evaluate(
            {"sys_platform": system, "platform_machine": machine}
        )
        if requirement.name == "llvmlite" and applies:
            versions = list(requirement.specifier.filter(versions))
    assert versions == allowed
