"""One linear layer with int8 weights beside NumPy's float32, and then a whole model, if it can be downloaded."""

import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np

import tilewright as tw

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
QUERY = "How do I keep bread from going stale?"
PASSAGES = [
    "The tides are raised by the pull of the Moon.",
    "Wrap a loaf in linen, and leave it at room temperature.",
    "A bicycle chain lasts longer if you oil it after a wet ride.",
    "A sourdough starter needs fresh flour and water every day.",
]


def seconds(call: Callable[[], object]) -> float:
    time.sleep(0.2)  # lets the other library's spinning threads go to sleep
    times = []
    for _ in range(30):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def show_product() -> None:
    rng = np.random.default_rng(0)
    weights = rng.standard_normal((768, 3072), np.float32)
    packed = tw.pack(tw.quantize(weights, per="column"))
    print(f"Weights of shape {weights.shape}: {weights.nbytes / 1e6:.1f} MB, packed {packed.nbytes / 1e6:.1f} MB\n")
    print("rows   NumPy float32      tilewright   speed-up   error")
    for rows in (1, 8, 64, 512):
        x = rng.standard_normal((rows, 768), np.float32)
        error = np.linalg.norm(x @ packed - x @ weights) / np.linalg.norm(x @ weights)
        theirs, ours = seconds(partial(np.matmul, x, weights)), seconds(partial(tw.matmul, x, packed))
        print(f"{rows:4} {theirs * 1e3:12.3f} ms {ours * 1e3:12.3f} ms {theirs / ours:9.1f}x {error:7.1%}")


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
    print(f"\nThe query takes {seconds(partial(encoder.encode, QUERY)) * 1e3:.2f} ms, from text to vector.")
    print(f"In a batch with the passages, it gets {'the same' if is_same else 'other'} bits.")


def main() -> None:
    print(f"Instruction set: {tw.isas()[0]}; threads: {tw.get_num_threads()}\n")
    show_product()
    print()
    show_model()


if __name__ == "__main__":
    main()
