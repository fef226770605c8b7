"""The epilogue: scales, adds to, activates and narrows sums on their way to the output."""

from dataclasses import dataclass

from tilewright.dtypes import DType, f32, i8
from tilewright.ir import Pointer, Value, clamp
from tilewright.kernels.activations import CURVES, Activation
from tilewright.kernels.gemm.recipe import Recipe
from tilewright.kernels.gemm.weights import byte_offset


@dataclass(frozen=True)
class Epilogue:
    """The part of an epilogue that selects code. Its numbers are run-time values."""

    out: DType
    c: DType | None = None
    activation: Activation | None = None

    @property
    def name(self) -> str:
        return "_".join(str(part) for part in (self.out, self.c and f"plus_{self.c}", self.activation) if part)

    def emit(self, recipe: Recipe, numbers: dict[str, Value], y: Value, terms: Pointer, c: Value | None) -> Value:
        """The results for a vector of one row's sums. `terms` are the packed weights', from its first column."""
        if not self.out.is_float:
            offset = byte_offset(recipe.a, i8)  # sum((a + offset) * b) is too large by offset * sum(b)
            return y - terms.load(y.lanes).to(self.out) * offset if offset else y
        if recipe.inputs:
            y *= terms.load(y.lanes)
        y *= numbers["alpha"]
        if c is not None:
            y += numbers["beta"] * c.to(f32)
        return self._activate(y, numbers).to(self.out)

    @property
    def is_light(self) -> bool:
        """Whether it fits in the registers that a tile leaves free."""
        return self.activation in (None, "clamp")

    @property
    def numbers(self) -> tuple[str, ...]:
        """The names of the run-time values that it uses."""
        return (
            ("alpha",) * self.out.is_float + ("beta",) * bool(self.c) + ("low", "high") * (self.activation == "clamp")
        )

    def _activate(self, y: Value, numbers: dict[str, Value]) -> Value:
        if self.activation == "clamp":
            return clamp(y, numbers["low"], numbers["high"])
        return CURVES[self.activation](y) if self.activation else y
