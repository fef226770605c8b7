"""These tests need PyTorch, and some need transformers. Without them they are skipped."""

import pytest


def pytest_pycollect_makemodule(module_path, parent):
    return NeedsPyTorch.from_parent(parent, path=module_path)


class NeedsPyTorch(pytest.Module):
    def collect(self):
        pytest.importorskip("torch")
        return super().collect()


@pytest.fixture
def transformers():
    return pytest.importorskip("transformers")


@pytest.fixture(autouse=True)
def seeded():
    pytest.importorskip("torch").manual_seed(0)


@pytest.fixture
def mlp():
    """Makes a float model with a ragged K, a layer with a bias and one without. Each has new weights."""
    nn = pytest.importorskip("torch").nn
    return lambda: nn.Sequential(nn.Linear(150, 40), nn.ReLU(), nn.Linear(40, 9, bias=False)).eval()


@pytest.fixture
def error():
    return lambda y, expected: float(
        (y.double() - expected.double()).detach().norm() / expected.detach().double().norm()
    )
