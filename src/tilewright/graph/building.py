"""Makes a graph, node by node."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from tilewright.calls import Trace, View, intercepted
from tilewright.calls.control import current_isa
from tilewright.calls.symbols import is_constant
from tilewright.graph.nodes import Graph, Node, Operator, substituted
from tilewright.graph.operators import ARGUMENT


def rehearse(operator: Operator, trace: Trace, *operands: Any) -> Any:
    """Lower it, with its launches left out."""
    trace.is_rehearsing = True
    try:
        value = operator.lower(trace, *operands)
    finally:
        trace.is_rehearsing = False
    if operator.gives_rows:
        return trace.temporary(value.shape, value.norm.out)
    return trace.temporary(value.shape, value.dtype) if operator.gives_term else value


class Builder:
    """Each node is rehearsed on one call's arguments.

    So an error is raised where the node is made, and its type and shape are known at once.
    """

    def __init__(self, trace: Trace, arguments: Sequence[Any]) -> None:
        self._trace = trace
        self.values: dict[Node, Any] = {}  # as a lowering sees them
        self.graph = Graph([self._noted(Node(ARGUMENT, (), trace.isa), value) for value in arguments])

    def add(self, operator: Operator, *operands: Any) -> Node:
        node = Node(operator, operands, current_isa())
        self._trace.isa = node.isa
        rehearsal = partial(rehearse, operator, self._trace, *substituted(operands, self.values))
        value = intercepted(None, rehearsal)  # a lowering may run operations too
        self.graph.nodes.append(node)
        return self._noted(node, value)

    def _noted(self, node: Node, value: Any) -> Node:
        self.values[node] = value
        if isinstance(value, View):
            node.dtype = value.dtype
            node.shape = tuple([length if is_constant(length) else None for length in value.shape])
        return node
