"""A larger graph takes no more work for each node. Python's calls are counted, since time is too noisy."""

import cProfile
import pstats

import numpy as np
import pytest

import tilewright as tw

X = np.ones((2, 3), np.int32)


def calls_in(work):
    with cProfile.Profile() as profile:
        work()
    return pstats.Stats(profile).total_calls


def sum_of_many_arrays(x, count):
    return sum([X + n for n in range(count)], x)


def wide_then_long(x, count):
    x = np.concatenate([x.copy() for _ in range(count)])
    for _ in range(count):
        x = x.copy()
    return x


@pytest.mark.parametrize(("function", "small", "large"), [(sum_of_many_arrays, 128, 256), (wide_then_long, 100, 200)])
def test_a_program(function, small, large):
    def calls_for(count):
        return calls_in(lambda: tw.program(function)(X, count)) / count

    calls_for(20)
    assert calls_for(large) < 1.1 * calls_for(small)


def test_an_onnx_model_that_is_cut_again_and_again():
    helper = pytest.importorskip("onnx.helper")

    def calls_for(count):
        nodes = [helper.make_node("NonZero", [f"v{n}"], [f"v{n + 1}"]) for n in range(count)]
        x = helper.make_tensor_value_info("v0", helper.TensorProto.INT32, [])
        graph = helper.make_graph(nodes, "", [x], [helper.make_empty_tensor_value_info(f"v{count}")])
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])
        return calls_in(lambda: tw.onnx.InferenceSession(model).run(None, {"v0": np.ones((), np.int32)})) / count

    calls_for(3)
    assert calls_for(100) < 1.05 * calls_for(20)
