"""The main job beside NumPy: one linear layer in float32, and with int8 weights."""

import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np

import tilewright as tw


def seconds(call: Callable[[], object]) -> float:
    time.sleep(0.2)  # lets the other library's spinning threads go to sleep
    times = []
    for _ in range(30):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> None:
    rng = np.random.default_rng(0)
    weights = rng.standard_normal((768, 3072), np.float32)
    packed = tw.pack(tw.quantize(weights, per="column"))
    print(f"{tw.isas()[0]}, {tw.get_num_threads()} threads")
    print(f"Weights of shape {weights.shape}: {weights.nbytes / 1e6:.1f} MB, packed {packed.nbytes / 1e6:.1f} MB\n")
    print("rows   NumPy float32      tilewright   speed-up   error")
    for rows in (1, 8, 64, 512):
        x = rng.standard_normal((rows, 768), np.float32)
        error = np.linalg.norm(x @ packed - x @ weights) / np.linalg.norm(x @ weights)
        theirs, ours = seconds(partial(np.matmul, x, weights)), seconds(partial(tw.matmul, x, packed))
        print(f"{rows:4} {theirs * 1e3:12.3f} ms {ours * 1e3:12.3f} ms {theirs / ours:9.1f}x {error:7.1%}")


if __name__ == "__main__":
    main()
