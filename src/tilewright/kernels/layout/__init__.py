"""The blocked layouts and their inverses: one permutation, between a plain matrix and a packed one."""

from tilewright.kernels.layout.digits import Blocks
from tilewright.kernels.layout.rearrange import Rearrange

__all__ = ["Blocks", "Rearrange"]
