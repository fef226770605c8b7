"""Programs in plain NumPy: chains of element-wise operations, which become one launch each, and sums."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import tilewright as tw
from tilewright.bench import OURS, TIME, Call, Contender, Figure, Row, Settings, Table, contest, relative_error
from tilewright.dtypes import Array

_LENGTH = 1_000_000
_MATRICES = ((1000, 1000), (100_000, 10), (10, 100_000), (4096, 4096))
_NOTES = [
    "Each contender returns a new float32 array. Numba compiles one loop over the elements, with no `fastmath`. It and "
    "numexpr get their constants as float32, which keeps them out of float64."
]

_HALF, _ONE, _CUBIC, _SLOPE = map(np.float32, (0.5, 1, 0.044715, 0.7978846))


class _Chain(NamedTuple):
    function: Callable[[Any, Any, Any], Any]
    text: str  # the same, for numexpr
    on_numbers: Callable[[Any, Any, Any], Any] | None = None  # for Numba, if the function would make arrays of them


_CHAINS = {
    "blend, 4 operations": _Chain(lambda x, y, z: x * z + y * (_ONE - z), "x * z + y * (_ONE - z)"),
    "length, 6 operations": _Chain(lambda x, y, z: np.sqrt(x * x + y * y + z * z), "sqrt(x * x + y * y + z * z)"),
    "Gaussian, 7 operations": _Chain(
        lambda x, y, z: np.exp(-_HALF * np.square((x - y) / (z + _ONE))) * _SLOPE,
        "exp(-_HALF * ((x - y) / (z + _ONE)) ** 2) * _SLOPE",
    ),
    "GELU, 9 operations": _Chain(
        lambda x, y, z: _HALF * x * (_ONE + np.tanh(_SLOPE * (x + _CUBIC * x * x * x))),
        "_HALF * x * (_ONE + tanh(_SLOPE * (x + _CUBIC * x * x * x)))",
    ),
    "Huber, 12 operations": _Chain(
        lambda x, y, z: z * np.where(np.abs(x - y) < _ONE, _HALF * (x - y) * (x - y), np.abs(x - y) - _HALF),
        "z * where(abs(x - y) < _ONE, _HALF * (x - y) * (x - y), abs(x - y) - _HALF)",
        lambda x, y, z: z * (_HALF * (x - y) * (x - y) if abs(x - y) < _ONE else abs(x - y) - _HALF),
    ),
}


def run(settings: Settings) -> Iterator[Table]:
    for threads in settings.thread_counts:
        rows = [_chain_row(label, chain, settings, threads) for label, chain in _CHAINS.items()]
        yield Table(f"Element-wise chains on {_LENGTH:,} floats", TIME, threads, rows, _NOTES)
        rows = [_sum_row(shape, axis, settings, threads) for shape in _MATRICES for axis in (0, 1)]
        yield Table("Sums of float32", TIME, threads, rows)


def _chain_row(label: str, chain: _Chain, settings: Settings, threads: int) -> Row:
    rng = np.random.default_rng(0)
    arrays = (*rng.standard_normal((2, _LENGTH), np.float32), rng.random(_LENGTH, np.float32))
    program: Any = tw.program(chain.function)
    contenders = [
        Contender(OURS, lambda: partial(program, *arrays)),
        Contender("NumPy", lambda: partial(chain.function, *arrays)),
        Contender("numexpr", partial(_numexpr, chain, arrays, threads)),
        Contender("Numba", partial(_numba, chain, arrays, threads)),
    ]
    judge = partial(_error, chain.function(*(x.astype(np.float64) for x in arrays)))
    row = contest(label, _LENGTH, contenders, settings, threads=threads, judge=judge)
    row.figures["of NumPy"] = Figure(row.speed(OURS) / row.speed("NumPy"))
    row.figures["launches"] = Figure(len(program.explain(*arrays).splitlines()) - 1, "{:.0f}")
    return row


def _sum_row(shape: tuple[int, int], axis: int, settings: Settings, threads: int) -> Row:
    x = np.random.default_rng(0).random(shape, np.float32)
    contenders = [
        Contender(OURS, lambda: partial(tw.program(lambda x: x.sum(axis)), x)),
        Contender("NumPy", lambda: partial(x.sum, axis)),
    ]
    judge = partial(_error, x.sum(axis, np.float64))
    return contest(f"{shape[0]}x{shape[1]}, axis {axis}", x.size, contenders, settings, threads=threads, judge=judge)


def _error(expected: Array, answer: Any) -> dict[str, float]:
    return {"against float64": relative_error(answer, expected)}


def _numexpr(chain: _Chain, arrays: tuple[Array, ...], threads: int) -> Call:
    import numexpr

    numexpr.set_num_threads(threads)
    return partial(numexpr.evaluate, chain.text, dict(zip("xyz", arrays, strict=True)), globals())


def _numba(chain: _Chain, arrays: tuple[Array, ...], threads: int) -> Call:
    import numba

    numba.set_num_threads(threads)
    element = numba.njit(chain.on_numbers or chain.function, error_model="numpy")

    def loop(x: Array, y: Array, z: Array) -> Array:
        out = np.empty_like(x)
        for i in numba.prange(len(x)):
            out[i] = element(x[i], y[i], z[i])
        return out

    compiled: Any = numba.njit(parallel=threads > 1, error_model="numpy")(loop)
    return partial(compiled, *arrays)
