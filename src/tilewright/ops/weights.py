"""Into the packed layout of `kernels/gemm/weights.py`, and out of it again."""

import numpy as np

from tilewright.calls import Trace, View
from tilewright.dtypes import Array, DType, u8
from tilewright.formats import NIBBLE_BLOCK
from tilewright.ir import ceil_div, round_up
from tilewright.kernels.gemm import Layout, PackWeights
from tilewright.ops.factors import Codes
from tilewright.ops.grids import codes_on_grids
from tilewright.ops.quantizing import to_codes


def lay_out(trace: Trace, layout: Layout, b: View | Codes, out: View | None = None) -> View:
    """The packed bytes of each (K, N) matrix of a batch. Floats are quantized if the layout is for codes."""
    if layout.format.scales and isinstance(b, View):
        b = to_codes(trace, b, "column")
    values, (scales, offsets) = (b.codes, b.by_block(trace, -2, "b")) if isinstance(b, Codes) else (b, (None, None))
    packed = trace.result(out, (*values.shape[:-2], layout.nbytes(*values.shape[-2:])), u8)
    steps = b.steps if isinstance(b, Codes) and layout.format.stepped else None
    trace.launch(PackWeights(trace.isa, layout), b=values, scales=scales, offsets=offsets, steps=steps, packed=packed)
    return packed


class Restorer:
    """Copies the parts of one (K, N) matrix out of its packed bytes."""

    def __init__(self, layout: Layout, packed: Array, k: int, n: int) -> None:
        self._layout = layout
        self._shape = (k, n)
        panels, panel_bytes = ceil_div(n, layout.columns), layout.panel_bytes(k)
        self._panels = packed[: panels * panel_bytes].reshape(panels, panel_bytes)

    def values(self) -> Array:
        layout, (k, n) = self._layout, self._shape
        panels, padded_k = len(self._panels), round_up(k, layout.padding)
        stored = self._without_headers().view(
            u8.numpy if layout.bias or layout.format.nibbles else layout.format.dtype.numpy
        )
        groups = stored.reshape(panels, padded_k // layout.group_depth, 1, layout.columns, layout.interleave)
        if layout.format.nibbles:
            groups = np.concatenate([groups & 15, groups >> 4], axis=2)
        matrix = groups.transpose(1, 2, 4, 0, 3).reshape(padded_k, panels * layout.columns)[:k, :n].copy()
        if layout.format.stepped:
            return codes_on_grids(matrix, self.steps(), -2)
        if layout.bias:
            matrix -= layout.bias % 256
        return matrix.view(layout.format.dtype.numpy)

    def scales(self) -> Array:
        """Those of a format with blocks."""
        return self._factors(0, self._layout.format.scales)

    def offsets(self) -> Array:
        return self._factors(self._layout.scales_bytes, self._layout.format.offsets)

    def steps(self) -> Array:
        by_block = self._stepped_blocks()[..., : self._layout.columns].transpose(1, 0, 2)
        return by_block.reshape(len(by_block), len(self._panels) * self._layout.columns)[:, : self._shape[1]].copy()

    def _stepped_blocks(self) -> Array:
        layout = self._layout
        shape = ceil_div(self._shape[0], NIBBLE_BLOCK), layout.columns + layout.values_bytes(NIBBLE_BLOCK)
        return self._panels[:, layout.header_bytes :].reshape(len(self._panels), *shape)

    def _without_headers(self) -> Array:
        layout = self._layout
        if layout.format.stepped:
            return self._stepped_blocks()[..., layout.columns :]
        if not layout.format.block:
            return self._panels[:, layout.header_bytes :]
        is_value = np.arange(self._panels.shape[1]) % layout.block_bytes >= layout.header_bytes
        return self._panels.compress(is_value, axis=1)

    def _factors(self, start: int, dtype: DType | None) -> Array:
        assert dtype
        layout = self._layout
        headers = np.arange(0, self._panels.shape[1], layout.block_bytes)
        places = headers[:, None] + np.arange(start, start + layout.columns * dtype.size)
        factors = self._panels.take(places, axis=1).view(dtype.numpy).transpose(1, 0, 2)
        by_block = factors.reshape(len(headers), len(self._panels) * layout.columns)
        return by_block[:, : self._shape[1]].astype(np.float32)
