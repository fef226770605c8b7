"""A model as data: a list of nodes, a few passes over it, and its lowering to a trace.

A `Builder` makes a `Graph`, and checks each node as it comes. The graph fixes types and numbers of axes, but no length,
unless a guard says so. The `PASSES` rewrite it in place, and change no bit. `lower` lists its launches for one call.
"""

from tilewright.graph.building import Builder
from tilewright.graph.lowering import lower
from tilewright.graph.nodes import Graph, Node, Operator
from tilewright.graph.passes import PASSES, Pass

__all__ = ["PASSES", "Builder", "Graph", "Node", "Operator", "Pass", "lower"]
