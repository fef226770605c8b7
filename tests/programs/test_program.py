"""A program gives what its plain function gives, or says that it cannot."""

import collections
import contextlib
import gc
import math
import pickle
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.standard_normal(shape, np.float32)


UP, DOWN = (tw.pack(tw.quantize(floats(*shape), "column")) for shape in [(48, 96), (96, 48)])
GAIN, BIAS, MATRIX = floats(48), floats(96), floats(48, 48)


def mlp(x):
    hidden = tw.gemm(tw.nn.rms_norm(x, GAIN), UP, BIAS, activation="gelu")
    return tw.gemm(hidden, DOWN, residual=x)


def counted(function):
    """The program, and a list that grows each time the function itself runs."""
    runs = []
    return tw.program(lambda *args, **kwargs: runs.append(1) or function(*args, **kwargs)), runs


def assert_same(got, want):
    assert type(got) is type(want)
    if isinstance(want, tw.Packed):
        assert_same(got.unpack(), want.unpack())
    elif isinstance(want, tw.Quantized):
        assert_same((got.codes, got.scales), (want.codes, want.scales))
    elif isinstance(want, dict):
        assert_same(list(got.items()), list(want.items()))
    elif isinstance(want, tuple | list):
        for ours, theirs in zip(got, want, strict=True):
            assert_same(ours, theirs)
    else:
        np.testing.assert_array_equal(got, want, strict=True)


def updated(x):
    y = x @ UP
    y += BIAS
    y *= y
    tw.gemm(x, UP, y[:, ::-1], out=y)
    return y


