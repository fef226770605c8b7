"""What each pass does to a graph. The fuzzer holds that none changes a bit."""

import numpy as np
import pytest

import tilewright as tw
from tilewright.programs.program import Program

RNG = np.random.default_rng(0)
X, MATRIX, BIAS = (RNG.standard_normal(shape, np.float32) for shape in [(2, 5, 24), (24, 24), 24])
W = tw.pack(tw.quantize(MATRIX, "column"))


def launched_steps(function):
    """From the table that users see. The results are those of the plain function."""
    program = tw.program(function)
    assert np.array_equal(program(X.copy()), function(X.copy()))
    return [line.split("  ")[1] for line in program.explain(X).splitlines()[1:]]


def updated(x):
    y = x @ W
    y += BIAS
    y *= y
    return y


def updated_under_a_view(x):
    y = x @ W
    view = y[::-1]
    y += BIAS
    return view


def overwritten_before_it_is_used(x):
    y = x + BIAS
    x *= x
    return y * x


def channels_first(x):
    y = (x @ W).transpose(0, 2, 1)
    return (y + BIAS[:, None]) * x.mT


def turned_twice(x):
    """The two orders do not commute, and together they are not their own inverse."""
    y = x.mT.transpose(1, 0, 2)
    return np.concatenate([y + MATRIX[:2, :5], y], 1)


CASES = {
    "a chain": (lambda x: np.maximum(x * 2 - BIAS, 0), ["multiply, subtract, maximum"]),
    "a value that one expression reads twice": (lambda x: (y := x + BIAS) * y, ["add, multiply"]),
    "an epilogue": (lambda x: np.maximum(x @ W + BIAS + x, 0), ["matmul, add, add, maximum"]),
    "gating": (lambda x: tw.nn.gated(x @ W, x), ["matmul, gated"]),
    "a value that is needed in memory": (lambda x: (y := x + BIAS) @ W * y, ["add", "matmul, multiply"]),
    "a value that is broadcast": (lambda x: (column := x[..., 0, None]) * column + BIAS, ["multiply", "add"]),
    "a norm": (lambda x: tw.gemm(tw.nn.rms_norm(x), W, residual=x) * x, ["rms_norm, gemm, multiply"]),
    "a norm that is read twice": (lambda x: (y := tw.nn.rms_norm(x)) @ W * y, ["rms_norm", "matmul, multiply"]),
    "a norm that two products read": (
        lambda x: (y := tw.nn.rms_norm(x)) @ W + y @ W,
        ["rms_norm", "matmul, matmul, add", "(the same)"],
    ),
    "a dead node": (lambda x: (tw.nn.softmax(x), x + BIAS)[1], ["add"]),
    "an update": (updated, ["matmul, add, store, multiply, store"]),
    "an update under a view": (updated_under_a_view, ["matmul", "add, store"]),
    "a write in between": (overwritten_before_it_is_used, ["add", "multiply, store", "multiply"]),
    "a transpose": (channels_first, ["matmul, add, multiply"]),
    "two transposes": (turned_twice, ["add, concatenate", "(the same)"]),
    "a concatenation": (lambda x: np.concatenate([x @ W, x + BIAS]), ["matmul, add, concatenate", "(the same)"]),
}


@pytest.mark.parametrize("name", CASES)
def test_what_is_fused(name):
    function, steps = CASES[name]
    assert launched_steps(function) == steps


def test_a_write_broadcasts_its_value():
    def function(x):
        first, second = x + BIAS, x - BIAS
        np.multiply(x[0], 2, out=first)
        second[...] = tw.matmul(x[0], MATRIX[:, :1])
        return first, second

    np.testing.assert_array_equal(tw.program(function)(X), function(X))


def test_a_norm_as_the_source_of_rows_changes_no_bit():
    def function(x, weight, bias, b):
        return tw.nn.layer_norm(x, weight, bias) @ b

    program = tw.program(function)
    for shape in [(130,), (1, 130), (2, 37, 130), (300, 64), (5, 5000)]:
        x, (weight, bias) = RNG.standard_normal(shape, np.float32), RNG.standard_normal((2, shape[-1]), np.float32)
        q = tw.quantize(RNG.standard_normal((shape[-1], 70), np.float32), "column", rotate=True)
        for rows, b in ((x, tw.pack(q)), (x[..., ::-1], tw.pack(q)), (x, q)):
            np.testing.assert_array_equal(program(rows, weight, bias, b), function(rows, weight, bias, b))


def last_layer(x, other):
    x = x @ W + other
    return tw.gemm(tw.nn.layer_norm(x, BIAS), W, BIAS, activation="relu", residual=x)


ENDS = {  # and how many products then have one row
    "the first": (lambda y: y[:, 0], 2),
    "the last, beside other items": (lambda y: y[None, ..., -1:, 3:], 2),
    "one end twice, and the length": (lambda y: y[:, 0] + y[:, :1, 0] * y.shape[1], 2),
    "an end that is written": (lambda y: np.add(y[:, 0], 1, out=y[:, 0]), 2),
    "both ends": (lambda y: y[:, 0] + y[:, -1], 0),
    "an end and the whole": (lambda y: y[:, :1] + y, 0),
    "an end of the batch, after a new axis": (lambda y: y[None, -1], 0),
    "an end of a product with plain weights": (lambda y: tw.matmul(y, MATRIX)[:, 0], 0),
    "a column": (lambda y: y[..., 0], 0),
    "an end of what mixes the rows": (lambda y: y.max(1, keepdims=True)[:, -1], 0),
}


@pytest.mark.parametrize("name", ENDS)
def test_only_the_end_that_is_read_is_computed(name):
    pick, count = ENDS[name]
    function = lambda x, other: pick(last_layer(x, other))  # noqa: E731
    program = tw.program(function)
    for x, other in [(X, X[::-1]), (X[:, :1], X), (X[:, 1:], X[0, :1])]:
        np.testing.assert_array_equal(program(x, other), function(x, other))
    products = [node for node in Program(function).graph(X, X).nodes if node.operator.takes_rows]
    assert sum(node.shape[1] == 1 for node in products) == count
    with pytest.raises(ValueError, match="do not broadcast"):
        program(X, X[:, 1:])


def test_images_stay_channels_last():
    program = tw.program(lambda x: np.concatenate([x.mT + BIAS[:, None], (x @ W).mT], 1))
    assert program(X).mT.flags.c_contiguous


def test_a_graph_can_be_read():
    graph = Program(lambda x: (x @ W)[: x.shape[0] - 1] + 1, passes=()).graph(X)
    assert str(graph).splitlines()[:2] == ["%0 = argument: float32[?, ?, ?]", "%1 = matmul: float32[?, ?, 24] %0"]
    assert graph.nodes[0].operator.parameters == ("a", "b", "out_dtype")
    assert graph.result.operands == (graph.nodes[-2], 1)


def test_a_chain_may_be_longer_than_the_stack_is_deep():
    def long(x):
        for _ in range(1100):
            x = x + 1
        return x

    assert tw.program(long)(np.zeros(3, np.int32)).tolist() == [1100] * 3
