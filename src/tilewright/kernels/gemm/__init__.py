"""The matrix product: pack the weights once, then pack rows, multiply tiles and finish them."""

from tilewright.kernels.gemm.driver import Gemm
from tilewright.kernels.gemm.epilogue import Epilogue
from tilewright.kernels.gemm.pack_weights import PackWeights
from tilewright.kernels.gemm.recipe import Recipe
from tilewright.kernels.gemm.weights import Layout

__all__ = ["Epilogue", "Gemm", "Layout", "PackWeights", "Recipe"]