Pair = collections.namedtuple("Pair", "low high")
FUNCTIONS = {
    "mlp": mlp,
    "arithmetic": lambda x: 2 * (GAIN + x * x[:, :1]) + np.float64(0.1),
    "views": lambda x: (x @ UP).reshape(x.shape[0], 8, 12)[:, 1:7:2, ::-3].reshape(-1, 12)[..., None],
    "in place": updated,
    "quantized": lambda x: (q := tw.quantize(x, "row"), q @ UP, q.scales * 2),
    "packed": lambda x: (w := tw.pack(tw.quantize(MATRIX, "column")), x @ w, tw.matmul(x, MATRIX)),
    "thin": lambda x: tw.matmul(x, GAIN),
    "reductions": lambda x: {"range": Pair(*tw.minmax(x, 1)), "best": [tw.argmax(x, 1), tw.topk(x, 3)], "n": 7},
    "signals": lambda x: tw.square_abs((tw.quantize(x, "row").codes * np.int16(200)).reshape(-1, 24, 2)),
    "nested": lambda x: tw.program(mlp)(mlp(x)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_one_recording_gives_the_same_bits_for_any_rows_strides_and_threads(name):
    program, runs = counted(FUNCTIONS[name])
    for rows, threads in [(1, 1), (5, 2), (300, 3), (0, 2), (2, 1), (1, 2)]:
        tw.set_num_threads(threads)
        for x in (floats(rows, 48), floats(48, rows).T, floats(rows, 96)[::-1, ::2]):
            assert_same(program(x), FUNCTIONS[name](x))
    assert len(runs) == 1


def test_other_types_numbers_and_sets_record_again():
    program, runs = counted(lambda x, factor=1: x * factor)
    for x in (floats(3, 4), floats(3, 5), floats(3), floats(3, 4).astype(ml_dtypes.bfloat16), floats(9, 4)):
        assert_same(program(x), x * 1)
    for factor in (2, 2.5, 0.0, -0.0, 2):
        assert program(x, factor=factor).tobytes() == (x * factor).tobytes()
    with tw.use_isa("portable"):
        program(x)
    assert len(runs) == 3 + 4 + 1


def test_any_axis_may_change():
    def function(x):
        batch, tokens, width = x.shape
        centered = x - x.max(-1, keepdims=True)
        halves = np.concatenate([centered[..., width // 2 :], -x[..., : width // 2]], -1)
        return halves.transpose(1, 0, 2).reshape(tokens, batch * width)[1:] / tokens, batch * tokens - 1

    program, runs = counted(function)
    for shape in RNG.integers(1, 7, (30, 3)):
        x = floats(*shape)
        assert_same(program(x), function(x))
    assert len(runs) == 1


USES_OF_A_NUMBER = {
    "a loop": lambda x: sum(x[:, column] for column in range(x.shape[1])),
    "rows": lambda x: [row + len(x) for row in x.T],
    "a float": lambda x: x * x.shape[1] ** -0.5 / math.sqrt(x.shape[1]),
    "NumPy": lambda x: x * np.arange(x.shape[1]) + np.prod(x.shape[1:]) + np.where(True, GAIN[:1], x.shape[1]),
    "a held array": lambda x: x + GAIN[: x.shape[1]] * x.shape[1],
    "a key": lambda x: (x * {2: 1, 3: 5, 5: 7}[x.shape[1]], f"{x.shape[1]:02}", x.shape[1].bit_length()),
    "its type": lambda x: isinstance(x.shape[1], int) and float(x.shape[1]),
    "an option": lambda x: tw.gemm(x, MATRIX[: x.shape[1]], alpha=x.shape[1]),
    "a length that a lowering fixed": lambda x: x[:, 3::-1].shape[1] + 0,
}


@pytest.mark.parametrize("name", USES_OF_A_NUMBER)
def test_a_length_as_a_number_is_guarded(name):
    program, runs = counted(USES_OF_A_NUMBER[name])
    for width in (2, 3, 2, 5, 3):
        x = floats(4, width)
        assert_same(program(x), USES_OF_A_NUMBER[name](x))
    assert len(runs) == 3


def test_a_comparison_guards_only_its_answer():
    def function(x):
        return x[: min(x.shape[0], 4)] * (2 if x.shape[0] % 2 else 3)

    program, runs = counted(function)
    for rows in range(12):
        x = floats(rows, 2)
        assert_same(program(x), function(x))
    assert len(runs) == 4


def test_first_axes_may_differ_and_objects_may_be_arguments():
    def function(x, weights, more):
        return x @ weights, tw.nn.embedding(more["ids"], x)

    program, runs = counted(function)
    for rows, ids in [(3, [0, 2, 1]), (7, [6]), (2, [1, 1, 0, 1])]:
        args = floats(rows, 48), tw.pack(tw.quantize(floats(48, 96), "column")), {"ids": ids}
        assert_same(program(*args), function(*args))
    assert len(runs) == 1


def test_names_are_bound_when_recorded_and_their_arrays_are_held():
    bias = held = np.zeros(4, np.float32)
    program = tw.program(lambda x: x + bias * tw.max(bias))
    program(floats(2, 4))
    bias = None
    held += 1
    assert (program(np.zeros((1, 4), np.float32)) == 1).all()


def test_results_are_new_arrays_and_arguments_may_be_written():
    program = tw.program(lambda x, out: (tw.matmul(x, UP, out=out), x @ UP))
    x, out = floats(4, 48), floats(4, 96)
    (same, first), (_, second) = program(x, out), program(2 * x, out)
    assert same is out
    assert_same((first, second, out), (x @ UP, (2 * x) @ UP, second))


def test_an_output_that_overlaps_an_input_only_in_a_later_call():
    square = tw.pack(MATRIX)
    program = tw.program(lambda x, out: tw.matmul(x, square, out=out))
    both = floats(41, 48)
    program(floats(40, 48), floats(40, 48))
    want = both[:-1] @ square
    assert_same(program(both[:-1], both[1:]), want)


@pytest.mark.parametrize(
    "function",
    [
        *(np.sort, np.arctan, np.asarray, np.linalg.norm, np.add.reduce, float, bool, pickle.dumps),
        *(lambda x: x if x else 0, lambda x: x[x > 0], lambda x: x[[0], [1]], lambda x: x.tolist()),
        *(lambda x: x.sum(where=True), lambda x: np.add(x, x, dtype="f8"), lambda x: x.reshape(-1, order="F")),
        *(lambda x: GAIN[x.argmax(1)], lambda x: np.add(GAIN, x[0], out=GAIN)),
        *(lambda x: tw.gemm(x, UP, alpha=tw.max(x)), lambda x: tw.Quantized(x, 1.0)),
        lambda x: tw.quantize(x, "row").dequantize(),
        lambda x: tw.quantize(x, "row").codes @ np.ones((48, 2), np.int8),
    ],
)
def test_what_cannot_be_recorded_is_refused(function):
    with pytest.raises(TypeError, match=r"tw\.program"):
        tw.program(function)(floats(3, 48))


def test_a_value_cannot_outlive_its_recording():
    kept = []
    tw.program(kept.append)(floats(3, 48))
    for use in (lambda: kept[0] + 1, lambda: kept[0] @ UP, lambda: tw.program(lambda x: x + kept[0])(GAIN)):
        with pytest.raises(TypeError, match=r"tw\.program"):
            use()


def test_a_wrong_argument_raises_what_the_function_would_before_anything_is_written():
    def function(x, y, out):
        tw.matmul(x, UP, out=out)
        return tw.gemm(x, UP, y)

    program = tw.program(function)
    program(floats(3, 48), floats(3, 96), floats(3, 96))
    for x, y in [(floats(3, 48), floats(4, 96)), (floats(3, 47), BIAS), (floats(3, 48), BIAS.astype(int))]:
        with pytest.raises((ValueError, TypeError)) as plain:
            function(x, y, floats(3, 96))
        out = np.zeros((3, 96), np.float32)
        with pytest.raises(plain.type) as recorded:
            program(x, y, out)
        assert str(recorded.value) == str(plain.value)
        assert not out.any()


def test_many_threads_call_one_program():
    program = tw.program(mlp)
    inputs = [floats(rows, 48) for rows in (1, 7, 200, 900)]
    wanted = [mlp(x) for x in inputs]
    with ThreadPoolExecutor(8) as callers:
        assert all(callers.map(lambda i: np.array_equal(program(inputs[i % 4]), wanted[i % 4]), range(600)))


def test_the_arena_is_planned_by_liveness_and_does_not_grow():
    def deep(x):
        for _ in range(50):
            x = mlp(x)
        return x

    program, x = tw.program(deep), floats(4000, 48)
    program(x[:2])
    tracemalloc.start()
    program(x)
    settled, most = tracemalloc.get_traced_memory()
    for rows in range(2, 300):
        program(x[:rows])
    grown = tracemalloc.get_traced_memory()[0] - settled
    tracemalloc.stop()
    assert most < 10 * x.nbytes
    assert grown < 10_000


@pytest.mark.parametrize("fails", [False, True])
def test_a_dropped_program_frees_its_arrays_with_no_help_from_the_cycle_collector(fails):
    def used_once(matrix):
        program = tw.program(lambda x: (x @ matrix) @ (MATRIX[1:] if fails else MATRIX))
        with contextlib.suppress(ValueError):
            program(floats(3, 48))
        return weakref.ref(matrix)

    gc.disable()
    try:
        held = used_once(floats(48, 48))
        assert held() is None
    finally:
        gc.enable()


def test_tensors_in_give_tensors_out_and_autograd_sees_a_write():
    torch = pytest.importorskip("torch")
    program = tw.program(lambda x, out: (mlp(x), tw.matmul(x, UP, out=out)))
    x, out = torch.from_numpy(floats(5, 48)), torch.zeros(5, 96)
    for calls in (1, 2):
        y, same = program(x, out)
        assert torch.equal(y, mlp(x))
        assert same is out
        assert (x._version, out._version) == (0, calls)


LONG = """
        import os, signal, threading
        w = tw.pack(tw.quantize(np.eye(512, dtype=np.float32), "column"))
        @tw.program
        def long(x):
            for _ in range(3000):
                x = x @ w
            return x
        ones = np.ones((20_000, 512), np.float32)  # minutes of work
        long(ones[:64])
"""


def test_ctrl_c_stops_a_long_program_and_it_runs_again(python):
    script = """
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            long(ones)
        except KeyboardInterrupt:
            print(round(long(ones[:2]).mean()))
    """
    assert python(LONG + script, timeout=60).stdout == "1\n"


def test_a_fork_in_the_middle_of_a_run(python):
    script = """
        threading.Thread(target=long, args=(ones,), daemon=True).start()
        threading.Event().wait(0.2)
        if not (child := os.fork()):
            os._exit(round(long(ones[:64]).mean()))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert python(LONG + script, timeout=60, TILEWRIGHT_NUM_THREADS=2).stdout == "1\n"
