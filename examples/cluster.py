"""Multiply an array larger than a worker's memory by packed weights, on Dask.

    pip install ".[examples]"
    python examples/cluster.py                               # two worker processes on this machine
    python examples/cluster.py --scheduler tcp://HOST:8786   # a cluster of yours, with tilewright installed

The work is split by rows. A row's result depends on no other row, nor on the CPU, so the cluster gives the
same bits as one machine. The example ends by checking that.
"""

import argparse
import sys
import time
import uuid
from contextlib import ExitStack, contextmanager

import dask.array as da
import numpy as np
from dask.distributed import Client, LocalCluster, WorkerPlugin, get_worker
from dask.utils import format_bytes

import tilewright as tw

K, N = 4096, 32
BLOCK_ROWS = 1024  # 16 MiB of float32


class Weights(WorkerPlugin):
    """Dask hands a plugin to each worker once, and also to those that join later or restart.

    `client.scatter` would not do: Dask drops idle copies of scattered data, and sends them again when needed.
    """

    def __init__(self, packed):
        self.packed = packed  # it travels as plain codes and scales, and each worker packs it for its own CPU


@contextmanager
def multiplier(client, packed):
    """Sends the weights, and yields a function from a float32 Dask array (M, K) to the lazy `x @ packed`."""
    name = f"weights-{uuid.uuid4().hex}"

    def block_product(block):
        return block @ get_worker().plugins[name].packed

    def multiply(x):
        x = x.rechunk({1: -1})  # a row is quantized as a whole, so a block holds whole rows
        chunks = (x.chunks[0], packed.shape[1:])
        return x.map_blocks(block_product, chunks=chunks, meta=np.empty((0, 0), x.dtype))

    client.register_plugin(Weights(packed), name=name)
    try:
        yield multiply
    finally:
        client.unregister_worker_plugin(name)


def local_cluster(workers, memory):
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        memory_limit=memory,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
    )


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=131_072, help=f"rows of {K} float32 (default: 2 GiB)")
    parser.add_argument("--scheduler", help="a running cluster's address (default: start one here)")
    parser.add_argument("--workers", type=int, default=2, help="of the cluster started here (default: 2)")
    parser.add_argument("--memory", default="512MiB", help="of each of those workers (default: 512MiB)")
    args = parser.parse_args(argv)
    if min(args.rows, args.workers) < 1:
        parser.error("--rows and --workers must be positive")

    packed = tw.pack(tw.quantize(np.random.default_rng(0).standard_normal((K, N)), per="column"))
    # Each block is made where it is used. Real data would come from da.from_zarr, or the like.
    x = da.random.default_rng(1).random((args.rows, K), np.float32, chunks=(BLOCK_ROWS, K))

    with ExitStack() as stack:
        cluster = args.scheduler or stack.enter_context(local_cluster(args.workers, args.memory))
        client = stack.enter_context(Client(cluster, set_as_default=False))
        multiply = stack.enter_context(multiplier(client, packed))
        start = time.perf_counter()
        y = client.compute(multiply(x)).result()  # a result too large to gather would go to da.to_zarr
        seconds, workers = time.perf_counter() - start, len(client.nthreads())
    print(f"{x.shape} @ {packed.shape}: {format_bytes(x.nbytes)} on {workers} workers in {seconds:.1f} s")

    here = x.map_blocks(lambda block: block @ packed, chunks=(x.chunks[0], (N,)), meta=y[:0])
    if y.tobytes() != here.compute(scheduler="synchronous").tobytes():
        sys.exit("The result differs from this machine's.")
    print("The result has the same bits as on this machine.")


if __name__ == "__main__":
    main()
