"""From a lowering to a function: try the prepared calls, else convert the arguments, else prepare a new call."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar
from functools import lru_cache, wraps
from typing import Any, TypeAlias, TypeVar

import numpy as np

from tilewright.calls import tensors
from tilewright.calls.arrays import as_output
from tilewright.calls.control import forced_isa
from tilewright.calls.kinds import OPTION, OUTPUT, Kind
from tilewright.calls.script import Prepared
from tilewright.calls.sources import Source
from tilewright.calls.trace import Trace
from tilewright.dtypes import Array
from tilewright.runtime import Kernel
from tilewright.runtime.interpreter import entry

T = TypeVar("T")
Lowering: TypeAlias = Callable[..., Any]  # of a trace and bound arguments
Interceptor: TypeAlias = Callable[["Callee", tuple[Any, ...]], Any]

_ARRAYS = (np.ndarray, np.generic)
_MOST_PREPARED = 64  # for one operation; the least recently used goes first
_interceptor: ContextVar[Interceptor | None] = ContextVar("tilewright.interceptor", default=None)
interceptor = _interceptor.get


@contextmanager
def intercepting(handler: Interceptor | None) -> Iterator[None]:
    """Hand this thread's calls to `handler`, as a program does while it is recorded. None runs them again."""
    token = _interceptor.set(handler)
    try:
        yield
    finally:
        _interceptor.reset(token)


def intercepted(handler: Interceptor | None, work: Callable[[], T]) -> T:
    """The same for one call. Ctrl-C can fall just as a `with` block begins or ends, and then leaves the handler set."""
    before = interceptor()
    try:
        _interceptor.set(handler)
        return work()
    finally:
        _interceptor.set(before)


class Callee:
    """An operation or a program, with the calls that have been prepared for it."""

    def __init__(self) -> None:
        self.prepared: list[Prepared] = []

    def convert(self, args: tuple[Any, ...]) -> "Converted":
        raise NotImplementedError

    def lower(self, trace: Trace, sources: Sequence[Source]) -> Any:
        """List the launches, and give the result."""
        raise NotImplementedError

    def finish_call(self, converted: "Converted") -> None:
        """Make what was written show in the caller's own objects."""
        for destination, copy in converted.write_backs:
            destination[...] = copy

    def as_function(self) -> Callable[..., Any]:
        prepared, get_isa = self.prepared, forced_isa.get

        def call(*args: Any) -> Any:
            if handler := interceptor():
                return handler(self, args)
            result = entry()(prepared, args, get_isa(), 0)
            return self.run(args, prepared, Trace) if result is NotImplemented else result

        return call

    def run(self, args: tuple[Any, ...], prepared: list[Prepared], new_trace: Callable[[], Trace]) -> Any:
        converted = self.convert(args)
        team = tensors.openmp_team() if converted.gives_tensors else 0
        result = entry()(prepared, converted.args, forced_isa.get(), team)
        if result is NotImplemented:
            call = self._prepare(converted.args, prepared, new_trace())
            result = entry()([call], converted.args, forced_isa.get(), team)
        if result is NotImplemented:
            raise RuntimeError("another thread changed an argument's shape or type during the call")
        self.finish_call(converted)
        return converted.as_given(result)

    def _prepare(self, args: tuple[Any, ...], prepared: list[Prepared], trace: Trace) -> Prepared:
        with closing(trace):
            call = trace.finish(self.lower(trace, trace.arguments(args)))
        if trace.script.is_reusable:
            others = [other for other in prepared.copy() if other[0] != call[0]]
            prepared[:] = [call, *others[: _MOST_PREPARED - 1]]
        return call


