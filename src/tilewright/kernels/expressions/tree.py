"""The record of an expression, and its code."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

from tilewright.dtypes import DType, bf16, boolean, f16, f32, u8
from tilewright.ir import Value
from tilewright.kernels.expressions.exact import convert
from tilewright.kernels.expressions.operations import NONLINEAR, OPERATIONS, UNROUNDED
from tilewright.runtime import Arguments, Scalar

_LEAVES = ("array", "number", "sums")


class Node(NamedTuple):
    """An operation on earlier nodes, which it names by their places. Only "astype" takes operands of any type.

    A leaf is an "array", a "number" or a product's "sums".
    """

    operation: str
    dtype: DType
    operands: tuple[int, ...] = ()


def stored_as(dtype: DType) -> DType:
    """A boolean is a byte in memory."""
    return u8 if dtype is boolean else dtype


@dataclass(frozen=True)
class Expression:
    """Nodes in the order of their evaluation. The last is the result. Arrays and numbers are run-time values."""

    nodes: tuple[Node, ...]

    @classmethod
    def converting(cls, source: DType, target: DType) -> Self:
        return cls((Node("array", source), Node("astype", target, (0,))))

    @staticmethod
    def leaf_name(place: int) -> str:
        """That of a leaf in the kernel's signature."""
        return f"x{place}"

    @property
    def dtype(self) -> DType:
        return self.nodes[-1].dtype

    @property
    def name(self) -> str:
        operations = dict.fromkeys(node.operation for node in self.nodes if node.operation not in _LEAVES)
        return "_".join([*list(operations)[:6], self.dtype.name])

    @property
    def arrays(self) -> dict[str, DType]:
        """The type that each has in memory, by its name."""
        return {name: stored_as(dtype) for name, dtype in self._leaves("array")}

    @property
    def numbers(self) -> list[Scalar]:
        return [Scalar(name, dtype) for name, dtype in self._leaves("number")]

    @property
    def nonlinear_nodes(self) -> int:
        return sum(node.operation in NONLINEAR for node in self.nodes)

    def _leaves(self, kind: str) -> Iterator[tuple[str, DType]]:
        return ((self.leaf_name(place), node.dtype) for place, node in enumerate(self.nodes) if node.operation == kind)

    def emit(self, args: Arguments, lanes: int, vectors: Mapping[str, Value], sums: Value | None = None) -> Value:
        """One vector of the result, as it is stored. `vectors` has that of each array, and perhaps of other nodes."""
        *_, result = self.values(args, lanes, vectors, sums).values()
        return result.to(stored_as(self.dtype))

    def values(
        self, args: Arguments, lanes: int, vectors: Mapping[str, Value], sums: Value | None = None
    ) -> dict[str, Value]:
        """Of each node that needs no more than is given. What a loop's iterations share can so be emitted before it."""
        values: dict[str, Value] = {}
        for place, node in enumerate(self.nodes):
            name, operands = self.leaf_name(place), list(map(self.leaf_name, node.operands))
            if (given := sums if node.operation == "sums" else vectors.get(name)) is not None:
                values[name] = given.to(node.dtype)
            elif node.operation == "number":
                values[name] = args.get(name).repeat(lanes)
            elif operands and all(operand in values for operand in operands):
                values[name] = _operate(node, [values[operand] for operand in operands])
        return values


def _operate(node: Node, operands: list[Value]) -> Value:
    if node.operation == "astype":
        return convert(operands[0], node.dtype)
    if node.operation not in UNROUNDED:
        # float32 holds more than twice the bits of a 16-bit float, so rounding twice gives the same as once.
        operands = [x.to(f32) if x.dtype in (f16, bf16) else x for x in operands]
    return OPERATIONS[node.operation](*operands).to(node.dtype)
