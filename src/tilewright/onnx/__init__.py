"""Runs ONNX models, with ONNX Runtime's interface.

    file --reading--> a Net of steps --rewrites--> fewer steps, packed weights --parts--> programs

Each step is a short function in `operators/`, written in NumPy's and our public operations. So the same function folds
constants, works out shapes, and is recorded into a program.
"""

from tilewright.forks import import_late

try:
    import_late("onnx")
except ModuleNotFoundError as error:
    advice = "install tilewright with its onnx extra, tilewright[onnx]"
    raise ModuleNotFoundError(f"{error.name} is not installed; {advice}", name=error.name) from None

from tilewright.onnx import backend
from tilewright.onnx.session import InferenceSession

__all__ = ["InferenceSession", "backend"]
