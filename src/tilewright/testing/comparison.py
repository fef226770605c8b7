"""The tester for a kernel of `tw.lang`. It makes its cases from the signature."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from tilewright.calls.control import forcing
from tilewright.dtypes import Array, DType
from tilewright.isa import ISAS, runs_here, twin
from tilewright.lang.declaration import Declaration
from tilewright.lang.operation import UserOperation
from tilewright.runtime.signature import ArrayParameter
from tilewright.testing.case import Case, around, placed, random_values
from tilewright.testing.guard import guarded, with_last_words

_SIZES = sorted({2, 3, 5, 8, *around(16), *around(64)})  # every vector's length, and a tail of every kind
_SHORT = 17  # the most that the other axes have meanwhile
_THREADED_STEPS = 1 << 20


def compare(
    kernel: UserOperation, reference: Callable[..., Any], /, *, tolerance: float = 0.0, seed: int = 0, **given: Any
) -> int:
    """Hold a kernel against a NumPy function of the same arguments, on every instruction set, and count the cases.

    Results must have the same bits, or else differ by `tolerance * max(1, abs(wanted))` at most. Arguments are random.
    A keyword fixes the length of an axis or the value of a number, or gives a function that an array passes through.
    Arrays lie next to unmapped pages, so a stray access ends the process, with a traceback that names the case.
    """
    if not isinstance(kernel, UserOperation):
        raise TypeError(f"kernel is {kernel!r}; it must be made by tilewright.lang.kernel")
    declaration = kernel.declaration
    if unknown := given.keys() - {*declaration.arguments, *declaration.axes}:
        raise TypeError(f"{kernel!r} has no axis or argument named {', '.join(sorted(unknown))}")
    rng, count = np.random.default_rng(seed), 0
    for extents in _extents(declaration, rng, given):
        arguments = _arguments(declaration, rng, extents, given)
        wanted = _wanted(declaration, reference(*arguments.values()))
        results = [(_shape(array, extents), array.dtype) for array in declaration.outputs]
        numbers = extents | {scalar.name: arguments[scalar.name] for scalar in declaration.scalars}
        described = ", ".join(f"{name}={number}" for name, number in numbers.items())
        for isa in ISAS:
            with forcing(isa if runs_here(isa) else twin(isa)):
                case = f"{kernel!r} on {isa.name}, with {described}"
                for got in _runs(partial(with_last_words, f"a stray index: {case}", kernel), rng, arguments, results):
                    if fault := _fault(declaration, got, wanted, tolerance):
                        raise AssertionError(f"{case}: {fault}")
                    count += 1
    return count


def _extents(declaration: Declaration, rng: np.random.Generator, given: Mapping[str, Any]) -> Iterator[dict[str, int]]:
    """Each axis in turn has each size, while the others are short. Last, there is work enough for threads."""
    runs = dict(declaration.grid)
    varied = [axis for axis in declaration.axes if axis not in given]

    def with_short_axes(**chosen: int) -> dict[str, int]:
        return {axis: int(rng.integers(1, _SHORT + 1)) for axis in declaration.axes} | chosen | fixed

    fixed = {axis: given[axis] for axis in declaration.axes if axis in given}
    for axis in varied:
        for size in sorted({*_SIZES, *around(runs.get(axis) or 1)}):
            yield with_short_axes(**{axis: size})
    extents = with_short_axes()
    if shared := [axis for axis in varied if axis in runs]:
        extents[shared[0]] *= max(_THREADED_STEPS // int(np.prod(list(extents.values())) or 1), 1)
    yield extents


def _shape(array: ArrayParameter, extents: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(int(axis) if axis.isdigit() else extents[axis] for axis in array.all_axes)


def _arguments(
    declaration: Declaration, rng: np.random.Generator, extents: Mapping[str, int], given: Mapping[str, Any]
) -> dict[str, Any]:
    values: dict[str, Any] = dict(extents)
    for array in declaration.inputs:
        random = random_values(rng, _shape(array, extents), array.dtype)
        values[array.name] = np.asarray(given.get(array.name, np.asarray)(random))
    for scalar in declaration.scalars:
        number = random_values(rng, (1,), scalar.dtype).item() if scalar.dtype.is_float else int(rng.integers(1, 8))
        values[scalar.name] = given.get(scalar.name, number)
    return {name: values[name] for name in declaration.arguments}


def _wanted(declaration: Declaration, answer: Any) -> list[Array]:
    answers = answer if len(declaration.outputs) > 1 else [answer]
    return [_as_type(np.asarray(x), array.dtype) for x, array in zip(answers, declaration.outputs, strict=True)]


def _as_type(x: Array, dtype: DType) -> Array:
    """NumPy often works in wider types. An integer that does not fit must not wrap as the kernel's does."""
    with np.errstate(all="ignore"):
        converted = x.astype(dtype.numpy)
    if not dtype.is_float and not np.array_equal(converted, x):
        raise AssertionError(f"the reference gives {x[converted != x].flat[0]}, which does not fit in {dtype}")
    return converted


def _runs(
    kernel: Callable[..., object],
    rng: np.random.Generator,
    arguments: Mapping[str, Any],
    results: list[tuple[tuple[int, ...], DType]],
) -> Iterator[list[Array]]:
    """The results with every array at the end of its pages, and then with each laid out at random."""
    for place in (guarded, lambda x: placed(rng, x)):
        # Noise, so that an element which is never written shows.
        outs = [place(random_values(rng, shape, dtype)) for shape, dtype in results]
        values = [place(x) if isinstance(x, np.ndarray) else x for x in arguments.values()]
        kernel(*values, out=outs if len(outs) > 1 else outs[0])
        yield outs


def _fault(declaration: Declaration, results: list[Array], wanted: list[Array], tolerance: float) -> str | None:
    for array, got, want in zip(declaration.outputs, results, wanted, strict=True):
        bounds = tolerance * np.maximum(np.nan_to_num(abs(want.astype(np.float64)), posinf=0), 1) if tolerance else None
        if fault := Case(array.name, got, want, bounds).fault():
            return f"in {array.name}, {fault}"
    return None
