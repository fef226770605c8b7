"""The bodies of loops and branches. A value ends with the body that made it, since the body may not have run."""

from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir as ll

from tilewright.ir.rebinding import Bindings


class Scopes:
    def __init__(self) -> None:
        self._ended: set[ll.Block] = set()
        self.depth = 0  # how many bodies are begun and not ended

    def holds(self, value: ll.Value) -> bool:
        return not isinstance(value, ll.Instruction) or value.parent not in self._ended

    def checked(self, value: ll.Value) -> ll.Value:
        if not self.holds(value):
            raise TypeError("this value was made in a loop or a branch that has ended: pass it out in a Var")
        return value

    @contextmanager
    def body(self, builder: ll.IRBuilder, first: ll.Block, *, repeats: bool = False) -> Iterator[None]:
        """Write a body, from the basic block `first` on."""
        _check_jumped(builder)
        bindings = Bindings()
        blocks = builder.function.blocks
        earlier = len(blocks)
        builder.position_at_end(first)
        self.depth += 1
        yield
        self.depth -= 1
        self._ended.update([first, *blocks[earlier:]])
        bindings.check(repeats=repeats)

    @contextmanager
    def arm(self, builder: ll.IRBuilder, first: ll.Block, after: ll.Block) -> Iterator[None]:
        """Write a body that runs once at most."""
        with self.body(builder, first):
            yield
            builder.branch(after)


def rejoin(builder: ll.IRBuilder, after: ll.Block) -> None:
    """Go on after the last arm of a branch."""
    _check_jumped(builder)
    builder.position_at_end(after)


def is_computed_from(value: ll.Value, source: ll.Value) -> bool:
    """By arithmetic alone: what is loaded from memory starts afresh."""
    reached, seen = [value], set()
    for each in reached:  # which grows as it is walked
        if isinstance(each, ll.Instruction) and each.opname != "load" and id(each) not in seen:
            seen.add(id(each))
            reached += each.operands
    return any(each is source for each in reached)


def _check_jumped(builder: ll.IRBuilder) -> None:
    if builder.block.instructions[-1] is not builder.block.terminator:
        raise TypeError("code between the arms of a branch would never run: move it into an arm, or before them")
