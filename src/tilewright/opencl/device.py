"""Finding devices, what they can do, and building kernels for them."""

import os
import sqlite3
import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Literal

import pyopencl as cl

_PROBE = "__kernel void probe(__global float *x) { x[get_global_id(0)] += 1.0f; }"
_NO_DRIVER = (
    "no OpenCL device was found: install your GPU vendor's OpenCL driver, or PoCL to use the CPU "
    "(apt install pocl-opencl-icd, or conda install -c conda-forge pocl). PoCL offers no device if it cannot "
    "write its cache: then set POCL_CACHE_DIR to a directory that you can write"
)

_lock = threading.RLock()
_driver_process: int | None = None


class LimitError(ValueError):
    """A kernel asks for more work items or local memory than the device has."""


@dataclass(frozen=True)
class Traits:
    """What we need to know of a device. A "mobile" GPU is one whose local memory is no faster than global."""

    name: str
    driver: str
    kind: Literal["cpu", "desktop", "mobile"]
    lanes: int
    max_items: int
    max_shape: tuple[int, int]
    local_bytes: int
    max_buffer: int
    memory: int
    exact_division: bool

    def fit(self, work_group: tuple[int, int]) -> tuple[int, int]:
        """`work_group`, halved until the device takes it."""
        shape = min(work_group[0], self.max_shape[0]), min(work_group[1], self.max_shape[1])
        while shape[0] * shape[1] > self.max_items:
            shape = _halved(shape)
        return shape


def _halved(work_group: tuple[int, int]) -> tuple[int, int]:
    across, down = work_group
    return (across // 2, down) if across > down else (across, max(down // 2, 1))


def shrinking(
    build: Callable[[tuple[int, int]], cl.Kernel], work_group: tuple[int, int]
) -> tuple[cl.Kernel, tuple[int, int]]:
    """A kernel, and the largest half, quarter and so on of `work_group` that the device runs it with."""
    while True:
        try:
            return build(work_group), work_group
        except LimitError:
            if work_group == (1, 1):
                raise
            work_group = _halved(work_group)


def claim_driver() -> None:
    """A driver's threads do not survive `fork`, and a child that called it would wait forever."""
    global _driver_process
    if _driver_process not in (None, os.getpid()):
        raise RuntimeError(
            "OpenCL cannot be used in a process forked after its first use: "
            "start workers with multiprocessing's 'spawn' or 'forkserver' method"
        )
    _driver_process = os.getpid()


@cache
def traits(device: cl.Device) -> Traits:
    fast_local = device.local_mem_type == cl.device_local_mem_type.LOCAL
    return Traits(
        name=device.name.strip(),
        driver=f"{device.platform.name} {device.driver_version}",
        kind="cpu" if _is_cpu(device) else "desktop" if fast_local else "mobile",
        lanes=device.native_vector_width_float,
        max_items=device.max_work_group_size,
        max_shape=(device.max_work_item_sizes[0], device.max_work_item_sizes[1]),
        local_bytes=device.local_mem_size,
        max_buffer=device.max_mem_alloc_size,
        memory=device.global_mem_size,
        exact_division=bool(device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT),
    )


def _is_cpu(device: cl.Device) -> bool:
    return bool(device.type & cl.device_type.CPU) and not device.type & cl.device_type.GPU


def devices() -> list[cl.Device]:
    """The OpenCL devices found: GPUs with memory of their own, other GPUs and accelerators, then CPUs."""
    claim_driver()
    try:
        platforms = cl.get_platforms()
    except cl.Error:  # how the loader says that no driver is installed
        return []
    found = []
    for platform in platforms:
        try:
            found += platform.get_devices()
        except cl.Error:  # a driver without its hardware
            continue
    return sorted(found, key=lambda device: (_is_cpu(device), bool(device.host_unified_memory)))


def default_queue() -> cl.CommandQueue:
    """A queue on the device that PYOPENCL_CTX names, else on the first one that can build a kernel."""
    claim_driver()
    with _lock:
        _, queue = _open(os.environ.get("PYOPENCL_CTX"))
        return queue


@cache
def _open(choice: str | None) -> tuple[cl.Context, cl.CommandQueue]:
    """The context is kept too: on Intel's CPU runtime, a queue does not keep its own alive."""
    candidates = devices()
    if not candidates:
        raise RuntimeError(_NO_DRIVER)
    if choice:
        try:
            candidates = cl.choose_devices(interactive=False, answers=choice.split(":"))[:1]
        except (cl.Error, RuntimeError) as error:
            names = [f"{device.platform.name}:{device.name}" for device in candidates]
            raise RuntimeError(f"PYOPENCL_CTX={choice!r} names no device: unset it, or use one of {names}") from error
    failures = []
    for device in candidates:
        try:
            context = cl.Context([device])
            queue = cl.CommandQueue(context)
            build(queue, _PROBE)
        except (cl.Error, RuntimeError) as error:
            failures.append(f"{device.name}: {error}")
        else:
            return context, queue
    raise RuntimeError("no OpenCL device can build a kernel: update or replace the driver\n" + "\n".join(failures))


def build(queue: cl.CommandQueue, source: str) -> cl.Kernel:
    """The one kernel in `source`, built on first use."""
    with _lock:
        try:
            return _build(queue.context, queue.device, source)
        except (OSError, sqlite3.Error) as error:
            raise _unusable_cache(error) from error
        except KeyError as error:  # pyopencl's handler for its cache's faults reads a variable that is not set
            raise _unusable_cache(error.__context__ or error) from error


def _unusable_cache(cause: BaseException) -> OSError:
    return OSError(
        f"pyopencl cannot use its cache ({cause}): set PYOPENCL_NO_CACHE=1, "
        "or XDG_CACHE_HOME to a directory that you can write"
    )


@lru_cache(maxsize=512)  # bounded, because an entry keeps its context alive
def _build(context: cl.Context, device: cl.Device, source: str) -> cl.Kernel:
    # Some compilers warn of wide vectors as arguments, on standard error.
    options = ["-w"] + ["-cl-fp32-correctly-rounded-divide-sqrt"] * traits(device).exact_division
    try:
        # pyopencl warns of any log, and Intel's compiler logs its progress.
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            program = cl.Program(context, source).build(options, devices=[device])
    except cl.Error as error:
        raise RuntimeError(
            f"{traits(device).name} could not build a kernel: update its driver, pass a smaller config, "
            f"or choose another device with PYOPENCL_CTX. The build log:\n{error}"
        ) from error
    kernel: cl.Kernel = program.all_kernels()[0]
    return kernel
