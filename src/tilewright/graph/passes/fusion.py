"""Chooses the arrays that are never stored: each is computed by the kernel of a later node.

So element-wise nodes join into one expression, which is the epilogue of the product before them if there is one.
And a norm that only one product reads is that product's source of rows.
"""

from collections import Counter, defaultdict
from typing import NamedTuple

from tilewright.graph.nodes import Graph, Node, is_stretched, nodes_in

_MOST_NODES = 128  # of one expression. It is cut into launches anyway, in a time that grows with their square.


class _Expression(NamedTuple):
    root: Node  # which evaluates it
    part: int | Node = 0  # a concatenation evaluates one for each of its arrays, and each product reads its own rows


def fuse(graph: Graph) -> None:
    # For each node, the expressions that read it. None stands for a reader that needs it in memory.
    readers: dict[Node, set[_Expression | None]] = defaultdict(set)
    for node in nodes_in(graph.result):
        readers[node].add(None)
    reachable: set[Node] = set()  # the roots with no write between here and them, which could change what is read
    sizes: Counter[_Expression] = Counter()
    for node in reversed(graph.nodes):
        expression = _Expression(node)
        if (node.operator.gives_term or node.operator.gives_rows) and len(readers[node]) == 1:
            (only,) = readers[node]
            if only and only.root in reachable and only.root.isa is node.isa and sizes[only] < _MOST_NODES:
                expression = only
                sizes[only] += 1
                graph.fused_into[node] = only.root
        if node.operator.writes:
            reachable.clear()
        reachable.add(node)
        if node.operator.reads_values:
            _note_reads(node, expression, readers)


def _note_reads(node: Node, expression: _Expression, readers: dict[Node, set[_Expression | None]]) -> None:
    operator = node.operator
    for place, operand in enumerate(node.operands):
        for number, read in enumerate(nodes_in(operand)):
            if read.operator.gives_rows:
                readers[read].add(_Expression(expression.root, node) if place in operator.takes_rows else None)
            elif place not in operator.takes_terms:
                readers[read].add(None)
            elif operator.gives_term:  # what it broadcasts would be computed again for each copy
                readers[read].add(None if is_stretched(read, node) else expression)
            else:
                readers[read].add(_Expression(node, number))
