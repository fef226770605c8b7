"""Where only the first or the last row of an array is read, computes only that: `(x @ w)[0]` becomes `(x[:1] @ w)[0]`.

A classifier reads one token, which spares most of its last layer. An end is the same row whether or not its axis is
broadcast, which is not known of a length that may change.
"""

from collections import defaultdict
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tilewright.graph.building import rehearse
from tilewright.graph.nodes import Graph, Node, Operator, nodes_in
from tilewright.graph.operators import INDEX
from tilewright.ops import Packed

_FIRST, _LAST = slice(None, 1), slice(-1, None)


class _End(NamedTuple):
    axis: int  # negative, as in broadcasting, and never the last
    is_first: bool

    def is_in(self, x: Any) -> bool:
        return isinstance(x, Node | np.ndarray) and len(x.shape) >= -self.axis

    @property
    def items(self) -> tuple[Any, ...]:
        return ..., _FIRST if self.is_first else _LAST, *[slice(None)] * (-1 - self.axis)


def keep_ends(graph: Graph) -> None:
    ends = _ends_of(graph)
    nodes: list[Node] = []
    narrow: dict[Node, Node] = {}

    def added(operator: Operator, operands: tuple[Any, ...], whole: Node, end: _End) -> Node:
        node = Node(operator, operands, whole.isa)
        node.dtype, node.shape = whole.dtype, (*whole.shape[: end.axis], 1, *whole.shape[end.axis + 1 :])
        nodes.append(node)
        return node

    def narrowed(x: Any, end: _End) -> Any:
        if not end.is_in(x):
            return x
        return x[end.items] if isinstance(x, np.ndarray) else narrow.get(x) or added(INDEX, (x, end.items), x, end)

    for node in graph.nodes:
        nodes.append(node)
        operator, operands = node.operator, node.operands
        if end := ends.get(node):
            narrow[node] = added(operator, tuple([narrowed(x, end) for x in operands]), node, end)
            # The whole is still rehearsed, for its shape and its errors.
            node.become(Operator("rehearsal", partial(rehearse, operator), reads_values=False, is_guard=True), operands)
        elif operator is INDEX and narrow.keys() & node.inputs:
            node.become(INDEX, (narrow[operands[0]], operands[1]))
    graph.nodes = nodes


def _ends_of(graph: Graph) -> dict[Node, _End]:
    """The nodes that work row by row, and of which one end is all that is read."""
    read: dict[Node, set[_End | None]] = defaultdict(set, {node: {None} for node in nodes_in(graph.result)})
    ends = {}
    for node in reversed(graph.nodes):
        end = None
        if node.operator is INDEX:
            end = _end_picked(*node.operands)
        elif len(read[node]) == 1 and (only := read[node].pop()) and _is_rowwise(node):
            end = ends[node] = only
        for x in node.inputs if node.operator.reads_values else ():
            read[x].add(end if end and end.is_in(x) else None)
    return ends


def _end_picked(x: Any, items: tuple[Any, ...]) -> _End | None:
    items = tuple([item for item in items if item is not None])
    end = None
    for place, item in enumerate(items):
        axis = place - (len(items) if ... in items[:place] else len(x.shape))
        if axis < -1 and item in (0, _FIRST, slice(0, 1), -1, _LAST):
            end = _End(axis, item not in (-1, _LAST))
    return end


def _is_rowwise(node: Node) -> bool:
    """Only packed weights promise a row the same bits alone as among others."""
    operator = node.operator
    if any(x.dtype is None for x in node.inputs):
        return False
    if operator.takes_rows:
        return operator.gives_term and isinstance(node.operands[0], Node) and isinstance(node.operands[1], Packed)
    return operator.is_elementwise or operator.gives_rows
