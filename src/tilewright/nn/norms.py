"""Norms and softmax, over the last axis."""

from typing import Any

from tilewright.calls import ARRAY, OUTPUT, REAL, Real, Trace, View, operation, optional
from tilewright.calls.arrays import element_type
from tilewright.dtypes import FLOATS, f32, f64
from tilewright.kernels.rowwise import LayerNorm, Normalize, RmsNorm, Softmax
from tilewright.nn.floats import float_result, float_type


def layer_norm(x: Any, weight: Any = None, bias: Any = None, *, eps: float = 1e-5, out: Any = None) -> Any:
    """`(x - mean) / sqrt(variance + eps) * weight + bias`, for each row."""
    return _layer_norm(x, weight, bias, eps, out)


def rms_norm(x: Any, weight: Any = None, *, eps: float = 1e-6, out: Any = None) -> Any:
    """`x / sqrt(mean(x ** 2) + eps) * weight`, for each row."""
    return _rms_norm(x, weight, eps, out)


def normalize(x: Any, *, eps: float = 1e-12, out: Any = None) -> Any:
    """Each row over its Euclidean length, or over `eps` if that is larger."""
    return _normalize(x, eps, out)


def softmax(x: Any, *, out: Any = None) -> Any:
    """`exp(x) / sum(exp(x))` for each row, with no overflow."""
    return _softmax(x, out)


@operation(x=ARRAY, weight=optional(ARRAY), bias=optional(ARRAY), eps=REAL, out=OUTPUT)
def _layer_norm(trace: Trace, x: View, weight: View | None, bias: View | None, eps: Real, out: View | None) -> View:
    return _norm(trace, LayerNorm, x, eps, out, weight=weight, bias=bias)


@operation(x=ARRAY, weight=optional(ARRAY), eps=REAL, out=OUTPUT)
def _rms_norm(trace: Trace, x: View, weight: View | None, eps: Real, out: View | None) -> View:
    return _norm(trace, RmsNorm, x, eps, out, weight=weight)


@operation(x=ARRAY, eps=REAL, out=OUTPUT)
def _normalize(trace: Trace, x: View, eps: Real, out: View | None) -> View:
    return _norm(trace, Normalize, x, eps, out)


@operation(x=ARRAY, out=OUTPUT)
def _softmax(trace: Trace, x: View, out: View | None) -> View:
    out = _result_for_rows(trace, x, out)
    trace.launch(Softmax(trace.isa, float_type(x, "x"), float_type(out, "out")), x=x, out=out)
    return out


def _norm(
    trace: Trace,
    kind: type[LayerNorm | RmsNorm | Normalize],
    x: View,
    eps: Real,
    out: View | None,
    **parameters: View | None,
) -> View:
    out = _result_for_rows(trace, x, out)
    if not eps >= 0:
        raise ValueError(f"eps is {eps}; it must be 0 or more")
    given = {name: _parameter(trace, x, view, name) for name, view in parameters.items() if view is not None}
    kernel = kind(trace.isa, float_type(x, "x"), float_type(out, "out"), "weight" in given, "bias" in given)
    trace.launch(kernel, x=x, eps=eps, out=out, **given)
    return out


def _result_for_rows(trace: Trace, x: View, out: View | None) -> View:
    x_type = float_type(x, "x")
    if not x.ndim:
        raise ValueError("x is a single number; it must have at least one axis")
    return float_result(trace, out, x.shape, x_type)


def _parameter(trace: Trace, x: View, parameter: View, name: str) -> View:
    """A weight or a bias, in float32."""
    element_type(parameter.dtype, name, (*FLOATS, f64))
    if parameter.shape != x.shape[-1:]:
        raise ValueError(f"{name} has shape {parameter.shape}; for x of shape {x.shape} it must have {x.shape[-1:]}")
    return trace.converted(parameter, f32)
