"""Cases for a transformer's row-wise operations."""

from collections.abc import Iterator
from itertools import cycle
from typing import Any, get_args

import numpy as np

from tilewright import nn, reference
from tilewright.dtypes import Array, bf16, f16, f32, i32
from tilewright.ir import SUM_LANES
from tilewright.isa import Isa
from tilewright.kernels.elementwise import Map
from tilewright.kernels.expressions import Expression, Node
from tilewright.kernels.rowwise import Gather, LayerNorm, Normalize, Pool, Pooling, RmsNorm, Softmax
from tilewright.kernels.rowwise.rows import GROUP_ROWS
from tilewright.testing.case import Case, around, placed, random_values
from tilewright.testing.entry import KernelInfo, entry

_SPECIAL = np.array([np.nan, np.inf, -np.inf, -0.0, 1e-40, 6e4, -100], np.float32)


def entries(isa: Isa) -> Iterator[KernelInfo]:
    lanes = (isa.lanes(f32),)
    x = Node("array", f32)
    activate = Map(isa, Expression((x, Node("tanh", f32, (0,)))))
    gate = Map(isa, Expression((x, Node("silu", f32, (0,)), x, Node("multiply", f32, (1, 2)))))
    yield entry("layer_norm", [f32], (SUM_LANES,), [LayerNorm(isa, f32, f32, True, True)], _row_cases)
    yield entry("rms_norm", [f32], (SUM_LANES,), [RmsNorm(isa, f32, f32, True)], _row_cases)
    yield entry("normalize", [f32], (SUM_LANES,), [Normalize(isa, f32, f32)], _row_cases)
    yield entry("softmax", [f32], (SUM_LANES,), [Softmax(isa, f32, f32)], _row_cases)
    yield entry("activate", [f32], (activate.lanes,), [activate], _activation_cases)
    yield entry("gated", [f32, f32], (gate.lanes,), [gate], _gated_cases)
    yield entry("pool", [f32], lanes, [Pool(isa, "mean", f32, f32)], _pool_cases)
    yield entry("embedding", [i32, f32], lanes, [Gather(isa, i32, f32, f32)], _embedding_cases)


def _shapes(kernel: KernelInfo, rng: np.random.Generator) -> Iterator[tuple[int, int]]:
    """Widths around the tile's, one that is cut into runs, and enough rows for threads."""
    for width in (*around(kernel.tile[0]), int(rng.integers(1, 400)), 2100):
        yield int(rng.integers(1, 2 * GROUP_ROWS + 2)), width
    yield 300, 200


def _values(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Half of the time, one of them is a special value."""
    x = random_values(rng, shape, f32) * np.float32(rng.choice([0.01, 1, 30]))
    if x.size and rng.integers(2):
        x.flat[rng.integers(x.size)] = rng.choice(_SPECIAL)
    return x


def _case(rng: np.random.Generator, name: str, *arrays: Array, **options: Any) -> Case:
    want = getattr(reference, name)(*arrays, **options)
    out = placed(rng, np.full_like(want, 7))
    got = getattr(nn, name)(*(placed(rng, array) for array in arrays), **options, out=out)
    return Case(f"shape {arrays[0].shape}, {options}", got, want)


def _row_cases(kernel: KernelInfo, rng: np.random.Generator) -> Iterator[Case]:
    parameters = {"layer_norm": 2, "rms_norm": 1}.get(kernel.operation, 0)
    for shape in _shapes(kernel, rng):
        vectors = (random_values(rng, shape[1:], f32) for _ in range(parameters))
        yield _case(rng, kernel.operation, _values(rng, shape), *vectors)


def _activation_cases(kernel: KernelInfo, rng: np.random.Generator) -> Iterator[Case]:
    for shape, activation in zip(_shapes(kernel, rng), cycle(["tanh", "sigmoid", "gelu_rough", (-1, 6)])):
        yield _case(rng, "activate", _values(rng, shape), activation=activation)


def _gated_cases(kernel: KernelInfo, rng: np.random.Generator) -> Iterator[Case]:
    for shape in _shapes(kernel, rng):
        yield _case(rng, "gated", _values(rng, shape), _values(rng, shape))


def _pool_cases(kernel: KernelInfo, rng: np.random.Generator) -> Iterator[Case]:
    """Each seed tries the mean and one other pooling, since each has code of its own."""
    other = str(rng.choice(get_args(Pooling)))
    for sequences, width in _shapes(kernel, rng):
        lengths = rng.integers(0, 7, sequences)
        x = _values(rng, (int(lengths.sum()), width))
        for how in ("mean", other):
            yield _case(rng, "pool", x, lengths, how=how)


def _embedding_cases(kernel: KernelInfo, rng: np.random.Generator) -> Iterator[Case]:
    for (tokens, width), dtype in zip(_shapes(kernel, rng), cycle([f32, f16, bf16])):
        table = _values(rng, (9, width)).astype(dtype.numpy)
        ids = rng.integers(0, len(table), tokens, np.int32)
        want = table[ids].astype(np.float32)
        got = nn.embedding(placed(rng, ids), placed(rng, table), out=placed(rng, np.full_like(want, 7)))
        yield Case(f"{tokens} rows of {width} {dtype}", got, want)
