"""A function and its recordings."""

import inspect
import operator
import weakref
from collections.abc import Callable, Hashable, Sequence
from contextlib import closing
from functools import cache, partial, wraps
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from tilewright.calls import Bindable, Source, Trace, View, tensors
from tilewright.calls.operation import Callee, Converted
from tilewright.graph import PASSES, Graph, Node, Pass, lower
from tilewright.graph.nests import leaves
from tilewright.graph.operators import BrokenGuardError
from tilewright.programs.arguments import Arguments, converted_argument
from tilewright.programs.attributes import Attributes, mentions_of, owners_of
from tilewright.programs.mentions import Mentions
from tilewright.programs.profiles import table_of_launches
from tilewright.programs.recording import Recording

AnyFunction = TypeVar("AnyFunction", bound=Callable[..., Any])

_MOST_RECORDINGS = 64  # of one function for one kind of arguments, and of those kinds; the oldest goes first


def program(function: AnyFunction) -> AnyFunction:
    """Run a function of NumPy's and tilewright's operations as one native call, fused, for arrays of any lengths.

    The first call with given types records the function. Names that it closes over are bound then, and their arrays
    are held, not copied. Anything that cannot be recorded, such as an `if` on a value, is a `TypeError`.
    The result's `explain(*args)` gives a table of the launches that such a call makes.
    """
    if not callable(function):
        raise TypeError(f"a program is made of a function, not of {type(function).__name__}")

    @cache
    def with_keywords(*names: str) -> tuple[Program, Callable[..., Any]]:
        callee = Program(partial(_call_by_name, function, names) if names else function, source=function)
        return callee, callee.as_function()

    _, positional = with_keywords()

    @wraps(function, updated=["__dict__"] if inspect.isroutine(function) else [])  # an object's would go stale
    def call(*args: Any, **kwargs: Any) -> Any:
        return with_keywords(*kwargs)[1](*kwargs.values(), *args) if kwargs else positional(*args)

    def explain(*args: Any, **kwargs: Any) -> str:
        """A table of the launches for these arguments, with the steps that each one takes. Nothing is run."""
        return with_keywords(*kwargs)[0].explain(*kwargs.values(), *args)

    call.explain = explain  # type: ignore[attr-defined]
    return cast(AnyFunction, call)


def _call_by_name(function: Callable[..., Any], names: tuple[str, ...], *values: Any) -> Any:
    return function(*values[len(names) :], **dict(zip(names, values, strict=False)))


class _Recorded(NamedTuple):
    """The graphs for one kind of arguments. Their guards differ."""

    graphs: list[Graph]  # the newest first
    owners: list[Any]  # as `owners_of` found them
    mentions: Mentions
    attributes: Attributes
    watchers: list[object]


class Program(Callee):
    """`source` is the user's own function, where `function` only wraps it."""

    def __init__(self, function: Callable[..., Any], passes: Sequence[Pass] = PASSES, source: Any = None) -> None:
        super().__init__()
        self.function = function
        self._source = function if source is None else source
        self._passes = passes
        self._recorded: dict[Hashable, _Recorded] = {}
        self._written: set[int] = set()  # the places, among the arrays and objects given, of those that it writes

    def convert(self, args: tuple[Any, ...]) -> Converted:
        converted = Converted()
        converted.args = tuple(converted_argument(given, converted) for given in args)
        return converted

    def finish_call(self, converted: Converted) -> None:
        if self._written and converted.gives_tensors:
            given = [leaf for leaf in leaves(converted.args) if isinstance(leaf, np.ndarray | Bindable)]
            for place in self._written.intersection(range(len(given))):
                if tensors.is_tensor(original := converted.originals.get(id(given[place]))):
                    tensors.note_write(original)

    def lower(self, trace: Trace, sources: Sequence[Source]) -> Any:
        arguments = Arguments(sources)
        _, result, _ = self._lowered(trace, arguments)
        values = enumerate(arguments.values)
        self._written |= {place for place, x in values if isinstance(x, View) and x.memory.is_written}
        return result

    def graph(self, *args: Any) -> Graph:
        """The one that a call with these arguments runs."""
        with closing(Trace()) as trace:
            return self._lowered(trace, Arguments(trace.arguments(self.convert(args).args)))[0]

    def explain(self, *args: Any) -> str:
        with closing(Trace()) as trace:
            graph, _, makers = self._lowered(trace, Arguments(trace.arguments(self.convert(args).args)))
            return table_of_launches(graph, trace.launches, makers)

    def _lowered(self, trace: Trace, arguments: Arguments) -> tuple[Graph, Any, list[Node]]:
        key = (trace.isa, arguments.key)
        recorded = self._still_recorded(key, trace, arguments)
        for graph in recorded.graphs if recorded else ():
            try:
                result, makers = lower(graph, trace, arguments.values)
            except (BrokenGuardError, ValueError, IndexError, ArithmeticError):
                trace.launches.clear()  # an error comes again as the function is recorded, at its own line
            else:
                break
        else:
            graph = Recording(trace, arguments.values).record(self.function, arguments.nest)
            for rewrite in self._passes:
                rewrite(graph)
            result, makers = lower(graph, trace, arguments.values)
            recorded = self._remember(key, graph, trace, arguments)
        assert recorded
        Attributes([*arguments.objects, *map(trace.held, recorded.owners)], recorded.mentions)
        return graph, result, makers

    def _still_recorded(self, key: Hashable, trace: Trace, arguments: Arguments) -> _Recorded | None:
        recorded = self._recorded.get(key)
        if recorded is None:
            return None
        if recorded.attributes.are_as(Attributes(_unguarded(trace, arguments, recorded.owners), recorded.mentions)):
            return recorded
        self._recorded.pop(key, None)
        self.prepared.clear()  # they hold the old attributes' arrays too
        return None

    def _remember(self, key: Hashable, graph: Graph, trace: Trace, arguments: Arguments) -> _Recorded:
        """The attributes are read after the function has run, since it may set some itself."""
        earlier = self._still_recorded(key, trace, arguments)
        owners = owners_of(self._source)
        objects = _unguarded(trace, arguments, owners)
        mentions = mentions_of(self._source, objects)
        graphs = [graph, *(earlier.graphs if earlier else ())][:_MOST_RECORDINGS]
        watchers = [self._forgetting(graphs, mortal) for mortal in arguments.mortals]
        recorded = _Recorded(graphs, owners, mentions, Attributes(objects, mentions), watchers)
        living = [(old, kept) for old, kept in self._recorded.copy().items() if kept.graphs]
        self._recorded = dict([*living[1 - _MOST_RECORDINGS :], (key, recorded)])
        return recorded

    def _forgetting(self, graphs: list[Graph], mortal: object) -> object:
        """While this lives, the object's death lets go of all that was recorded for it, and so of its arrays."""
        calls = map(operator.call, [graphs.clear, self.prepared.clear])
        # The callback is `next(pair_of_calls, watcher)`. It runs no Python, in which a Ctrl-C would be swallowed.
        return weakref.ref(mortal, partial(next, zip(calls, calls, strict=True)))


def _unguarded(trace: Trace, arguments: Arguments, owners: list[Any]) -> list[Source]:
    return [Source(trace, thing) for thing in (*(source.value for source in arguments.objects), *owners)]
