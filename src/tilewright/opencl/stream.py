"""One call's work on a queue: its buffers, its copies and its kernels, in order."""

import itertools
import math
import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
from pyopencl.tools import ImmediateAllocator, MemoryPool

from tilewright.dtypes import Array
from tilewright.ir import round_up
from tilewright.opencl import device
from tilewright.opencl.views import View

_MAX_SIZE = 1 << 30  # of any axis: kernels count in `int`, and round sizes up
_POOL_SHARE = 16  # at most one part in this many of a device's memory is kept idle, as scratch for later calls

_launching = threading.Lock()  # threads share kernels, whose arguments are set and then enqueued


@lru_cache(maxsize=4)
def _pool(queue: cl.CommandQueue) -> MemoryPool:
    return MemoryPool(ImmediateAllocator(queue))


@lru_cache(maxsize=64)
def _typed(kernel: cl.Kernel, views: int, sizes: int, scalars: int) -> cl.Kernel:
    """Left to guess, pyopencl spends about 10 microseconds on each argument."""
    kernel.set_scalar_arg_dtypes([None, np.dtype("V64")] * views + [np.int32] * sizes + [np.float32] * scalars)
    return kernel


class Stream:
    """Each command waits for the one before, and the first for the arrays given, on any kind of queue."""

    def __init__(self, queue: cl.CommandQueue | None, *given: object) -> None:
        """Works on `queue`, else on that of the first device array or packed matrix in `given`."""
        device.claim_driver()
        if queue is not None and not isinstance(queue, cl.CommandQueue):
            raise TypeError(f"queue must be a pyopencl.CommandQueue, not {type(queue).__name__}")
        resident = [x for x in given if isinstance(x, cl_array.Array | Resident)]
        queue = queue or next((x.queue for x in resident if x.queue is not None), None)
        if queue is None and resident:
            raise ValueError("the device arrays have no queue: pass queue=")
        self.queue = queue or device.default_queue()
        if any(x.context != self.queue.context for x in resident):
            raise ValueError("the device arrays, packed matrix and queue of one call must share a context")
        self.traits = device.traits(self.queue.device)
        self._events = [event for x in resident for event in x.events]
        self._held: list[object] = []  # scratch returns to the pool only once all its users are enqueued

    def check_size(self, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
        size = math.prod(shape) * dtype.itemsize
        if size > self.traits.max_buffer:
            raise MemoryError(
                f"{name}, {dtype} {shape}, needs {size:,} bytes, but a buffer on {self.traits.name} "
                f"holds at most {self.traits.max_buffer:,}: split the work by rows, columns or batches"
            )
        return size

    def empty(self, name: str, shape: tuple[int, ...], dtype: np.dtype[Any], *, keep: bool = False) -> View:
        """A new array. Unless it is one to `keep`, it is scratch, which lasts as long as the stream."""
        size = self.check_size(name, shape, dtype)
        # Reuse is safe where the next call's commands cannot overtake this one's.
        in_order = not self.queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
        try:
            if size == 0:
                buffer: Any = None
            elif in_order and not keep and size <= min(self.traits.max_buffer // 2, self._idle_bytes):
                buffer = self._scratch(size)
            else:
                buffer = cl.Buffer(self.queue.context, cl.mem_flags.READ_WRITE, size)
        except cl.MemoryError as error:
            raise self._out_of_memory(error) from error
        self._held.append(buffer)
        return View.contiguous(buffer, dtype, shape)

    @property
    def _idle_bytes(self) -> int:
        return self.traits.memory // _POOL_SHARE

    def _scratch(self, size: int) -> Any:
        pool = _pool(self.queue)
        with _launching:
            if pool.managed_bytes - pool.active_bytes > self._idle_bytes:
                pool.free_held()
            return pool.allocate(size)

    def _out_of_memory(self, error: Exception) -> MemoryError:
        return MemoryError(f"{self.traits.name} is out of memory: free arrays on it or split the work ({error})")

    def view(self, name: str, x: Array | cl_array.Array, *, keep: bool = False) -> View:
        """A device array where it is, or a host array uploaded."""
        if isinstance(x, cl_array.Array):
            return View.of(name, x)
        if x.ndim > 1 and x.mT.flags.c_contiguous and not x.flags.c_contiguous:
            return self.view(name, x.mT, keep=keep).transposed
        view = self.empty(name, x.shape, x.dtype, keep=keep)
        if x.size:
            self._copy(view.buffer, np.ascontiguousarray(x).reshape(-1).view(np.uint8))
        return view

    def copy(self, name: str, view: View) -> View:
        start, stop = view.span
        buffer = self.empty(name, (stop - start,), np.dtype(np.uint8)).buffer
        self._copy(buffer, view.buffer, src_offset=start, byte_count=stop - start)
        return view._replace(buffer=buffer, offset=view.offset - start // view.dtype.itemsize)

    def _copy(self, destination: Any, source: Any, **where: Any) -> None:
        try:
            self._events = [cl.enqueue_copy(self.queue, destination, source, wait_for=self._events, **where)]
        except cl.MemoryError as error:
            raise self._out_of_memory(error) from error

    def to_host(self, view: View) -> Array:
        """The values of a view made by `empty`."""
        result = np.empty(view.shape, view.dtype)
        if result.size:
            self._copy(result.reshape(-1).view(np.uint8), view.buffer)
        return result

    def to_device(self, view: View, out: cl_array.Array | None = None) -> cl_array.Array:
        """`out`, or else a view made by `empty` as an array, which waits for this stream's work."""
        if out is None:
            out = cl_array.Array(self.queue, view.shape, view.dtype, data=view.buffer)
        for event in self._events:
            out.add_event(event)
        self.queue.flush()  # or another queue could wait forever for these events
        return out

    def finish(self) -> None:
        for event in self._events:
            event.wait()

    def kernel(self, source: str, work_group: tuple[int, int], local_bytes: int = 0) -> cl.Kernel:
        """The kernel in `source`, if the device can run it. Needing many registers lowers its limit."""
        traits, items = self.traits, math.prod(work_group)
        if traits.fit(work_group) != work_group:
            raise device.LimitError(
                f"work_group={work_group} is too large for {traits.name}, which allows "
                f"{traits.max_items} work items, within {traits.max_shape}: "
                f"use a smaller one, such as {traits.fit(work_group)}"
            )
        if local_bytes > traits.local_bytes:
            raise device.LimitError(
                f"this config needs {local_bytes:,} bytes of local memory, and {traits.name} has "
                f"{traits.local_bytes:,}: lower m0, n0, k0 or work_group"
            )
        kernel = device.build(self.queue, source)
        limit = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self.queue.device)
        if items > limit:
            raise device.LimitError(
                f"{traits.name} runs this kernel with at most {limit} work items, not {work_group}: "
                "use a smaller work_group, or lower m0 or n0"
            )
        return kernel

    def launch(
        self,
        kernel: cl.Kernel,
        grid: tuple[int, int],
        work_group: tuple[int, int],
        views: Sequence[View],
        sizes: Sequence[int],
        scalars: Sequence[float] = (),
    ) -> None:
        """Runs a `grid` of work items for each batch of `views`, which are (..., planes, rows, columns).

        Their batches are those of the first view. A view with fewer along its one axis of batches is cycled.
        """
        views = [view.broadcast((1,) * (5 - len(view.shape)) + view.shape) for view in views]
        *looped, outer, inner = views[0].shape[:-3]
        if 0 in (*grid, outer, inner):
            return
        if (longest := max(*sizes, outer * inner)) > _MAX_SIZE:
            raise ValueError(f"kernels take axes of up to {_MAX_SIZE:,}, not {longest:,}: split the work")
        across, down = (round_up(size, step) for size, step in zip(grid, work_group, strict=True))
        ranges = (across, down, outer * inner), (*work_group, 1)
        for index in itertools.product(*map(range, looped)):
            matrices = [argument for view in views for argument in (view.buffer, view.place(index))]
            with _launching:
                enqueue = _typed(kernel, len(views), len(sizes), len(scalars))
                try:
                    done = enqueue(self.queue, *ranges, *matrices, *sizes, *scalars, wait_for=self._events)
                except cl.MemoryError as error:  # most drivers allocate a buffer when it is first used
                    raise self._out_of_memory(error) from error
            self._events = [done]


class Resident:
    """Something other than an array that lives on a device, and is complete there."""

    events: tuple[cl.Event, ...] = ()

    def __init__(self, queue: cl.CommandQueue) -> None:
        self.queue = queue
        self.context = queue.context
