"""The third stage: an expression over the sums, and over arrays that broadcast to them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from tilewright.dtypes import DType
from tilewright.ir import Value
from tilewright.ir.values import Size
from tilewright.kernels.copy import Matrix
from tilewright.kernels.expressions import Expression
from tilewright.kernels.expressions.tree import stored_as
from tilewright.runtime import Arguments, In, Out, Signature, Tensor

_MOST_LIGHT_NODES = 20  # each is emitted for every vector of a tile, so more would be slow to compile


@dataclass(frozen=True)
class Epilogue:
    """`out` is the type that is stored. With no expression, the sums are only converted to it."""

    out: DType
    expression: Expression | None = None

    @classmethod
    def of(cls, expression: Expression) -> Self:
        return cls(stored_as(expression.dtype), expression if len(expression.nodes) > 1 else None)

    @property
    def name(self) -> str:
        return self.expression.name if self.expression else self.out.name

    @property
    def signature(self) -> Signature:
        """Its part of a product's signature."""
        inputs = (In(name, dtype, "... m n", in_place="out") for name, dtype in self._inputs.items())
        return Out("out", self.out, "... m n"), *inputs, *(self.expression.numbers if self.expression else ())

    @property
    def is_light(self) -> bool:
        """Whether it fits in the registers that a tile leaves free."""
        expression = self.expression
        return not expression or (not expression.nonlinear_nodes and len(expression.nodes) <= _MOST_LIGHT_NODES)

    @property
    def _inputs(self) -> dict[str, DType]:
        return self.expression.arrays if self.expression else {}

    def arrays(self, args: Arguments) -> dict[str, Tensor]:
        """Those that have an element for each sum."""
        return {name: args.get(name) for name in ("out", *self._inputs)}

    def shared(self, args: Arguments, lanes: int, vectors: Mapping[str, Value]) -> dict[str, Value]:
        """The nodes that follow from the numbers and these vectors of arrays, for all the stores that have them."""
        return self.expression.values(args, lanes, vectors) if self.expression else {}

    def store(
        self,
        args: Arguments,
        places: Mapping[str, Matrix],
        sums: Value,
        i: Size,
        j: Size,
        count: Value | None = None,
        shared: Mapping[str, Value] | None = None,
    ) -> None:
        """Finish a vector of sums that belongs at row `i` and column `j` of each of the `places`."""
        vectors = dict(shared or {})
        vectors |= {name: places[name].at(i, j).load(sums.lanes, count) for name in self._inputs if name not in vectors}
        result = self.expression.emit(args, sums.lanes, vectors, sums) if self.expression else sums.to(self.out)
        places["out"].at(i, j).store(result, count)
