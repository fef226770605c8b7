"""`LSTM`, `GRU` and `RNN`. One product serves all the inputs, and then each time is one call of a program."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

import tilewright as tw
from tilewright.dtypes import FLOATS, Array
from tilewright.onnx.nets import Step
from tilewright.onnx.operators.table import Tensor, operator

Direction = Literal["forward", "reverse", "bidirectional"]

_ACTIVATIONS = ("sigmoid", "tanh", "relu")


class _Options(NamedTuple):
    activations: tuple[str, ...]
    clip: float | None
    is_variant: bool  # LSTM's `input_forget`, or GRU's `linear_before_reset`

    def activate(self, place: int, x: Tensor) -> Tensor:
        clipped = x if self.clip is None else np.clip(x, -self.clip, self.clip)
        return tw.nn.activate(clipped, self.activations[place])


def _rnn(options: _Options, given: Tensor, weights: Any, bias: Tensor, extra: None, h: Tensor) -> list[Tensor]:
    return [options.activate(0, tw.gemm(h, weights, bias) + given)]


def _gru(options: _Options, given: Tensor, weights: Any, bias: Tensor, candidate: Any, h: Tensor) -> list[Tensor]:
    gates = h.shape[1] * 2
    update, reset = np.split(options.activate(0, tw.gemm(h, weights, bias[:gates]) + given[:, :gates]), 2, 1)
    if options.is_variant:
        own = reset * tw.gemm(h, candidate, bias[gates:])
    else:
        own = tw.gemm(reset * h, candidate, bias[gates:])
    return [(1 - update) * options.activate(1, own + given[:, gates:]) + update * h]


def _lstm(options: _Options, given: Tensor, weights: Any, bias: Tensor, peeps: Any, h: Tensor, c: Tensor) -> Any:
    gates = np.split(tw.gemm(h, weights, bias) + given, 4, 1)

    def gate(place: int, cell: Tensor) -> Tensor:
        return options.activate(0, gates[place] if peeps is None else gates[place] + peeps[place] * cell)

    admitted = gate(0, c)
    c = (1 - admitted if options.is_variant else gate(2, c)) * c + admitted * options.activate(1, gates[3])
    return [gate(1, c) * tw.nn.activate(c, options.activations[2]), c]


@tw.program
def _advance(cell: Callable[..., Any], arguments: Any, is_live: Tensor, out: Tensor, *states: Tensor) -> Any:
    """A sequence that has ended keeps its states, and gives zeros."""
    new = cell(*arguments, *states)
    out[...] = new[0] if is_live is None else np.where(is_live, new[0], 0)
    return new if is_live is None else [np.where(is_live, x, old) for x, old in zip(new, states, strict=True)]


def matrices_of(weights: Any) -> Sequence[Any]:
    """For each direction, (inputs, outputs). Constant ones were packed so when the model was loaded."""
    return weights if isinstance(weights, tuple) else weights.mT


def _run(
    cell: Callable[..., Any],
    inputs: tuple[Any, ...],
    extras: Sequence[Any],
    states: Sequence[Any],
    options: _Options,
    direction: Direction,
    layout: int,
) -> list[Array]:
    x, input_weights, weights, bias, lengths = inputs
    x = x.swapaxes(0, 1) if layout else x
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    times, batch, _ = x.shape
    if lengths is not None and (lengths.shape != (batch,) or not all(0 <= n <= times for n in lengths.tolist())):
        raise ValueError(f"sequence_lens is {lengths}; it must have {batch} lengths, each from 0 to {times}")
    size, width = weights[0].shape[0], input_weights[0].shape[1]
    bias = np.zeros((len(backwards), 2 * width), np.float32) if bias is None else bias
    live = [None] * times if lengths is None else (np.arange(times)[:, None] < lengths)[..., None]
    ys = np.empty((times, len(backwards), batch, size), np.float32)
    zeros = np.zeros((len(backwards), batch, size), np.float32)
    firsts = [zeros if state is None else state.swapaxes(0, 1) if layout else state for state in states]
    count = len(options.activations) // len(backwards)
    lasts = []
    for way, is_backward in enumerate(backwards):
        own = options._replace(activations=options.activations[way * count :][:count])
        given = tw.gemm(x, input_weights[way], bias[way, :width], out_dtype=np.float32)
        fixed = (weights[way], bias[way, width:], extras[way])
        now = [state[way].astype(np.float32, copy=False) for state in firsts]
        for time in range(times)[:: -1 if is_backward else 1]:
            now = _advance(cell, (own, given[time], *fixed), live[time], ys[time, way], *now)
        lasts.append(now)
    ends = [np.stack(column, layout) for column in zip(*lasts, strict=True)]
    return [ys.transpose(2, 0, 1, 3) if layout else ys, *ends]


def _options(names: Sequence[str], direction: str, given: Sequence[str], clip: Any, variant: int = 0) -> _Options:
    count = len(names) * (1 + (direction == "bidirectional"))
    return _Options(tuple(name.lower() for name in (given or [*names, *names])[:count]), clip, bool(variant))


def _other_activation(step: Step) -> str | None:
    others = [name for name in step.attributes.get("activations", ()) if name.lower() not in _ACTIVATIONS]
    return f"with the activation {others[0]}" if others else None


recurrent = operator(types=FLOATS, runs_in_python=True, refuses=_other_activation)


@recurrent
def RNN(
    x: Array,
    w: Any,
    r: Any,
    bias: Any = None,
    lengths: Any = None,
    h: Any = None,
    *,
    hidden_size: int = 0,
    direction: Direction = "forward",
    layout: Literal[0, 1] = 0,
    activations: Sequence[str] = (),
    clip: float | None = None,
) -> list[Array]:
    options = _options(["tanh"], direction, activations, clip)
    return _run(_rnn, (x, matrices_of(w), matrices_of(r), bias, lengths), [None] * 2, [h], options, direction, layout)


def gru_matrices(weights: Array) -> tuple[Array, Array]:
    """Those of the two gates, and those of the candidate."""
    gates = 2 * weights.shape[2]
    return weights[:, :gates].mT, weights[:, gates:].mT


@recurrent
def GRU(
    x: Array,
    w: Any,
    r: Any,
    bias: Any = None,
    lengths: Any = None,
    h: Any = None,
    *,
    hidden_size: int = 0,
    direction: Direction = "forward",
    layout: Literal[0, 1] = 0,
    activations: Sequence[str] = (),
    clip: float | None = None,
    linear_before_reset: int = 0,
) -> list[Array]:
    options = _options(["sigmoid", "tanh"], direction, activations, clip, linear_before_reset)
    gates, candidate = r if isinstance(r, tuple) else gru_matrices(r)
    return _run(_gru, (x, matrices_of(w), gates, bias, lengths), candidate, [h], options, direction, layout)


@recurrent
def LSTM(
    x: Array,
    w: Any,
    r: Any,
    bias: Any = None,
    lengths: Any = None,
    h: Any = None,
    c: Any = None,
    peepholes: Any = None,
    *,
    hidden_size: int = 0,
    direction: Direction = "forward",
    layout: Literal[0, 1] = 0,
    activations: Sequence[str] = (),
    clip: float | None = None,
    input_forget: int = 0,
) -> list[Array]:
    options = _options(["sigmoid", "tanh", "tanh"], direction, activations, clip, input_forget)
    peeps = [None] * 2 if peepholes is None else peepholes.reshape(len(peepholes), 3, -1)
    return _run(_lstm, (x, matrices_of(w), matrices_of(r), bias, lengths), peeps, [h, c], options, direction, layout)
