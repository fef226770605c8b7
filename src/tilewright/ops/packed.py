"""`Packed` and `pack`."""

from collections.abc import Callable
from typing import Any, get_args

import numpy as np

from tilewright.dtypes import BYTES, FLOATS, Array, DType, f32, from_numpy, i8
from tilewright.kernels.gemm import Activation, Epilogue, Inputs, Layout, Recipe
from tilewright.kernels.gemm.recipe import longest_k
from tilewright.ops import tensors
from tilewright.ops.arrays import as_array, element_type
from tilewright.ops.control import current_isa, forced_isa
from tilewright.ops.launch import gemm_kernel, lay_out, restore
from tilewright.ops.operand import Operand
from tilewright.ops.options import NAMED_ACTIVATIONS
from tilewright.ops.quantized import Quantized, scales_across

# Every lookup shows in a call of 2 us.
_ndarray, _empty, _may_overlap, _forced_isa = np.ndarray, np.empty, np.may_share_memory, forced_isa.get
_TINY = 2.0**-149  # a smaller beta may be 0 in float32

Shortcut = tuple[Callable[..., None], memoryview]  # a kernel, and the weights in its layout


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
        self._shortcuts: dict[object, Shortcut | None] = {}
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
        if type(x) is _ndarray and 1 <= x.ndim <= 3:
            shape, dtype = x.shape, x.dtype
            key = (_forced_isa(), dtype)
            shortcut = self._shortcuts.get(key) or self._find_shortcut(key, dtype, dtype, None, None)
            if shortcut and shape[-1] == self._k:
                out = _empty((*shape[:-1], self._n), dtype)
                shortcut[0](x, shortcut[1], out, None, None, 1.0, None, None, None, 0)
                return out
        return super().__rmatmul__(x)

    def _layer(self, x: Any, bias: Any, alpha: Any, beta: Any, activation: Any, out: Any) -> Any:
        """A model's usual call, with few checks to pay for. None leaves any other, and all errors, to `gemm`."""
        if type(x) is not _ndarray:
            if out is not None or not tensors.is_tensor(x):
                return None
            x, team = tensors.to_array(x, "a"), tensors.openmp_team()
            bias = tensors.to_array(bias, "c") if tensors.is_tensor(bias) else bias
        else:
            team = 0
        if not (
            1 <= x.ndim <= 3
            and x.shape[-1] == self._k
            and type(alpha) is type(beta) is float
            and (activation is None or (type(activation) is str and activation in NAMED_ACTIVATIONS))
            and (bias is None or (type(bias) is _ndarray and bias.shape == (self._n,) and abs(beta) >= _TINY))
        ):
            return None
        shape = (*x.shape[:-1], self._n)
        if out is None:
            out = _empty(shape, x.dtype)
        elif (
            type(out) is not _ndarray
            or out.shape != shape
            or not out.flags.carray
            or _may_overlap(out, x)
            or (bias is not None and _may_overlap(out, bias))
        ):
            return None
        kind, low, high = NAMED_ACTIVATIONS[activation]
        key = (_forced_isa(), x.dtype, out.dtype, None if bias is None else bias.dtype, kind)
        if not (shortcut := self._shortcuts.get(key) or self._find_shortcut(key, *key[1:])):
            return None
        shortcut[0](x, shortcut[1], out, bias, None, alpha, beta, low, high, team)
        return tensors.from_array(out) if team else out

    def _recipe(self, a: DType) -> Recipe:
        """How floats of type `a`, or plain integers, meet this matrix."""
        if self._scales is None:
            return Recipe(current_isa(), a, self._dtype)
        return Recipe(
            current_isa(), a, i8, self._inputs, self._inputs == "row" and self._k > longest_k(i8, i8)
        )

    def _lay_out(self, recipe: Recipe, b: Quantized | Array) -> Array:
        if isinstance(b, Quantized):
            return lay_out(recipe.isa, recipe.layout, b.codes, scales_across(b, -2, "b"))
        return lay_out(recipe.isa, recipe.layout, b, None)

    def _bytes_for(self, recipe: Recipe) -> Array:
        """The matrix as `recipe` reads it. A layout that it has not had yet is made once, and kept."""
        layout: Layout = recipe.layout
        if layout not in self._layouts:
            self._layouts.setdefault(layout, self._lay_out(recipe, self.unpack()))
        return self._layouts[layout]

    def _find_shortcut(
        self,
        key: object,
        a: np.dtype[Any],
        out: np.dtype[Any],
        c: np.dtype[Any] | None,
        activation: Activation | None,
    ) -> Shortcut | None:
        """What a call with native floats of these types needs, kept under `key`. Other calls go the long way."""
        if key not in self._shortcuts:
            types = [
                from_numpy(dtype) if dtype.isnative else None for dtype in (a, out, a if c is None else c)
            ]
            floats = [dtype for dtype in types if dtype and dtype in FLOATS]
            found = None
            if len(floats) == 3 and (self._dtype.is_float or self._scales is not None):
                recipe = self._recipe(floats[0])
                epilogue = Epilogue(floats[1], None if c is None else floats[2], activation)
                found = gemm_kernel(recipe, epilogue), self._bytes_for(recipe).data
            self._shortcuts[key] = found
        return self._shortcuts[key]


def pack(b: Any, *, inputs: Inputs = "row") -> Packed:
    """Lay a (K, N) `Quantized`, integer or float matrix out for this CPU, to be the right operand of products.

    `inputs` says what happens to the floats that meet quantized weights: int8 with one scale a `"row"`, int8
    with a scale for each `"group"` of 128 along K, or they stay `"float"`.
    """
    return Packed(b, inputs=inputs)
