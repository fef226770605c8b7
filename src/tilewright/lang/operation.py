"""`kernel`: from a function that emits code to an operation like any of ours."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial, update_wrapper
from inspect import Parameter
from typing import Any

from tilewright.calls import ARRAY, INTEGER, OUTPUT, REAL, Shape, Trace, View, operation
from tilewright.calls.arrays import element_type
from tilewright.calls.control import forcing
from tilewright.calls.launches import matched
from tilewright.ir.constants import limits
from tilewright.isa import Isa
from tilewright.lang.declaration import Declaration
from tilewright.lang.generator import UserKernel
from tilewright.lang.mistakes import check_blocks, end_at_users_line
from tilewright.lang.reads import Reads
from tilewright.runtime import In, Out, Scalar


def kernel(*signature: In | Out | Scalar, over: str = "") -> Callable[[Callable[..., object]], "UserOperation"]:
    """Make an operation of `body(fn, args, *unit)`, which emits the code for one unit of work.

    `over` names the axes that threads may share. The body gets an index for each, or for `"n/256"` a run of up to 256.
    The operation takes each `In` and `Scalar`, then the length of each axis that no `In` has, and `out=`.
    """
    return partial(UserOperation, Declaration.of(signature, over))


class UserOperation:
    def __init__(self, declaration: Declaration, body: Callable[..., object]) -> None:
        self.declaration = declaration
        self._body = body
        self._name = getattr(body, "__name__", "kernel")
        self._check_body()
        update_wrapper(self, body, updated=())
        self._arity, self._results = len(declaration.arguments), len(declaration.outputs)
        out = Parameter("out", Parameter.KEYWORD_ONLY, default=None)
        self.__signature__ = inspect.Signature([*map(_positional, declaration.arguments), out])
        self._current: tuple[Reads, Callable[..., Any]] | None = None

    def __call__(self, /, *args: Any, out: Any = None, **named: Any) -> Any:
        if named or len(args) != self._arity:
            args = self.__signature__.bind(*args, **named).args
        if self._current is None or self._current[0].have_changed():
            self._current = self._renewed()
        return self._current[1](*args, *self._outs(out))

    def __repr__(self) -> str:
        return f"<kernel {self._name}{self.__signature__}>"

    def __reduce__(self) -> str:
        """By name, as a function is pickled."""
        return self._body.__qualname__

    def _check_body(self) -> None:
        wanted = ["fn", "args", *(axis.name for axis in self.declaration.grid)]
        try:
            inspect.signature(self._body).bind(*wanted)
        except TypeError:
            raise TypeError(f"{self._name} must take ({', '.join(wanted)}): one index for each axis of over") from None

    def _outs(self, out: Any) -> tuple[Any, ...]:
        if out is None or self._results == 1:
            return (out,) * self._results
        if not isinstance(out, tuple | list) or len(out) != self._results:
            raise TypeError(f"out must be a tuple of ({', '.join(array.name for array in self.declaration.outputs)})")
        return tuple(out)

    def _renewed(self) -> tuple[Reads, Callable[..., Any]]:
        """An operation with no prepared calls, for what the body reads now."""
        declaration, reads = self.declaration, Reads(self._body)
        for function in reads.functions:
            check_blocks(function)
        kinds = dict.fromkeys(declaration.arguments, INTEGER)
        kinds |= {array.name: ARRAY for array in declaration.inputs}
        kinds |= {scalar.name: REAL for scalar in declaration.scalars if scalar.dtype.is_float}
        kinds |= {array.name: OUTPUT for array in declaration.outputs}
        emitted = cache(self.generator)

        def lowering(trace: Trace, *values: Any) -> Any:
            return _lower(trace, emitted(trace.isa), dict(zip(kinds, values, strict=True)))

        lowering.__name__ = lowering.__qualname__ = self._name
        lowering.__signature__ = inspect.Signature(list(map(_positional, ["_trace", *kinds])))  # type: ignore[attr-defined]
        return reads, operation(**kinds)(lowering)

    def generator(self, isa: Isa) -> UserKernel:
        """The kernel as the body emits it now."""
        generator = UserKernel(isa, self._name, self.declaration, self._body)
        try:
            with forcing(isa):
                _ = generator.symbol
        except Exception as error:
            end_at_users_line(error)
            raise
        return generator


def _positional(name: str) -> Parameter:
    return Parameter(name, Parameter.POSITIONAL_OR_KEYWORD)


def _lower(trace: Trace, generator: UserKernel, given: Mapping[str, Any]) -> View | tuple[View, ...]:
    declaration = generator.declaration
    for scalar in declaration.scalars:
        _check_range(scalar, given[scalar.name])
    shapes = zip(declaration.outputs, _result_shapes(declaration, given), strict=True)
    results = {array.name: trace.result(given[array.name], shape, array.dtype) for array, shape in shapes}
    trace.launch(generator, **{name: results.get(name, given[name]) for name in generator.parameters.names})
    first, *others = results.values()
    return (first, *others) if others else first


def _check_range(scalar: Scalar, number: Any) -> None:
    if scalar.dtype.is_float:
        return
    least, greatest = (max(-(1 << 62), min(limit, 1 << 62)) for limit in limits(scalar.dtype))  # as `INTEGER` takes
    if not least <= number <= greatest:
        raise ValueError(f"{scalar.name} is {number}, which does not fit in {scalar.dtype}")


def _result_shapes(declaration: Declaration, given: Mapping[str, Any]) -> Iterator[Shape]:
    for array in declaration.inputs:
        view = given[array.name]
        if not isinstance(view, View):
            raise TypeError(f"{array.name} must be an array of {array.dtype}")
        element_type(view.dtype, array.name, [array.dtype])
        if view.ndim < len(array.named_axes):
            raise ValueError(f"{array.name} has shape {view.shape}; it must have the axes ({array.axes})")
    extents = {axis: given[axis] for axis in declaration.free_axes}
    for axis, extent in extents.items():
        if extent < 0:
            raise ValueError(f"{axis} is {extent}; the length of an axis must be 0 or more")

    batch: Shape = ()
    views = matched(declaration.inputs, given)
    for array in declaration.inputs:
        shape = views[array.name].shape
        leading = len(shape) - len(array.named_axes)
        extents |= zip(array.named_axes, shape[leading:], strict=True)
        batch = shape[:leading] if array.is_batched else batch
    for result in declaration.outputs:
        yield (*batch, *(int(axis) if axis.isdigit() else extents[axis] for axis in result.named_axes))
