"""How far ResNet-50's predictions move at 8 bits, on photographs that no one calibrated on."""

from collections.abc import Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.bench.contests import OURS, Contender, contest
from tilewright.bench.conversions import converted
from tilewright.bench.decoder_quality import divergence, log_softmax
from tilewright.bench.onnx_models import Feed
from tilewright.bench.onnx_peers import Peer, calibrated_by_nncf, calibrated_file, onnxruntime, openvino
from tilewright.bench.results import TIME, Figure, Row, Table
from tilewright.bench.settings import Settings
from tilewright.bench.timing import Call, Pace
from tilewright.dtypes import Array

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
    exact = _predictions(onnxruntime(_float_onnx(), threads), images)
    for name, result in row.results.items():
        result.errors["KL"] = divergence(exact, _predictions(classifiers[name], images))
    return row


def _predictions(classifier: Peer, images: Sequence[Feed]) -> Array:
    return np.concatenate([log_softmax(classifier(image)) for image in images])


def crops(names: Sequence[str]) -> list[Feed]:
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
    return [{"x": image} for image in images]


def _tilewright(half: int, threads: int) -> Peer:
    session = tw.onnx.InferenceSession(_float_onnx(), bits=8)
    return lambda feed: session.run(None, feed)[0]


def _calibration(half: int) -> list[Feed]:
    return crops([*_HALVES[1 - half], *_GRAY])


def _calibrated_onnxruntime(half: int, threads: int) -> Peer:
    return onnxruntime(calibrated_file(f"{_MODEL}/half{half}", _float_onnx(), partial(_calibration, half)), threads)


def _calibrated_openvino(half: int, threads: int) -> Peer:
    return openvino(calibrated_by_nncf(f"{_MODEL}/half{half}", _float_onnx(), partial(_calibration, half)), threads)


def _float_onnx() -> Path:
    def export(path: Path) -> None:
        import torch
        import transformers

        model: Any = transformers.ResNetForImageClassification.from_pretrained(_MODEL)
        torch.onnx.export(
            model, (torch.zeros(1, 3, 224, 224),), path, input_names=["x"], opset_version=17, dynamo=False
        )

    return converted(_MODEL, "float.onnx", export)
