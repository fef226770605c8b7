"""Cases for attention, over arrays and over a cache."""

from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np

from tilewright import nn, reference
from tilewright.dtypes import BY_NAME, FLOATS, Array, DType, f16, f32
from tilewright.isa import Isa
from tilewright.kernels.attention.cached import Append, CachedAttention
from tilewright.kernels.attention.floats import Floats
from tilewright.kernels.attention.pages import LANES, PAGE
from tilewright.kernels.attention.plain import Attention
from tilewright.kernels.attention.shorts import Shorts
from tilewright.testing.case import Case, placed, random_values
from tilewright.testing.entry import KernelInfo, entry

Choice = TypeVar("Choice")

_SIZES = (1, 3, 8, 16, 17, 32, 40, 64, 80)


def entries(isa: Isa) -> Iterator[KernelInfo]:
    methods: list[tuple[DType, type[Floats | Shorts]]] = [*((dtype, Floats) for dtype in FLOATS), (f32, Shorts)]
    for dtype, method in methods:
        kernel = Attention(isa, method, dtype, dtype, dtype, dtype, bias=None, ragged=True)
        yield entry("attention", [dtype], (LANES, PAGE), [kernel], cases, "int16" if method is Shorts else "")
    for dtype, cache in ((f32, f16), (f16, f16), (f32, f32)):
        kernels = [Append(isa, cache, dtype, dtype), CachedAttention(isa, cache, dtype, dtype)]
        yield entry("cached_attention", [dtype], (LANES, PAGE), kernels, cached_cases, "wide" if cache is f32 else "")


def cases(kernel: KernelInfo, rng: np.random.Generator) -> Iterator[Case]:
    dtype = BY_NAME[kernel.types[0]]
    for keys in (0, 1, 2, LANES - 1, LANES, LANES + 1, 50, 77, PAGE, PAGE + 1, 2 * PAGE + 9):
        options = _options(rng, keys, rich=dtype is f32)
        options["inputs"] = kernel.variant or "float"
        queries = keys if "lengths" in options else _one_of(rng, 1, 5, 29, min(keys, 70))
        q, k, v = _operands(rng, queries, keys, dtype, value_size=_one_of(rng, *_SIZES))
        bias = _bias(rng, (q.shape[1], queries, keys)) if dtype is f32 and rng.random() < 0.5 else None
        want = reference.attention(q, k, v, bias=bias, **options).astype(dtype.numpy)
        q, k, v, out = (placed(rng, x) for x in (q, k, v, np.ones_like(want)))
        got = nn.attention(q, k, v, bias=None if bias is None else placed(rng, bias), out=out, **options)
        description = f"q {q.shape}, v {v.shape}, bias {None if bias is None else bias.shape}, {options}"
        yield Case(description, got, want)


def cached_cases(kernel: KernelInfo, rng: np.random.Generator) -> Iterator[Case]:
    dtype = BY_NAME[kernel.types[0]]
    for counts in ([1, 1, 3, LANES, 1, LANES + 5], [PAGE - 1, 1, 1, 40, 1]):
        q, k, v = _operands(rng, sum(counts), sum(counts), dtype)
        window = _one_of(rng, None, 1, 20, PAGE + 1)
        if dtype is f32:  # some rows are beyond float16, at either end
            for x in (k, v):
                x[rng.integers(len(x), size=3)] *= np.float32(_one_of(rng, 2.0**-30, 2.0**20))
        held = (k, v) if kernel.variant else map(reference.as_cached, (k, v))
        want = reference.attention(q, *held, causal=True, window=window)
        cache = nn.Cache(2, k.shape[1], k.shape[2], np.float32 if kernel.variant else np.float16)
        for count in counts:
            new = slice(len(cache), len(cache) + count)
            new_q, new_k, new_v = (placed(rng, x[new]) for x in (q, k, v))
            with nn.extending([cache], [count]) as step:
                got = nn.cached_attention(new_q, new_k, new_v, step, 1, window=window)
            description = f"tokens {new.start} to {new.stop} of q {q.shape}, k {k.shape}, window {window}"
            yield Case(description, got, want[new].astype(dtype.numpy))


def _one_of(rng: np.random.Generator, *choices: Choice) -> Choice:
    return choices[rng.integers(len(choices))]


def _options(rng: np.random.Generator, keys: int, *, rich: bool) -> dict[str, Any]:
    """Lengths and a bias each take a kernel of their own, and narrow types share all the code for them."""
    options: dict[str, Any] = {"scale": _one_of(rng, None, 0.05, -3.0), "causal": bool(rng.integers(2))}
    if rng.random() < 0.5:
        options["window"] = _one_of(rng, 1, 7, LANES + 1, PAGE + 1)
    if not rich or rng.random() < 0.4:
        options["lengths"] = np.diff([0, *np.sort(rng.integers(keys + 1, size=rng.integers(4))), keys])
    return options


def _operands(
    rng: np.random.Generator, queries: int, keys: int, dtype: DType, value_size: int | None = None
) -> tuple[Array, Array, Array]:
    """Now and then, one number is not finite. Only the queries that see it may show that."""
    size = _one_of(rng, *_SIZES)
    key_heads = _one_of(rng, 1, 2)
    group = _one_of(rng, 1, 1, 2, 3) if keys > 20 else _one_of(rng, 1, 7, 25)
    q = random_values(rng, (queries, key_heads * group, size), dtype)
    k = random_values(rng, (keys, key_heads, size), dtype)
    v = random_values(rng, (keys, key_heads, value_size or size), dtype)
    spoiled = _one_of(rng, q, k, v)
    if spoiled.size and rng.random() < 0.3:
        spoiled.flat[rng.integers(spoiled.size)] = rng.choice([np.nan, np.inf, -np.inf])
    return q, k, v


def _bias(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    bias = random_values(rng, tuple(extent if rng.random() < 0.7 else 1 for extent in shape), f32)
    bias[rng.random(bias.shape) < 0.2] = _one_of(rng, -np.inf, np.finfo(np.float32).min)
    return bias
