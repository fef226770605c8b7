"""An ONNX graph as plain data. Names are resolved, and functions are written out."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(eq=False)
class Value:
    """A tensor. One step gives it, unless it is an input or a constant."""

    name: str
    dtype: np.dtype[Any]
    constant: Any = None  # an array, or packed weights
    ndim: int = 0  # if the file states it

    @classmethod
    def of(cls, constant: Any) -> "Value":
        return cls("", constant.dtype, constant)


@dataclass(frozen=True, eq=False)
class Step:
    """A call of a function in `operators/`. None stands for an optional input that is left out."""

    operator: str
    inputs: Sequence[Value | None]
    outputs: Sequence[Value]
    attributes: dict[str, Any] = field(default_factory=dict)
    name: str = ""

    @property
    def subnets(self) -> list["Net"]:
        return [attribute for attribute in self.attributes.values() if isinstance(attribute, Net)]

    @property
    def reads(self) -> list[Value]:
        """Its inputs, and the outer values that its subnets read."""
        return [*filter(None, self.inputs), *(value for net in self.subnets for value in net.captured)]

    def constant(self, place: int) -> Any:
        """The input at that place, if it is given and is a constant."""
        value = self.inputs[place] if place < len(self.inputs) else None
        return value and value.constant

    def has(self, place: int) -> bool:
        return place < len(self.inputs) and self.inputs[place] is not None

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """An error then names the node."""
        where = f"{self.operator} node {self.name!r}"
        try:
            yield
        except MemoryError as error:
            raise MemoryError(f"{where}: {error}") from error
        except (ValueError, TypeError, LookupError, ArithmeticError) as error:
            raise ValueError(f"{where}: {error}") from error


@dataclass(eq=False)
class Net:
    inputs: list[Value]
    steps: list[Step]  # in an order in which they can run
    outputs: list[Value]

    @property
    def captured(self) -> list[Value]:
        """What it reads of the nets round it, bar constants."""
        own = {*self.inputs, *(value for step in self.steps for value in step.outputs)}
        read = [*(value for step in self.steps for value in step.reads), *self.outputs]
        return [value for value in dict.fromkeys(read) if value not in own and value.constant is None]

    def all_nets(self) -> Iterator["Net"]:
        """Itself, and then all that are within it."""
        yield self
        for step in self.steps:
            for net in step.subnets:
                yield from net.all_nets()
