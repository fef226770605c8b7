"""The operators: every public operation, and what NumPy does to arrays and Python to lengths."""

import inspect
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from tilewright.calls import Composite, Shape, Source, Trace, View
from tilewright.calls.arrays import element_of
from tilewright.calls.launches import is_same_view
from tilewright.calls.operation import Operation, bind
from tilewright.calls.symbols import Symbol
from tilewright.calls.views import broadcasts_to
from tilewright.graph.nests import holds, mapped
from tilewright.graph.nodes import Operator
from tilewright.ops import elementwise, indexing, joining, terms
from tilewright.ops.evaluation import evaluate
from tilewright.ops.factors import Normed
from tilewright.ops.reductions import axes
from tilewright.ops.terms import Term

_EVERY_PLACE = range(3)


class BrokenGuardError(Exception):
    """A graph was built for other lengths than this call has."""


@lru_cache(256)
def of_operation(operation: Operation, *, writes: bool) -> Operator:
    """The operands are the operation's arguments. One that can be fused has no `out` among them."""
    deferred = None if writes else operation.deferred
    kinds = {name: kind for name, kind in operation.parameters if not (deferred and kind.is_written)}

    def lower(trace: Trace, *operands: Any) -> Any:
        pairs = zip(operands, kinds.values(), strict=True)
        values = [
            x if holds(x, (View, Term, Normed, Composite, Symbol)) else bind(Source(trace, x), kind)
            for x, kind in pairs
        ]
        return deferred(trace, *values) if deferred else operation.apply(trace, values)

    is_norm = deferred is not None and inspect.get_annotations(deferred).get("return") is Normed
    return Operator(
        operation.lowering.__name__.lstrip("_"),
        lower,
        tuple(kinds),
        gives_term=bool(deferred) and not is_norm,
        takes_terms=[place for place, kind in enumerate(kinds.values()) if deferred and kind.takes_terms],
        gives_rows=is_norm,
        takes_rows=[place for place, kind in enumerate(kinds.values()) if kind.takes_rows],
        writes=writes,
    )


def on_views(name: str, lower: Callable[..., Any], **traits: Any) -> Operator:
    """Of a lowering that takes a view for each array, the constant ones too."""

    def with_views(trace: Trace, *operands: Any) -> Any:
        return lower(trace, *mapped(lambda x: trace.constant(x) if isinstance(x, np.ndarray) else x, operands))

    return Operator(name, with_views, **traits)


@cache
def of_python(function: Callable[..., Any]) -> Operator:
    """Arithmetic on lengths, and the parts of tuples and objects. None of it reaches a kernel."""
    return Operator(function.__name__, lambda trace, *operands: function(*operands))


def _elementwise(name: str, make: Callable[..., Term]) -> Operator:
    def lower(trace: Trace, *operands: Any) -> Term:
        return make(*(_scalar(x) if isinstance(x, np.generic) else x for x in operands))

    return on_views(name, lower, gives_term=True, takes_terms=_EVERY_PLACE)


def _scalar(x: np.generic) -> Term:
    """It keeps its type, as an array would. But it cannot change, so it need not be read from memory."""
    return terms.constant(x, element_of(x.dtype, "an operand"))


def _reduction(name: str) -> Operator:
    """The operands are x, axes, keepdims and dtype."""
    return on_views(name, lambda trace, *operands: axes.reduce(trace, name, *operands))


def _guard(trace: Trace, found: Any, expected: Any) -> None:
    if found != expected:
        raise BrokenGuardError


def _reshape(trace: Trace, x: View, shape: Shape) -> View:
    return x.reshape([-1 if length < 0 else length for length in shape])


def _ravel(trace: Trace, x: View) -> View:
    """Unlike a reshape, it is a view only of dense values."""
    flat = x.reshape((x.size,))
    return flat if flat.has_dense_rows else trace.dense_copy(flat)


def _copy(trace: Trace, x: Term | View) -> View:
    x = terms.of(x)
    return evaluate(trace, x, trace.temporary(x.shape, x.dtype))


def _broadcast(trace: Trace, x: View, shape: Shape) -> View:
    if any(length < 0 for length in shape):
        raise ValueError(f"shape {shape} has a negative length")
    return x.broadcast_to(shape)


def _cast(x: Term | View, dtype: np.dtype[Any]) -> Term:
    return terms.astype(x, element_of(dtype, "the result"))


def _require_fit(value: Shape, target: Shape) -> None:
    if not broadcasts_to(value, target):
        raise ValueError(f"a value of shape {value} does not broadcast to its destination's shape {target}")


def _store(trace: Trace, target: View, value: Term | View) -> None:
    trace.check_writable(target, "the destination")
    _require_fit(value.shape, target.shape)
    is_itself = isinstance(value, View) and value.shape == target.shape and is_same_view(value, target)
    if not is_itself:  # as it is at the end of `x[0] += 1`
        evaluate(trace, _cast(value, target.dtype), target)


def _supersede(old: Term | View, new: Term | View) -> Term:
    _require_fit(new.shape, old.shape)
    return _cast(new, terms.of(old).dtype.numpy)


ARGUMENT = Operator("argument", NotImplemented)  # the caller gives its value
CONSTANT = on_views("constant", lambda trace, array: array)
SHAPE = Operator("shape", lambda trace, x: tuple(x.shape), takes_terms=[0], reads_values=False)
GUARD = Operator("guard", _guard, is_guard=True)

# Views. A reshape copies where the strides allow none.
INDEX = on_views("index", lambda trace, x, index: x[index])
TRANSPOSE = on_views("transpose", lambda trace, x, order: x.transpose(order))
RESHAPE = on_views("reshape", _reshape)
RAVEL = on_views("ravel", _ravel)
BROADCAST = on_views("broadcast_to", _broadcast)

ELEMENTWISE = {name: _elementwise(name, partial(elementwise.apply, name)) for name in elementwise.NAMES}
CAST = _elementwise("astype", _cast)
STORE = on_views("store", _store, takes_terms=[1], writes=True)  # target[...] = value
SUPERSEDE = _elementwise("store", _supersede)  # what that would leave in the target, as a new array

COPY = on_views("copy", _copy, takes_terms=[0])  # in C order, where CAST keeps its operand's
REDUCTIONS = {name: _reduction(name) for name in axes.NAMES}
CUMSUM = on_views("cumsum", axes.cumsum)
TAKE = on_views("take", indexing.take)
TAKE_ALONG_AXIS = on_views("take_along_axis", indexing.take_along_axis)
CONCATENATE = on_views("concatenate", joining.concatenate, takes_terms=[0])
STACK = on_views("stack", joining.stack, takes_terms=[0])
PAD = on_views("pad", joining.pad, takes_terms=[0])
