"""How far ResNet-50's predictions move at 8 bits, on photographs that no one calibrated on."""

import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

import tilewright as tw
from tilewright.bench.contests import OURS, Contender, contest
from tilewright.bench.conv_peers import openvino_request
from tilewright.bench.conversions import converted
from tilewright.bench.results import TIME, Figure, Row, Table
from tilewright.bench.settings import Settings
from tilewright.bench.timing import Call, Pace
from tilewright.dtypes import Array

Classifier: TypeAlias = Callable[[Array], Array]  # from one (1, 3, 224, 224) image to its logits

_MODEL = "microsoft/resnet-50"
# scikit-image's photographs in colour. Peers are judged on each half after calibrating on the other, and the gray ones.
_HALVES = (
    ("astronaut", "coffee", "hubble_deep_field", "immunohistochemistry"),
    ("chelsea", "rocket", "stereo_motorcycle", "retina"),
)
_GRAY = ("brick", "camera", "coins", "grass", "gravel", "moon")
_CROPS = 8  # of each photograph
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_NOTES = ["KL is the mean divergence from float32's predictions. Its ratio is ours over the better calibrated peer's."]


def divergence_table(settings: Settings, threads: int) -> Table:
    rows = [_row(half, settings, threads) for half in range(len(_HALVES))]
    table = Table("ResNet-50 at 8 bits, on one image", TIME, threads, rows, _NOTES, scored=False)
    found = {name: float(np.mean([row.results[name].errors.pop("KL") for row in rows])) for name in table.contenders}
    table.footer["KL"] = {name: Figure(value, "{:.4f}") for name, value in found.items()}
    if peers := [value for name, value in found.items() if name != OURS]:
        table.figures["ratio of KL"] = Figure(found[OURS] / min(peers))
    return table


def _row(half: int, settings: Settings, threads: int) -> Row:
    libraries = {OURS: _tilewright, "ONNX Runtime": _calibrated_onnxruntime, "OpenVINO": _calibrated_openvino}
    images, classifiers = crops(_HALVES[half]), {}

    def prepare(name: str) -> Call:
        classifiers[name] = libraries[name](half, threads)
        return partial(classifiers[name], images[0])

    contenders = [Contender(name, partial(prepare, name)) for name in libraries]
    row = contest(f"photographs {half + 1}", 1, contenders, settings, threads=threads, pace=Pace(5, 0.05))
    exact = list(map(_onnxruntime(_float_onnx(), threads), images))
    for name, result in row.results.items():
        result.errors["KL"] = mean_divergence(exact, list(map(classifiers[name], images)))
    return row


def crops(names: Sequence[str]) -> list[Array]:
    """Seeded squares, of half of a photograph's shorter side to all of it."""
    skimage = import_module("skimage")
    rng, images = np.random.default_rng(0), []
    for name in names:
        pixels = getattr(skimage.data, name)()
        pixels = pixels[0] if isinstance(pixels, tuple) else pixels  # of a stereo pair
        pixels = skimage.color.gray2rgb(pixels) if pixels.ndim == 2 else pixels
        for side in np.linspace(0.5, 1, _CROPS) * min(pixels.shape[:2]):
            top, left = (rng.integers(extent - int(side) + 1) for extent in pixels.shape[:2])
            crop = skimage.transform.resize(pixels[top : top + int(side), left : left + int(side)], (224, 224))
            images.append(np.ascontiguousarray(((crop - _MEAN) / _DEVIATION).transpose(2, 0, 1)[None], np.float32))
    return images


def mean_divergence(exact: Sequence[Array], logits: Sequence[Array]) -> float:
    def logarithms(rows: Sequence[Array]) -> Array:
        x = np.concatenate(rows, dtype=np.float64)
        return np.asarray(x - np.logaddexp.reduce(x, -1, keepdims=True))

    p, q = logarithms(exact), logarithms(logits)
    return float((np.exp(p) * (p - q)).sum(-1).mean())


def _tilewright(half: int, threads: int) -> Classifier:
    session = tw.onnx.InferenceSession(_float_onnx(), bits=8)
    return lambda x: session.run(None, {"x": x})[0]


def _calibration(half: int) -> list[dict[str, Array]]:
    return [{"x": x} for x in crops([*_HALVES[1 - half], *_GRAY])]


def _calibrated_onnxruntime(half: int, threads: int) -> Classifier:
    def convert(path: Path) -> None:
        from onnxruntime import quantization

        feeds = iter(_calibration(half))
        reader = SimpleNamespace(get_next=lambda: next(feeds, None))
        with tempfile.TemporaryDirectory() as folder:
            simplified = Path(folder, "simplified.onnx")
            quantization.quant_pre_process(_float_onnx(), simplified, skip_symbolic_shape=True)
            options = {"per_channel": True, "activation_type": quantization.QuantType.QUInt8}
            quantization.quantize_static(simplified, path, reader, **options)

    return _onnxruntime(converted(_MODEL, f"calibrated{half}.onnx", convert), threads)


def _onnxruntime(path: Path, threads: int) -> Classifier:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda x: session.run(None, {"x": x})[0]


def _calibrated_openvino(half: int, threads: int) -> Classifier:
    import openvino

    def convert(path: Path) -> None:
        import nncf

        feeds = _calibration(half)
        model = nncf.quantize(openvino.Core().read_model(_float_onnx()), nncf.Dataset(feeds), subset_size=len(feeds))
        openvino.save_model(model, path, compress_to_fp16=False)

    request = openvino_request(converted(_MODEL, f"calibrated{half}.xml", convert), threads)
    return lambda x: request.infer({"x": x}, share_inputs=True)[0]


def _float_onnx() -> Path:
    def export(path: Path) -> None:
        import torch
        import transformers

        model: Any = transformers.ResNetForImageClassification.from_pretrained(_MODEL)
        torch.onnx.export(
            model, (torch.zeros(1, 3, 224, 224),), path, input_names=["x"], opset_version=17, dynamo=False
        )

    return converted(_MODEL, "float.onnx", export)
