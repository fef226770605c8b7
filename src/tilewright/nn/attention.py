"""Attention over plain arrays, and over a cache."""

import math
import operator
from typing import Any, Literal

from tilewright.calls import ARRAY, INTEGER, OUTPUT, REAL, Real, Trace, View, operation, optional, smaller
from tilewright.calls.checks import as_flag, one_of
from tilewright.calls.views import broadcasts_to
from tilewright.dtypes import f32, i64
from tilewright.kernels.attention.cached import Append, CachedAttention
from tilewright.kernels.attention.driver import UNLIMITED
from tilewright.kernels.attention.floats import Floats, partial_elements
from tilewright.kernels.attention.plain import Attention
from tilewright.kernels.attention.shorts import Shorts
from tilewright.nn.cache import Step, StepTables
from tilewright.nn.floats import float_result, float_type
from tilewright.nn.lengths import sequence_starts
from tilewright.ops.selftest import vouch_for

_FLOAT32_MAX = 3.4028234e38


def attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    scale: float | None = None,
    causal: bool = False,
    window: int | None = None,
    bias: Any = None,
    lengths: Any = None,
    inputs: Literal["float", "int16"] = "float",
    out: Any = None,
) -> Any:
    """`softmax(scale * q @ k.T + bias) @ v` for each head, on arrays of shape ([batch,] tokens, heads, size).

    `k` and `v` may have fewer heads than `q`, and `scale` is `1 / sqrt(size)` by default. The last query has the
    position of the last key. With `causal` a query sees no later key, and a `window` hides the keys that are so many
    positions away or more, on either side. `lengths` cuts the tokens into sequences that do not see each other.
    `bias` broadcasts to (heads, queries, keys) of the longest sequence, and each takes its top left corner. A bias of
    -inf masks, and a query with no keys gives zeros.

    `inputs="int16"` rounds the operands of both products to 16-bit integers. On x86 that is faster.
    """
    return _attention(q, k, v, scale, causal, window, bias, lengths, inputs, out)


def cached_attention(
    q: Any,
    k: Any,
    v: Any,
    step: Step,
    layer: int,
    *,
    scale: float | None = None,
    window: int | None = None,
    out: Any = None,
) -> Any:
    """Add `k` and `v` to one layer of the caches of `step`, and give `q`'s causal attention over all that they hold.

    The arrays are (tokens, heads, size), for the step's new tokens. `extending` gives the step.
    """
    return _cached_attention(q, k, v, step, layer, scale, window, out)


@operation(
    q=ARRAY,
    k=ARRAY,
    v=ARRAY,
    scale=optional(REAL),
    window=optional(INTEGER),
    bias=optional(ARRAY),
    lengths=optional(ARRAY),
    out=OUTPUT,
)
def _attention(
    trace: Trace,
    q: View,
    k: View,
    v: View,
    scale: Real | float | None,
    causal: object,
    window: int | None,
    bias: View | None,
    lengths: View | None,
    inputs: object,
    out: View | None,
) -> View:
    types = (float_type(q, "q"), float_type(k, "k"), float_type(v, "v"))
    if q.ndim not in (3, 4):
        raise ValueError(f"q has shape {q.shape}; it must be (tokens, heads, size) or (batch, tokens, heads, size)")
    _check_fit(q, k, v)
    causal, inputs = as_flag(causal, "causal"), one_of(("float", "int16"), inputs, "inputs")
    if lengths is not None and k.shape[-3] != q.shape[-3]:
        raise ValueError(f"lengths needs as many keys as queries, and there are {k.shape[-3]} and {q.shape[-3]}")

    out = float_result(trace, out, (*q.shape[:-1], v.shape[-1]), *types)
    bias_type = None if bias is None else float_type(bias, "bias")
    method = Shorts if inputs == "int16" else Floats
    if method is Shorts:
        vouch_for(trace.isa, trace.isa.shorts)
    trace.launch(
        Attention(trace.isa, method, *types, float_type(out, "out"), bias_type, ragged=lengths is not None),
        q=q.with_axes(4),
        k=k.with_axes(4),
        v=v.with_axes(4),
        bias=None if bias is None else _broadcast_bias(bias, q, k, ragged=lengths is not None),
        starts=None if lengths is None else sequence_starts(trace, lengths, q.shape[-3]),
        out=out.with_axes(4),
        scale=_scale(scale, q),
        before=_distance(window),
        after=0 if causal else _distance(window),
    )
    return out


