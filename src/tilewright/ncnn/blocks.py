"""ncnn's block-quantized weights: codes of 4, 6 or 8 bits, with a multiplier for each block along K."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.dtypes import Array, i8, u8
from tilewright.ncnn.options import integer, reciprocals, typed
from tilewright.ops import Packed, Quantized, pack
from tilewright.ops.factors import QUANTIZABLE


@dataclass(frozen=True)
class Blocks:
    bits: int
    size: int
    has_input_scales: bool

    @staticmethod
    def of(scale_term: Any) -> "Blocks | None":
        """From 400 up, the three digits of `int8_scale_term` are the fields."""
        if (term := integer(scale_term, "int8_scale_term")) < 400:
            return None
        bits, has_input_scales, size_code = term // 100, term // 10 % 10, term % 10
        if bits not in (4, 6, 8) or has_input_scales > 1 or size_code > 2:
            raise ValueError(
                f"int8_scale_term is {term}; for block-quantized weights, its digits must be the bits (4, 6 or 8), "
                "whether there are input scales (0 or 1), and the block's size (0, 1 or 2 for 32, 64 or 128)"
            )
        return Blocks(bits, 32 << size_code, bool(has_input_scales))

    def check_flags(self, **flags: Any) -> None:
        """Refuses the layouts that ncnn does."""
        needed = {"constantA": 0, "constantB": 1, "transB": 1}
        if self.bits < 8:
            needed |= {"transA": 0, "output_N1M": 0, "output_transpose": 0}
        for name, value in needed.items():
            if flags[name] != value:
                raise ValueError(f"{name} must be {value} where the weights are block-quantized to {self.bits} bits")

    def row_bytes(self, k: int) -> int:
        return -(-k * self.bits // 8)

    def count(self, k: int) -> int:
        return -(-k // self.size)

    def weights(self, data: Any, multipliers: Any, input_scales: Any, n: int, k: int) -> Packed:
        """B from a layer's constants. An `n` or a `k` of 0 is left to the data."""
        codes = self._codes(typed(data, "B_data", [i8, u8]), n, k)
        n, k = codes.shape
        if multipliers is None:
            raise ValueError("B_data_quantize_scales must be given: it says what made B_data's codes")
        if self.has_input_scales != (input_scales is not None):
            raise ValueError("B_data_input_scales must be given if int8_scale_term's middle digit is 1, and only then")
        if input_scales is not None:
            input_scales = typed(input_scales, "B_data_input_scales", QUANTIZABLE)
        scales = reciprocals(multipliers, "B_data_quantize_scales", (n, self.count(k)))
        b = Quantized(codes.T, scales.T, bits=4 if self.bits == 4 else 8, block=(self.size, 1))
        # ncnn quantizes A, in the same blocks, only for weights of 8 bits.
        return pack(b, inputs="row" if self.bits == 8 else "float", input_scales=input_scales)

    def _codes(self, rows: Array, n: int, k: int) -> Array:
        """Each row is a stream of two's-complement codes, lowest bit first."""
        if rows.ndim != 2:
            raise ValueError(f"B_data has shape {rows.shape}; it must be N rows of bytes")
        n, k = n or len(rows), k or rows.shape[1] * 8 // self.bits
        if rows.shape != (n, self.row_bytes(k)):
            raise ValueError(
                f"B_data has shape {rows.shape}; {n} rows of {k} codes of {self.bits} bits need {n, self.row_bytes(k)}"
            )
        first_byte, first_bit = np.divmod(np.arange(k) * self.bits, 8)
        last_byte = np.minimum(first_byte + 1, rows.shape[1] - 1)
        pairs = rows.view(np.uint8)[:, first_byte] | rows[:, last_byte].astype(np.int16) << 8
        pairs <<= (16 - self.bits - first_bit).astype(np.int16)  # the code's sign bit becomes the pair's
        codes: Array = (pairs >> (16 - self.bits)).astype(np.int8)
        return codes
