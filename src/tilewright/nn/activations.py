"""Activations as a step of their own, and gated products."""

from typing import Any

from tilewright.calls import OUTPUT, TERM, Trace, View
from tilewright.calls.arrays import element_type
from tilewright.dtypes import FLOATS, DType, f32
from tilewright.nn.floats import float_type
from tilewright.ops import elementwise
from tilewright.ops.evaluation import term_operation
from tilewright.ops.options import common_float
from tilewright.ops.terms import Term, astype, node


def activate(x: Any, activation: str | tuple[float, float] | None, *, out: Any = None) -> Any:
    """`activation(x)`, for any activation of `tilewright.gemm`, and with the same bits."""
    return _activate(x, activation, out)


def gated(gate: Any, up: Any, *, activation: str | tuple[float, float] | None = "silu", out: Any = None) -> Any:
    """`activation(gate) * up`, for two arrays of one shape. With "silu" that is SwiGLU, and with "gelu" GEGLU."""
    return _gated(gate, up, activation, out)


def activate_term(trace: Trace, x: Term | View, activation: object, out: View | None = None) -> Term:
    own = _float_type(x, "x")
    return astype(elementwise.activate(x, activation), float_type(out, "out") if out else own)


def gated_term(trace: Trace, gate: Term | View, up: Term | View, activation: object, out: View | None = None) -> Term:
    own = common_float(_float_type(gate, "gate"), _float_type(up, "up"))
    if gate.shape != up.shape:
        raise ValueError(f"gate has shape {gate.shape} and up has shape {up.shape}; they must be the same")
    product = node("multiply", f32, elementwise.activate(gate, activation), astype(up, f32))
    return astype(product, float_type(out, "out") if out else own)


def _float_type(x: Term | View, name: str) -> DType:
    return element_type(x.dtype.numpy if isinstance(x, Term) else x.dtype, name, FLOATS)


_activate = term_operation(activate_term, x=TERM, out=OUTPUT)
_gated = term_operation(gated_term, gate=TERM, up=TERM, out=OUTPUT)
