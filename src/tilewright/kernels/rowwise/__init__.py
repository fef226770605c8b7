"""A transformer's kernels that go row by row. Each sums in an order that no vector width or thread count changes."""

from tilewright.kernels.rowwise.gather import Gather
from tilewright.kernels.rowwise.norms import LayerNorm, Normalize, RmsNorm
from tilewright.kernels.rowwise.pool import Pool, Pooling
from tilewright.kernels.rowwise.softmax import Softmax

__all__ = ["Gather", "LayerNorm", "Normalize", "Pool", "Pooling", "RmsNorm", "Softmax"]
