"""ONNX's `Backend` interface, for its own test suite: `onnx.backend.test.BackendTest(tw.onnx.backend)`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx.backend.base import BackendRep

from tilewright.onnx.session import InferenceSession


class _Prepared(BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self._session = session

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        """`inputs` is a feed, a list in the order of the model's inputs, or the one array."""
        if not isinstance(inputs, Mapping):
            names = [given.name for given in self._session.get_inputs()]
            inputs = dict(zip(names, [inputs] if isinstance(inputs, np.ndarray) else inputs, strict=True))
        return tuple(self._session.run(None, inputs))


def supports_device(device: str) -> bool:
    return device == "CPU"


def is_compatible(model: Any, device: str = "CPU", **options: Any) -> bool:
    try:
        prepare(model, device)
    except NotImplementedError:
        return False
    return True


def prepare(model: Any, device: str = "CPU", **options: Any) -> BackendRep:
    if not supports_device(device):
        raise NotImplementedError(f"device is {device!r}; it must be 'CPU'")
    return _Prepared(InferenceSession(model))


def run_model(model: Any, inputs: Any, device: str = "CPU", **options: Any) -> tuple[Any, ...]:
    return prepare(model, device).run(inputs)
