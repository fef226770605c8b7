"""The suite of ONNX models, on a tiny one. OpenVINO runs only where it is installed."""

import signal

import numpy as np
import pytest

from tilewright.bench import OURS, Settings, conversions, onnx_models
from tilewright.bench.suites import onnx as suite
from tilewright.cli.report import print_results

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")


def test_each_contender_has_a_time_and_an_error(tmp_path, monkeypatch, capsys):
    def noise(seed, *shape):
        return np.random.default_rng(seed).standard_normal(shape, np.float32)

    text = '<ir_version: 10, opset_import: ["" : 17]> g (float[n, 64] x) => (float[n, 8] y) { y = MatMul(x, w) }'
    model = onnx.parser.parse_model(text)
    model.graph.initializer.append(onnx.numpy_helper.from_array(noise(99, 64, 8), "w"))
    onnx.save(model, path := tmp_path / "tiny.onnx")
    tiny = onnx_models.Model(lambda: path, lambda sample: {"x": noise(sample, 9, 64)}, has_8_bits=True)
    monkeypatch.setitem(onnx_models.MODELS, suite.CONVOLUTIONAL, tiny)
    monkeypatch.setattr(conversions, "user_cache_path", lambda *args, **options: tmp_path / "peers")

    settings = Settings(threads=1, quick=True, models=[suite.CONVOLUTIONAL], parts=["float", "bits", "calibrated"])
    for table, (least, most) in zip(suite.run(settings), [(0, 1e-5), (1e-3, 0.02), (0, 0.2)], strict=True):
        assert not [name for name in table.absent if name.startswith(suite.ONNX_RUNTIME)], table.absent
        assert least <= table.worst_errors(OURS)[suite.CONVOLUTIONAL] < most
        assert "calibrated" not in table.rows[0].best_peer
        print_results(table)
    assert f"over {suite.ONNX_RUNTIME}" in capsys.readouterr().out
    with pytest.raises(KeyboardInterrupt):  # and no crash, for want of a stack
        signal.raise_signal(signal.SIGINT)
