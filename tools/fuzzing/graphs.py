"""Random functions in NumPy: the same bits with the graph's passes and without, and NumPy's where all is exact."""

from collections.abc import Callable
from functools import partial

import numpy as np

import tilewright as tw
from fuzzing.dice import FLOAT32, Dice
from fuzzing.judge import Judge
from tilewright.programs.program import Program

Step = Callable[[list], object]  # makes a new value from all earlier ones

_CALLS_PER_GRAPH = 12
_MOST_STEPS = 14
_WIDTH = 20  # of the arguments' last axis, so that there are weights for it
_TYPES = ["f4", "f4", "f4", "f2", "f8", "i4", "u1", "i8", "?"]

_UNARY = [np.negative, np.abs, np.square, np.sqrt, np.floor, np.ceil, np.rint, np.invert, np.isnan]
_BINARY = [np.add, np.add, np.subtract, np.multiply, np.multiply, np.divide, np.maximum, np.minimum]
_BINARY += [np.less, np.equal, np.bitwise_and, np.bitwise_xor]
_ON_INTEGERS = [np.floor_divide, np.remainder, np.left_shift, np.right_shift]
_INEXACT = [np.exp, np.log, np.tanh, np.sin, np.cos, lambda x: x**1.5]
_INEXACT += [partial(function, axis=axis, keepdims=True) for function in (np.sum, np.mean) for axis in (0, -1)]
_INEXACT += [partial(np.cumsum, axis=1)]
_VIEWS = [
    np.transpose,
    lambda x: x.transpose(1, 2, 0),
    lambda x: x.transpose(2, 0, 1),
    lambda x: x.mT,
    lambda x: x[::-1],
    lambda x: x[:, :1],
    lambda x: x[..., ::2],
    lambda x: x[x.shape[0] // 2 :],
]
_COPIES = [
    lambda x: x.reshape(x.shape[1], -1, x.shape[2]).copy(),
    lambda x: np.pad(x, [(0, 0), (1, 2), (0, 0)]),
    lambda x: x[:, [0, -1, 0]],
    lambda x: x.argmax(-1)[..., None],
]


def graphs(dice: Dice, judge: Judge) -> Callable[[], None]:
    def draw() -> None:
        graph = RandomGraph(dice)
        fused, unfused = tw.program(graph.run), Program(graph.run, passes=()).as_function()
        for _ in range(_CALLS_PER_GRAPH):
            arguments = graph.draw_arguments()
            try:
                plain = graph.in_numpy(arguments)
            except ValueError:  # these lengths do not broadcast, though those of the sample did
                continue
            note = f"{graph} on {arguments[0].shape}"
            want = plain if graph.is_exact else unfused(*arguments)
            for program in (fused, unfused):
                call = partial(program, *map(dice.place, arguments))
                judge.check(note, call, want, multiplies=_MOST_STEPS * 100 * sum(x.size for x in want))

    return draw


class RandomGraph:
    """Each step is drawn for the values that a sample has given so far. All of those have three axes."""

    def __init__(self, dice: Dice) -> None:
        self.is_exact = dice.chance(0.6)
        self._dice = dice
        self._types = FLOAT32, np.dtype(dice.pick(*_TYPES))
        self._samples = [x + x for x in self.draw_arguments((3, 5, _WIDTH))]
        self._steps: list[Step] = []
        self._names: list[str] = []
        kinds = [self._unary, self._binary, self._binary, self._binary, self._choice, self._cast, self._view]
        kinds += [self._view, self._copy, self._join, self._update, self._assignment, self._product, self._product]
        kinds += [] if self.is_exact else [self._inexact] * 3
        for _ in range(3 + dice.below(_MOST_STEPS - 2)):
            self._try(dice.pick(*kinds))
        self._results = [-1, *(dice.below(len(self._samples)) for _ in range(dice.below(2)))]

    def __str__(self) -> str:
        return ", ".join(self._names)

    def draw_arguments(self, shape: tuple[int, ...] | None = None) -> list[np.ndarray]:
        """Small values, since a cast of one that is out of range has no one result."""
        shape = shape or (self._dice.size(6, 1), self._dice.size(40, 1), _WIDTH)
        return [np.abs(self._dice.rng.normal(0, 4, shape)).astype(dtype) for dtype in self._types]

    def run(self, *arguments: object) -> tuple:
        values = [x + x for x in arguments]  # which the steps may write
        for step in self._steps:
            values.append(step(values))
        return tuple(values[place] for place in self._results)

    def in_numpy(self, arguments: list[np.ndarray]) -> tuple:
        with np.errstate(all="ignore"):
            return self.run(*arguments)

    def _try(self, kind: Callable[[int], Step | None]) -> None:
        """A step that NumPy refuses, for its types or shapes, is left out."""
        source = self._any()
        if step := kind(source):
            try:
                with np.errstate(all="ignore"):
                    self._samples.append(step(self._samples))
            except (TypeError, ValueError, OverflowError):
                return
            self._steps.append(step)
            self._names.append(f"{kind.__name__.lstrip('_')}({source})")

    def _any(self) -> int:
        last = len(self._samples) - 1
        return self._dice.pick(last, last, self._dice.below(last + 1))

    def _operand(self, source: int) -> Step:
        """A value, a number, a length or a held array."""
        other, row = self._dice.below(len(self._samples)), self._dice.rng.standard_normal(_WIDTH, np.float32)
        return self._dice.pick(
            *[lambda values: values[other]] * 4,
            lambda values: 3,
            lambda values: 0.3,
            lambda values: values[source].shape[0],
            lambda values: row,
            lambda values: row[:, None],
        )

    def _applying(self, source: int, functions: list[Callable]) -> Step:
        function = self._dice.pick(*functions)
        return lambda values: function(values[source])

    def _unary(self, source: int) -> Step:
        return self._applying(source, _UNARY)

    def _view(self, source: int) -> Step:
        return self._applying(source, _VIEWS)

    def _copy(self, source: int) -> Step:
        return self._applying(source, _COPIES)

    def _inexact(self, source: int) -> Step:
        return self._applying(source, _INEXACT)

    def _binary(self, source: int) -> Step:
        if self._samples[source].dtype.kind in "iu" and self._dice.chance(0.3):
            function = self._dice.pick(*_ON_INTEGERS)
            return lambda values: function(values[source], values[source][::-1])
        function, other = self._dice.pick(*_BINARY), self._operand(source)
        return lambda values: function(values[source], other(values))

    def _choice(self, source: int) -> Step:
        other = self._operand(source)
        return lambda values: np.where(values[source] > 2, other(values), np.clip(values[source], 1, 5))

    def _cast(self, source: int) -> Step:
        dtype = self._dice.pick(*(_TYPES if self._samples[source].dtype.kind != "f" else ["f2", "f4", "f8", "?"]))
        return lambda values: values[source].astype(dtype)

    def _join(self, source: int) -> Step:
        other, axis = self._dice.below(len(self._samples)), self._dice.below(3)
        return lambda values: np.concatenate([values[source], values[other]], axis)

    def _update(self, source: int) -> Step:
        function, other = self._dice.pick(np.add, np.multiply, np.subtract), self._operand(source)
        return lambda values: function(values[source], other(values), out=values[source])

    def _assignment(self, source: int) -> Step:
        def step(values: list) -> object:
            values[source][:, 1:] = values[source][:, :-1]
            return values[source]

        return step

    def _product(self, source: int) -> Step | None:
        sample, dice = self._samples[source], self._dice
        if sample.dtype != FLOAT32 or sample.shape[-1] != _WIDTH:
            return None
        matrix = dice.rng.standard_normal((_WIDTH, _WIDTH), np.float32) / 4
        weights = tw.pack(dice.pick(matrix, tw.quantize(matrix, "column")))
        rows = dice.pick(lambda x: x, tw.nn.rms_norm)
        return lambda values: rows(values[source]) @ weights
