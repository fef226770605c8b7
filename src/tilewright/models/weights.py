"""`Weights`: where an architecture gets its parts, by the names of a checkpoint's tensors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

import tilewright as tw
from tilewright import conversion
from tilewright.conversion import Norm
from tilewright.dtypes import Array, from_numpy
from tilewright.models.checkpoint import Checkpoint, LargeMatrix, Tensors
from tilewright.models.layers import Linear
from tilewright.models.ledger import Ledger

Shape = tuple[int, ...]

_JOINER = "+"  # between the names of the tensors that make one part


@dataclass(frozen=True)
class Weights:
    """Converts each part when it is first asked for, and keeps it in `parts`.

    A saved model starts with all its parts and no tensors, so an architecture reads both with the same code.
    Shapes are compared with the file's header first, so a config's sizes alone never allocate anything.
    """

    name: str
    tensors: Tensors
    requested_bits: int | None = None  # with None, quantized tensors keep their codes and floats take 8 bits
    announce: Callable[[str], None] = lambda name: None
    parts: dict[str, Any] = field(default_factory=dict)
    prefix: str = ""
    with_head: bool = True  # whether a decoder is to score its vocabulary
    copies: set[str] = field(default_factory=set)  # the names of tensors that only repeat another

    @classmethod
    def of_parts(cls, name: str, parts: dict[str, Any], bits: int) -> Self:
        return cls(name, Checkpoint(), bits, parts=parts)

    @property
    def bits(self) -> int:
        return self.requested_bits or 8

    @property
    def cache_type(self) -> type[np.floating[Any]]:
        """For a decoder's keys and values."""
        return np.float32 if self.bits == 32 else np.float16

    def has(self, name: str) -> bool:
        return self.prefix + name in self._names()

    def same(self, first: str, second: str) -> bool:
        """Whether the checkpoint holds two equal tensors of floats. A saved model never holds one twice."""
        names = (self.prefix + first, self.prefix + second)
        if all(name in self.tensors.shapes for name in names) and np.array_equal(*map(self.tensors.read, names)):
            self.copies.add(names[1])
        return names[1] in self.copies

    def account(self, ledger: Ledger) -> None:
        """Refuses each tensor that nothing has read, unless the ledger allows it. Call it last."""
        for name in sorted(self.tensors.shapes.keys() - self._part_names() - self.copies):
            if not ledger.allows(name):
                raise ValueError(f"{self.name}: the tensor {name!r} is no part of the model that its config describes")

    def within(self, module: str) -> Self:
        """The weights under `module.`, if there are any: a model's names have such a prefix only if it has a head."""
        prefix = f"{self.prefix}{module}."
        return replace(self, prefix=prefix) if any(name.startswith(prefix) for name in self._names()) else self

    def under(self, module: str) -> Self:
        """The weights whose names start with `module.`."""
        return replace(self, prefix=f"{self.prefix}{module}.")

    def vector(self, name: str, size: int) -> Array:
        return self._floats({name: (size,)})

    def norm(self, name: str, width: int, *, bias: bool = True) -> Norm:
        return Norm(self.vector(f"{name}.weight", width), self.vector(f"{name}.bias", width) if bias else None)

    def linear(
        self,
        outputs: Mapping[str, int],
        inputs: int,
        *,
        bias: bool = True,
        after: Norm | None = None,
        transposed: bool = False,
    ) -> Linear:
        """One product for the named layers, whose outputs lie side by side.

        `after` is the norm whose output they read. `transposed` tensors are (inputs, outputs).
        """

        def make(tensors: Sequence[Any]) -> tw.Packed:
            return conversion.to_matrix([t.T if transposed else t for t in tensors], self.requested_bits, after)

        shapes = {f"{name}.weight": (inputs, n) if transposed else (n, inputs) for name, n in outputs.items()}
        weight = self._part(shapes, make, tw.Packed, (inputs, sum(outputs.values())))
        return Linear(weight, self._floats({f"{name}.bias": (n,) for name, n in outputs.items()}) if bias else None)

    def row_lengths(self, name: str, rows: int, width: int) -> Array:
        """How strongly a layer drives each of its outputs, to choose an `after` by. Ones, where that is not used."""
        name = f"{self.prefix}{name}.weight"
        if self.bits != 8 or self.tensors.shapes.get(name) != (rows, width):  # which `linear` would refuse
            return np.broadcast_to(1.0, rows)
        return conversion.row_lengths(self._read(name))

    def table(self, name: str, rows: int, width: int, *, exact: bool = False) -> Any:
        """An embedding's rows, for `tw.nn.embedding`. An `exact` table stays in float32, which suits a small one."""
        shapes = {f"{name}.weight": (rows, width)}
        if exact:
            return self._floats(shapes)

        def make(tensors: Sequence[Any]) -> Any:
            return conversion.to_table(tensors[0], self.requested_bits)

        return self._part(shapes, make, (np.ndarray, tw.Quantized), (rows, width))

    def head(self, name: str, rows: int, width: int, *, after: Norm | None = None) -> tw.Packed:
        """The product that scores each of `rows` tokens. Every error in it reaches a logit, so it has 8 bits or more.

        If it is tied to the embedding, `tw.nn.embedding` takes it as the table too.
        """
        bits = 8 if self.requested_bits == 4 else self.requested_bits
        return replace(self, requested_bits=bits).linear({name: rows}, width, bias=False, after=after).weight

    def _floats(self, shapes: Mapping[str, Shape]) -> Array:
        """The tensors end to end, in float32."""

        def make(tensors: Sequence[Any]) -> Array:
            return np.concatenate([np.asarray(conversion.to_floats(tensor), np.float32) for tensor in tensors])

        first, *_ = shapes.values()
        rows = sum(shape[0] for shape in shapes.values())
        floats: Array = self._part(shapes, make, np.ndarray, (rows, *first[1:]))
        return floats

    def _part(self, shapes: Mapping[str, Shape], make: Callable[[Sequence[Any]], Any], kind: Any, shape: Shape) -> Any:
        """The part, of the given type and shape, that `make` gives for tensors of the given names and shapes."""
        shapes = {self.prefix + name: expected for name, expected in shapes.items()}
        key = _JOINER.join(shapes)
        if key not in self.parts:
            for name, expected in shapes.items():
                self._check_shape(name, self.tensors.shapes.get(name), expected)
            self.announce(next(iter(shapes)))
            try:
                self.parts[key] = make([self._read(name) for name in shapes])
            except FloatingPointError:
                raise ValueError(f"{self.name}: the tensor {key!r} is too large for {self.bits}-bit floats") from None
        part = self.parts[key]
        if not isinstance(part, kind):
            raise ValueError(f"{self.name}: {key!r} has the wrong type, {type(part).__name__}")
        self._check_shape(key, part.shape, shape)
        return part

    def _check_shape(self, name: str, found: Shape | None, expected: Shape) -> None:
        if found is None:
            raise ValueError(f"{self.name}: the tensor {name!r} is missing")
        if tuple(found) != expected:
            raise ValueError(f"{self.name}: the tensor {name!r} has shape {found}, and the config calls for {expected}")

    def _read(self, name: str) -> Any:
        tensor = self.tensors.read(name)
        values = tensor.scales if isinstance(tensor, tw.Quantized) else tensor
        dtype = from_numpy(values.dtype) if isinstance(values, np.ndarray | LargeMatrix) else None
        if dtype is None or not dtype.is_float:
            raise ValueError(f"{self.name}: the tensor {name!r} does not hold floats")
        runs = conversion.runs_of_rows(values) if values.shape else [values]
        if not all(np.isfinite(run).all() for run in runs):
            raise ValueError(f"{self.name}: the tensor {name!r} holds a NaN or an infinity")
        return tensor

    def _names(self) -> set[str]:
        return {*self.tensors.shapes, *self._part_names()}

    def _part_names(self) -> set[str]:
        return {name for key in self.parts for name in key.split(_JOINER)}
