"""Prints what the tests need on another system, at this one's versions, so that both sides have the same LLVM.

python tools/requirements.py [PACKAGE ...]
"""

import re
import sys
import tomllib
from importlib.metadata import version
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
names = {re.match(r"[\w.-]+", requirement)[0] for requirement in project["dependencies"]}
for name in sorted({*names, "pytest", "hypothesis", *sys.argv[1:]}):
    print(f"{name}=={version(name)}")
