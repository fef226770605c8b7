"""The table of operators. Most of what is known of each is read from its function's signature.

- A parameter that is `Known` gets its values as Python's numbers and lists. Its integers may be lengths.
- An attribute with no parameter is one that we lack, and so is a value that its `Literal` does not list.
- An attribute that became an input in a later opset reaches the same parameter either way.
- `opset`, `outputs` (their number) and `result` (the type of the first) are given to a function that names them.
"""

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeAlias, TypeVar, get_args, get_origin

import numpy as np

from tilewright.dtypes import FLOATS, Array, DType
from tilewright.graph.nests import leaves
from tilewright.onnx.nets import Step, Value
from tilewright.programs.functions import FUNCTIONS
from tilewright.programs.values import Recorded

Tensor: TypeAlias = Any  # a NumPy array, or a recorded one
Known: TypeAlias = Annotated[Any, "known"]
AnyFunction = TypeVar("AnyFunction", bound=Callable[..., Any])

_CONTEXT = ("opset", "outputs", "result")
_FLOATS = {dtype.numpy for dtype in FLOATS}


@dataclass
class Operator:
    function: Callable[..., Any]
    types: Sequence[DType] = ()  # that its first input may have, if not all that ONNX allows
    most_outputs: int | None = None
    refuses: Callable[[Step], str | None] | None = None  # says what else we lack, such as "in 3 axes"
    is_elementwise: bool = False
    on_lengths: Literal["moves", "computes", None] = None  # what it can do to shapes, with no kernel
    runs_in_python: bool = False
    is_random: bool = False

    def __post_init__(self) -> None:
        self._parameters = inspect.signature(self.function).parameters
        self.known = {place for place, x in enumerate(self._parameters.values()) if x.annotation is Known}
        self.is_variadic = any(x.kind is x.VAR_POSITIONAL for x in self._parameters.values())

    def context(self, opset: int, outputs: Sequence[Value]) -> dict[str, Any]:
        context = zip(_CONTEXT, (opset, len(outputs), outputs[0].dtype if outputs else None), strict=True)
        return {name: value for name, value in context if name in self._parameters}

    def lacks(self, step: Step) -> Iterator[str]:
        for name, value in step.attributes.items():
            if name not in self._parameters or name in _CONTEXT:
                yield f"with the attribute {name}"
            elif get_origin(choices := self._parameters[name].annotation) is Literal and value not in get_args(choices):
                yield f"with {name}={value!r}"
        first = step.inputs[0] if step.inputs else None
        if self.types and first and first.dtype.kind in "biuf" and all(first.dtype != x.numpy for x in self.types):
            yield f"of {first.dtype}"
        if len(step.outputs) > (self.most_outputs or len(step.outputs)):
            yield f"with {len(step.outputs)} outputs"
        if self.refuses and (reason := self.refuses(step)):
            yield reason


OPERATORS: dict[str, Operator] = {}


def operator(name: str = "", /, **traits: Any) -> Callable[[AnyFunction], AnyFunction]:
    def enter(function: AnyFunction) -> AnyFunction:
        OPERATORS[name or function.__name__] = Operator(function, **traits)
        return function

    return enter


def is_float(x: Any) -> bool:
    """Whether it has a type that products and norms take."""
    return x.dtype in _FLOATS


def single(known: Any) -> Any:
    """ONNX's scalars often come with an axis."""
    items = leaves(known)
    if len(items) != 1:
        raise ValueError(f"an input has {len(items)} values; it must have one")
    return items[0]


def as_lengths(items: Iterable[Any]) -> Array:
    """An array of objects. `np.array` would ask each length for its number."""
    return np.fromiter(items, object)


def recorded_in(nest: Any) -> Any:
    """The first recorded array or length, or None."""
    return next((leaf for leaf in leaves(nest) if isinstance(leaf, Recorded)), None)


def recorded_like(x: Any, others: Any) -> Tensor:
    """A constant becomes a recorded array if any of the others is recorded, so that it can meet them."""
    like = recorded_in(others)
    return FUNCTIONS["asarray"](x, like=like) if like is not None and isinstance(x, np.ndarray) else x


def arange(count: Any) -> Tensor:
    return FUNCTIONS["arange"](count, like=count) if isinstance(count, Recorded) else np.arange(count)
