"""Ends a trace's script. After the guards come the arena, the new arrays, the launches and the result."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

from tilewright.calls.arena import plan_arena
from tilewright.calls.launches import Launch
from tilewright.calls.script import Prepared, Script, Word
from tilewright.calls.sources import Composite
from tilewright.calls.symbols import is_constant, real_word, symbol, word
from tilewright.calls.views import Memory, View
from tilewright.runtime import capi
from tilewright.runtime.instructions import Op
from tilewright.runtime.linker import address_of


def finish(script: Script, launches: Sequence[Launch], result: object) -> Prepared:
    result = _taken_apart(result, 0)
    new = dict.fromkeys(view.memory for view in _views_in(result) if view.memory.owner is None)
    offsets, arena_bytes = plan_arena(launches, new)
    arena = symbol(script, script.emit(Op.BEGIN, word(arena_bytes)), 0)
    for memory, offset in offsets.items():
        memory.address = arena + offset
    for memory in new:
        _allocate(script, memory)
    for launch in launches:
        _emit_launch(script, launch)
    script.emit(Op.END)
    script.emit(Op.RETURN, _emit_object(script, result))
    return script.assemble()


def _allocate(script: Script, memory: Memory) -> None:
    whole = memory.whole
    arguments = (0, 0, 0, *map(word, whole.shape))
    memory.owner = script.emit(Op.NEW_ARRAY, script.refer_to(whole.dtype), whole.ndim, arguments)
    memory.address = symbol(script, script.emit(Op.LOAD, memory.owner, capi.ARRAY_DATA), 0)


def _emit_launch(script: Script, launch: Launch) -> None:
    kernel = address_of(launch.kernel)
    if not launch.outer:
        script.emit(Op.LAUNCH, kernel, arguments=_argument_words(launch, []))
        return
    with script.repeat(word(prod(launch.outer))) as counter:
        index: list[int] = []
        rest = symbol(script, counter, 0)
        for extent in reversed(launch.outer):
            quotient = symbol(script, script.emit(Op.DIVIDE, word(rest), word(extent)), 0)
            index.insert(0, rest - quotient * extent)
            rest = quotient
        script.emit(Op.LAUNCH, kernel, arguments=_argument_words(launch, index))


def _argument_words(launch: Launch, outer_index: Sequence[int]) -> list[Word]:
    """In the order that `runtime/signature.py` gives."""
    parameters = launch.kernel.parameters
    extents: dict[str, int] = {}
    places: list[int] = []
    for array in parameters.arrays:
        view = launch.views[array.name]
        index = outer_index if array.is_batched else ()
        skip = sum(position * stride for position, stride in zip(index, view.strides, strict=False))
        extents.update(zip(array.all_axes, view.shape[len(index) :], strict=True))
        places += (view.memory.address + view.offset + skip, *view.strides[len(index) :])
    numbers = (
        (real_word if scalar.dtype.is_float else word)(launch.numbers[scalar.name]) for scalar in parameters.scalars
    )
    return [*(word(extents[axis]) for axis in parameters.axes), *map(word, places), *numbers]


@dataclass(frozen=True)
class _Call:
    """A part of the result that a Python function makes from a tuple."""

    function: Any
    arguments: tuple[Any, ...]


@dataclass(frozen=True)
class _Scalar:
    """A new array with no axes, which is returned as a scalar, as in NumPy."""

    view: View


def _taken_apart(result: Any, depth: int) -> Any:
    """The result as views, scalars, plain tuples, calls and constants. Inside a `Composite`, arrays stay arrays."""
    if isinstance(result, View):
        is_callers = result.memory.owner is not None and result is result.memory.whole
        return result if result.ndim or is_callers or depth else _Scalar(result)
    if isinstance(result, Composite):
        function, arguments = result.rebuild()
        return _Call(function, _taken_apart(arguments, depth + 1))
    if type(result) is dict:
        return _Call(dict, (_taken_apart(tuple(result.items()), depth),))
    if isinstance(result, tuple | list):
        items = tuple(_taken_apart(item, depth) for item in result)
        return items if type(result) is tuple else _Call(getattr(result, "_make", type(result)), (items,))
    return result


def _views_in(part: Any) -> Iterator[View]:
    if isinstance(part, View | _Scalar):
        yield part if isinstance(part, View) else part.view
    elif isinstance(part, tuple | _Call):
        for item in part if isinstance(part, tuple) else part.arguments:
            yield from _views_in(item)


def _emit_object(script: Script, part: Any) -> Word:
    emit = partial(_emit_object, script)
    if isinstance(part, View):
        return _emit_array(script, part)
    if isinstance(part, _Scalar):
        return script.emit(Op.SCALAR, emit(part.view))
    if isinstance(part, _Call):
        return script.emit(Op.CALL, script.refer_to(part.function), emit(part.arguments))
    if isinstance(part, tuple):
        return script.emit(Op.TUPLE, len(part), arguments=[emit(item) for item in part])
    return script.refer_to(part) if is_constant(part) else script.emit(Op.NEW_INTEGER, word(part))


def _emit_array(script: Script, view: View) -> Word:
    memory = view.memory
    assert memory.owner is not None
    if view is memory.whole:
        return memory.owner
    place = (word(memory.address + view.offset), memory.owner, word(memory.flags & capi.WRITEABLE))
    arguments = (*place, *map(word, view.shape), *map(word, view.strides))
    return script.emit(Op.NEW_ARRAY, script.refer_to(view.dtype), view.ndim, arguments)
