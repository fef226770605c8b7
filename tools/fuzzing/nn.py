"""A transformer's operations, in every mix of types."""

from collections.abc import Callable
from functools import partial

import numpy as np

import tilewright as tw
from fuzzing.dice import FLOAT32, FLOATS, Dice
from fuzzing.judge import Judge
from fuzzing.products import ACTIVATIONS
from tilewright import reference

_POOLINGS = ("first", "last", "max", "mean", "mean_sqrt_len", "weighted_mean")
_INDEX_TYPES = (np.int64, np.int64, np.int32, np.uint16)


def rows(dice: Dice, judge: Judge) -> Callable[[], None]:
    x_type, other_type, out_type = (dice.pick(FLOAT32, *FLOATS) for _ in range(3))
    activation = dice.pick(*ACTIVATIONS)
    how = dice.pick(*_POOLINGS)
    index_type = dice.pick(*_INDEX_TYPES)
    norm_vectors = dice.below(3)

    def check(name: str, *arrays: np.ndarray, **options: object) -> None:
        want = getattr(reference, name)(*arrays, **options).astype(out_type)
        _check_with_out(dice, judge, getattr(tw.nn, name), arrays, options, want)

    def draw() -> None:
        shape = dice.pick((*dice.batch(), dice.size(40), dice.size(1500)), dice.shape(2, 30_000))
        x = dice.values(shape, x_type)
        vectors = [dice.values(shape[-1:], other_type) for _ in range(norm_vectors)]
        eps = dice.pick(1e-5, 1e-12, 0.0)
        check("layer_norm", x, *vectors, eps=eps)
        check("rms_norm", x, *vectors[:1], eps=eps)
        check("normalize", x)
        check("softmax", x)
        check("activate", x, activation=activation)
        check("gated", x, dice.values(shape, other_type), activation=activation)

        table = dice.values((dice.size(300), dice.size(700)), x_type)
        check("pool", table, _lengths(dice, len(table)).astype(index_type), how=how)
        if len(table):
            ids = dice.rng.integers(len(table), size=(*dice.batch(), dice.size(20))).astype(index_type)
            _check_with_out(dice, judge, tw.nn.embedding, (ids, table), {}, table[ids].astype(out_type))

        positions = dice.rng.integers(dice.pick(100, 60_000), size=dice.size(60)).astype(index_type)
        frequencies = abs(dice.values((dice.size(70, 1),), FLOAT32, special=False))
        angles = reference.rotary_angles(positions, frequencies)
        _check_with_out(dice, judge, tw.nn.rotary_angles, (positions, frequencies), {}, angles)
        check("rotary", dice.values((len(positions), dice.size(5), 2 * len(frequencies)), x_type), angles)

    return draw


def attention(dice: Dice, judge: Judge) -> Callable[[], None]:
    types = [dice.pick(FLOAT32, *FLOATS) for _ in range(4)]
    bias_type = dice.pick(None, None, *FLOATS)
    is_ragged = dice.chance(0.4)
    inputs = dice.pick("float", "int16")

    def draw() -> None:
        keys = dice.size(dice.pick(40, 40, 300))
        queries = keys if is_ragged else dice.size(40)
        batch = () if is_ragged else dice.pick((), (), (dice.size(3),))
        q, k, v = _heads(dice, (*batch, queries), (*batch, keys), types, dice.size(70, 1))
        causal = dice.chance(0.5)
        options = _scale_and_window(dice) | {"causal": causal, "inputs": inputs}
        if is_ragged:
            options["lengths"] = _lengths(dice, keys)
        if bias_type is not None:
            shape = tuple(dice.pick(1, n, n) for n in (q.shape[-2], queries, keys))
            options["bias"] = dice.values(shape, bias_type)
            options["bias"][dice.rng.random(shape) < dice.pick(0, 0.3)] = -np.inf

        want = np.empty((*q.shape[:-1], v.shape[-1]), types[3])
        for index in np.ndindex(batch):
            want[index] = reference.attention(q[index], k[index], v[index], **options)
        _check_with_out(dice, judge, tw.nn.attention, (q, k, v), options, want, (q.size + want.size) * keys)

    return draw


def cached_attention(dice: Dice, judge: Judge) -> Callable[[], None]:
    """Several sequences grow together, in steps of any size. Each must get what it would alone, and in one step."""
    types = [dice.pick(FLOAT32, *FLOATS) for _ in range(4)]
    cache_type = dice.pick(np.float16, np.float16, np.float32)

    def draw() -> None:
        counts = np.array([_lengths(dice, dice.size(dice.pick(30, 300)), 8) for _ in range(dice.size(4, 1))]).T
        owners = np.concatenate([np.repeat(np.arange(len(step)), step) for step in counts])
        q, k, v = _heads(dice, owners.shape, owners.shape, types)
        options = _scale_and_window(dice)
        want = np.empty(q.shape, types[3])
        for own in (owners == sequence for sequence in range(counts.shape[1])):
            held = [reference.as_cached(x[own]) if cache_type is np.float16 else x[own] for x in (k, v)]
            want[own] = reference.attention(q[own], *held, causal=True, **options)

        caches = [tw.nn.Cache(2, *k.shape[1:], cache_type) for _ in range(counts.shape[1])]
        layer, start = dice.below(2), 0
        for step_counts in counts:
            new = slice(start, start + step_counts.sum())
            start = new.stop
            with tw.nn.extending(caches, step_counts.tolist()) as step:
                arrays = [dice.place(x[new]) for x in (q, k, v)]
                out = dice.place(np.full_like(want[new], 7))
                call = partial(tw.nn.cached_attention, *arrays, step, layer, out=out, **options)
                note = f"tokens {new} of {q.shape} and {k.shape}, in steps of {counts.tolist()}, {options}"
                judge.check(note, call, want[new], multiplies=2 * out.size * len(owners))

    return draw


def _check_with_out(dice, judge, function, arrays, options, want, multiplies=0) -> None:
    """The result goes to new memory, or over an input."""
    arrays = [dice.place(x) for x in arrays]
    options = {name: dice.place(x) if isinstance(x, np.ndarray) else x for name, x in options.items()}
    out = dice.place(np.full_like(want, 7))
    for x in arrays:
        if (x.shape, x.dtype) == (want.shape, want.dtype):
            out = dice.pick(out, out, x, x[::-1])
    shown = [*(x.shape for x in arrays), *(f"{name}={getattr(x, 'shape', x)}" for name, x in options.items())]
    note = f"{function.__name__} of {', '.join(map(str, shown))}"
    judge.check(note, partial(function, *arrays, **options, out=out), want, multiplies=multiplies)


def _lengths(dice: Dice, tokens: int, sequences: int | None = None) -> np.ndarray:
    cuts = dice.rng.integers(tokens + 1, size=(sequences or dice.size(12, 1)) - 1)
    return np.diff([0, *np.sort(cuts), tokens])


def _heads(dice: Dice, queries: tuple, keys: tuple, types: list, value_size: int | None = None) -> list[np.ndarray]:
    """`q`, `k` and `v`, with these leading axes."""
    key_heads, group, size = dice.size(3, 1), dice.size(6, 1), dice.size(70, 1)
    shapes = (*queries, key_heads * group, size), (*keys, key_heads, size), (*keys, key_heads, value_size or size)
    return [dice.values(shape, dtype, special=dice.chance(0.3)) for shape, dtype in zip(shapes, types, strict=False)]


def _scale_and_window(dice: Dice) -> dict:
    return {"scale": dice.pick(None, None, 0.05, -3.0), "window": dice.pick(None, dice.size(200, 1))}
