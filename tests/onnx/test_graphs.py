"""The hard cases of graphs, control flow, and shapes that depend on values."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from tilewright.onnx import parts
from tilewright.runtime import linker

HUGE = 2**63 - 1


def test_an_initializer_that_is_an_input_may_be_fed(model, noise):
    w, x = noise(3, 2), noise(4, 3)
    session = tw.onnx.InferenceSession(model("(float[n, 3] x, float[3, 2] w) => (y) { y = MatMul(x, w) }", w=w))
    assert [x.name for x in (*session.get_inputs(), *session.get_overridable_initializers())] == ["x", "w"]
    for feed, want in (({}, x @ w), ({"w": -w}, -x @ w), ({}, x @ w)):
        np.testing.assert_allclose(session.run(None, {"x": x} | feed)[0], want, atol=1e-5)


def test_outputs_are_new_arrays_in_c_order(model, noise):
    text = "(float[n, m] x) => (x, c, t, t, same) { t = Transpose(x)  same = Identity(t) }"
    session, x = tw.onnx.InferenceSession(model(text, c=np.arange(3))), noise(2, 3)
    for _ in range(2):
        outputs = session.run(None, {"x": x})
        for got, want in zip(outputs, [x.copy(), np.arange(3), *[x.T.copy()] * 3], strict=True):
            assert got.flags.c_contiguous and not np.shares_memory(got, x)
            np.testing.assert_array_equal(got, want, strict=True)
            got[...] = 9  # which must change no other, and no later call's


def test_inputs_that_are_left_out(model, agree, noise):
    agree(model('(float[n] x) => (y) { y = Clip(x, "", top) }', top=np.float32(0.5)), {"x": noise(9)})


def test_empty_tensors_and_zeros_in_a_shape(model, agree, noise):
    text = """(float[n, 6] x) => (kept, joined, total) {
        kept = Reshape(x, shape)  product = MatMul(x, w)  joined = Concat<axis = 0>(product, w)
        total = ReduceSum(x) }"""
    agree(model(text, shape=[0, 2, 3], w=noise(6, 4)), {"x": noise(0, 6)}, {"x": noise(5, 6)})


@pytest.mark.parametrize(
    ("start", "end", "step"), [(-1, -HUGE - 1, -1), (HUGE, 1, -2), (1, HUGE, HUGE), (-HUGE, -1, 2), (3, HUGE, -1)]
)
def test_slices(model, agree, noise, start, end, step):
    feeds, ends = [{"x": noise(length)} for length in (7, 4, 1)], {"a": [start], "b": [end], "step": [step]}
    agree(model("(float[n] x) => (y) { y = Slice(x, a, b, axis, step) }", axis=[0], **ends), *feeds)
    text = "(float[n] x, int64[1] a, int64[1] b, int64[1] step) => (y) { y = Slice(x, a, b, axis, step) }"
    agree(model(text, axis=[0]), *(feed | {name: np.array(x) for name, x in ends.items()} for feed in feeds))


@pytest.mark.parametrize("constant", ["x", "grid"])
def test_grid_sample_with_a_constant_input(model, agree, noise, constant):
    feed = {"x": noise(2, 3, 4, 5), "grid": noise(2, 6, 7, 2)}
    constants = {constant: feed.pop(constant)}
    agree(model(f"(float[n, a, b, c] {next(iter(feed))}) => (y) {{ y = GridSample(x, grid) }}", **constants), feed)


def test_grid_sample_gives_zeros_outside_whatever_the_edge_holds(model):
    session = tw.onnx.InferenceSession(
        model("(float[n, 1, h, w] x, float[n, 1, 3, 2] g) => (y) { y = GridSample(x, g) }")
    )
    x, grid = np.full((1, 1, 2, 2), np.inf, np.float32), np.float32([[[[2, 0], [0, -3], [1e30, 0]]]])
    assert not session.run(None, {"x": x, "g": grid})[0].any()
    with pytest.raises(ValueError, match="does not fit an image"):
        session.run(None, {"x": x[:, :, :1].repeat(2, 0), "g": grid})


def test_attributes_that_became_inputs(model, agree, noise):
    text = """(float[n, 5] x) => (b, total) {
        a, b = Split<axis = 1, split = [2, 3]>(x)  wider = Unsqueeze<axes = [0]>(a)
        total = ReduceSum<axes = [1]>(wider) }"""
    agree(model(text, opset=11), {"x": noise(4, 5)})


def test_softmax_took_all_later_axes_before_opset_13(model, noise):
    x = noise(2, 3, 4)
    for opset, axes in ((11, (1, 2)), (13, 1)):
        session = tw.onnx.InferenceSession(model("(float[a, b, c] x) => (y) { y = Softmax<axis = 1>(x) }", opset))
        np.testing.assert_allclose(session.run(None, {"x": x})[0], np.exp(x) / np.exp(x).sum(axes, keepdims=True), 1e-5)


def test_resize_rounded_up_to_shrink_before_opset_11(model):
    net = model("(float[1, 1, h, w] x) => (y) { y = Resize(x, scales) }", 10, scales=np.float32([1, 1, 1.5, 0.6]))
    [y] = tw.onnx.InferenceSession(net).run(None, {"x": [[[[1, 2, 3, 4], [5, 6, 7, 8]]]]})
    assert y.tolist() == [[[[1, 3], [1, 3], [5, 7]]]]


def test_numbers_beside_lengths_are_cast_too(model, agree, noise):
    text = """(float[n] x) => (y) { shape = Shape(x)  floats = Cast<to = 1>(shape)
        both = Concat<axis = 0>(floats, c)  whole = Cast<to = 7>(both)  y = Add(whole, whole) }"""
    agree(model(text, c=np.float32([2.5])), {"x": noise(3)})


def test_a_loop_with_no_iteration_keeps_the_shape_of_its_rows(model, noise):
    text = """(float[3] x, int64 count) => (last, all) { last, all = Loop(count, "", x)
        <body = b (int64 i, bool on, float[3] a) => (on, next, float[3] row) { next = Neg(a)  row = Abs(a) }> }"""
    assert tw.onnx.InferenceSession(model(text)).run(None, {"x": noise(3), "count": 0})[1].shape == (0, 3)


def test_a_loop_with_only_a_count_whose_iteration_has_an_axis(model):
    text = """(int64 count) => (all) { all = Loop(count, "")
        <body = b (int64[1] i, bool[1] on) => (on, row) { row = Neg(i) }> }"""
    assert tw.onnx.InferenceSession(model(text)).run(None, {"count": 3})[0].tolist() == [[0], [-1], [-2]]


def test_an_old_body_lists_its_initializers_as_inputs(model):
    text = """(float[1] x, int64 count) => (y) { y = Loop(count, "", x)
        <body = b (int64 i, bool on, float[1] a, float[1] w = {2}) => (on, next) { next = Mul(a, w) }> }"""
    net = model(text, opset=8)
    net.ir_version = 3
    assert tw.onnx.InferenceSession(net).run(None, {"x": [1], "count": 3})[0].tolist() == [8]


def test_subgraphs_read_outer_names(model, agree, noise):
    text = """(float[n] x, int64 count, bool flag) => (last, all) {
        outer = Add(x, x)  start = Constant<value = bool {1}>()
        last, all = Loop(count, start, x) <body = body (int64 i, bool on, float[n] sum) => (more, next, row) {
            next = If(flag) <then_branch = a () => (p) { p = Add(sum, outer) },
        else_branch = b () => (q) { q = Mul(sum, c) }>
            more = Less(i, three)  row = Neg(next) }> }"""
    feeds = [{"x": noise(n), "count": np.array(n), "flag": np.array(n % 2 == 0)} for n in (2, 3, 9)]
    agree(model(text, c=np.float32(3), three=np.int64(3)), *feeds)


def test_a_branch_that_is_not_taken_does_not_run(model, agree, noise):
    text = """(float[n] x) => (y) { size = Size(x)  fits = Equal(size, six)
        y = If(fits) <then_branch = a () => (p) { p = Reshape(x, shape) },
        else_branch = b () => (q) { q = Neg(x) }> }"""
    agree(model(text, six=np.int64(6), shape=[2, 3]), {"x": noise(5)}, {"x": noise(6)})


def test_local_functions(model):
    text = """(float[n] x) => (y) { half = local.Leak<slope = 0.5>(x)  y = local.Leak<slope = 0.25>(half) }
        <domain: "local", opset_import: ["" : 21]>
        Leak <slope> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }"""
    assert tw.onnx.InferenceSession(model(text)).run(None, {"x": [-8, 3]})[0].tolist() == [-1, 3]


@pytest.mark.parametrize("node", ["Trilu(x, absent)", "Attention(x, x, x, absent)"])
def test_an_input_that_a_function_is_not_given_is_left_out(model, noise, node):
    head, feed = "(float[1, 1, 2, 2] x) => (y)", {"x": noise(1, 1, 2, 2)}
    calling = f"""{head} {{ y = local.Own(x) }}
        <domain: "local", opset_import: ["" : 23]> Own (x, absent) => (y) {{ y = {node} }}"""
    plain = f"{head} {{ y = {node.replace(', absent', '')} }}"
    np.testing.assert_array_equal(*(tw.onnx.InferenceSession(model(x, 23)).run(None, feed) for x in (calling, plain)))


def test_a_tools_private_attribute_is_passed_over(model, agree, noise):
    agree(model("(float[n] x) => (y) { y = Neg<__note = 1>(x) }"), {"x": noise(2)})


def test_the_highest_opset_that_is_imported_holds(model, noise):
    net = model("(float[a, b, c] x) => (y) { y = Softmax(x) }", 11)
    net.opset_import.add(domain="ai.onnx", version=13)
    np.testing.assert_allclose(tw.onnx.InferenceSession(net).run(None, {"x": noise(2, 3, 4)})[0].sum(-1), 1, 1e-6)


@pytest.mark.parametrize(("cell", "gates"), [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
def test_sequences_of_different_lengths_in_both_directions(model, noise, cell, gates):
    text = f"""(float[t, n, 3] x, int32[n] lengths) => (y, h) {{
        y, h = {cell}<hidden_size = 5, direction = "bidirectional">(x, w, r, b, lengths) }}"""
    net = model(text, w=noise(2, 5 * gates, 3), r=noise(2, 5 * gates, 5), b=noise(2, 10 * gates))
    feed = {"x": noise(6, 3, 3), "lengths": np.array([6, 2, 0], np.int32)}
    expected = pytest.importorskip("onnxruntime").InferenceSession(net.SerializeToString()).run(None, feed)
    for got, want in zip(tw.onnx.InferenceSession(net).run(None, feed), expected, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5, strict=True)
    with pytest.raises(ValueError, match="3 lengths, each from 0 to 6"):
        tw.onnx.InferenceSession(net).run(None, feed | {"lengths": [7, 2, 0]})


def test_new_sizes_and_values_record_and_compile_nothing(model, noise, monkeypatch):
    text = """(float[n, 2, h, w] x, int64 count) => (picked, steps) {
        features = Conv<pads = [1, 1, 1, 1]>(x, filter)  shape = Shape(features)  batch = Slice(shape, zero, one)
        flat_shape = Concat<axis = 0>(batch, rest)  flat = Reshape(features, flat_shape)
        positive = Greater(flat, nought)  places = NonZero(positive)  pairs = Transpose(places)
        picked = GatherND(flat, pairs)
        width = Gather(shape, last)  end = Add(count, width)  steps = Range(width, end, step) }"""
    numbers = {"zero": [0], "one": [1], "rest": [-1], "nought": np.float32(0), "last": -1, "step": 1}
    session = tw.onnx.InferenceSession(model(text, filter=noise(4, 2, 3, 3), **numbers))
    session.run(None, {"x": noise(2, 2, 5, 5), "count": np.array(3)})
    monkeypatch.setattr(parts, "take", lambda step, inputs, take=parts.take: take(_in_python(step), inputs))
    monkeypatch.setattr(linker, "_compile", pytest.fail)
    for n in range(2, 9):
        picked, steps = session.run(None, {"x": noise(n, 2, 3 + n, 12 - n), "count": np.array(n)})
        assert picked.size and (picked > 0).all()
        assert steps.tolist() == list(range(12 - n, 12))


def _in_python(step):
    assert step.operator == "NonZero", "it was recorded again"
    return step


@pytest.mark.parametrize("indices", [[[0, 3]], [[-3, 0]], [[1, -4]]])
def test_an_index_that_is_out_of_range_on_one_axis(model, noise, indices):
    for node in ("GatherND(x, i)", "ScatterND(x, i, update)"):
        net = model(f"(float[2, 3] x, int64[1, 2] i) => (y) {{ y = {node} }}", update=noise(1))
        with pytest.raises(IndexError, match="out of bounds"):
            tw.onnx.InferenceSession(net).run(None, {"x": noise(2, 3), "i": np.array(indices)})


def test_random_numbers_differ_between_runs(model):
    text = "(float[n] x) => (a, b) { a = RandomNormalLike<scale = 2.0>(x)  b = RandomNormalLike<scale = 2.0>(x) }"
    session = tw.onnx.InferenceSession(model(text))
    draws = [x for _ in range(2) for x in session.run(None, {"x": np.zeros(4000, np.float32)})]
    assert len({x.tobytes() for x in draws}) == 4
    assert all(1.8 < x.std() < 2.2 for x in draws)


def test_ctrl_c_stops_a_loop_that_never_ends(model, python, tmp_path):
    text = (
        """(float x) => (y) { y = Loop("", "", x) <body = b (int64 i, bool on, float a) => (on, b) { b = Neg(a) }> }"""
    )
    (path := tmp_path / "endless.onnx").write_bytes(model(text).SerializeToString())
    script = f"""
        import _thread, threading
        session = tw.onnx.InferenceSession({str(path)!r})
        threading.Timer(0.5, _thread.interrupt_main).start()
        try:
            session.run(None, {{"x": 1.0}})
        except KeyboardInterrupt:
            print("stopped")
    """
    assert python(script).stdout == "stopped\n"


def test_a_slice_of_the_fuzzer():
    command = [sys.executable, Path(__file__).parents[2] / "tools/fuzz_onnx.py", "--graphs", "25"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    assert int(result.stdout.split()[0]) >= 25
