"""A user's kernel: the Hamming distances of `examples/hamming.py`, which a test holds this copy to."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from tilewright.bench import GBPS, OURS, Call, Contender, Row, Settings, Table, contest, relative_error
from tilewright.dtypes import Array
from tilewright.ir import Function, Value
from tilewright.lang import In, Out, Var, i32, kernel, u64
from tilewright.runtime.tasks import Run

_ENTRIES = 100_000
_BITS = (256, 384, 1024)
_QUERIES = (1, 16)
_RUN = 4096  # entries at a time, which keeps NumPy's temporaries in cache
_NOTES = ["NumPy runs `bitwise_count` on 64-bit words, on one thread. The rate counts the index once for each query."]


@kernel(In("queries", u64, "m words"), In("index", u64, "n words"), Out("out", i32, "m n"), over="n/256 m")
def distances(fn: Function, args: Any, entries: Run, query: Value) -> None:
    lanes = fn.lanes(u64)
    with fn.loop(entries.start, entries.stop) as entry:
        bits = Var(fn.const(u64, 0, lanes))
        for word, count in fn.sweep(args.words, lanes):
            x = args.queries.at(query, word).load(lanes, count)
            y = args.index.at(entry, word).load(lanes, count)
            bits.value += (x ^ y).bit_count()
        args.out[query, entry] = bits.value.reduce("add").to(i32)


def run(settings: Settings) -> Iterator[Table]:
    threads = settings.threads or 1
    rows = [_row(queries, bits, settings, threads) for queries in _QUERIES for bits in _BITS]
    yield Table(f"Hamming distances to {_ENTRIES:,} entries", GBPS, threads, rows, _NOTES)


def _row(count: int, bits: int, settings: Settings, threads: int) -> Row:
    rng = np.random.default_rng(0)
    queries, index = (rng.integers(0, 1 << 64, (rows, bits // 64), np.uint64) for rows in (count, _ENTRIES))
    expected = np.stack([np.unpackbits((query ^ index).view(np.uint8), -1).sum(-1) for query in queries])
    contenders = [
        Contender(OURS, lambda: partial(distances, queries, index, out=np.empty(expected.shape, np.int32))),
        Contender("NumPy", partial(_numpy, queries, index)),
    ]

    def judge(answer: Any) -> dict[str, float]:
        return {"uniform": relative_error(answer, expected)}

    name = f"{count} x {bits} bits"
    return contest(name, count * index.nbytes, contenders, settings, threads=threads, judge=judge)


def _numpy(queries: Array, index: Array) -> Call:
    out = np.empty((len(queries), len(index)), np.int32)

    def call() -> Array:
        for start in range(0, len(index), _RUN):
            for query, row in zip(queries, out, strict=True):
                np.bitwise_count(index[start : start + _RUN] ^ query).sum(-1, np.int32, row[start : start + _RUN])
        return out

    return call
