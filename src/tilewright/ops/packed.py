"""`Packed` and `pack`."""

from typing import Any, get_args

import numpy as np

from tilewright.dtypes import BYTES, FLOATS, Array, DType, f32, from_numpy, i8
from tilewright.isa import baseline
from tilewright.kernels.gemm import Admit, Inputs, Recipe
from tilewright.kernels.gemm.recipe import longest_k
from tilewright.ops import tensors
from tilewright.ops.arrays import as_array, element_type
from tilewright.ops.control import current_isa, forced_isa
from tilewright.ops.launch import epilogue_for, gemm_kernel, lay_out, recipe_for, restore
from tilewright.ops.operand import Operand
from tilewright.ops.options import NAMED_ACTIVATIONS, float_result
from tilewright.ops.quantized import Quantized, scales_across
from tilewright.runtime.legacy import Native

_ndarray, _empty, _forced_isa = np.ndarray, np.empty, forced_isa.get  # every lookup shows in a call of 2 us
_TINY = 2.0**-149  # a smaller beta may be 0 in float32

# For one set of types: the checks, the product, the weights in its layout, the result's type, a clamp's bounds.
Shortcut = tuple[Native, Native, memoryview, np.dtype[Any], float, float]


class Packed(Operand):
    """A (K, N) matrix, laid out for this CPU. `pack` makes one."""

    __module__ = "tilewright"

    def __init__(self, b: Any, *, inputs: Inputs = "row") -> None:
        if not isinstance(inputs, str) or inputs not in get_args(Inputs):
            kind = ValueError if isinstance(inputs, str) else TypeError
            raise kind(f'inputs is {inputs!r}; it must be "row", "group" or "float"')
        b = b.unpack() if isinstance(b, Packed) else b
        matrix = b.codes if isinstance(b, Quantized) else as_array(b, "b")
        self._dtype = element_type(matrix.dtype, "b", (*BYTES, *FLOATS))
        if matrix.ndim != 2:
            raise ValueError(f"b has shape {matrix.shape}; it must be one (K, N) matrix")
        if inputs != "row" and not isinstance(b, Quantized):
            raise ValueError(
                f"inputs={inputs!r} is for quantized weights, and b is plain {self._dtype}; quantize it first"
            )
        self._k, self._n = matrix.shape
        self._inputs = inputs
        self._scales = b.scales.copy() if isinstance(b, Quantized) else None
        self._shortcuts: dict[object, Shortcut] = {}
        self._plain: dict[object, Shortcut] = {}  # those of `x @ w` again, by a key that is cheaper to look up
        recipe = self._recipe(f32 if self._scales is not None else self._dtype)
        self._layouts = {recipe.layout: self._lay_out(recipe, b if isinstance(b, Quantized) else matrix)}

    @property
    def shape(self) -> tuple[int, int]:
        return self._k, self._n

    @property
    def inputs(self) -> Inputs:
        """What happens to the floats that meet these weights, if they are quantized."""
        return self._inputs

    @property
    def nbytes(self) -> int:
        """The memory held, padding included."""
        return sum(array.nbytes for array in (*self._layouts.values(), self._scales) if array is not None)

    def unpack(self) -> Any:
        """A copy of what was packed, exactly: a `Quantized`, or an array."""
        matrix = restore(*next(iter(self._layouts.copy().items())), self._k, self._n)
        return matrix if self._scales is None else Quantized(matrix, self._scales.copy())

    def __getstate__(self) -> dict[str, Any]:
        return {"b": self.unpack(), "inputs": self._inputs}  # not our layout, which suits only this CPU

    def __setstate__(self, state: dict[str, Any]) -> None:
        Packed.__init__(self, **state)

    def __repr__(self) -> str:
        kind = self._dtype if self._scales is None else f"quantized, inputs={self._inputs!r}"
        return f"Packed(shape={self.shape}, {kind})"

    def __rmatmul__(self, x: object) -> Any:
        if type(x) is _ndarray and x.ndim == 2:
            m, k = x.shape
            if k == self._k and (shortcut := self._plain.get(x.dtype)) and not _forced_isa():
                _, multiply, weights, result, _, _ = shortcut
                multiply(x, weights, out := _empty((m, self._n), result), None, None, 1.0, None, None, None, 0)
                return out
        y = self._layer(x, None, 1.0, 1.0, None, None)
        return super().__rmatmul__(x) if y is None else y

    def _into(self, x: Any, out: Any) -> Any:
        """As `_layer`, for a product with nothing added."""
        if type(x) is type(out) is _ndarray and (shortcut := self._plain.get(x.dtype)) and not _forced_isa():
            admit, multiply, weights, result, _, _ = shortcut
            if out.dtype is result and admit(x, None, out, self._k, self._n):
                multiply(x, weights, out, None, None, 1.0, None, None, None, 0)
                return out
        return self._layer(x, None, 1.0, 1.0, None, out)

    def _layer(self, x: Any, c: Any, alpha: Any, beta: Any, activation: Any, out: Any) -> Any:
        """A model's usual call, at little cost in Python. None leaves any other, and all errors, to `gemm`."""
        team = 0
        if type(x) is not _ndarray:
            if out is not None or not tensors.is_tensor(x):
                return None
            x, team = tensors.to_array(x, "a"), tensors.openmp_team()
            c = tensors.to_array(c, "c") if tensors.is_tensor(c) else c
        if not (
            type(alpha) is type(beta) is float
            and (out is None or type(out) is _ndarray)
            and (c is None or (type(c) is _ndarray and abs(beta) >= _TINY))
            and (activation is None or type(activation) is str)
        ):
            return None
        out_type, c_type = None if out is None else out.dtype, None if c is None else c.dtype
        key = _forced_isa(), x.dtype, out_type, c_type, activation
        if not (shortcut := self._shortcuts.get(key) or self._find_shortcut(key)):
            return None
        admit, multiply, weights, result, low, high = shortcut
        if out is None:
            if x.shape[-1:] != (self._k,):
                return None
            out = _empty((*x.shape[:-1], self._n), result)
        if not admit(x, c, out, self._k, self._n):
            return None
        multiply(x, weights, out, c, None, alpha, beta, low, high, team)
        return tensors.from_array(out) if team else out

    def _recipe(self, a: DType) -> Recipe:
        """How floats of type `a`, or plain integers, meet this matrix."""
        if self._scales is None:
            return recipe_for(current_isa(), a, self._dtype)
        return recipe_for(current_isa(), a, i8, self._inputs, self._inputs == "row" and self._k > longest_k(i8, i8))

    def _lay_out(self, recipe: Recipe, b: Quantized | Array) -> Array:
        if isinstance(b, Quantized):
            return lay_out(recipe.isa, recipe.layout, b.codes, scales_across(b, -2, "b"))
        return lay_out(recipe.isa, recipe.layout, b, None)

    def _bytes_for(self, recipe: Recipe) -> Array:
        """The matrix as `recipe` reads it. A layout that it has not had yet is made once, and kept."""
        layout = recipe.layout
        if layout not in self._layouts:
            self._layouts.setdefault(layout, self._lay_out(recipe, self.unpack()))
        return self._layouts[layout]

    def _find_shortcut(self, key: tuple[Any, ...]) -> Shortcut | None:
        """Make and keep the shortcut for a call's NumPy types, if they are native floats that can meet us."""
        forced, *given, activation = key
        a, out, c = types = [None if dtype is None else from_numpy(dtype) for dtype in given]
        floats = all(
            dtype is None or (dtype.isnative and ours in FLOATS) for dtype, ours in zip(given, types, strict=True)
        )
        is_plain_integer = self._scales is None and self._dtype in BYTES
        if a is None or not floats or is_plain_integer or activation not in NAMED_ACTIVATIONS:
            return None
        recipe, (kind, low, high) = self._recipe(a), NAMED_ACTIVATIONS[activation]
        usual = float_result(a, self._dtype)
        out = out or usual
        admit, multiply = Admit.load(baseline(), c is not None), gemm_kernel(recipe, epilogue_for(out, c, kind))
        self._shortcuts[key] = admit, multiply, self._bytes_for(recipe).data, out.numpy, low, high
        if out is usual and not (forced or c or kind):
            self._plain[a.numpy] = self._shortcuts[key]
        return self._shortcuts[key]


def pack(b: Any, *, inputs: Inputs = "row") -> Packed:
    """Lay a (K, N) `Quantized`, integer or float matrix out for this CPU, to be the right operand of products.

    `inputs` says what happens to the floats that meet quantized weights: int8 with one scale a `"row"`, int8
    with a scale for each `"group"` of 128 along K, or they stay `"float"`.
    """
    return Packed(b, inputs=inputs)
