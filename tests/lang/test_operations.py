"""A user's kernel is an operation like ours."""

import pickle
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from tilewright.lang import In, Out, Scalar, Tile, Var, f32, i8, i16, i32, i64, kernel, minimum, select, u8

X = np.random.default_rng(0).standard_normal((3, 5, 37), np.float32)


@kernel(In("x", f32, "... n"), In("y", f32, "... n"), Scalar("a", f32), Out("out", f32, "... n"), over="... n/512")
def axpy(fn, args, row, run):
    for j, count in fn.sweep(run.length, 16):
        x, y = (array.at(row, run.start + j).load(16, count) for array in (args.x, args.y))
        args.out.at(row, run.start + j).store(args.a * x + y, count)


@kernel(In("x", u8, "n"), Scalar("first", u8), Out("counts", i64, "bins"), Out("others", i64, ""))
def histogram(fn, args):
    with fn.loop(args.bins) as i:
        args.counts[i] = 0
    others = Var(fn.index(0))
    with fn.loop(args.n) as i:
        place = args.x[i].to(i64) - args.first.to(i64)
        is_inside = (place >= 0) & (place < args.bins)
        with fn.when(is_inside):
            args.counts[place] += 1
        others.value += select(is_inside, 0, 1)
    args.others[()] = others.value


def test_any_strides_broadcasts_and_overlaps():
    assert_array_equal(axpy(X[::-1, :, ::2], X[0, 0, ::2], 2), 2 * X[::-1, :, ::2] + X[0, 0, ::2])
    assert_array_equal(axpy(a=3, y=X.T, x=X.T.astype(">f4")), 3 * X.T + X.T)
    assert axpy(X[:0], X[0], 1).shape == (0, 5, 37)
    x = X.copy()
    out = x[..., 1:]
    assert axpy(x[..., :-1], x[..., :-1], 1, out=out) is out
    assert_array_equal(out, 2 * X[..., :-1])


def test_threads_change_nothing():
    x = np.tile(X, (40, 1, 100))
    tw.set_num_threads(3)
    assert_array_equal(axpy(x, x, 0.5), 0.5 * x + x)


def test_tensors():
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(X)
    assert torch.equal(axpy(x, x, 2), 2 * x + x)


def test_in_a_program():
    program = tw.program(lambda x: tw.nn.softmax(axpy(x, x * x, 2.0)))
    for x in (X, X[:2]):
        assert_array_equal(program(x), tw.nn.softmax(2 * x + x * x))


def test_it_pickles_by_name():
    assert pickle.loads(pickle.dumps(axpy)) is axpy


def test_several_results_and_an_axis_that_the_caller_sizes():
    x = np.uint8([1, 2, 2, 3, 9, 0])
    counts, others = histogram(x, 1, bins=3)
    assert (counts.tolist(), others) == ([1, 2, 1], 2)
    out = np.ones(8, np.int64)[::2]
    assert histogram(x[:0], 0, 4, out=(out, None))[0] is out
    assert not out.any()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: axpy(X, X.astype(np.float64), 1), TypeError, "y is float64; it must be float32"),
        (lambda: axpy(X, X[..., 1:], 1), ValueError, "its axis n must be 37"),
        (lambda: axpy(X, X[:2], 1), ValueError, "broadcast"),
        (lambda: axpy(X, np.float32(1), 1), ValueError, r"must have the axes \(\.\.\. n\)"),
        (lambda: axpy(X, X), TypeError, "missing a required argument: 'a'"),
        (lambda: axpy(X, X, "1"), TypeError, "a has type str"),
        (lambda: axpy(X, None, 1), TypeError, "y has type NoneType"),
        (lambda: axpy(X, X, 1, out=X[0].copy()), ValueError, "out has shape"),
        (lambda: histogram(np.int8([1]), 0, 4), TypeError, "x is int8; it must be uint8"),
        (lambda: histogram(np.uint8([[1]]), 0, 4), ValueError, r"must have the axes \(n\)"),
        (lambda: histogram(np.uint8([1]), 256, 4), ValueError, "first is 256, which does not fit in uint8"),
        (lambda: histogram(np.uint8([1]), 0, -1), ValueError, "bins is -1"),
        (lambda: histogram(np.uint8([1]), 0, 1, out=np.int64([0])), TypeError, r"tuple of \(counts, others\)"),
    ],
)
def test_bad_arguments(call, error, message):
    histogram(np.uint8([1]), 0, 4)  # a prepared call must not let them through
    with pytest.raises(error, match=message):
        call()


def product(stored, factors, sums):
    @kernel(In("a", stored, "m k"), In("b", stored, "k n"), Out("c", sums, "m n"), over="m/2 n/16")
    def multiply(fn, args, rows, columns):
        tile = Tile(fn, factors, 2, 16)
        tile.multiply(
            lambda i, k: args.a[minimum(rows.start + i, args.m - 1), k].to(factors),
            lambda k, j: args.b.at(k, columns.start + j).load(tile.lanes, columns.length - j).to(factors),
            args.k,
        )
        for i, j, vector in tile.results():
            with fn.when(i < rows.length):
                args.c.at(rows.start + i, columns.start + j).store(vector, columns.length - j)

    return multiply


def test_a_tile_of_integers_is_exact():
    assert tw.testing.compare(product(i8, i16, i32), lambda a, b: a.astype(int) @ b, m=3, n=21)


def test_a_tile_of_floats_has_the_same_bits_everywhere():
    multiply, results = product(f32, f32, f32), set()
    for name in tw.isas():
        with tw.use_isa(name):
            results.add(multiply(X[0], X[1].T).tobytes())
    assert len(results) == 1
    np.testing.assert_allclose(multiply(X[0], X[1].T), X[0] @ X[1].T, atol=1e-5)


def test_the_tester_finds_wrong_and_unwritten_results():
    with pytest.raises(AssertionError, match=r"axpy.* on \w+, with batch=1, n=\d+, a=.*: in out, \d+ of"):
        tw.testing.compare(axpy, lambda x, y, a: a * x - y)

    @kernel(In("x", i32, "n"), Out("y", i32, "n"))
    def drops_a_tail(fn, args):
        with fn.loop(minimum(args.n, 64)) as i:
            args.y[i] = args.x[i] & 0

    with pytest.raises(AssertionError, match="n=65: in y, 1 of 65"):
        tw.testing.compare(drops_a_tail, np.zeros_like)
    with pytest.raises(AssertionError, match="does not fit in int32"):
        tw.testing.compare(drops_a_tail, lambda x: x.astype(int) << 32)
    with pytest.raises(TypeError, match="no axis or argument named m"):
        tw.testing.compare(drops_a_tail, np.zeros_like, m=3)


def test_the_tester_puts_arrays_next_to_unmapped_pages(python):
    script = """
        from tilewright.lang import *
        @kernel(In("x", i32, "n"), Out("y", i32, "n"), over="n")
        def reads_past(fn, args, i):
            args.y[i] = minimum(args.x[i + 1], args.x[i])
        tw.testing.compare(reads_past, lambda x: x)
    """
    with pytest.raises(subprocess.CalledProcessError) as crash:
        python(script)
    assert "AssertionError" not in crash.value.stderr and crash.value.returncode != 1
    assert "a stray index: <kernel reads_past(x, *, out=None)> on amx, with n=1" in crash.value.stderr
