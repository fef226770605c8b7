"""An *expression* is a small tree of element-wise operations: the body of the map kernel, or a product's epilogue.

Each node rounds as it would alone, so joining nodes into one expression changes no bit.
"""

from tilewright.kernels.expressions.activations import NONLINEAR_VECTORS, Activation
from tilewright.kernels.expressions.tree import Expression, Node

__all__ = ["NONLINEAR_VECTORS", "Activation", "Expression", "Node"]
