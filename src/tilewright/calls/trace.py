"""What a lowering writes on: temporaries and launches, in order."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

import numpy as np

from tilewright.calls.arrays import element_of, element_type
from tilewright.calls.control import current_isa, forced_isa
from tilewright.calls.finish import finish
from tilewright.calls.launches import Launch, is_same_view, matched, may_overlap, merged_axes
from tilewright.calls.matrices import as_matrices
from tilewright.calls.script import Prepared, Register, Script
from tilewright.calls.sources import Source
from tilewright.calls.views import Memory, View, dense
from tilewright.dtypes import Array, DType
from tilewright.kernels.elementwise import Map, Transfer
from tilewright.kernels.expressions import Expression
from tilewright.runtime import In, InOut, Kernel, capi
from tilewright.runtime.instructions import ARGUMENTS_REGISTER, ISA_REGISTER, Op
from tilewright.runtime.signature import ArrayParameter

AnyKernel = TypeVar("AnyKernel", bound=Kernel)


class Trace:
    def __init__(self) -> None:
        self.isa = current_isa()
        self.script = Script()
        self.launches: list[Launch] = []
        self.is_rehearsing = False  # then a lowering only checks its arguments and shapes its result
        self.script.once(Op.GUARD_EQUAL, Register(ISA_REGISTER), self.script.refer_to(forced_isa.get()))

    def arguments(self, args: tuple[Any, ...]) -> list[Source]:
        return Source(self, args, Register(ARGUMENTS_REGISTER)).items()

    def held(self, thing: object) -> Source:
        """An object that the prepared call holds on to, and whose parts it reads afresh each time."""
        return Source(self, thing, self.script.once(Op.ADD, self.script.refer_to(thing)))

    def constant(self, array: Array) -> View:
        """An array that the prepared call holds on to."""
        return Source(self, array).array()

    def temporary(self, shape: Sequence[int], dtype: DType | np.dtype[Any]) -> View:
        """Uninitialized memory in C order. If the lowering returns it, or a view of it, it is a new array."""
        numpy = dtype.numpy if isinstance(dtype, DType) else dtype
        memory = Memory(self.dense_copy)
        memory.whole = View(memory, numpy, tuple(shape), dense(tuple(shape), numpy.itemsize))
        return memory.whole

    def result(self, out: View | None, shape: Sequence[int], dtype: DType) -> View:
        """The caller's `out`, which must have this shape and type, or else a new array."""
        if out is None:
            return self.temporary(shape, dtype)
        if out.shape != tuple(shape):
            raise ValueError(f"out has shape {out.shape}; the result has shape {tuple(shape)}")
        element_type(out.dtype, "out", [dtype])
        return out

    def check_writable(self, out: object, name: str) -> None:
        if not isinstance(out, View):
            raise TypeError(f"{name} is not an array; it must be a NumPy array or a tensor")
        if not out.memory.flags & capi.WRITEABLE:
            raise ValueError(f"{name} is read-only; it must be writable")
        axes = zip(out.shape, out.strides, strict=True)
        if any(stride == 0 and extent > 1 for extent, stride in axes) and out.size:
            raise ValueError(f"{name} is a broadcast view; each of its elements must have memory of its own")

    def copy(self, target: View, source: View) -> None:
        """`target[...] = source`, which broadcasts. Numbers of another type are converted."""
        if source.dtype == target.dtype:
            target, source = as_matrices([target, source.broadcast_to(target.shape)])
            self.launch(Transfer(self.isa, target.itemsize), source=source, target=target)
        else:
            expression = Expression.converting(*(element_of(x.dtype, "an array") for x in (source, target)))
            self.map(expression, target, dict.fromkeys(expression.arrays, source), {})

    def map(self, expression: Expression, out: View, arrays: Mapping[str, View], numbers: Mapping[str, Any]) -> None:
        """`out[...] = expression(arrays, numbers)`, to which the arrays broadcast."""
        views = as_matrices([out, *(x.broadcast_to(out.shape) for x in arrays.values())])
        self.launch(Map(self.isa, expression), **dict(zip(("out", *arrays), views, strict=True)), **numbers)

    def dense_copy(self, view: View, dtype: DType | None = None) -> View:
        copy = self.temporary(view.shape, dtype or view.dtype)
        self.copy(copy, view)
        return copy

    def converted(self, view: View, dtype: DType) -> View:
        """The view itself if it has this type, and else a copy that has."""
        return view if view.dtype == dtype.numpy else self.dense_copy(view, dtype)

    def launch(self, kernel: Kernel, /, **arguments: Any) -> None:
        """Run a kernel on views and numbers, named as in its signature. None is an argument that is not given.

        Whatever the strides and overlaps, the kernel gets what its signature promises it, through copies if need be.
        """
        if self.is_rehearsing:
            return
        kernel = _first_equal(kernel)
        arguments = {name: value for name, value in arguments.items() if value is not None}
        kernel.parameters.check(type(kernel).__name__, arguments)
        arrays = kernel.parameters.arrays
        views = matched(arrays, arguments)
        for array in arrays:
            if isinstance(array, In) and array.dense and not views[array.name].has_dense_rows:
                views[array.name] = self._with_dense_rows(arguments[array.name], views[array.name].shape)
        staged = []
        for array in kernel.parameters.written:
            destination = views[array.name]
            destination.memory.is_written = True
            if (array.dense and not destination.has_dense_rows) or _meets_an_input(array, arrays, views):
                stand_in = self.dense_copy if isinstance(array, InOut) else self._like
                views[array.name] = stand_in(destination)
                staged.append((destination, views[array.name]))
        numbers = {scalar.name: arguments[scalar.name] for scalar in kernel.parameters.scalars}
        self._append(kernel, views, numbers)
        for destination, copy in staged:
            self.copy(destination, copy)

    def finish(self, result: object) -> Prepared:
        return finish(self.script, self.launches, result)

    def close(self) -> None:
        """Let go of arrays and other objects. Views and their memory refer to each other, so a trace dies late."""
        self.script.let_go()

    def _like(self, view: View) -> View:
        return self.temporary(view.shape, view.dtype)

    def _with_dense_rows(self, given: View, shape: tuple[int, ...]) -> View:
        """Only the last axis is broadcast in the copy."""
        return self.dense_copy(given.broadcast_to((*given.shape[:-1], shape[-1]))).broadcast_to(shape)

    def _append(self, kernel: Kernel, views: dict[str, View], numbers: dict[str, Any]) -> None:
        outer: tuple[int, ...] = ()
        batched = [array for array in (*kernel.parameters.written, *kernel.parameters.arrays) if array.is_batched]
        if batched:
            names = list(dict.fromkeys(array.name for array in batched))
            own_axes = len(batched[0].named_axes)
            merged = merged_axes([views[name] for name in names], views[names[0]].ndim - own_axes)
            outer = merged[0].shape[: -1 - own_axes]
            views = views | dict(zip(names, merged, strict=True))
        if all(outer):
            self.launches.append(Launch(kernel, views, numbers, outer))


def _meets_an_input(output: ArrayParameter, arrays: Sequence[ArrayParameter], views: dict[str, View]) -> bool:
    written = views[output.name]
    for array in arrays:
        if not isinstance(array, In):
            continue
        read = views[array.name]
        if not (array.in_place == output.name and is_same_view(read, written)) and may_overlap(read, written):
            return True
    return False


@cache
def _first_equal(kernel: AnyKernel) -> AnyKernel:
    """So that a kernel works its signature and its symbol out once."""
    return kernel
