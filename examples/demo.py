"""One linear layer with int8 weights beside NumPy's float32, and then a whole model, if it can be downloaded."""

import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

import tilewright as tw

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
QUERY = "How do I keep bread from going stale?"
PASSAGES = [
    "The tides are raised by the pull of the Moon.",
    "Wrap a loaf in linen, and leave it at room temperature.",
    "A bicycle chain lasts longer if you oil it after a wet ride.",
    "A sourdough starter needs fresh flour and water every day.",
]
ROUNDS = 7
ROUND_SECONDS = 0.05
UNSTEADY = "no figure: its rounds disagree, as they do on a busy machine"


def one_round(call: Callable[[], object]) -> float:
    """Seconds a call. All rounds are equally long, so other programs take the same share of each."""
    call()  # brings the weights back into the cache
    count, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < ROUND_SECONDS:
        call()
        count += 1
    return elapsed / count


def agreed(rounds: Sequence[float]) -> float | None:
    """Their median, if most are within 15% of it. Other programs only add time, so none may be much faster."""
    median = statistics.median(rounds)
    near = sum(abs(seconds / median - 1) <= 0.15 for seconds in rounds)
    return median if 2 * near > len(rounds) and median <= 1.5 * min(rounds) else None


def race(*calls: Callable[[], object]) -> list[float | None]:
    """The calls take turns, so that a change in the machine's speed meets them all."""
    rounds = [[one_round(call) for call in calls] for _ in range(ROUNDS)]
    return [agreed(of_one_call) for of_one_call in zip(*rounds, strict=True)]


def show_product() -> None:
    rng = np.random.default_rng(0)
    weights = rng.standard_normal((768, 3072), np.float32)
    packed = tw.pack(tw.quantize(weights, per="column"))
    print(f"Weights of shape {weights.shape}: {weights.nbytes / 1e6:.1f} MB, packed {packed.nbytes / 1e6:.1f} MB\n")
    print("rows   error   NumPy float32      tilewright   speed-up")
    for rows in (1, 8, 64, 512):
        x = rng.standard_normal((rows, 768), np.float32)
        error = np.linalg.norm(x @ packed - x @ weights) / np.linalg.norm(x @ weights)
        theirs, ours = race(partial(np.matmul, x, weights), partial(tw.matmul, x, packed))
        if theirs and ours:
            print(f"{rows:4} {error:7.1%} {theirs * 1e3:12.3f} ms {ours * 1e3:12.3f} ms {theirs / ours:9.1f}x")
        else:
            print(f"{rows:4} {error:7.1%}   {UNSTEADY}")


def show_model() -> None:
    try:
        encoder = tw.models.load(MODEL)
    except (OSError, ImportError) as error:
        print(f"The whole model is left out: {error}")
        return
    print(f"{MODEL}, {encoder.nbytes / 1e6:.0f} MB\n\ncosine  with {QUERY!r}")
    cosines = encoder.encode(PASSAGES) @ encoder.encode(QUERY)
    for cosine, passage in sorted(zip(cosines, PASSAGES, strict=True), reverse=True):
        print(f"{cosine:6.2f}  {passage}")
    is_same = np.array_equal(encoder.encode(QUERY), encoder.encode([*PASSAGES, QUERY])[-1])
    [seconds] = race(partial(encoder.encode, QUERY))
    print("\nThe query, from text to vector:", f"{seconds * 1e3:.2f} ms" if seconds else UNSTEADY)
    print(f"In a batch with the passages, it gets {'the same' if is_same else 'other'} bits.")


def main() -> None:
    # A thread that waits for another that has lost its core is slow in every round alike, by hundreds of times.
    threadpool_limits(1)
    tw.set_num_threads(1)
    print(f"Instruction set: {tw.isas()[0]}. All times are for one thread; `tilewright bench` has more.\n")
    show_product()
    print()
    show_model()


if __name__ == "__main__":
    main()
