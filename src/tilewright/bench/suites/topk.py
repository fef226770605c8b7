"""`argmin`, `argmax` and `topk`, on every kind of shape and on data that is shuffled, sorted or constant."""

from collections.abc import Iterator
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

import tilewright as tw
from tilewright import reference
from tilewright.bench import OURS, TIME, Call, Contender, Row, Settings, Table, contest
from tilewright.calls.arrays import as_plain_array
from tilewright.dtypes import Array, DType, bf16, f16, f32, f64, i8, i16, i32, i64

_VOCABULARY = 49152  # SmolLM2's, of which sampling picks the likeliest tokens


class _Problem(NamedTuple):
    shape: tuple[int, ...]
    axis: int = -1
    dtype: DType = f32
    data: str = "shuffled"  # or "rising", "falling" or "constant"
    k: int | None = None  # None for argmin and argmax

    def __str__(self) -> str:
        words = ["x".join(map(str, self.shape)), self.dtype.name]
        if self.k is not None:
            words.insert(0, f"{self.k} of")
        if self.axis == 0:
            words.append("down columns")
        if self.data != "shuffled":
            words.append(self.data)
        return " ".join(words)

    def values(self) -> Array:
        x = np.random.default_rng(0).standard_normal(self.shape)
        if not self.dtype.is_float:  # integers stay off their type's limits, at which a library might stop early
            x = x.clip(-7, 7) * 2.0 ** (self.dtype.bits - 4)
        if self.data == "constant":
            x[...] = 1
        elif self.data != "shuffled":
            x.sort(self.axis)
        x = np.flip(x, self.axis) if self.data == "falling" else x
        return np.ascontiguousarray(x, self.dtype.numpy)


_ORDERS = ("rising", "falling", "constant")
_BEST = [
    _Problem((1000,)),
    _Problem((1 << 24,)),
    *(_Problem((1, _VOCABULARY), dtype=dtype) for dtype in (f32, f64, f16, bf16, i8, i16, i32, i64)),
    *(_Problem((1, _VOCABULARY), data=data) for data in _ORDERS),
    *(_Problem(((1 << 19) // length, length)) for length in (3, 10, 40, 200, 1000)),
    _Problem((20_000, 24), dtype=i8),
    _Problem((128, 4000), dtype=i32),
    _Problem((5000, 100), dtype=f64),
    *(_Problem(((1 << 19) // columns, columns), axis=0) for columns in (3, 10, 1000)),
]
_TOPK = [
    _Problem((1 << 23,), k=100),
    *(_Problem((1, _VOCABULARY), k=k) for k in (1, 5, 50, 1000, _VOCABULARY // 4, _VOCABULARY)),
    *(_Problem((1, _VOCABULARY), dtype=dtype, k=k) for dtype in (f64, bf16, i8, i64) for k in (50, _VOCABULARY)),
    *(_Problem((1, _VOCABULARY), data=data, k=k) for data in _ORDERS for k in (50, _VOCABULARY)),
    _Problem((1 << 20,), k=1 << 20),
    *(_Problem(((1 << 17) // length, length), k=k) for length, k in ((8, 2), (100, 1), (64, 8), (256, 256), (1000, 5))),
    *(_Problem(((1 << 19) // columns, columns), axis=0, k=10) for columns in (3, 1000)),
]
_NOTES = [
    "NumPy has no `topk`: it takes `argpartition` and then `argsort`, or `argmax` for k = 1.",
    "Neither peer promises which of equal values `topk` gives, so the error counts the values that are wrong.",
]


def run(settings: Settings) -> Iterator[Table]:
    threads = settings.threads or 1
    for name in ("argmin", "argmax"):
        yield Table(name, TIME, threads, [_row(name, problem, settings, threads) for problem in _BEST])
    yield Table("topk", TIME, threads, [_row("topk", problem, settings, threads) for problem in _TOPK], _NOTES)


def _row(name: str, problem: _Problem, settings: Settings, threads: int) -> Row:
    x = problem.values()
    numpy: Call
    if problem.k is None:
        expected = getattr(reference, name)(x, problem.axis)
        ours = partial(getattr(tw, name), x, problem.axis)
        numpy = partial(getattr(x, name), problem.axis)
    else:
        expected = reference.topk(x, problem.k, problem.axis)[0]
        ours = partial(tw.topk, x, problem.k, problem.axis)
        numpy = partial(_numpy_topk, x, problem.k, problem.axis)
    contenders = [
        Contender(OURS, lambda: ours),
        Contender("NumPy", lambda: numpy),
        Contender("PyTorch", partial(_torch, name, x, problem, threads)),
    ]

    def judge(answer: Any) -> dict[str, float]:
        found = as_plain_array(answer if problem.k is None else answer[0], "the answer")
        return {"wrong": float(np.mean(found != expected))}

    return contest(str(problem), prod(problem.shape), contenders, settings, threads=threads, judge=judge)


def _numpy_topk(x: Array, k: int, axis: int) -> tuple[Array, Array]:
    lines = x.swapaxes(axis, -1)
    length = lines.shape[-1]
    if k == 1:
        places = lines.argmax(-1, keepdims=True)
    elif k == length:
        places = _numpy_order(lines)
    else:
        best = lines.argpartition(length - k, -1)[..., length - k :]
        places = np.take_along_axis(best, _numpy_order(np.take_along_axis(lines, best, -1)), -1)
    return np.take_along_axis(lines, places, -1).swapaxes(axis, -1), places.swapaxes(axis, -1)


def _numpy_order(lines: Array) -> Array:
    """Greatest first. For narrow integers, NumPy's stable sort is a radix sort, and its fastest."""
    return lines.argsort(-1, stable=lines.dtype.kind in "iu" and lines.itemsize <= 2)[..., ::-1]


def _torch(name: str, x: Array, problem: _Problem, threads: int) -> Call:
    import torch

    from tilewright.calls.tensors import from_array

    torch.set_num_threads(threads)
    if problem.k is None:
        return partial(getattr(torch, name), from_array(x), problem.axis)
    return partial(torch.topk, from_array(x), problem.k, problem.axis)
