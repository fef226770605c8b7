"""These tests need PyTorch, and some need transformers. Without them they are skipped, except in CI."""

import importlib
import os

import pytest


def require(name):
    return importlib.import_module(name) if os.environ.get("CI") else pytest.importorskip(name)


def pytest_pycollect_makemodule(module_path, parent):
    return NeedsPyTorch.from_parent(parent, path=module_path)


class NeedsPyTorch(pytest.Module):
    def collect(self):
        require("torch")
        return super().collect()


@pytest.fixture
def transformers():
    return require("transformers")


@pytest.fixture(autouse=True)
def seeded():
    require("torch").manual_seed(0)


@pytest.fixture
def mlp():
    """Makes a float model with a ragged K, a layer with a bias and one without. Each has new weights."""
    nn = require("torch").nn
    return lambda: nn.Sequential(nn.Linear(150, 40), nn.ReLU(), nn.Linear(40, 9, bias=False)).eval()


@pytest.fixture
def error():
    return lambda y, expected: float(
        (y.double() - expected.double()).detach().norm() / expected.detach().double().norm()
    )
