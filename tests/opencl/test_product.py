"""The rules of `gemm`. Most cases share one configuration, so that few programs are built."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import ml_dtypes
import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tilewright import opencl, reference
from tilewright.opencl import Config, device

PLAIN = Config(work_group=(2, 2))
RESHAPED = Config("reshaped", m0=8, work_group=(2, 2))
gemm = partial(opencl.gemm, config=PLAIN)
either = pytest.mark.parametrize("config", [PLAIN, RESHAPED], ids=["plain", "reshaped"])


@either
@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((5,), (5,)),
        ((5,), (2, 5, 3)),
        ((2, 7, 5), (5,)),
        ((3, 7, 5), (5, 6)),
        ((7, 5), (3, 5, 6)),
        ((2, 3, 7, 5), (3, 5, 6)),
        ((2, 3, 7, 5), (2, 1, 5, 6)),
        ((3, 7, 5), (2, 1, 5, 6)),
        ((2, 1, 3, 1, 2, 5), (2, 1, 2, 5, 6)),
        ((3, 0), (0, 5)),
        ((0, 4), (4, 5)),
        ((3, 4), (4, 0)),
        ((0, 3, 4), (0, 4, 2)),
    ],
)
def test_shapes_follow_matmul(a, b, config, whole):
    a, b = whole(*a), whole(*b)
    c = whole(*(a @ b).shape)
    assert_array_equal(opencl.gemm(a, b, c, config=config), np.asarray(a @ b + c), strict=True)


@either
@pytest.mark.parametrize("shape", [(5, 7, 4), (5, 2, 3, 4), (1, 7, 4)])
def test_a_cycled_b(shape, config, whole):
    a, b = whole(*shape), whole(2, 4, 6)
    expected = [a[z] @ b[z % 2] for z in range(len(a))]
    assert_array_equal(opencl.gemm(a, b, cycle_b=True, config=config), expected)


@either
@pytest.mark.parametrize("b_shape", [(4, 5), (2, 4, 5)])
def test_planes_on_one_side_only(b_shape, config, whole, on_device):
    a, b = whole(2, 9, 4), whole(*b_shape)
    y = on_device(np.full((2, 3, 5, 5), -99, np.float32))
    opencl.gemm(a, b, out=y[:, :, :3], config=config)
    assert_array_equal(y.get()[:, :, :3].reshape(2, 9, 5), a @ b)
    assert (y.get()[:, :, 3:] == -99).all()

    padded = np.pad(a.reshape(2, 3, 3, 4), [(0, 0), (0, 0), (0, 2), (0, 0)], constant_values=np.nan)
    flat = np.empty((2, 9, 5), np.float32)
    opencl.gemm(on_device(padded)[:, :, :3], b, out=flat, cycle_b=b.ndim == 3, config=config)
    assert_array_equal(flat, a @ b)


@pytest.mark.parametrize("shape", [(), (9,), (5, 1), (5, 9), (2, 1, 1), (2, 5, 9)])
def test_c_broadcasts(shape, whole):
    a, b, c = whole(2, 5, 7), whole(7, 9), whole(*shape, dtype=np.float64)
    assert_array_equal(gemm(a, b, c, alpha=2, beta=-3), 2 * (a @ b) - 3 * c)


@pytest.mark.parametrize("activation", ["relu", (-1, 0.5), "gelu", "silu"])
def test_activations_follow_the_reference(activation, queue):
    special = [np.nan, np.inf, -np.inf, 0, 1e30, -1e30, -88.4, -87]
    x = np.concatenate([np.linspace(-12, 12, 1001), special]).astype(np.float32)[None]
    y = gemm(np.ones((1, 1), np.float32), x, activation=activation)
    expected = reference.epilogue(x, activation=activation)
    tolerance = 0 if device.traits(queue.device).exact_division else 1e-6
    assert_allclose(y, expected, rtol=tolerance, atol=max(tolerance, 1e-35))


def test_c_is_not_read_if_beta_is_zero(on_device):
    c, out = (on_device(np.full((5, 9), np.nan, np.float32)) for _ in range(2))
    gemm(np.ones((5, 7), np.float32), np.ones((7, 9), np.float32), c, beta=0, out=out)
    assert (out.get() == 7).all()


def test_an_empty_sum_overwrites_out():
    out = np.full((3, 5), 7, np.float32)
    assert gemm(np.ones((3, 0), np.float32), np.ones((0, 5), np.float32), out=out) is out
    assert (out == 0).all()


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_types_are_summed_in_float32_and_rounded_once(dtype):
    assert (gemm(np.ones((2, 4096), dtype), np.ones((4096, 2), dtype)) == 4096).all()
    x = np.array([[*range(250, 270), *range(2040, 2060), 1e-7, 3.4e38, np.nan, -np.inf]], np.float32)
    y = gemm(np.zeros((1, 1), dtype), np.zeros((1, x.size), dtype), x)
    assert_array_equal(y.astype(np.float32), reference.epilogue(x, out_dtype=dtype).astype(np.float32))


def test_a_mix_of_floats_gives_float32(whole):
    a, b = whole(3, 5, dtype=np.float16), whole(5, 4)
    assert_array_equal(gemm(a, b), a @ b, strict=True)


@either
@pytest.mark.parametrize(("m", "n", "k"), [(1, 1, 1), (17, 33, 65)])
def test_offsets_in_larger_buffers(m, n, k, config, whole, on_device, monkeypatch):
    def embedded(x, offset):
        buffer = on_device(np.pad(x.ravel(), (offset, 9), constant_values=np.nan))
        return buffer, buffer[offset : offset + x.size].reshape(x.shape)

    a, b, c = whole(m, k), whole(k, n), whole(m, n)
    (_, left), (_, right), (around, y) = embedded(a, 1), embedded(b, 3), embedded(c, 5)
    with monkeypatch.context() as patch:
        patch.delattr(cl, "enqueue_copy")  # nothing may travel to or from the host
        assert opencl.gemm(left, right, y, out=y, config=config) is y
    assert_array_equal(around.get(), np.pad((a @ b + c).ravel(), (5, 9), constant_values=np.nan))


@either
def test_device_arrays_of_any_strides(config, whole, on_device):
    a, b, y = whole(9, 12), whole(10, 6), np.zeros((20, 9), np.float32)
    stored = on_device(y)
    opencl.gemm(on_device(a)[::-1, ::2], on_device(b).T, out=stored[::2].T, config=config)
    y[::2] = (a[::-1, ::2] @ b.T).T
    assert_array_equal(stored.get(), y)


def test_host_arrays_of_any_strides_and_byte_order(whole):
    a, b = whole(9, 12, dtype=">f4")[::-1, ::2], np.broadcast_to(whole(5), (6, 5))
    out = np.zeros((5, 9), ">f4").T
    assert_array_equal(gemm(a, b, out=out), a @ b)


@either
def test_out_may_overlap_an_input(config, whole, on_device):
    x = whole(41, 40)
    for overlap in range(3):
        stored = on_device(x)
        a, b, c = (stored[1:] if i == overlap else on_device(x[1:]) for i in range(3))
        opencl.gemm(a, b, c, out=stored[:40], config=config)
        assert_array_equal(stored.get()[:40], x[1:] @ x[1:] + x[1:])


def test_out_may_overlap_an_input_through_a_sub_buffer(queue, whole, on_device):
    x = whole(32, 32)
    stored = on_device(x)
    part = cl_array.Array(queue, x.shape, x.dtype, data=stored.data.get_sub_region(0, x.nbytes))
    assert_array_equal(gemm(part, part, out=stored).get(), x @ x)


def test_device_arrays_stay_on_their_own_queue(queue, whole):
    unordered = queue.device.queue_properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    context = cl.Context([queue.device])
    own = cl.CommandQueue(context, properties=unordered)
    x = np.sign(whole(12, 12))
    y = a = cl_array.to_device(own, x)
    for _ in range(4):
        y = opencl.gemm(y, a, config=RESHAPED)
    assert y.queue == own
    assert_array_equal(y.get(), np.linalg.matrix_power(x, 5))
    with pytest.raises(ValueError, match="share a context"):
        gemm(a, a, queue=queue)
    with pytest.raises(ValueError, match="pass queue="):
        gemm(a.with_queue(None), x)


def test_new_shapes_and_scalars_build_nothing(whole, monkeypatch):
    gemm(whole(3, 4), whole(4, 5))
    monkeypatch.delattr(cl, "Program")
    a, b = whole(2, 9, 7), whole(7, 11)
    assert_array_equal(gemm(a, b, 1.0, alpha=3, activation="relu"), np.maximum(3 * (a @ b) + 1, 0))


def test_many_threads_at_once(whole):
    pairs = [(whole(9 + i % 3, 8), whole(8, 7)) for i in range(60)]
    with ThreadPoolExecutor(4) as threads:
        results = threads.map(lambda pair: opencl.gemm(*pair, config=RESHAPED), pairs)
    for (a, b), y in zip(pairs, results, strict=True):
        assert_array_equal(y, a @ b)


def _ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"a": _ones(2, 3, dtype=np.float64)}, TypeError, "float64"),
        ({"b": _ones(3, 4, dtype=np.int8)}, TypeError, "int8"),
        ({"a": _ones()}, ValueError, "at least one axis"),
        ({"b": _ones(5, 4)}, ValueError, "3 against 5"),
        ({"a": _ones(4, 2, 3), "b": _ones(2, 3, 4)}, ValueError, "cycle_b=True"),
        ({"cycle_b": True}, ValueError, "cycle_b needs"),
        ({"c": _ones(3)}, ValueError, "broadcast"),
        ({"out": _ones(4, 2)}, ValueError, r"\(2, 4\)"),
        ({"out": _ones(2, 4, dtype=np.int32)}, TypeError, "int32"),
        ({"out": np.broadcast_to(_ones(), (2, 4))}, ValueError, "read-only"),
        ({"out": [[0.0] * 4] * 2}, TypeError, "out"),
        ({"activation": "tanh"}, ValueError, "tanh"),
        ({"alpha": "2"}, TypeError, "alpha"),
        ({"config": "local"}, TypeError, "Config"),
        ({"queue": 0}, TypeError, "CommandQueue"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_written(change, error, message):
    out = np.full((2, 4), 7, np.float32)
    with pytest.raises(error, match=message):
        opencl.gemm(**{"a": _ones(2, 3), "b": _ones(3, 4), "out": out, **change})
    assert (out == 7).all()


def test_a_device_array_must_lie_within_its_buffer(queue, on_device):
    a = on_device(_ones(2, 2))
    with pytest.raises(ValueError, match="buffer of 16"):
        gemm(cl_array.Array(queue, (2, 2), np.float32, data=a.data, offset=4), a)
    with pytest.raises(ValueError, match="multiples"):
        gemm(cl_array.Array(queue, (1, 2), np.float32, data=a.data, offset=2), a)
    with pytest.raises(ValueError, match="memory of its own"):
        gemm(a, a, out=cl_array.Array(queue, (2, 2), np.float32, data=a.data, strides=(0, 4)))
