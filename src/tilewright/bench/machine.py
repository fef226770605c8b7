"""The conditions of a run, and the limits of the hardware."""

import platform
from contextlib import suppress
from functools import partial
from importlib import metadata

import numpy as np

import tilewright as tw
from tilewright.bench.contests import PeakLoops
from tilewright.calls import ARRAY, INTEGER, Trace, View, operation
from tilewright.calls.control import current_isa
from tilewright.dtypes import DType, i8
from tilewright.isa import host
from tilewright.kernels.peak import Peak, PeakRead
from tilewright.ops.recipes import plain_recipe

_PACKAGES = ("numpy", "llvmlite", "ai-edge-litert", "onnxruntime", "torch", "ncnn", "numkong", "pyopencl")
_PACKAGES_OF_MODELS = ("openvino", "ctranslate2", "llama-cpp-python")
_ROW_BYTES = (
    2**20 + 2**13
)  # a task. Its streams are not a power of two apart, so they fall in different sets of a cache


def describe() -> dict[str, str | int]:
    return {
        "cpu": host.cpu_name(),
        "cores": host.usable_cores(),
        "isa": current_isa().name,
        "system": f"{platform.system()} {platform.machine()}",
    }


def versions() -> dict[str, str]:
    found = {"tilewright": tw.__version__, "python": platform.python_version()}
    for package in _PACKAGES + _PACKAGES_OF_MODELS:
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


def peak_loops(dtype: DType = i8) -> PeakLoops:
    """Loops of nothing but the dot instructions for `dtype`, in the instruction set now in force."""
    isa = current_isa()
    chains = min(isa.registers - 4, 24)

    def run(kernel: Peak, threads: int) -> int:
        _run_peak(kernel, threads)
        return threads * kernel.operations_per_thread

    return {dot.name: partial(run, Peak(isa, dot, chains)) for dot in plain_recipe(isa, dtype, dtype).dots}


@operation(threads=INTEGER)
def _run_peak(trace: Trace, kernel: Peak, threads: int) -> None:
    trace.launch(kernel, threads=threads)


def reading_loops(size: int) -> PeakLoops:
    """Loops that do nothing but read about `size` bytes, in huge pages where NumPy gets them."""
    memory = np.ones((max(size // _ROW_BYTES, 1), _ROW_BYTES), np.uint8)

    def run(kernel: PeakRead, threads: int) -> int:
        _run_peak_read(kernel, memory)
        return memory.size

    return {f"reading {streams} at once": partial(run, PeakRead(current_isa(), streams)) for streams in (1, 8)}


@operation(memory=ARRAY)
def _run_peak_read(trace: Trace, kernel: PeakRead, memory: View) -> None:
    trace.launch(kernel, memory=memory)
