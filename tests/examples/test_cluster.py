import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw

pytest.importorskip("distributed")
EXAMPLE = str(Path(__file__).parents[2] / "examples" / "cluster.py")


def test_each_worker_gets_the_weights_once_and_gives_the_same_bits(tmp_path):
    import dask.array as da

    class Logged(tw.Packed):
        def __setstate__(self, state):
            with (tmp_path / str(os.getpid())).open("a") as log:
                log.write("arrived ")
            super().__setstate__(state)

    example, random = runpy.run_path(EXAMPLE), np.random.default_rng(0)
    x, weights = random.standard_normal((500, 300), np.float32), random.standard_normal((300, 37))
    quantized = tw.quantize(weights, per="column")
    with example["local_cluster"](1, "1GiB") as cluster, cluster.get_client() as client:
        with example["multiplier"](client, Logged(quantized)) as multiply:
            cluster.scale(2)  # one that joins late
            client.wait_for_workers(2)
            for chunks in [(7, 300), (99, 64)]:
                y = multiply(da.from_array(x, chunks)).compute()
                np.testing.assert_array_equal(y, x @ tw.pack(quantized), strict=True)
        pids = set(client.run(os.getpid).values())
    assert len(pids - {os.getpid()}) == 2
    assert [(tmp_path / str(pid)).read_text() for pid in pids] == ["arrived "] * 2


def test_an_array_larger_than_a_workers_memory():
    command = [sys.executable, EXAMPLE, "--rows", "33000", "--memory", "500MiB"]
    out = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=600).stdout
    assert "515.62 MiB on 2 workers" in out
    assert "the same bits" in out
