"""A small decoder must have work for 16 threads. Its launches are planned as if there were so many cores."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

import tilewright as tw
from tilewright.calls import Trace, intercepting
from tilewright.dtypes import i64
from tilewright.runtime import InOut, Job, Kernel

THREADS = 16
LARGE = 4_000 * THREADS  # nanoseconds
SMOLLM2 = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9, "num_key_value_heads": 3}


@dataclass(frozen=True)
class Planned(Kernel):
    kernel: Kernel

    @property
    def signature(self):
        return *self.kernel.signature, InOut("plan", i64, "3", dense=True)

    def plan(self, fn, args, machine):
        job = self.kernel.plan(fn, args, machine)
        threads = machine.threads_for(job.nanoseconds) if job.threads is None else job.threads
        for place, value in enumerate((job.nanoseconds, job.tasks, threads)):
            args.plan.data[place] = fn.index(value)
        return Job(0, 0)

    def task(self, *args):
        pass


def plans(call):
    """Each launch's kernel, with its rough time, its tasks and the threads that it asks for."""
    found = []

    class Planning(Trace):
        def finish(self, result):
            launches, self.launches = self.launches, []
            for launch in launches:
                found.append((launch.kernel, np.zeros(3, np.int64)))
                views = {**launch.views, "plan": self.constant(found[-1][1])}
                self.launches += replace(launch, kernel=Planned(launch.kernel.isa, launch.kernel), views=views), launch
            return super().finish(result)

    tw.set_num_threads(THREADS)
    with intercepting(lambda callee, args: callee.run(args, [], Planning)):
        call()
    return [(kernel, *plan.tolist()) for kernel, plan in found]


@pytest.fixture(scope="module")
def folder(random_model):
    return random_model(**SMOLLM2, num_hidden_layers=1, vocab_size=2048, max_position_embeddings=2048)


@pytest.mark.parametrize("bits", [8, 4])
def test_each_large_launch_has_a_task_for_every_thread(folder, bits):
    context = folder.load(bits=bits).context()
    context.feed([5] * 1000)
    for tokens in (1, 8, 128):
        launches = plans(lambda: context.feed([5] * tokens, all_logits=True))  # noqa: B023
        large = [launch for launch in launches if launch[1] >= LARGE]
        assert len(large) >= 2
        for kernel, _, tasks, threads in large:
            # Neither a band nor a panel is ever cut, and the narrowest matrices have 576 columns.
            is_one_band = hasattr(kernel, "recipe") and tokens <= kernel.recipe.band_rows
            most = 576 // kernel.recipe.layout.columns if is_one_band else THREADS
            assert min(tasks, threads) >= min(THREADS, most), (tokens, kernel.label)
