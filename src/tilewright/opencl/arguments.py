"""Arguments in and results out, wherever they live. On the host, the CPU's rules hold."""

from typing import Any

import numpy as np
import pyopencl.array as cl_array

from tilewright.calls import arrays
from tilewright.dtypes import FLOATS, Array, f64
from tilewright.opencl.config import Config
from tilewright.opencl.stream import Stream
from tilewright.opencl.views import View


def on_device(*given: object) -> bool:
    return any(isinstance(x, cl_array.Array) for x in given)


def floats(name: str, x: Any, *, float64: bool = False) -> Array | cl_array.Array:
    """`x` as an array of floats, where it is. With `float64`, such values on the host count as float32."""
    if isinstance(x, cl_array.Array):
        arrays.element_type(x.dtype, name, FLOATS)
        return x
    array = arrays.as_array(x, name)
    if arrays.element_type(array.dtype, name, (*FLOATS, f64) if float64 else FLOATS) is f64:
        with np.errstate(over="ignore"):
            return array.astype(np.float32)
    return array


def destination(out: Any) -> Array | cl_array.Array:
    target = out if isinstance(out, cl_array.Array) else arrays.as_output(out)
    arrays.element_type(target.dtype, "out", FLOATS)
    if target.size and any(n > 1 and step == 0 for n, step in zip(target.shape, target.strides, strict=True)):
        raise ValueError("out is a broadcast view; each of its elements must have memory of its own")
    return target


def check_config(config: object) -> None:
    if config is not None and not isinstance(config, Config):
        raise TypeError(f"config has type {type(config).__name__}; it must be a tilewright.opencl.Config")


def deliver(stream: Stream, result: View, *given: object) -> Any:
    """A new result, on the device if an input was there, else on the host."""
    return stream.to_device(result) if on_device(*given) else arrays.as_result(stream.to_host(result), *given)
