"""Random chains of operations: `tw.program` against the plain function, bit for bit."""

from collections.abc import Callable
from functools import partial
from math import prod

import numpy as np

import tilewright as tw
from fuzzing.dice import FLOATS, Dice
from fuzzing.formats import any_coding
from fuzzing.judge import Judge
from fuzzing.products import ACTIVATIONS

Step = Callable[[list], object]  # makes a new value from all earlier ones

_CALLS_PER_CHAIN = 25
_SAMPLE_ROWS = 3
_MOST_COLUMNS = 100


def chains(dice: Dice, judge: Judge) -> Callable[[], None]:
    dtype = dice.pick(FLOATS[0], *FLOATS)
    activation = dice.pick(*ACTIVATIONS)
    coding = dice.pick({}, any_coding(dice))

    def draw() -> None:
        width = dice.size(_MOST_COLUMNS, 1)
        chain = _Chain(dice, [dice.values((_SAMPLE_ROWS, width), dtype) for _ in range(2)], activation, coding)
        program = tw.program(chain.run)
        for _ in range(_CALLS_PER_CHAIN):
            rows = dice.size(dice.pick(8, 8, 300))
            arguments = [dice.values((rows, width), dtype) for _ in range(2)]
            want = chain.run(*arguments)
            call = partial(program, *map(dice.place, arguments))
            multiplies = rows * chain.row_elements * (_MOST_COLUMNS + 2 * rows)  # as if every step were of each kind
            judge.check(f"{chain} on {dtype} {rows}x{width}", call, want, multiplies=multiplies)

    return draw


class _Chain:
    """Each step is drawn for the values that a sample has given so far. All of those are matrices of floats."""

    def __init__(self, dice: Dice, samples: list[np.ndarray], activation: object, coding: dict) -> None:
        self._dice = dice
        self._samples = samples
        self._activation = activation
        self._coding = coding
        self._steps: list[Step] = []
        self._names: list[str] = []
        kinds = [self._product, self._product, self._arithmetic, self._update, self._slice, self._regroup]
        kinds += [self._extreme, self._top, self._layout, self._row_wise, self._look_up, self._attention]
        for _ in range(dice.size(16, 1)):
            kind = dice.pick(*kinds)
            source = dice.pick(len(samples) - 1, dice.below(len(samples)))
            self._steps.append(kind(source, samples[source].shape[1]))
            self._names.append(f"{kind.__name__.lstrip('_')}({source})")
            samples.append(self._steps[-1](samples))
        self._results = [-1, *(dice.below(len(samples)) for _ in range(dice.below(3)))]
        self.row_elements = sum(sample.shape[1] for sample in samples)

    def __str__(self) -> str:
        return ", ".join(self._names)

    def run(self, *arguments: object) -> tuple:
        values = list(arguments)
        for step in self._steps:
            values.append(step(values))
        return (*(values[place] for place in self._results), tw.argmax(values[-1], 1))

    def _like(self, source: int) -> int:
        """The place of any value with the same shape."""
        shape = self._samples[source].shape
        return self._dice.pick(*(place for place, x in enumerate(self._samples) if x.shape == shape))

    def _quantized(self, weights: np.ndarray) -> tw.Quantized:
        return tw.quantize(weights, "column", **self._coding)

    def _product(self, source: int, width: int) -> Step:
        dice = self._dice
        columns = dice.pick(width, dice.size(_MOST_COLUMNS, 1))
        weights = dice.values((width, columns), self._samples[0].dtype, special=False)
        weights *= weights.dtype.type(width**-0.5)
        right = dice.pick(lambda w: w, tw.pack, self._quantized, lambda w: tw.pack(self._quantized(w)))(weights)
        bias = dice.values((columns,), weights.dtype, special=False)
        addend = self._like(source) if columns == width and dice.chance(0.5) else None

        def step(values: list) -> object:
            c = bias if addend is None else values[addend]
            return tw.gemm(values[source], right, c, activation=self._activation)

        return step

    def _arithmetic(self, source: int, width: int) -> Step:
        other = self._like(source)
        row = self._dice.values((width,), self._samples[0].dtype)
        return self._dice.pick(
            lambda values: values[source] + values[other],
            lambda values: values[source] * values[other],
            lambda values: row * values[source] + row,
        )

    def _update(self, source: int, width: int) -> Step:
        """Writes in place, from a view that overlaps, and the write shows through another view."""
        other = self._like(source)

        def step(values: list) -> object:
            total = values[source] + values[other]
            reversed_view = total[:, ::-1]
            total += reversed_view
            tw.max(values[other], 1, out=total[:, 0])
            return reversed_view

        return step

    def _slice(self, source: int, width: int) -> Step:
        columns = slice(self._dice.below(width), None, self._dice.pick(1, 1, 2, -1))
        return lambda values: values[source][:, columns]

    def _regroup(self, source: int, width: int) -> Step:
        inner = self._divisor(width)
        return lambda values: values[source].reshape(-1, width // inner, inner)[:, ::-1].reshape(-1, width)

    def _extreme(self, source: int, width: int) -> Step:
        inner = self._divisor(width)
        axis, end = self._dice.pick(1, 2), self._dice.pick(0, 1)
        return lambda values: tw.minmax(values[source].reshape(-1, width // inner, inner), axis)[end]

    def _top(self, source: int, width: int) -> Step:
        k = self._dice.size(width, 1)
        return lambda values: tw.topk(values[source], k)[0]

    def _layout(self, source: int, width: int) -> Step:
        inner = self._divisor(width)
        shape = width // inner, inner
        packed_width = prod(extent + extent % 2 for extent in shape)
        return lambda values: tw.layout.reshape_lhs(values[source].reshape(-1, *shape), 2, 2).reshape(-1, packed_width)

    def _row_wise(self, source: int, width: int) -> Step:
        other = self._like(source)
        row = self._dice.values((width,), self._samples[0].dtype)
        return self._dice.pick(
            lambda values: tw.nn.layer_norm(values[source], row, row),
            lambda values: tw.nn.rms_norm(values[source], row),
            lambda values: tw.nn.softmax(values[source]),
            lambda values: tw.nn.gated(values[source], values[other], activation=self._activation),
        )

    def _look_up(self, source: int, width: int) -> Step:
        table = self._dice.values((width, self._dice.size(_MOST_COLUMNS, 1)), self._samples[0].dtype)
        return lambda values: tw.nn.embedding(tw.argmax(values[source], 1), table)

    def _attention(self, source: int, width: int) -> Step:
        size = self._divisor(width)
        operands = source, self._like(source), self._like(source)
        causal = self._dice.chance(0.5)

        def step(values: list) -> object:
            q, k, v = (values[place].reshape(-1, width // size, size) for place in operands)
            return tw.nn.attention(q, k, v, causal=causal).reshape(-1, width)

        return step

    def _divisor(self, width: int) -> int:
        return self._dice.pick(*(n for n in range(1, width + 1) if width % n == 0))
