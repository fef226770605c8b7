"""`gemm` and the packed layouts on OpenCL devices."""

try:
    import pyopencl  # noqa: F401
except ImportError as error:
    raise ImportError(f"tilewright.opencl needs pyopencl ({error}): pip install pyopencl") from error

from tilewright.opencl.config import Config
from tilewright.opencl.device import devices
from tilewright.opencl.layouts import interleave4x4, reshape_lhs, reshape_rhs
from tilewright.opencl.operands import pack
from tilewright.opencl.product import gemm

__all__ = ["Config", "devices", "gemm", "interleave4x4", "pack", "reshape_lhs", "reshape_rhs"]
