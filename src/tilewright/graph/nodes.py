"""What a graph is made of."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from tilewright.graph.nests import leaves, mapped
from tilewright.isa import Isa

Lengths: TypeAlias = tuple[int | None, ...]  # None for one that may change


@dataclass(frozen=True, eq=False)
class Operator:
    """What a node does, and all that the passes need to know of that."""

    name: str
    lower: Callable[..., Any]  # of a trace and the operands' values
    parameters: tuple[str, ...] = ()  # the operands' names, for a public operation
    gives_term: bool = False  # an array that is not yet computed
    takes_terms: Container[int] = ()  # the places of the operands that may be terms
    gives_rows: bool = False  # a norm that is not yet computed, which can be a product's source of rows
    takes_rows: Container[int] = ()
    reads_values: bool = True  # as against shapes alone
    writes: bool = False  # to memory that was there before it
    is_guard: bool = False

    @property
    def is_elementwise(self) -> bool:
        """One that gives a term and takes none is a product."""
        return self.gives_term and bool(self.takes_terms)


class Node:
    """An array, a length, an object such as a `Quantized`, or a tuple of those.

    Its operands are nodes and constants, perhaps in tuples and slices. A constant array is held, and not copied.
    """

    __slots__ = ("dtype", "inputs", "isa", "operands", "operator", "shape")

    def __init__(self, operator: Operator, operands: tuple[Any, ...], isa: Isa) -> None:
        self.isa = isa
        self.dtype: np.dtype[Any] | None = None  # None for all but an array
        self.shape: Lengths = ()
        self.become(operator, operands)

    def become(self, operator: Operator, operands: tuple[Any, ...]) -> None:
        """Give the same value in another way."""
        self.operator = operator
        self.operands = operands
        self.inputs = nodes_in(operands)

    def __repr__(self) -> str:
        lengths = ", ".join("?" if length is None else str(length) for length in self.shape)
        return self.operator.name if self.dtype is None else f"{self.operator.name}: {self.dtype}[{lengths}]"


@dataclass
class Graph:
    arguments: list[Node] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)  # in the order in which they run
    result: Any = None
    fused_into: dict[Node, Node] = field(default_factory=dict)  # the later node whose kernel computes this one too

    def __str__(self) -> str:
        numbers = {node: number for number, node in enumerate([*self.arguments, *self.nodes])}

        def numbered(nodes: list[Node]) -> str:
            return " ".join(f"%{numbers[node]}" for node in nodes)

        lines = [f"%{number} = {node!r} {numbered(node.inputs)}".rstrip() for node, number in numbers.items()]
        return "\n".join([*lines, f"return {numbered(nodes_in(self.result))}"])


def nodes_in(nest: Any) -> list[Node]:
    return [leaf for leaf in leaves(nest) if isinstance(leaf, Node)]


def substituted(nest: Any, replacements: Mapping[Node, Any]) -> Any:
    return mapped(lambda leaf: replacements.get(leaf, leaf) if isinstance(leaf, Node) else leaf, nest)


def is_stretched(operand: Node, user: Node) -> bool:
    """Whether an element-wise node is known to read each of an operand's elements several times."""
    missing = len(user.shape) - len(operand.shape)
    return any(have == 1 and want != 1 for have, want in zip((1,) * missing + operand.shape, user.shape, strict=True))
