"""ncnn's Gemm layer on our kernels, and a reader for the Gemm layers of ncnn's model files."""

from tilewright.ncnn.gemm import Gemm
from tilewright.ncnn.model import load

__all__ = ["Gemm", "load"]
