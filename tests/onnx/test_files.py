"""External data, and files that are damaged."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import tilewright as tw

SUM = "(float[4] x) => (y) { y = Add(x, w) }"
W = np.arange(4, dtype=np.float32)


@pytest.fixture
def external(model, tmp_path):
    """Saves a model whose weights are said to be at a location. They are beside it, and also outside its folder."""
    (tmp_path / "folder").mkdir()
    for path in (tmp_path / "folder/w.bin", tmp_path / "outside.bin"):
        path.write_bytes(b"head" + W.tobytes())

    def save(location, offset=4):
        net = model(SUM, w=W)
        [tensor] = net.graph.initializer
        onnx.external_data_helper.set_external_data(tensor, location, offset)
        tensor.ClearField("raw_data")
        (path := tmp_path / "folder/model.onnx").write_bytes(net.SerializeToString())
        return path

    return save


def test_external_data(external):
    assert tw.onnx.InferenceSession(external("w.bin")).run(None, {"x": W})[0].tolist() == [0, 2, 4, 6]
    with pytest.raises(ValueError, match="must be given by its path"):
        tw.onnx.InferenceSession(external("w.bin").read_bytes())
    for location, offset, words in [("gone.bin", 4, "no such file"), ("w.bin", 8, "does not have its 16 bytes")]:
        with pytest.raises(ValueError, match=words):
            tw.onnx.InferenceSession(external(location, offset))


def test_external_data_in_the_hubs_cache(external, tmp_path):
    """There each file is a link into one folder."""
    (snapshot := tmp_path / "snapshot").mkdir()
    (snapshot / "linked.onnx").symlink_to(external("linked.bin"))
    (snapshot / "linked.bin").symlink_to(tmp_path / "folder/w.bin")
    assert tw.onnx.InferenceSession(snapshot / "linked.onnx").run(None, {"x": W})[0].tolist() == [0, 2, 4, 6]


def test_external_data_of_four_bits_is_lacked_and_not_called_damaged(external):
    net = onnx.load(path := external("w.bin", 18), load_external_data=False)
    net.graph.initializer[0].data_type = onnx.TensorProto.INT4
    path.write_bytes(net.SerializeToString())
    with pytest.raises(NotImplementedError, match="the type int4"):
        tw.onnx.InferenceSession(path)


def test_no_file_is_read_outside_the_folder(external, tmp_path):
    (tmp_path / "folder/link.bin").symlink_to(tmp_path / "outside.bin")
    for location in ("../outside.bin", str(tmp_path / "outside.bin"), "link.bin"):
        with pytest.raises(ValueError, match="outside the model's folder"):
            tw.onnx.InferenceSession(external(location))


def test_external_data_that_links_to_itself(external, tmp_path):
    (tmp_path / "folder/loop.bin").symlink_to("loop.bin")
    with pytest.raises(ValueError, match="no such file"):
        tw.onnx.InferenceSession(external("loop.bin"))


def test_a_file_that_is_cut_anywhere(model):
    net = model(SUM, w=W)
    net.opset_import.pop()
    whole = net.SerializeToString()
    for length in range(len(whole)):
        with pytest.raises(ValueError, match="cut short"):
            tw.onnx.InferenceSession(whole[:length])


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ("a = Add(x, y)  y = Neg(a)", "has a cycle"),
        ("y = Neg(z)", "nothing gives the value 'z'"),
        ("y = Neg(x)  y = Abs(x)", "two nodes give"),
        ("y = Add(x)", "Add node 'y'.* cannot have 1 inputs"),
        ("y = Concat(x, x)", "needs the attribute axis"),
        ("i = Shape(x)  y = Add(x, i)", "cannot be int64 beside float32"),
        ('y = local.F(x) } <domain: "local"> F (a) => (b) { b = local.F(a)', "call themselves"),
    ],
)
def test_graphs_that_are_not_valid(model, nodes, words):
    with pytest.raises(ValueError, match=words):
        tw.onnx.InferenceSession(model(f"(float[4] x) => (y) {{ {nodes} }}"))


def test_nodes_may_be_in_any_order(model):
    session = tw.onnx.InferenceSession(model("(float[4] x) => (y) { y = Neg(a)  a = Add(x, x) }"))
    assert session.run(None, {"x": W})[0].tolist() == [0, -2, -4, -6]


@pytest.mark.skipif(sys.platform != "linux", reason="it needs a cap on memory")
def test_claims_of_terabytes_are_refused_under_a_cap_on_memory(model, python, tmp_path):
    claiming = model(SUM, w=W)
    claiming.graph.initializer[0].dims[:] = [1 << 20, 1 << 20]
    doubling = "".join(
        f'<domain: "local"> F{n} (a) => (c) {{ b = local.F{n + 1}(a)  c = local.F{n + 1}(b) }}' for n in range(40)
    )
    nets = [
        claiming,
        model("(float[4] x) => (y) { w = ConstantOfShape(shape)  y = ReduceSum(w) }", shape=[1 << 20, 1 << 20]),
        model("(float[4] x) => (y) { y = Range(zero, end, one) }", zero=0, end=1 << 40, one=1),
        model("(float[4] x) => (y) { y = Expand(x, shape) }", shape=[1 << 40, 4]),
        model("(float[4] x) => (y) { y = Expand(x, shape) }", shape=[1 << 61, 1 << 61, 4]),
        model(f"(float[4] x) => (y) {{ y = local.F0(x) }} {doubling}"),
        model("(float[4] x) => (y) { a = Expand(x, shape)  y = MaxPool<kernel_shape=[2]>(a) }", shape=[1 << 40, 3, 4]),
    ]
    for number, net in enumerate(nets):
        (tmp_path / f"{number}.onnx").write_bytes(net.SerializeToString())
    script = f"""
        import pathlib, resource
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
        for path in sorted(pathlib.Path({str(tmp_path)!r}).glob("*.onnx")):
            try:
                tw.onnx.InferenceSession(path).run(None, {{"x": x[0, :4]}})
            except (ValueError, MemoryError) as error:
                print(path.stem, error)
    """
    assert [line.split()[0] for line in python(script, timeout=60).stdout.splitlines()] == list("0123456")


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Softmax<axis=4294967296>(x)", "its axis cannot be 4294967296"),
        ("DepthToSpace<blocksize=0>(x)", "its blocksize cannot be 0"),
        ("MaxPool<kernel_shape=[1], pads=[0]>(x)", "two numbers for each axis"),
        ("Slice(x, far, far, far)", "axis 9 is out of bounds"),
        ("Range(zero, zero, zero)", "delta is 0"),
    ],
)
def test_a_number_that_makes_no_sense_is_named(model, node, message):
    net = model(f"(float[1, 1, 4] x) => (y) {{ y = {node} }}", far=[9], zero=0)
    with pytest.raises(ValueError, match=message):
        tw.onnx.InferenceSession(net).run(None, {"x": W[None, None]})


def test_a_window_may_be_far_wider_than_the_channels(model):
    net = model("(float[1, 4, 1] x) => (y) { y = LRN<size=2000000000, alpha=2000000000.0, beta=1.0>(x) }")
    np.testing.assert_allclose(
        tw.onnx.InferenceSession(net).run(None, {"x": W[None, :, None]})[0].ravel(), W / 15, 1e-6
    )


def test_a_name_with_control_codes_is_quoted(model):
    net = model(SUM, w=W)
    net.graph.node[0].op_type = "\x1b[2J"
    with pytest.raises(NotImplementedError, match=r"lacks: '\\x1b\[2J'"):
        tw.onnx.InferenceSession(net)


def test_damaged_files_run_or_are_refused_under_caps_on_memory_and_time(tmp_path):
    fuzzer = Path(__file__).parents[2] / "tools/fuzz_files.py"
    out = subprocess.check_output([sys.executable, fuzzer, "onnx", "--rounds=30", "--folder", tmp_path], text=True)
    assert 2 < int(re.search(r"(\d+) loaded", out)[1]) < 20
