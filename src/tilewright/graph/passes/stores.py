"""Turns `y += b` into `y = y + b` where nothing could tell, since a write would stand in the way of fusion."""

from tilewright.graph.nodes import Graph, Node, substituted
from tilewright.graph.operators import STORE, SUPERSEDE


def avoid_stores(graph: Graph) -> None:
    successors: dict[Node, Node] = {}  # of each array that was to be overwritten
    private: dict[Node, Node] = {}  # new arrays of which no view can exist, with the node by which each is still read
    for node in graph.nodes:
        if successors.keys() & node.inputs:
            node.become(node.operator, substituted(node.operands, successors))
        if node.operator is STORE and _updates_a_private_array(node, private):
            target = node.operands[0]
            node.become(SUPERSEDE, node.operands)
            node.dtype, node.shape = target.dtype, target.shape
            private[node] = private.pop(target)
            successors[private[node]] = node
        elif node.operator.reads_values and not node.operator.gives_term:
            for operand in node.inputs:
                private.pop(operand, None)
        if node.operator.gives_term:
            private.setdefault(node, node)
    graph.result = substituted(graph.result, successors)


def _updates_a_private_array(store: Node, private: dict[Node, Node]) -> bool:
    """A value that is made from the target has at least the target's shape."""
    target, value = store.operands
    return target in private and isinstance(value, Node) and value.operator.is_elementwise and target in value.inputs
