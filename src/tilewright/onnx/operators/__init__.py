"""The operators. Each is a function with ONNX's name, whose parameters are its inputs and its attributes."""

from tilewright.onnx.operators import (  # noqa: F401  (each adds its own to the table)
    attention,
    control,
    elementwise,
    indexing,
    norms,
    products,
    quantized,
    recurrent,
    reductions,
    sampling,
    shapes,
    unrecorded,
    windows,
)
from tilewright.onnx.operators.table import OPERATORS

__all__ = ["OPERATORS"]
