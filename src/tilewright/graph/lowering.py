"""From a graph to the launches of one call."""

from collections.abc import Sequence
from typing import Any

from tilewright.calls import Trace
from tilewright.graph.nodes import Graph, Node, substituted
from tilewright.ops.evaluation import evaluate


def lower(graph: Graph, trace: Trace, arguments: Sequence[Any]) -> tuple[Any, list[Node]]:
    """The result, and the node that made each launch. A graph for other lengths raises `BrokenGuardError`."""
    values = dict(zip(graph.arguments, arguments, strict=True))
    makers: list[Node] = []
    for node in graph.nodes:
        trace.isa = node.isa
        value = node.operator.lower(trace, *substituted(node.operands, values))
        if node.operator.gives_term and node not in graph.fused_into:
            value = evaluate(trace, value)
        elif node.operator.gives_rows and node not in graph.fused_into:
            value = value.computed(trace)
        values[node] = value
        makers += [node] * (len(trace.launches) - len(makers))
    return substituted(graph.result, values), makers
