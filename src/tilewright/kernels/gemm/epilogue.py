"""The third stage: `out = activation(alpha * sums + beta * c) + residual`, narrowed. Integers pass as they are."""

from collections.abc import Mapping
from dataclasses import dataclass

from tilewright.dtypes import DType, f32
from tilewright.ir import Value, clamp
from tilewright.ir.values import Size
from tilewright.kernels.activations import CURVES, Activation
from tilewright.kernels.copy import Matrix
from tilewright.runtime import Arguments, In, Out, Scalar, Signature, Tensor


@dataclass(frozen=True)
class Epilogue:
    """The part of an epilogue that selects code. Its numbers are run-time values."""

    out: DType
    c: DType | None = None
    activation: Activation | None = None
    residual: DType | None = None
    is_weighted: bool = True  # if not, alpha and beta are 1, and cost nothing

    @property
    def name(self) -> str:
        parts = (self.out, self.c and f"plus_{self.c}", self.activation, self.residual and f"then_{self.residual}")
        return "_".join(str(part) for part in (*parts, self.is_weighted and "weighted") if part)

    @property
    def signature(self) -> Signature:
        """Its part of a product's signature."""
        bounds = ("low", "high") if self.activation == "clamp" else ()
        return (
            Out("out", self.out, "... m n"),
            In("c", self.c, "... m n", in_place="out") if self.c else None,
            In("residual", self.residual, "... m n", in_place="out") if self.residual else None,
            Scalar("alpha", f32) if self.out.is_float else None,
            Scalar("beta", f32) if self.c else None,
            *(Scalar(bound, f32) for bound in bounds),
        )

    @property
    def is_light(self) -> bool:
        """Whether it fits in the registers that a tile leaves free."""
        return self.activation in (None, "clamp")

    def arrays(self, args: Arguments) -> dict[str, Tensor]:
        """Those that have an element for each sum."""
        return {name: x for name in ("out", "c", "residual") if (x := args.get(name))}

    def store(
        self, args: Arguments, places: Mapping[str, Matrix], sums: Value, i: Size, j: Size, count: Value | None = None
    ) -> None:
        """Finish a vector of sums that belongs at row `i` and column `j` of each of the `places`."""

        def load(name: str) -> Value:
            return places[name].at(i, j).load(sums.lanes, count).to(f32)

        y = sums
        if self.out.is_float and self.is_weighted:
            y = y * args.alpha
        if self.c:
            y = y + (args.beta * load("c") if self.is_weighted else load("c"))
        if self.activation == "clamp":
            y = clamp(y, args.low, args.high)
        elif self.activation:
            y = CURVES[self.activation](y)
        if self.residual:
            y = y + load("residual")
        places["out"].at(i, j).store(y.to(self.out), count)
