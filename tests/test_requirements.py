import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]


def test_models_get_no_major_version_that_was_never_tested():
    """Here transformers holds these packages back. A user's install has no transformers."""
    requirements = {r.name: r.specifier for r in map(Requirement, PROJECT["optional-dependencies"]["models"])}
    assert [name for name, versions in requirements.items() if "999" in versions] == []


@pytest.mark.parametrize(
    ("system", "machine", "allowed"),
    [
        ("darwin", "x86_64", ["0.45.1"]),
        ("darwin", "arm64", ["0.45.1", "0.46.0"]),
        ("linux", "x86_64", ["0.45.1", "0.46.0"]),
    ],
)
def test_intel_macs_get_the_last_llvmlite_that_has_a_wheel_there(system, machine, allowed):
    versions = ["0.45.1", "0.46.0"]
    for requirement in map(Requirement, PROJECT["dependencies"]):
        applies = not requirement.marker or requirement.marker.evaluate(
            {"sys_platform": system, "platform_machine": machine}
        )
        if requirement.name == "llvmlite" and applies:
            versions = list(requirement.specifier.filter(versions))
    assert versions == allowed
