"""ncnn's Gemm layer, as one call of `gemm`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright.calls.arrays import as_array, as_output, as_result
from tilewright.dtypes import FLOATS, Array, f32, i8
from tilewright.ncnn.blocks import Blocks
from tilewright.ncnn.options import NO_C, c_shape, c_type_of, flag, integer, is_int8, reciprocals, typed
from tilewright.ops import Quantized, gemm, pack, quantize
from tilewright.ops.factors import QUANTIZABLE
from tilewright.ops.options import real_number

_FLOAT32 = f32.numpy


class Gemm:
    """`(A @ B + beta * C) * alpha`, in floats or, with `int8_scale_term=2`, in int8. The names are ncnn's.

    An operand is constant if its `*_data` is given, as stored: transposed if `transA` or `transB`. The other
    `constant*` options are then optional, and must agree with the data. The constants of an int8 layer are
    int8, and their scales are the multipliers that made them so. Call the layer with the other operands.
    An `int8_scale_term` of 400 or more means that B is quantized in blocks.
    """

    _blocks: Blocks | None = None  # which older pickles lack

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        beta: float = 1.0,
        transA: int = 0,
        transB: int = 0,
        constantA: int | None = None,
        constantB: int | None = None,
        constantC: int | None = None,
        constantM: int = 0,
        constantN: int = 0,
        constantK: int = 0,
        constant_broadcast_type_C: int | None = None,
        output_N1M: int = 0,
        output_elemtype: int = 0,
        output_transpose: int = 0,
        int8_scale_term: int = 0,
        A_data: Any = None,
        B_data: Any = None,
        C_data: Any = None,
        A_data_int8_scales: Any = None,
        B_data_int8_scale: Any = None,
        B_data_quantize_scales: Any = None,
        B_data_input_scales: Any = None,
        # These four tune ncnn's own memory layout, and change no result.
        output_elempack: int = 0,
        constant_TILE_M: int = 0,
        constant_TILE_N: int = 0,
        constant_TILE_K: int = 0,
    ) -> None:
        self._alpha = real_number(alpha, "alpha")
        self._c_factor = self._alpha * real_number(beta, "beta")  # ncnn's alpha scales C too
        self._transposed = {"A": flag(transA, "transA"), "B": flag(transB, "transB")}
        self._output_n1m = flag(output_N1M, "output_N1M")
        self._output_transpose = flag(output_transpose, "output_transpose")
        self._int8 = is_int8(int8_scale_term)
        self._blocks = blocks = Blocks.of(int8_scale_term)
        asks_for_float32 = integer(output_elemtype, "output_elemtype", 0, 3) == 1
        self._keeps_float32 = blocks is not None or (asks_for_float32 and not self._int8)

        self._c_type = None
        if constant_broadcast_type_C is not None and (constantC or C_data is not None):
            self._c_type = integer(constant_broadcast_type_C, "constant_broadcast_type_C", NO_C, 4)
        self._inputs = _run_time_operands(
            A=(constantA, A_data), B=(constantB, B_data), C=(constantC, C_data), no_c=self._c_type == NO_C
        )
        self._c = None if C_data is None else typed(C_data, "C_data", QUANTIZABLE).astype(np.float32)
        if blocks:
            constants = {"constantA": A_data is not None, "constantB": B_data is not None}
            layout = {"output_N1M": output_N1M, "output_transpose": output_transpose}
            blocks.check_flags(transA=transA, transB=transB, **constants, **layout)
            if B_data_int8_scale is not None:
                raise ValueError("B_data_int8_scale is given, but blocks have their own: B_data_quantize_scales")
            n, k = integer(constantN, "constantN"), integer(constantK, "constantK")
            b = blocks.weights(B_data, B_data_quantize_scales, B_data_input_scales, n, k)
        elif B_data_quantize_scales is not None or B_data_input_scales is not None:
            raise ValueError("B_data_quantize_scales and B_data_input_scales need an int8_scale_term of 400 or more")
        else:
            b = self._constant("B", B_data, B_data_int8_scale, constantK=constantK, constantN=constantN)
        a = self._constant("A", A_data, A_data_int8_scales, constantM=constantM, constantK=constantK)
        if a is not None and b is not None:
            _product_shape(a.shape, b.shape)
        # Only a right operand can be packed, so a layer whose one constant is A computes Y.T = B.T @ A.T.
        self._swapped = b is None and a is not None
        self._a: Any = pack(a.T) if self._swapped else a
        self._b: Any = b if b is None or blocks else pack(b)

        # A model's usual layer, `x @ weights + bias`, needs nothing of ours on the way to `gemm`.
        self._is_linear = (
            (a is None and b is not None)
            and not (transA or output_N1M or output_transpose)
            and (self._c is None or (self._c.shape == b.shape[1:] and self._c_type in (None, 4)))
        )

    def __call__(self, *inputs: Any, out: Any = None) -> Any:
        """Y, from those of A, B and C that are not constant, in that order. C may be left out."""
        if self._is_linear and len(inputs) == 1:
            x = inputs[0]
            if type(x) is np.ndarray and x.ndim == 2 and x.dtype is _FLOAT32:
                return gemm(x, self._b, self._c, alpha=self._alpha, beta=self._c_factor, out=out)

        given = self._name_inputs(inputs)
        a: Any = self._matrix("A", given["A"]) if "A" in given else self._a
        b: Any = self._matrix("B", given["B"]) if "B" in given else self._b
        m, n = _product_shape(a.shape[::-1] if self._swapped else a.shape, b.shape)
        c = self._addend(given.get("C", self._c), m, n)

        rows, columns = (n, m) if self._output_transpose else (m, n)
        shape = (rows, 1, columns) if self._output_n1m else (rows, columns)
        result = np.empty(shape, self._storage(given)) if out is None else as_output(out, shape)
        y = result[:, 0] if self._output_n1m else result
        y = y.T if self._output_transpose else y

        if self._int8 and "B" in given:
            b = quantize(b, "tensor")  # `gemm` quantizes A by row, as ncnn does, but would take B by column
        if self._swapped:
            a, b, c, y = b.T, a, None if c is None else np.atleast_2d(c).T, y.T
        gemm(a, b, c, alpha=self._alpha, beta=self._c_factor, out=y)
        return as_result(result, *inputs) if out is None else out

    def __repr__(self) -> str:
        sizes = {"A": self._a, "B": self._b, "C": self._c}
        constants = [
            f"{name}={x.shape[::-1] if name == 'A' and self._swapped else x.shape}"
            for name, x in sizes.items()
            if x is not None
        ]
        kind = "int8" if self._int8 else "float"
        if self._blocks:
            kind = f"int{self._blocks.bits} in blocks of {self._blocks.size}"
        return f"Gemm({', '.join([kind, f'inputs={self._inputs}', *constants])})"

    def _name_inputs(self, inputs: Sequence[Any]) -> dict[str, Array]:
        if inputs and inputs[-1] is None and self._inputs[len(inputs) - 1 :] == ("C",):
            inputs = inputs[:-1]
        if not len(self._inputs) - ("C" in self._inputs) <= len(inputs) <= len(self._inputs):
            wanted = ", ".join(self._inputs).replace("C", "an optional C") or "no input"
            given = f"{len(inputs)} argument{'s' * (len(inputs) != 1)}"
            raise TypeError(f"this layer takes {wanted}, and was given {given}")
        return {
            name: typed(x, name, QUANTIZABLE if self._int8 or name == "C" else FLOATS)
            for name, x in zip(self._inputs, inputs, strict=False)
        }

    def _matrix(self, name: str, stored: Array) -> Array:
        """A as (M, K), or B as (K, N)."""
        if stored.ndim == 1:
            stored = stored[None]
        elif stored.ndim == 3 and stored.shape[1] == 1:
            stored = stored[:, 0]
        elif stored.ndim != 2:
            raise ValueError(
                f"{name} has shape {stored.shape}; it must be (rows, columns), (rows, 1, columns) or one row"
            )
        return stored.T if self._transposed[name] else stored

    def _constant(self, name: str, data: Any, multipliers: Any, **declared: int) -> Any:
        """A copy of a constant A or B, as a matrix or a `Quantized`. None if it comes at run time."""
        scales_name = "A_data_int8_scales" if name == "A" else "B_data_int8_scale"
        if multipliers is not None and (data is None or not self._int8):
            raise ValueError(f"{scales_name} is given, which needs int8_scale_term=2 and an int8 {name}_data")
        if data is None:
            return None
        if not self._int8 and as_array(data, f"{name}_data").dtype == np.int8:
            raise TypeError(f"{name}_data is int8, which needs int8_scale_term=2 and {scales_name}")
        matrix = self._matrix(name, typed(data, f"{name}_data", [i8] if self._int8 else FLOATS))
        if self._int8 and multipliers is None:
            raise ValueError(f"{scales_name} must be given: in an int8 layer, it says what made {name}_data's codes")
        for (option, size), actual in zip(declared.items(), matrix.shape, strict=True):
            if integer(size, option) not in (0, actual):
                raise ValueError(f"{option} is {size}, but {name}_data makes it {actual}")
        if name == "A":
            matrix = matrix.copy("K")  # A may be kept as it is, but B is always packed
        if not self._int8:
            return matrix
        return Quantized(matrix, reciprocals(multipliers, scales_name, (len(matrix) if name == "A" else 1, 1)))

    def _addend(self, c: Array | None, m: int, n: int) -> Array | None:
        if c is None:
            return None
        c_type = c_type_of(c.shape, m, n) if self._c_type is None else self._c_type
        shape = c_shape(c_type, m, n)
        if c.size != math.prod(shape) or (c_type == 3 and c.ndim > 1 and c.shape != shape):
            raise ValueError(f"C has shape {c.shape}; with M = {m} and N = {n}, type {c_type} needs {shape}")
        return c.reshape(shape)

    def _storage(self, given: dict[str, Array]) -> np.dtype[Any]:
        """ncnn's storage mode is an option of the whole net. Here the inputs show it."""
        types = {given[name].dtype for name in "AB" if name in given} or {c.dtype for c in given.values()}
        dtype = types.pop() if len(types) == 1 else _FLOAT32
        return dtype if dtype.itemsize == 2 and not self._keeps_float32 else _FLOAT32


def _run_time_operands(*, no_c: bool, **operands: tuple[int | None, Any]) -> tuple[str, ...]:
    """The names of the operands that are not constant, from each one's `constant*` flag and data."""
    if no_c and operands.pop("C")[1] is not None:
        raise ValueError(f"C_data is given, but constant_broadcast_type_C is {NO_C}, which means no C")
    for name, (declared, data) in operands.items():
        if declared is not None and flag(declared, f"constant{name}") != (data is not None):
            raise ValueError(
                f"constant{name} is {declared}, but {name}_data is {'missing' if data is None else 'given'}"
            )
    return tuple(name for name, (_, data) in operands.items() if data is None)


def _product_shape(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, int]:
    if a[1] != b[0]:
        raise ValueError(f"A is {a} and B is {b}, after transA and transB; K must agree")
    return a[0], b[1]
