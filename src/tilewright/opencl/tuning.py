"""The search for a device's fastest configuration: a start from each strategy, then one change at a time."""

import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array

from tilewright import reference
from tilewright.dtypes import DType, f32, i8
from tilewright.opencl import choice
from tilewright.opencl.config import Config, options
from tilewright.opencl.device import LimitError, Traits, traits
from tilewright.opencl.operands import pack
from tilewright.opencl.product import gemm
from tilewright.opencl.stream import Stream
from tilewright.ops import Quantized

_RAGGED = (37, 53, 71)  # the winner will meet other shapes, so each candidate is checked on edges too
_FINALISTS = 3
_LADDERS: dict[str, tuple[int, ...]] = {
    "m0": (1, 2, 4, 6, 8, 12, 16),
    "n0": (1, 2, 4, 8, 16),
    "k0": (1, 2, 4, 8, 16),
    "h0": (1, 4, 16, 64),
    "v0": (1, 4, 16),
    "rhs_transpose": (False, True),
    "rhs_interleave": (False, True),
    "lhs_interleave": (False, True),
}


@dataclass(frozen=True)
class Outcome:
    kind: choice.Kind
    best: Config
    seconds: float
    default_seconds: float | None  # None if the default was rejected
    tried: int
    rejected: dict[Config, str]


class _Problem:
    """A product on the device. Its values are small integers, so every right answer has the same bits."""

    def __init__(self, queue: cl.CommandQueue, shape: tuple[int, int, int], dtype: DType, packed: bool) -> None:
        m, n, k = shape
        floats = (f32 if dtype is i8 else dtype).numpy
        for name, size in {"a": (m, k), "b": (k, n), "the result": (m, n)}.items():
            Stream(queue).check_size(name, size, floats)
        random = np.random.default_rng(0)
        a, b = (random.integers(-3, 4, size, np.int8) for size in ((m, k), (k, n)))
        if dtype is i8:
            self.b: Any = Quantized(b, np.ones((1, n), np.float32))
            self.expected = reference.quantized_matmul(*reference.quantize(a, "row"), b, self.b.scales)
        else:
            self.b = cl_array.to_device(queue, b.astype(floats))
            self.expected = reference.epilogue(reference.float_matmul(a, b), out_dtype=floats)
        self.queue, self.packed = queue, packed
        self.a, self.y = cl_array.to_device(queue, a.astype(floats)), cl_array.empty(queue, (m, n), floats)

    def checked_call(self, config: Config) -> Callable[[], Any]:
        b = pack(self.b, config=config, queue=self.queue) if self.packed else self.b
        call = partial(gemm, self.a, b, out=self.y, config=config)
        self.y.set(np.full_like(self.expected, np.nan))
        if not np.array_equal(call().get(), self.expected):
            raise RuntimeError("its result is wrong")
        return call

    def seconds(self, call: Callable[[], Any]) -> float:
        """The least time of at least two calls, in about 50 ms."""
        times: list[float] = []
        while len(times) < 2 or sum(times) < 0.05:
            start = time.perf_counter()
            call().finish()
            times.append(time.perf_counter() - start)
        return min(times)


def tune(
    queue: cl.CommandQueue,
    shape: tuple[int, int, int],
    dtype: DType,
    *,
    packed: bool,
    candidates: int,
    announce: Callable[[Config], None],
) -> Outcome:
    """Tries up to `candidates` configurations on an M, N, K product whose B has the type `dtype`."""
    device = traits(queue.device)
    kind = choice.Kind.packed(dtype.name) if packed else choice.Kind.of(dtype.name, *shape)
    problem, ragged = _Problem(queue, shape, dtype, packed), _Problem(queue, _RAGGED, dtype, packed)
    default = choice.default(device, kind)
    starts = [default, choice.choose(device, kind), *_starts(device)]
    times: dict[Config, float] = {}
    rejected: dict[Config, str] = {}
    for _ in range(candidates):
        ranking = sorted(times, key=times.__getitem__)
        pending = [*starts, *(near for config in ranking for near in _neighbours(config, device))]
        config = next((config for config in pending if config not in times and config not in rejected), None)
        if config is None:
            break
        announce(config)
        try:
            ragged.checked_call(config)
            times[config] = problem.seconds(problem.checked_call(config))
        except (LimitError, RuntimeError, cl.Error) as error:
            rejected[config] = str(error)
    if not times:
        raise RuntimeError(f"no configuration works on {device.name}. The default: {rejected[default]}")

    # Single timings are noisy and far apart, so the leaders and the default meet again, in turns.
    finalists = {*sorted(times, key=times.__getitem__)[:_FINALISTS], *times.keys() & {default}}
    calls = {config: problem.checked_call(config) for config in finalists}
    rounds = [{config: problem.seconds(call) for config, call in calls.items()} for _ in range(3)]
    final = {config: statistics.median(turns[config] for turns in rounds) for config in calls}
    best = min(final, key=final.__getitem__)
    return Outcome(kind, best, final[best], final.get(default), len(times) + len(rejected), rejected)


def _starts(device: Traits) -> Iterator[Config]:
    """One configuration of each strategy: the defaults of every kind of device."""
    for kind in ("cpu", "desktop", "mobile"):
        yield choice.default(replace(device, kind=kind), choice.Kind.packed(""))
    yield choice.default(device, choice.Kind("", "small"))


def _neighbours(config: Config, device: Traits) -> Iterator[Config]:
    for name, ladder in _LADDERS.items():
        if name in options(config.strategy):
            value = getattr(config, name)
            above, below = (
                [step for step in ladder if step > value],
                [step for step in ladder if step < value],
            )
            for step in above[:1] + below[-1:]:
                change: dict[str, Any] = {name: step}
                yield replace(config, **change)
    across, down = config.work_group
    for wider, taller in ((2, 1), (1, 2), (2, 0.5), (0.5, 2), (0.5, 1), (1, 0.5)):
        work_group = int(across * wider), int(down * taller)
        if 0 not in work_group and across * wider * down * taller <= 1024:
            yield replace(config, work_group=device.fit(work_group))
    if config.strategy == "reshaped_rhs":
        yield replace(config, strategy="reshaped")
    elif config.strategy == "reshaped":
        yield replace(config, strategy="reshaped_rhs", v0=1, lhs_interleave=False)
