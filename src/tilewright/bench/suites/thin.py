"""Thin and batched float32 products, which are not packed, beside NumPy's."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import tilewright as tw
from tilewright.bench import OURS, TIME, Contender, Pace, Row, Settings, Table, contest, relative_error
from tilewright.dtypes import Array


def _floats(*shape: int) -> Array:
    return np.random.default_rng(len(shape)).random(shape, np.float32) - np.float32(0.5)


def _pair(a: tuple[int, ...], b: tuple[int, ...]) -> Callable[[], tuple[Array, Array]]:
    return lambda: (_floats(*a), _floats(*b))


_CASES: dict[str, Callable[[], tuple[Array, Array]]] = {
    "v @ v, 10^7": _pair((10**7,), (10**7,)),
    "A @ v, 4096x2048": _pair((4096, 2048), (2048,)),
    "A.T @ v": lambda: (_floats(4096, 2048).T, _floats(4096)),
    "v @ A": _pair((4096,), (4096, 2048)),
    "v @ A.T": lambda: (_floats(2048), _floats(4096, 2048).T),
    "A @ 4 columns": _pair((4096, 2048), (2048, 4)),
    "A @ 12 columns": _pair((4096, 2048), (2048, 12)),
    "8 rows @ A": _pair((8, 4096), (4096, 2048)),
    "S @ v, 512x256": _pair((512, 256), (256,)),
    "S.T @ v": lambda: (_floats(512, 256).T, _floats(512)),
    "v @ S": _pair((512,), (512, 256)),
    "v @ S.T": lambda: (_floats(256), _floats(512, 256).T),
    "10^6x3 @ 3x3": _pair((10**6, 3), (3, 3)),
    "10^6x8 @ v": _pair((10**6, 8), (8,)),
    "v @ 10^6x4": _pair((10**6,), (10**6, 4)),
    "10^5 of 3x3": _pair((10**5, 3, 3), (10**5, 3, 3)),
    "20,000 of 8x8": _pair((20_000, 8, 8), (20_000, 8, 8)),
    "5,000 of 16x16": _pair((5000, 16, 16), (5000, 16, 16)),
    "200 of 64x64": _pair((200, 64, 64), (200, 64, 64)),
    "10^5 dots of 64": _pair((10**5, 1, 64), (10**5, 64, 1)),
    "500 of 8x256, b broadcast": lambda: (_floats(500, 8, 256), np.broadcast_to(_floats(256, 256), (500, 256, 256))),
}


def run(settings: Settings) -> Iterator[Table]:
    for threads in settings.thread_counts:
        rows = [_row(label, *operands(), threads, settings) for label, operands in _CASES.items()]
        yield Table("Thin and batched float32 products", TIME, threads, rows)


def _row(label: str, a: Array, b: Array, threads: int, settings: Settings) -> Row:
    expected = a.astype(np.float64) @ b.astype(np.float64)
    contenders = [
        Contender(OURS, lambda: partial(tw.matmul, a, b)),
        Contender("NumPy", lambda: partial(np.matmul, a, b)),
    ]

    def judge(answer: Array) -> dict[str, float]:
        return {"uniform": relative_error(answer, expected)}

    pace = Pace(settings.pace.rounds, settings.pace.turn)  # both read the very same pages
    operations = 2 * np.size(expected) * a.shape[-1]
    return contest(label, operations, contenders, settings, threads=threads, judge=judge, pace=pace)
