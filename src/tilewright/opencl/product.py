"""`gemm`: check the arguments, bring them to the device, and run the kernels."""

from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array

from tilewright.calls.views import require_broadcast
from tilewright.dtypes import f32
from tilewright.opencl.arguments import check_config, deliver, destination, floats, on_device
from tilewright.opencl.config import Config
from tilewright.opencl.driver import Epilogue, multiply
from tilewright.opencl.operands import DevicePacked, checked, pack, upload
from tilewright.opencl.shapes import resolve
from tilewright.opencl.stream import Stream
from tilewright.opencl.views import View
from tilewright.ops import Packed, Quantized
from tilewright.ops.options import parse_activation, real_number


def gemm(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    activation: str | tuple[float, float] | None = None,
    out: Any = None,
    config: Config | None = None,
    cycle_b: bool = False,
    queue: cl.CommandQueue | None = None,
) -> Any:
    """`activation(alpha * (a @ b) + beta * c)` on an OpenCL device, by the rules of `tilewright.gemm`.

    If `a`, `b` or `c` is a `pyopencl.array`, so is the result, and the call returns once the work is
    enqueued. The M rows of `a` or of `out` may be D planes of H, as a strided (batch, D, H, columns) view.
    With `cycle_b`, batch z meets `b[z % len(b)]`.
    """
    given = a, b, c
    check_config(config)
    alpha, beta = real_number(alpha, "alpha"), real_number(beta, "beta")
    activate = parse_activation(activation)
    if activate.kind not in (None, "clamp", "gelu", "silu"):
        raise ValueError(f'activation is {activation!r}; OpenCL has "relu", "gelu", "silu" and a (low, high) pair')
    epilogue = Epilogue(activate.kind or "clamp", alpha, 0.0 if c is None else beta, activate.low, activate.high)
    if isinstance(b, Packed):
        b = pack(b, config=config, queue=Stream(queue, a, c, out).queue)
    a, b = _checked_operands(a, b)
    target = None if out is None else destination(out)
    shapes = resolve(tuple(a.shape), tuple(b.shape), None if target is None else target.shape, cycle_b)
    c = None if c is None else _checked_addend(c, shapes.result)

    stream = Stream(queue, a, b, c, target)
    if isinstance(target, cl_array.Array):
        y = View.of("out", target)
    else:
        dtype = _result_type(a, b) if target is None else target.dtype.newbyteorder("=")
        y = stream.empty("the result", shapes.result, dtype, keep=on_device(*given))
    if 0 not in y.shape:
        addend = (stream.view("c", c) if epilogue.beta else y).broadcast(y.shape)
        left = upload(stream, "a", a, -1).with_axes(*shapes.a_lacks)
        right = b if isinstance(b, DevicePacked) else upload(stream, "b", b, -2).with_axes(*shapes.b_lacks)
        y_planes, c_planes = (view.with_axes(*shapes.result_lacks) for view in (y, addend))
        multiply(stream, y_planes, c_planes, left, right, shapes, epilogue, config)

    if target is None:
        return deliver(stream, y, *given)
    if isinstance(target, cl_array.Array):
        return stream.to_device(y, target)
    target[...] = stream.to_host(y)
    return out


def _has_codes(x: Any) -> bool:
    return x.operand.scales is not None if isinstance(x, DevicePacked) else isinstance(x, Quantized)


def _checked_operands(a: Any, b: Any) -> tuple[Any, Any]:
    if isinstance(a, Packed | DevicePacked):
        raise TypeError("a packed matrix can only be the right operand, b")
    a = checked("a", a, float64=_has_codes(b))
    if not isinstance(b, DevicePacked):
        b = checked("b", b, float64=_has_codes(a))
    elif _has_codes(a) and not _has_codes(b):
        raise TypeError("a Quantized cannot meet packed floats: pack a Quantized, or pass a.dequantize()")
    return a, b


def _checked_addend(c: Any, result: tuple[int, ...]) -> Any:
    c = floats("c", float(c) if type(c) is int else c, float64=True)
    require_broadcast("c", c.shape, result)
    return c


def _result_type(a: Any, b: Any) -> np.dtype[Any]:
    plain = [x.operand.values if isinstance(x, DevicePacked) else x for x in (a, b) if not _has_codes(x)]
    types = {x.dtype for x in plain}
    return types.pop() if len(types) == 1 else f32.numpy
