"""Moves a transpose past the nodes that read it: `x.T + 1` becomes `(x + 1).T`.

A transpose is a view, so values keep the order in memory that their kernel gave them, and an image stays channels-last
through a model that puts channels first. The nodes also come next to the product before them, and can be fused with it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright.graph.nodes import Graph, Node, is_stretched
from tilewright.graph.operators import CONCATENATE, INDEX, TRANSPOSE

_Order = tuple[int, ...]


def sink_transposes(graph: Graph) -> None:
    nodes: list[Node] = []
    for node in graph.nodes:
        if node.operator is TRANSPOSE and (inner := _order_of(node.operands[0])):
            x, order = node.operands
            node.become(TRANSPOSE, (x.operands[0], _picked(inner, order)))
        elif node.operator.is_elementwise:
            arrays = [x for x in node.inputs if x.dtype is not None and not is_stretched(x, node)]
            if order := _shared_order(arrays, node):
                _sink(node, order, tuple([_untransposed(x, order, nodes) for x in node.operands]), nodes)
        elif node.operator is CONCATENATE and (order := _shared_order(node.inputs, node)):
            arrays, axis = node.operands
            _sink(node, order, ([_untransposed(x, order, nodes) for x in arrays], order[axis]), nodes)
        nodes.append(node)
    graph.nodes = nodes


def _order_of(x: Any) -> _Order:
    return x.operands[1] if isinstance(x, Node) and x.operator is TRANSPOSE else ()


def _shared_order(arrays: Sequence[Node], user: Node) -> _Order:
    """That by which they all were transposed, if there is one."""
    orders = {_order_of(x) for x in arrays}
    order = orders.pop() if len(orders) == 1 else ()
    return order if len(order) == len(user.shape) else ()


def _sink(node: Node, order: _Order, operands: tuple[Any, ...], nodes: list[Node]) -> None:
    inner = Node(node.operator, operands, node.isa)
    inner.dtype, inner.shape = node.dtype, _picked(node.shape, _inverse(order))
    nodes.append(inner)
    node.become(TRANSPOSE, (inner, order))


def _untransposed(x: Any, order: _Order, nodes: list[Node]) -> Any:
    """What `order` would turn into the operand `x`, or into `x` with leading axes added."""
    if _order_of(x) == order:
        return x.operands[0]
    if not isinstance(x, Node | np.ndarray) or not x.shape:
        return x
    missing = len(order) - len(x.shape)
    if isinstance(x, np.ndarray):
        return x[(None,) * missing].transpose(_inverse(order))
    padded = Node(INDEX, (x, (None,) * missing), x.isa)
    padded.dtype, padded.shape = x.dtype, (1,) * missing + x.shape
    view = Node(TRANSPOSE, (padded, _inverse(order)), x.isa)
    view.dtype, view.shape = x.dtype, _picked(padded.shape, _inverse(order))
    nodes += padded, view
    return view


def _picked(items: Sequence[Any], order: _Order) -> tuple[Any, ...]:
    return tuple([items[axis] for axis in order])


def _inverse(order: _Order) -> _Order:
    return tuple(map(order.index, range(len(order))))
