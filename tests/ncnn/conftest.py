import ml_dtypes
import numpy as np
import pytest

import tilewright as tw


class Files:
    """Writes a model's two files."""

    def __init__(self, folder):
        self.param, self.bin = folder / "model.param", folder / "model.bin"

    @staticmethod
    def tagged(x):
        tags = {np.float32: 0, np.float16: 0x01306B47, ml_dtypes.bfloat16: 0x01348B83, np.int8: 0x000D4B38}
        return np.uint32(tags[x.dtype.type]).tobytes() + x.tobytes() + bytes(-x.nbytes % 4)

    def write(self, layers, weights):
        """`layers` is a list of lines with one output each, or the whole text."""
        if isinstance(layers, list):
            layers = "\n".join(["7767517", f"{len(layers)} {len(layers)}", *layers, ""])
        self.param.write_bytes(layers if isinstance(layers, bytes) else layers.encode())
        self.bin.write_bytes(weights)

    def load(self, layers, weights):
        self.write(layers, weights)
        return tw.ncnn.load(self.param, self.bin)


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path)


@pytest.fixture
def wheel(files):
    """Runs the files with ncnn itself, in float32, and returns the blob `out`."""
    ncnn = pytest.importorskip("ncnn")

    def run(**inputs):
        net = ncnn.Net()
        net.opt.num_threads = 1
        net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = net.opt.use_bf16_storage = False
        assert net.load_param(str(files.param)) == 0
        assert net.load_model(str(files.bin)) == 0
        arrays = {name: np.ascontiguousarray(x, np.float32) for name, x in inputs.items()}
        with net.create_extractor() as extractor:
            for name, array in arrays.items():
                extractor.input(name, ncnn.Mat(array).clone())
            status, out = extractor.extract("out")
            assert status == 0
            return np.array(out)

    return run
