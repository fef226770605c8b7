"""float32 products of data resident on an OpenCL device, against CLBlast there and NumPy on the host."""

import ctypes
import ctypes.util
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from tilewright.bench import (
    GFLOPS,
    OURS,
    Call,
    Contender,
    Figure,
    Row,
    Settings,
    Shape,
    Table,
    contest,
    relative_error,
)
from tilewright.bench.linear import operands
from tilewright.isa import host

_SHAPES = (Shape(1024, 1024, 1024), Shape(128, 3072, 768))
_ROW_MAJOR, _NO_TRANSPOSE = 101, 111  # from clblast_c.h


def run(settings: Settings) -> Iterator[Table]:
    from tilewright.opencl import device

    queue = device.default_queue()
    traits = device.traits(queue.device)
    threads = settings.threads or (queue.device.max_compute_units if traits.kind == "cpu" else host.usable_cores())
    rows = [_row(queue, shape, settings, threads) for shape in settings.shapes or _SHAPES]
    notes = [
        f"Device: {traits.name} ({traits.driver}). The thread count is NumPy's: a driver chooses its own.",
        "Each call waits for its result. Reshaping is inside the timing, and CLBlast runs as installed.",
    ]
    yield Table("float32 on OpenCL", GFLOPS, threads, rows, notes, scored=False)


def _row(queue: Any, shape: Shape, settings: Settings, threads: int) -> Row:
    from pyopencl.array import empty, to_device

    a, b = operands(shape)
    expected = a @ b
    resident = to_device(queue, a), to_device(queue, b)
    ours, theirs = (empty(queue, expected.shape, np.float32) for _ in range(2))
    row = contest(
        str(shape),
        shape.operations,
        [
            Contender(OURS, partial(_tilewright, *resident, ours)),
            Contender("CLBlast", partial(_clblast, *resident, theirs)),
            Contender(
                "NumPy",
                lambda: partial(np.matmul, a, b, out=np.empty_like(expected)),
                unscored="it runs on the host",
            ),
        ],
        settings,
        threads=threads,
        judge=lambda y: {"Gaussian": relative_error(y if isinstance(y, np.ndarray) else y.get(), expected)},
    )
    row.figures["to NumPy"] = Figure(row.speed(OURS) / row.speed("NumPy"))
    return row


def _tilewright(a: Any, b: Any, y: Any) -> Call:
    from tilewright.opencl import gemm

    def call() -> Any:
        gemm(a, b, out=y)
        y.queue.finish()
        return y

    return call


def _clblast(a: Any, b: Any, y: Any) -> Call:
    if (library := ctypes.util.find_library("clblast")) is None:
        raise ModuleNotFoundError(name="the clblast library")
    sgemm = ctypes.CDLL(library).CLBlastSgemm
    size, handle, real = ctypes.c_size_t, ctypes.c_void_p, ctypes.c_float
    matrix = handle, size, size  # buffer, offset, leading dimension
    options, sizes = (ctypes.c_int,) * 3, (size,) * 3
    sgemm.argtypes = (*options, *sizes, real, *matrix, *matrix, real, *matrix, handle, handle)
    (m, k), n = a.shape, b.shape[1]
    y.set(np.zeros(y.shape, y.dtype))

    def call() -> Any:
        left, right, result = ((x.data.int_ptr, 0, x.shape[1]) for x in (a, b, y))
        queue = ctypes.byref(handle(y.queue.int_ptr))
        layout = _ROW_MAJOR, _NO_TRANSPOSE, _NO_TRANSPOSE
        if status := sgemm(*layout, m, n, k, 1.0, *left, *right, 0.0, *result, queue, None):
            raise RuntimeError(f"CLBlastSgemm returned the status {status}")
        y.queue.finish()
        return y

    call()  # a failure here counts as an absent peer
    return call
