import numpy as np
import pytest

onnx = pytest.importorskip("onnx")


def save(nodes):
    text = f'<ir_version: 10, opset_import: ["" : 21]> g (float[n, 64] x) => (y) {{ {nodes} }}'
    model = onnx.parser.parse_model(text)
    weights = np.random.default_rng(0).standard_normal((64, 8), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, "model.onnx")


def test_it_shows_the_time_the_kernels_and_what_8_bits_cost(cli):
    save("y = MatMul(x, w)")
    np.save("x.npy", np.random.default_rng(1).standard_normal((5, 64), np.float32))
    report = cli("onnx", "model.onnx", "--bits", "8", "--input", "x=x.npy", "--json").json
    assert (report["outputs"], report["made_up"]) == ({"y": [5, 8]}, [])
    assert 0.001 < report["errors_with_8_bits"]["y"] < 0.02
    assert any("int8" in row["kernel"] and row["launches"] == 1 for row in report["kernels"])
    assert "x [1, 64] (made up)" in cli("onnx", "model.onnx").out


def test_failures(cli):
    save("a = Det(x)  y = Atan(a)")
    assert cli("onnx", "model.onnx").failure.endswith("lacks: Atan; Det")
    save("y = Add(x, w)")
    assert "see --input" in cli("onnx", "model.onnx").failure
    assert "NAME=FILE.npy" in cli("onnx", "model.onnx", "--input", "x.npy").failure
