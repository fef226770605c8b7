"""What `@kernel(...)` is told: a signature and a grid, checked."""

import keyword
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from tilewright.dtypes import INTEGERS, NUMBERS, f32, f64
from tilewright.runtime import In, Out, Scalar
from tilewright.runtime.signature import BATCH, Parameters


class GridAxis(NamedTuple):
    name: str
    run: int | None  # the length of a unit along it, if that is more than one index


@dataclass(frozen=True)
class Declaration:
    signature: tuple[In | Out | Scalar, ...]
    grid: tuple[GridAxis, ...]

    @classmethod
    def of(cls, signature: Sequence[object], over: object) -> Self:
        if not isinstance(over, str):
            raise TypeError(f'over is {over!r}; it must name axes in a string, such as "m n/256"')
        declared = cls(tuple(map(_checked, signature)), tuple(map(_grid_axis, over.split())))
        declared._check_arrays()
        declared._check_grid()
        return declared

    @property
    def inputs(self) -> list[In]:
        return [parameter for parameter in self.signature if isinstance(parameter, In)]

    @property
    def outputs(self) -> list[Out]:
        return [parameter for parameter in self.signature if isinstance(parameter, Out)]

    @property
    def scalars(self) -> list[Scalar]:
        return [parameter for parameter in self.signature if isinstance(parameter, Scalar)]

    @property
    def axes(self) -> list[str]:
        return Parameters(self.signature).axes

    @property
    def free_axes(self) -> list[str]:
        """Those that no input has, so that the caller gives their lengths."""
        return [axis for axis in self.axes if not any(axis in array.all_axes for array in self.inputs)]

    @property
    def arguments(self) -> list[str]:
        """What the caller gives, in order."""
        return [parameter.name for parameter in self.signature if not isinstance(parameter, Out)] + self.free_axes

    def _check_arrays(self) -> None:
        if not self.outputs:
            raise ValueError("a kernel needs an Out")
        is_batched = any(array.is_batched for array in self.inputs)
        if any(array.is_batched != is_batched for array in self.outputs):
            raise ValueError('every Out must begin with "..." if an In does, and else none may')
        if "out" in self.arguments:
            raise ValueError('only an Out can be named "out"')

    def _check_grid(self) -> None:
        names = [axis.name for axis in self.grid]
        for name in names:
            shown = "..." if name == BATCH else name
            if names.count(name) > 1:
                raise ValueError(f"over has {shown} twice")
            for array in self.outputs:
                if name not in array.all_axes:
                    cause = "so threads would write the same elements"
                    raise ValueError(f"over has {shown}, and {array.name} has the axes ({array.axes}), {cause}")


def _checked(parameter: object) -> In | Out | Scalar:
    if not isinstance(parameter, In | Out | Scalar):
        raise TypeError(f"a signature is made of In, Out and Scalar, as in @kernel(In(...), ...), not of {parameter!r}")
    _check_name(parameter.name)
    types = (*INTEGERS, f32, f64) if isinstance(parameter, Scalar) else NUMBERS
    if not any(parameter.dtype is dtype for dtype in types):
        choices = "an integer type, f32 or f64" if isinstance(parameter, Scalar) else "a type, such as f32,"
        raise TypeError(f"{parameter.name} has the type {parameter.dtype!r}; it needs {choices} from tilewright.lang")
    if isinstance(parameter, Scalar):
        return parameter
    if not isinstance(parameter.axes, str):
        raise TypeError(f'{parameter.name} has the axes {parameter.axes!r}; name them in a string, such as "... m n"')
    for axis in parameter.named_axes:
        if not axis.isdecimal():
            _check_name(axis)
    # Any load of a vector is then right, whatever strides the caller has.
    return replace(parameter, dense=bool(parameter.named_axes))


def _check_name(name: object) -> None:
    if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name) or name.startswith("_"):
        raise ValueError(f"{name!r} cannot name an array, a number or an axis; use a plain Python name")
    if name == BATCH:
        raise ValueError(f'the name {BATCH} is taken: it is the length of "..."')


def _grid_axis(word: str) -> GridAxis:
    if word == "...":
        return GridAxis(BATCH, None)
    if not (match := re.fullmatch(r"([^\W\d]\w*)(?:/([1-9][0-9]{0,8}))?", word)):
        raise ValueError(f'over has {word!r}; each word is "...", an axis, or an axis in runs, such as "n/256"')
    _check_name(match[1])
    return GridAxis(match[1], int(match[2]) if match[2] else None)
