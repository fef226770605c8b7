"""Activations as a step of their own, and gated products."""

from typing import Any

from tilewright.calls import ARRAY, OUTPUT, Trace, View, operation
from tilewright.kernels.rowwise import Activate
from tilewright.nn.floats import float_result, float_type
from tilewright.ops.options import parse_activation

_SHORT_ROW = 64


def activate(x: Any, activation: str | tuple[float, float] | None, *, out: Any = None) -> Any:
    """`activation(x)`, for any activation of `tilewright.gemm`, and with the same bits."""
    return _activate(x, activation, out)


def gated(gate: Any, up: Any, *, activation: str | tuple[float, float] | None = "silu", out: Any = None) -> Any:
    """`activation(gate) * up`, for two arrays of one shape. With "silu" that is SwiGLU, and with "gelu" GEGLU."""
    return _gated(gate, up, activation, out)


@operation(x=ARRAY, out=OUTPUT)
def _activate(trace: Trace, x: View, activation: object, out: View | None) -> View:
    out = float_result(trace, out, x.shape, float_type(x, "x"))
    _launch(trace, activation, x=x, out=out)
    return out


@operation(gate=ARRAY, up=ARRAY, out=OUTPUT)
def _gated(trace: Trace, gate: View, up: View, activation: object, out: View | None) -> View:
    types = float_type(gate, "gate"), float_type(up, "up")
    if gate.shape != up.shape:
        raise ValueError(f"gate has shape {gate.shape} and up has shape {up.shape}; they must be the same")
    out = float_result(trace, out, gate.shape, *types)
    _launch(trace, activation, x=gate, up=up, out=out)
    return out


def _launch(trace: Trace, activation: object, **views: View) -> None:
    parsed = parse_activation(activation)
    kind = parsed.kind or "clamp"
    types = {name: float_type(view, name) for name, view in views.items()}
    kernel = Activate(trace.isa, kind, types["x"], types.get("up"), types["out"])
    trace.launch(kernel, **parsed._replace(kind=kind).numbers, **_with_long_rows(views))


def _with_long_rows(views: dict[str, View]) -> dict[str, View]:
    """Short rows would leave most lanes empty, so they are joined into one where all the strides allow it."""
    out = views["out"]
    if out.ndim < 2 or out.shape[-1] >= _SHORT_ROW:
        return views
    flat = {name: row for name, view in views.items() if (row := view.reshaped_in_place((out.size,)))}
    return flat if len(flat) == len(views) else views
