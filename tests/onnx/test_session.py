"""ONNX Runtime's interface, wrong feeds, and what we lack."""

import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import tilewright as tw

TEXT = """(float[batch, 3] x, int64[?] ids) => (float[batch, 2] y, int64[1, ?] places) {
    y = MatMul(x, w)  places = NonZero(ids) }"""


@pytest.fixture
def net(model, noise):
    net = model(TEXT, w=noise(3, 2))
    onnx.helper.set_model_props(net, {"labels": "a b"})
    return net


@pytest.fixture
def feed(noise):
    return {"x": noise(4, 3), "ids": np.array([0, 5, 7])}


def test_it_describes_a_model_as_onnx_runtime_does(net, feed, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    onnx.save(net, path := tmp_path / "model.onnx")
    theirs = onnxruntime.InferenceSession(path)
    options = {"sess_options": onnxruntime.SessionOptions(), "providers": ["CPUExecutionProvider"]}
    for source in (path, str(path), path.read_bytes(), net):
        ours = tw.onnx.InferenceSession(path_or_bytes=source, **options)
        for method in ("get_inputs", "get_outputs"):
            mine, other = ([(x.name, x.type, x.shape) for x in getattr(one, method)()] for one in (ours, theirs))
            assert mine == other
        assert all(getattr(theirs.get_modelmeta(), name) == x for name, x in vars(ours.get_modelmeta()).items() if x)
        for got, want in zip(ours.run(["places", "y"], feed), theirs.run(["places", "y"], feed), strict=True):
            np.testing.assert_allclose(got, want, atol=1e-6, strict=True)


def test_lists_and_other_layouts_are_fed(net, feed):
    session = tw.onnx.InferenceSession(net)
    [want] = session.run(["y"], feed)
    for x in (feed["x"].tolist(), feed["x"].astype(">f4"), np.asfortranarray(feed["x"])):
        assert np.array_equal(session.run(["y"], {"x": x, "ids": [1]})[0], want)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"x": np.zeros((4, 3))}, "'x' is float64; it must be float32"),
        ({"x": np.zeros((4, 5), "f4")}, r"'x' has shape \[4, 5\]; it must be \['batch', 3\]"),
        ({"x": np.zeros(3, "f4")}, r"'x' has shape \[3\]"),
        ({"x": "text"}, "'x'.* is not an array"),
        ({"ids": [1.5]}, "'ids' is float64; it must be int64"),
        ({"z": 1}, r"no input 'z'; its inputs are \['x', 'ids'\]"),
        ({"ids": None}, "lacks the input 'ids', of int64"),
    ],
)
def test_a_wrong_feed_names_the_input(net, feed, change, words):
    with pytest.raises((TypeError, ValueError), match=words):
        tw.onnx.InferenceSession(net).run(None, {name: x for name, x in (feed | change).items() if x is not None})


def test_wrong_outputs_and_shapes_are_named(model, net, feed, noise):
    with pytest.raises(ValueError, match="no output 'z'"):
        tw.onnx.InferenceSession(net).run(["z"], feed)
    session = tw.onnx.InferenceSession(model("(float[n] a, float[m] b) => (y) { [join] y = Add(a, b) }"))
    session.run(None, {"a": noise(2), "b": noise(2)})
    with pytest.raises(ValueError, match=r"Add node 'join'.*\(2,\) and \(3,\)"):
        session.run(None, {"a": noise(2), "b": noise(3)})


@pytest.mark.parametrize("bits", [None, 8])
def test_it_pickles_and_many_threads_run_it(net, noise, bits):
    session = tw.onnx.InferenceSession(net, bits=bits)
    feeds = [{"x": noise(n, 3), "ids": np.arange(n)} for n in range(40)]
    expected = [session.run(None, feed) for feed in feeds]
    copy = pickle.loads(pickle.dumps(session))
    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_equal(list(pool.map(copy.run, [None] * 40, feeds)), expected)


def test_its_weights_go_when_it_does(net, feed):
    gc.disable()
    try:
        session = tw.onnx.InferenceSession(net)
        session.run(None, feed)
        weights = weakref.ref(next(iter(session._net.steps[0].constant(1)._bytes.values())))
        del session
        assert weights() is None
    finally:
        gc.enable()


def test_one_error_names_all_that_we_lack(model):
    text = """(float[2, 2] x, string[1] words, bool flag) => (y) {
        a = Det(x)  b = other.Thing(a)  c = Resize<coordinate_transformation_mode = "tf_crop_and_resize">(x, x, x)
        d = Relu<novel = 1>(x)  y = If(flag) <then_branch = t () => (p) { p = Atan(b) },
        else_branch = e () => (d) { }> }"""
    with pytest.raises(NotImplementedError) as error:
        tw.onnx.InferenceSession(model(text))
    assert str(error.value).partition(": ")[2].split("; ") == [
        "Atan",
        "Det",
        "Relu with the attribute novel",
        "Resize with coordinate_transformation_mode='tf_crop_and_resize'",
        "other.Thing",
        "the type string",
    ]
    with pytest.raises(NotImplementedError, match="opset 99"):
        tw.onnx.InferenceSession(model("(float x) => (y) { y = Relu(x) }", 99))


def test_the_loader_of_checkpoints_says_where_to_go(net, tmp_path):
    pytest.importorskip("tokenizers")
    onnx.save(net, tmp_path / "model.onnx")
    for source in (tmp_path / "model.onnx", tmp_path, "owner/repo/onnx/model.onnx"):
        with pytest.raises(ValueError, match=r"tw\.onnx\.InferenceSession"):
            tw.models.load(source)
