"""The matrix product: pack the weights once, then pack rows, multiply tiles and finish them."""

from tilewright.kernels.gemm.admit import Admit
from tilewright.kernels.gemm.driver import Gemm
from tilewright.kernels.gemm.epilogue import Epilogue
from tilewright.kernels.gemm.pack_weights import PackWeights
from tilewright.kernels.gemm.recipe import Inputs, Recipe
from tilewright.kernels.gemm.weights import Layout

__all__ = ["Admit", "Epilogue", "Gemm", "Inputs", "Layout", "PackWeights", "Recipe"]
