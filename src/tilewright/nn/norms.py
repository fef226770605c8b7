"""Norms and softmax, over the last axis."""

from typing import Any

from tilewright.calls import ARRAY, OUTPUT, REAL, Real, Trace, View, operation, optional
from tilewright.calls.arrays import element_type
from tilewright.dtypes import FLOATS, DType, f32, f64
from tilewright.kernels.rowwise import LayerNorm, Normalize, RmsNorm, Softmax
from tilewright.kernels.rowwise.norms import Norm
from tilewright.nn.floats import float_result, float_type
from tilewright.ops.factors import Normed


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


def layer_normed(
    trace: Trace, x: View, weight: View | None, bias: View | None, eps: Real, out: View | None = None
) -> Normed:
    """`layer_norm`, not yet computed, so that the product after it can do that. `out` only chooses the type."""
    return _normed(trace, LayerNorm, x, eps, out, weight=weight, bias=bias)


def rms_normed(trace: Trace, x: View, weight: View | None, eps: Real, out: View | None = None) -> Normed:
    return _normed(trace, RmsNorm, x, eps, out, weight=weight)


@operation(layer_normed, x=ARRAY, weight=optional(ARRAY), bias=optional(ARRAY), eps=REAL, out=OUTPUT)
def _layer_norm(trace: Trace, x: View, weight: View | None, bias: View | None, eps: Real, out: View | None) -> View:
    out = _result_for_rows(trace, x, out)
    return layer_normed(trace, x, weight, bias, eps, out).computed(trace, out)


@operation(rms_normed, x=ARRAY, weight=optional(ARRAY), eps=REAL, out=OUTPUT)
def _rms_norm(trace: Trace, x: View, weight: View | None, eps: Real, out: View | None) -> View:
    out = _result_for_rows(trace, x, out)
    return rms_normed(trace, x, weight, eps, out).computed(trace, out)


@operation(x=ARRAY, eps=REAL, out=OUTPUT)
def _normalize(trace: Trace, x: View, eps: Real, out: View | None) -> View:
    out = _result_for_rows(trace, x, out)
    return _normed(trace, Normalize, x, eps, out).computed(trace, out)


@operation(x=ARRAY, out=OUTPUT)
def _softmax(trace: Trace, x: View, out: View | None) -> View:
    out = _result_for_rows(trace, x, out)
    trace.launch(Softmax(trace.isa, float_type(x, "x"), float_type(out, "out")), x=x, out=out)
    return out


def _normed(trace: Trace, kind: type[Norm], x: View, eps: Real, out: View | None, **parameters: View | None) -> Normed:
    x_type = _type_of_rows(x)
    if not eps >= 0:
        raise ValueError(f"eps is {eps}; it must be 0 or more")
    given = {name: _parameter(trace, x, view, name) for name, view in parameters.items() if view is not None}
    out_type = x_type if out is None else float_type(out, "out")
    return Normed(x, kind(trace.isa, x_type, out_type, "weight" in given, "bias" in given), {**given, "eps": eps})


def _result_for_rows(trace: Trace, x: View, out: View | None) -> View:
    return float_result(trace, out, x.shape, _type_of_rows(x))


def _type_of_rows(x: View) -> DType:
    x_type = float_type(x, "x")
    if not x.ndim:
        raise ValueError("x is a single number; it must have at least one axis")
    return x_type


def _parameter(trace: Trace, x: View, parameter: View, name: str) -> View:
    """A weight or a bias, in float32."""
    element_type(parameter.dtype, name, (*FLOATS, f64))
    if parameter.shape != x.shape[-1:]:
        raise ValueError(f"{name} has shape {parameter.shape}; for x of shape {x.shape} it must have {x.shape[-1:]}")
    return trace.converted(parameter, f32)
