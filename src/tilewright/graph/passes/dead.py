"""Drops the nodes on which nothing depends."""

from tilewright.graph.nodes import Graph, nodes_in


def drop_dead_nodes(graph: Graph) -> None:
    needed = set(nodes_in(graph.result))
    for node in reversed(graph.nodes):
        if node in needed or node.operator.writes or node.operator.is_guard:
            needed.add(node)
            needed.update(node.inputs)
    graph.nodes = [node for node in graph.nodes if node in needed]