@operation(q=ARRAY, k=ARRAY, v=ARRAY, layer=INTEGER, scale=optional(REAL), window=optional(INTEGER), out=OUTPUT)
def _cached_attention(
    trace: Trace,
    q: View,
    k: View,
    v: View,
    step: object,
    layer: int,
    scale: Real | float | None,
    window: int | None,
    out: View | None,
) -> View:
    q_type, k_type, v_type = float_type(q, "q"), float_type(k, "k"), float_type(v, "v")
    if not isinstance(step, StepTables):
        raise TypeError("step must be the one that `with tw.nn.extending(caches, counts) as step` gives")
    if q.ndim != 3:
        raise ValueError(f"q has shape {q.shape}; it must be (tokens, heads, size)")
    _check_fit(q, k, v)
    tokens, heads, size = q.shape
    if not tokens == k.shape[0] == step.positions.shape[0]:
        raise ValueError(f"q and k have {tokens} and {k.shape[0]} tokens; the step has {step.positions.shape[0]}")
    if v.shape[2] != size:
        raise ValueError(f"v has shape {v.shape}; a cache needs the shape of k, {k.shape}")

    out = float_result(trace, out, q.shape, q_type, k_type, v_type)
    cache_type, key_heads = float_type(step.partials, "the cache"), k.shape[1]
    tables = {"spans": step.spans, "pages": step.pages, "layer": layer}
    numbers = {"scale": _scale(scale, q), "before": _distance(window)}
    trace.launch(Append(trace.isa, cache_type, k_type, v_type), k=k, v=v, header=step.header, **tables)
    if heads > 0:
        trace.launch(
            CachedAttention(trace.isa, cache_type, q_type, float_type(out, "out")),
            q=q,
            segments=step.segments,
            partials=trace.temporary(
                (key_heads, step.partials.shape[0], heads // key_heads, partial_elements(size)), f32
            ),
            unfinished=trace.temporary((step.spans.shape[0], key_heads), i64),
            out=out,
            **tables,
            **numbers,
        )
    return out


def _check_fit(q: View, k: View, v: View) -> None:
    if k.ndim != q.ndim or k.shape[:-3] != q.shape[:-3] or k.shape[-1] != q.shape[-1]:
        raise ValueError(f"k has shape {k.shape} and q has {q.shape}; only their tokens and heads may differ")
    if v.shape[:-1] != k.shape[:-1]:
        raise ValueError(f"v has shape {v.shape} and k has {k.shape}; only their last axes may differ")
    if k.shape[-2] == 0 or q.shape[-2] % k.shape[-2]:
        raise ValueError(f"q has {q.shape[-2]} heads, which must be a multiple of the {k.shape[-2]} that k has")
    if q.shape[-1] == 0:
        raise ValueError(f"q has shape {q.shape}; a head must have at least one value")


def _broadcast_bias(bias: View, q: View, k: View, *, ragged: bool) -> View:
    """As (batch, heads, queries, keys). With lengths, only the kernel knows how many of those it must cover."""
    batch, queries, heads, _ = q.with_axes(4).shape
    corner = bias.with_axes(2).shape[-2:] if ragged else (queries, k.shape[-3])
    shape = (batch, heads, *corner)
    if bias.ndim > q.ndim or not broadcasts_to(bias.shape, shape):
        raise ValueError(
            f"bias has shape {bias.shape}; it must broadcast to (heads, queries, keys), {shape[-q.ndim :]}"
        )
    return bias.broadcast_to(shape)


def _scale(scale: Real | float | None, q: View) -> Real | float:
    if scale is None:
        return 1 / math.sqrt(operator.index(q.shape[-1]))
    if not -_FLOAT32_MAX <= scale <= _FLOAT32_MAX:
        raise ValueError(f"scale is {scale}; it must be finite in float32")
    return scale


def _distance(window: int | None) -> int:
    """To the farthest key that a query sees."""
    if window is None:
        return UNLIMITED
    if window < 1:
        raise ValueError(f"window is {window}; it must be at least 1")
    return smaller(window - 1, UNLIMITED)