class Converted:
    """A call's arguments in the forms that prepared calls read, and the way back to those that the caller used."""

    __slots__ = ("args", "gives_tensors", "originals", "write_backs")

    def __init__(self) -> None:
        self.args: tuple[Any, ...] = ()
        self.gives_tensors = False
        self.originals: dict[int, object] = {}  # by the address of the array that stands for each
        self.write_backs: list[tuple[Array, Array]] = []

    def written(self, given: object, value: Any, is_array: bool) -> Any:
        """Note that `value` is written in place of `given`. An array with its bytes swapped is written as a copy."""
        if is_array and not value.dtype.isnative:
            swapped, value = as_output(value), value.astype(value.dtype.newbyteorder("="))
            self.write_backs.append((swapped, value))
        self.originals[id(value)] = given
        return value

    def as_given(self, result: Any) -> Any:
        if isinstance(result, _ARRAYS):
            if id(result) in self.originals:
                return self.originals[id(result)]
            return tensors.from_array(np.asarray(result)) if self.gives_tensors else result
        if isinstance(result, tuple | list):
            return rebuilt(result, [self.as_given(item) for item in result])
        if type(result) is dict:
            return {key: self.as_given(item) for key, item in result.items()}
        return result


def rebuilt(like: Any, items: Sequence[Any]) -> Any:
    """A list, tuple or named tuple of the same type as `like`."""
    return getattr(type(like), "_make", type(like))(items)


class Operation(Callee):
    def __init__(self, lowering: Lowering, kinds: dict[str, Kind], deferred: Lowering | None = None) -> None:
        super().__init__()
        _, *names = inspect.signature(lowering).parameters
        if unknown := kinds.keys() - names:
            raise TypeError(f"{lowering.__name__} has no parameter {', '.join(unknown)}")
        self.lowering = lowering
        self.deferred = deferred
        self.parameters = [(name, kinds.get(name, OPTION)) for name in names]
        self._unready = lru_cache(_MOST_PREPARED)(self._find_unready)

    def _find_unready(self, *types: type) -> list[tuple[int, str, Kind]]:
        """The arguments that may need converting, when they have these types."""
        return [
            (place, name, kind)
            for place, (given, (name, kind)) in enumerate(zip(types, self.parameters, strict=True))
            if not kind.is_ready(given)
        ]

    def convert(self, args: tuple[Any, ...]) -> Converted:
        """Every call with a tensor comes this way, so it is kept lean."""
        converted, values = Converted(), list(args)
        tensor = tensors.tensor_type()
        for place, name, kind in self._unready(*map(type, args)):
            given = args[place]
            if kind.gives_tensors and isinstance(given, tensor):
                values[place] = tensors.to_array(given, name)
                converted.gives_tensors = True
            elif kind.is_written:
                values[place] = converted.written(given, kind.convert(given, name), kind is OUTPUT)
            else:
                values[place] = kind.convert(given, name)
        converted.args = tuple(values)
        return converted

    def lower(self, trace: Trace, sources: Sequence[Source]) -> Any:
        pairs = zip(sources, self.parameters, strict=True)
        return self.apply(trace, [bind(source, kind) for source, (_, kind) in pairs])

    def apply(self, trace: Trace, values: Sequence[Any]) -> Any:
        """Run the lowering on arguments that are bound already."""
        for value, (name, kind) in zip(values, self.parameters, strict=True):
            if kind.is_written and value is not None:
                trace.check_writable(value, name)
        return self.lowering(trace, *values)


def bind(source: Source, kind: Kind) -> Any:
    return source.constant() if source.value is None else kind.bind(source)


def run_once(kernel: Kernel, **arguments: Any) -> None:
    """Run a kernel on arrays and numbers, at once. Nothing is kept, so this is for checks and probes."""
    with closing(Trace()) as trace:
        views = {name: trace.constant(x) if isinstance(x, np.ndarray) else x for name, x in arguments.items()}
        trace.launch(kernel, **views)
        entry()([trace.finish(None)], (), forced_isa.get(), 0)


def operation(deferred: Lowering | None = None, /, **kinds: Kind) -> Callable[[Lowering], Callable[..., Any]]:
    """Make a function of `lowering(trace, *arguments)`. Arguments that are given no kind are options.

    With `deferred`, a program can fuse the operation. It takes the same arguments bar `out` and makes the same checks,
    but gives a `Term` or a `Normed`, which is not yet computed. Its arguments of the kind `TERM` may be terms too.
    """

    def decorate(lowering: Lowering) -> Callable[..., Any]:
        return wraps(lowering)(Operation(lowering, kinds, deferred).as_function())

    return decorate
