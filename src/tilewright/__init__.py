"""Fast, exact low-precision kernels for NumPy and PyTorch."""

__version__ = "0.1.0"
