"""Launches a term: as the epilogue of the product that is in it, or else as one map kernel."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import wraps
from itertools import chain
from typing import Any

from tilewright.calls import Kind, Shape, Trace, View, broadcast_shapes, operation
from tilewright.calls.arrays import element_of
from tilewright.calls.symbols import word
from tilewright.dtypes import DType
from tilewright.kernels.expressions import Expression, Node
from tilewright.kernels.expressions.operations import NONLINEAR
from tilewright.kernels.gemm import Epilogue
from tilewright.ops import terms
from tilewright.ops.terms import Term, in_order

_MOST_NODES = 64  # a longer expression takes longer to compile than a second pass ever costs
_MOST_ARRAYS = 8  # more streams than this defeat the CPU's prefetcher, and their pointers leave the registers


def evaluate(trace: Trace, term: Term | View, out: View | None = None) -> View:
    """The term's values, in a new array or in `out`, to which it broadcasts. A term that is too large is cut up."""
    term = terms.of(term)
    if out is not None:
        if element_of(out.dtype, "out") is not term.dtype:
            raise TypeError(f"out is {out.dtype.name}; it must be {term.dtype}")
        if broadcast_shapes(term.shape, out.shape) != out.shape:
            raise ValueError(f"out has shape {out.shape}; the result has shape {term.shape}")
    term = _cut(trace, term)
    if out is not None and _sums_in(term) and term.shape != out.shape:
        term = terms.of(_launch(trace, term))
    return _launch(trace, term, out)


def _cut(trace: Trace, root: Term) -> Term:
    """The same values from a term that one launch can compute, once parts of it have been launched."""
    while part := next(filter(None, map(_operand_to_launch, in_order(root))), None):
        product = _sums_in(part)
        if product and product[0] in _sums_in(_replaced(root, part, Term("array", part.dtype, part.shape))):
            part = product[0]  # which the rest needs too, and would compute again
        root = _replaced(root, part, terms.of(_launch(trace, part)))
    return root


def _operand_to_launch(term: Term) -> Term | None:
    """One that cannot or should not share the term's launch."""
    if not term.operands:
        return None
    for x in term.operands:
        if x.shape is term.shape or x.operation in ("array", "number"):
            continue
        if (_sums_in(x) and x.shape != term.shape) or (_is_stretched(x.shape, term.shape) and _is_costly(x)):
            return x
    parts = list(in_order(term))
    if sum(x.operation == "sums" for x in parts) > 1:
        candidates = [x for x in term.operands if _sums_in(x)]
    elif len(parts) > _MOST_NODES or len({x.source for x in parts if x.operation == "array"}) > _MOST_ARRAYS:
        candidates = list(term.operands)
    else:
        return None
    return max(candidates, key=lambda x: len(list(in_order(x))))


def _replaced(root: Term, old: Term, new: Term) -> Term:
    copies = {old: new}
    for term in in_order(root):
        if term.operands and term is not old:
            copies[term] = Term(term.operation, term.dtype, term.shape, tuple(copies.get(x, x) for x in term.operands))
    return copies[root]


def _sums_in(term: Term) -> list[Term]:
    return [x for x in in_order(term) if x.operation == "sums"]


def _is_costly(term: Term) -> bool:
    return any(x.operation in NONLINEAR for x in in_order(term))


def _is_stretched(shape: Shape, wider: Shape) -> bool:
    """Whether each value would be computed many times, as far as that is known with no guard."""
    padded = (1,) * (len(wider) - len(shape)) + shape
    return any(word(have) == 1 != word(want) for have, want in zip(padded, wider, strict=True))


def _launch(trace: Trace, term: Term, out: View | None = None) -> View:
    out = out or new_array(trace, term.shape, term.dtype, like=[term])
    if term.operation == "array":
        trace.copy(out, term.source)
        return out
    expression, arrays, numbers = _flattened(term)
    if product := _sums_in(term):
        product[0].source(Epilogue.of(expression), {"out": out, **arrays}, numbers)
    else:
        trace.map(expression, out, arrays, numbers)
    return out


def new_array(trace: Trace, shape: Shape, dtype: DType, like: Sequence[Term]) -> View:
    """As in NumPy, its axes lie in memory like those of the terms' arrays, and in C order if any of those do."""
    axes = list(range(len(shape)))
    orders = chain.from_iterable(map(_memory_orders, like))
    order = next(orders, axes)
    if order == axes or axes in orders:
        return trace.temporary(shape, dtype)
    return trace.temporary([shape[axis] for axis in order], dtype).transpose(list(map(order.index, axes)))


def _memory_orders(term: Term) -> Iterator[list[int]]:
    """Of the arrays in the term that have all its axes. A product's sums are in C order."""
    axes = range(len(term.shape))
    if len(axes) < 2 or _sums_in(term):
        yield list(axes)
        return
    for x in (part.source for part in in_order(term) if part.operation == "array"):
        if x.ndim == len(axes) and not _is_stretched(x.shape, term.shape) and all(x.strides):
            yield sorted(axes, key=[-abs(stride) for stride in x.strides].__getitem__)


def _flattened(root: Term) -> tuple[Expression, dict[str, View], dict[str, Any]]:
    """The expression, with its arrays and numbers. Terms that do the same to the same operands become one node."""
    places: dict[Term, int] = {}
    nodes: dict[tuple[Node, object], int] = {}
    sources: dict[str, dict[str, Any]] = {"array": {}, "number": {}}
    for term in in_order(root):
        node = Node(term.operation, term.dtype, tuple(places[x] for x in term.operands))
        identity = term if term.operation == "number" else term.source  # equal numbers may differ in the next program
        places[term] = nodes.setdefault((node, identity), len(nodes))
        if term.operation in sources:
            sources[term.operation][Expression.leaf_name(places[term])] = term.source
    return Expression(tuple(node for node, _ in nodes)), sources["array"], sources["number"]


def as_term(epilogue: Epilogue, sums: Term, arrays: Mapping[str, View], numbers: Mapping[str, Any]) -> Term:
    """The way back, for a producer whose sums are themselves an expression."""
    made: list[Term] = []
    for place, (name, dtype, operands) in enumerate(epilogue.expression.nodes if epilogue.expression else ()):
        leaf = Expression.leaf_name(place)
        if name == "number":
            made.append(Term(name, dtype, (), source=numbers[leaf]))
        elif name == "array":
            made.append(terms.of(arrays[leaf]))
        else:
            made.append(sums if name == "sums" else terms.node(name, dtype, *(made[n] for n in operands)))
    return made[-1] if made else sums


def term_operation(deferred: Callable[..., Term], /, **kinds: Kind) -> Callable[..., Any]:
    """The operation that evaluates a term, and that a program can fuse. The last parameter of `deferred` is `out`."""

    @wraps(deferred)
    def lowering(trace: Trace, *arguments: Any) -> View:
        term = deferred(trace, *arguments)
        return evaluate(trace, term, trace.result(arguments[-1], term.shape, term.dtype))

    lowering.__name__ = deferred.__name__.removesuffix("_term")
    return operation(deferred, **kinds)(lowering)
