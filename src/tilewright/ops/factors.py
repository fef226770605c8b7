"""The two sides of a product, as lowerings see them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np

from tilewright.calls import Composite, Real, Shape, Trace, View
from tilewright.dtypes import FLOATS, f64
from tilewright.formats import INT8, Format
from tilewright.kernels.even_scales import RequireEvenScales
from tilewright.kernels.gemm import Layout
from tilewright.kernels.rowwise.norms import Norm

QUANTIZABLE = (*FLOATS, f64)


@dataclass(frozen=True)
class Codes(Composite):
    """int8 codes, which stand for `codes * scales + offsets`. Without blocks, those two broadcast against them."""

    codes: View
    scales: View
    offsets: View | None = None
    format: Format = INT8
    steps: View | None = None

    @property
    def shape(self) -> Shape:
        return self.codes.shape

    @property
    def parts(self) -> list[View]:
        """Each with as many axes as the codes."""
        return [getattr(self, name).with_axes(self.codes.ndim) for name in self._names]

    def mapped(self, change: Callable[[View], View], format: Format | None = None) -> Self:
        """With the same change made to each of the `parts`."""
        changed: dict[str, Any] = dict(zip(self._names, map(change, self.parts), strict=True))
        return replace(self, **changed, format=format or self.format)

    @property
    def _names(self) -> list[str]:
        return [name for name in ("codes", "scales", "offsets", "steps") if getattr(self, name)]

    def by_block(self, trace: Trace, k_axis: int, name: str) -> tuple[View, View | None]:
        """The scales and the offsets, with one element along K for each block, or else for all of K."""
        self.format.require_along(k_axis, name)
        if self.format.block:
            return self.scales, self.offsets
        scales = self._across(trace, self.scales, k_axis, uneven(k_axis, name))
        return scales, self.offsets and self._across(trace, self.offsets, k_axis, uneven(k_axis, name, "offsets"))

    def _across(self, trace: Trace, factors: View, k_axis: int, refusal: str) -> View:
        factors = factors.with_axes(max(self.codes.ndim, 2)).swapaxes(k_axis, -1)
        if factors.shape[-1] == 0:
            factors = trace.constant(np.zeros(1, np.float32)).broadcast_to((*factors.shape[:-1], 1))
        elif factors.shape[-1] > 1:
            trace.launch(RequireEvenScales(trace.isa, refusal), scales=factors)
        return factors[..., :1].swapaxes(k_axis, -1)


def uneven(k_axis: int, name: str, factors: str = "scales") -> str:
    per = "row" if k_axis == -1 else "column"
    return f'the {factors} of {name} vary along K; quantize it per="{per}" or per="tensor"'


@dataclass(frozen=True)
class Prepacked(Composite):
    """A (K, N) matrix that keeps its packed bytes from call to call."""

    format: Format
    shape: Shape
    input_scales: View | None

    def laid_out(self, trace: Trace, layout: Layout) -> View:
        raise NotImplementedError

    def columns(self) -> View:
        """The matrix itself. Only one of floats with a few long columns keeps it."""
        raise NotImplementedError


@dataclass(frozen=True)
class Normed:
    """A norm of `x` that is not yet computed. A product can do that on its way to packing the rows."""

    x: View
    norm: Norm
    parameters: Mapping[str, View | Real]

    @property
    def shape(self) -> Shape:
        return self.x.shape

    def computed(self, trace: Trace, out: View | None = None) -> View:
        out = trace.temporary(self.shape, self.norm.out) if out is None else out
        trace.launch(self.norm, x=self.x, out=out, **self.parameters)
        return out


Factor: TypeAlias = View | Codes | Prepacked | Normed
