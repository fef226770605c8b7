"""Fast, exact low-precision kernels for NumPy and PyTorch.

w = tw.pack(tw.quantize(weights, per="column"))  # once: (K, N) floats -> packed int8
y = x @ w                                        # (..., K) floats -> (..., N) floats
"""

from typing import TYPE_CHECKING, Any

from tilewright.forks import import_late, import_uncollected

import_uncollected("tilewright.programs")  # and with it nearly all that follows

from tilewright import ops
from tilewright.ops import *
from tilewright.programs import profile as profile
from tilewright.programs import program as program

__version__ = "0.1.0"

# Loaded when first named. They stay out of `__all__`, since some need packages that may not be installed.
_SUBMODULES = ("lang", "layout", "models", "ncnn", "nn", "onnx", "opencl", "reference", "testing", "torch")
_HOMES = {"list_kernels": "testing", "load": "storage", "save": "storage"}  # of functions that are loaded so too

if TYPE_CHECKING:
    from tilewright import lang, layout, models, ncnn, nn, onnx, opencl, reference, testing, torch  # noqa: F401
    from tilewright.storage import load as load
    from tilewright.storage import save as save
    from tilewright.testing import list_kernels as list_kernels
else:
    __all__ = sorted([*ops.__all__, *_HOMES, "profile", "program"])

    def __getattr__(name: str) -> Any:
        if name in _SUBMODULES:
            return import_late(f"tilewright.{name}")
        if name in _HOMES:
            return getattr(import_late(f"tilewright.{_HOMES[name]}"), name)
        raise AttributeError(f"module 'tilewright' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
