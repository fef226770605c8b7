"""The epilogue: scales, adds to, activates and narrows a patch of sums while it is in L1, and stores it once."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from tilewright.dtypes import DType, f32, i8, i64
from tilewright.ir import Pointer, Value, clamp
from tilewright.kernels import activations
from tilewright.kernels.copy import Matrix
from tilewright.kernels.gemm.recipe import Recipe
from tilewright.kernels.gemm.weights import byte_offset

Activation: TypeAlias = Literal["clamp", "gelu", "silu"]


@dataclass(frozen=True)
class Epilogue:
    """The part of an epilogue that selects code. Its numbers are run-time values."""

    out: DType
    c: DType | None = None
    activation: Activation | None = None

    @property
    def name(self) -> str:
        return "_".join(str(part) for part in (self.out, self.c and f"plus_{self.c}", self.activation) if part)

    def emit(
        self,
        recipe: Recipe,
        numbers: dict[str, Value],
        sums: Matrix,
        terms: Pointer,
        c: Matrix | None,
        out: Matrix,
        shape: tuple[Value, Value],
    ) -> None:
        """All matrices have dense rows. `terms` are those of the packed weights, from the patch's first column."""
        fn, lanes = terms.fn, 2 * recipe.isa.lanes(f32)
        offset = byte_offset(recipe.a, i8)  # sum((a + offset) * b) is too large by offset * sum(b)
        for j, count in fn.sweep(shape[1], lanes):
            scales = (terms.view(f32) + j).load(lanes) if recipe.inputs else None
            excess = (terms.view(i64) + j).load(lanes).to(self.out) * offset if offset else None
            with fn.loop(shape[0]) as i:
                y = sums.at(i, j).load(lanes)
                if excess is not None:
                    y -= excess
                if scales is not None:
                    y *= scales
                if self.out.is_float:
                    y *= numbers["alpha"]
                if c is not None:
                    y += numbers["beta"] * c.at(i, j).load(lanes, count).to(f32)
                out.at(i, j).store(self._activate(y, numbers).to(self.out), count)

    @property
    def numbers(self) -> tuple[str, ...]:
        """The names of the run-time values that it uses."""
        return (
            ("alpha",) * self.out.is_float + ("beta",) * bool(self.c) + ("low", "high") * (self.activation == "clamp")
        )

    def _activate(self, y: Value, numbers: dict[str, Value]) -> Value:
        if self.activation == "clamp":
            return clamp(y, numbers["low"], numbers["high"])
        return {"gelu": activations.gelu, "silu": activations.silu}[self.activation](y) if self.activation else y
