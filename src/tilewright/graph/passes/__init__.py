"""Each pass rewrites a graph in place. A graph gives the same bits with any of them left out."""

from collections.abc import Callable
from typing import TypeAlias

from tilewright.graph.nodes import Graph
from tilewright.graph.passes.dead import drop_dead_nodes
from tilewright.graph.passes.ends import keep_ends
from tilewright.graph.passes.fusion import fuse
from tilewright.graph.passes.stores import avoid_stores
from tilewright.graph.passes.transposes import sink_transposes

Pass: TypeAlias = Callable[[Graph], None]

PASSES: tuple[Pass, ...] = (avoid_stores, sink_transposes, drop_dead_nodes, keep_ends, fuse)
