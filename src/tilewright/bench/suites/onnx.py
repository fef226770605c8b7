"""Real ONNX models through `tw.onnx`, against ONNX Runtime and OpenVINO. It downloads and exports the models."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

import tilewright as tw
from tilewright.bench import OURS, TIME, Contender, Pace, Result, Row, Settings, Table, contest, relative_error
from tilewright.bench import onnx_peers as peers
from tilewright.bench.onnx_models import MODELS, Feed
from tilewright.bench.results import speed_over
from tilewright.bench.starting import in_new_process

Starts: TypeAlias = Mapping[str, Callable[[], Callable[[Feed], Any]]]

ONNX_RUNTIME = "ONNX Runtime"
ENCODER = "tw.models"
CONVOLUTIONAL = "ResNet-50"  # the model of the parts "calibrated" and "start"

_SAMPLES = 8  # for calibrating
_UNSCORED = {
    "ONNX Runtime calibrated": "it needs samples",
    "OpenVINO calibrated": "it needs samples",
    ENCODER: "it is our own encoder, from the model's checkpoint",
}
_FIRST_RESULT = "import numpy; tw.onnx.InferenceSession(sys.argv[1]).run(None, dict(numpy.load(sys.argv[2])))"


def run(settings: Settings) -> Iterator[Table]:
    if unknown := [name for name in settings.models if name not in MODELS]:
        raise ValueError(f"onnx has no model {unknown[0]!r}; choose from {', '.join(MODELS)}")
    cases, notes = [], []
    for name in settings.models or MODELS:
        settings.announce(f"{name}: fetching")
        try:
            cases.append(_Case(name, MODELS[name].path(), MODELS[name].feed(0), settings))
        except ModuleNotFoundError as error:
            notes.append(f"Absent: {name}, as {error.name} is not installed.")
    quantized = [case for case in cases if MODELS[case.name].has_8_bits]
    convolutional = [case for case in cases if case.name == CONVOLUTIONAL]

    for threads in settings.thread_counts:
        if "float" in settings.parts:
            rows = [case.floats(threads) for case in cases]
            yield Table("ONNX models in float32", TIME, threads, rows, notes, speed_over(rows, [ONNX_RUNTIME]))
        if "bits" in settings.parts and quantized:
            rows = [case.with_8_bits(threads) for case in quantized]
            figures = speed_over(rows, [name for name in _UNSCORED if name != ENCODER]) | speed_over(rows, [ENCODER])
            yield Table("ONNX models with bits=8", TIME, threads, rows, figures=figures)
        if "calibrated" in settings.parts and convolutional:
            yield Table("A calibrated file", TIME, threads, [case.calibrated(threads) for case in convolutional])
    if "start" in settings.parts:
        yield from (case.start() for case in convolutional)


def _ours(path: Path, bits: int | None = None) -> peers.Peer:
    session = tw.onnx.InferenceSession(path, bits=bits)
    return lambda feed: session.run(None, feed)[0]


def _encoder() -> Callable[[Feed], Any]:
    encoder = tw.models.load("sentence-transformers/all-MiniLM-L6-v2")
    return lambda feed: encoder.hidden_states(feed["input_ids"].tolist())


@dataclass
class _Case:
    name: str
    path: Path
    feed: Feed
    settings: Settings

    def floats(self, threads: int) -> Row:
        return self._race({OURS: partial(_ours, self.path), **self._as_it_is(self.path, threads)}, threads)

    def with_8_bits(self, threads: int) -> Row:
        name, path = self.name, self.path
        starts: dict[str, Any] = {
            OURS: partial(_ours, path, bits=8),
            "ONNX Runtime dynamic": lambda: peers.onnxruntime(peers.dynamic_file(name, path), threads),
            "OpenVINO dynamic": partial(peers.dynamic_openvino, name, path, threads),
            "OpenVINO bfloat16": partial(peers.openvino, path, threads, "bf16"),
            "ONNX Runtime calibrated": lambda: peers.onnxruntime(self._calibrated_file(), threads),
            "OpenVINO calibrated": partial(peers.calibrated_openvino, name, path, threads, self._samples),
        }
        return self._race(starts | ({ENCODER: _encoder} if name == "MiniLM" else {}), threads)

    def calibrated(self, threads: int) -> Row:
        path = self._calibrated_file()
        return self._race({OURS: partial(_ours, path), **self._as_it_is(path, threads)}, threads, path)

    def start(self) -> Table:
        """A new process, from its start to its first result."""
        rows = []
        with tempfile.TemporaryDirectory() as folder:
            feed, kernels = Path(folder, "feed.npz"), str(Path(folder, "kernels"))
            np.savez(feed, allow_pickle=False, **self.feed)
            for label in ("cold cache", "warm cache"):
                self.settings.announce(label)
                seconds, memory = in_new_process(_FIRST_RESULT, self.path, feed, TILEWRIGHT_CACHE_DIR=kernels)
                rows.append(Row(label, 1, {OURS: Result(seconds)}, figures=memory))
        return Table(f"{self.name}'s first result", TIME, tw.get_num_threads(), rows)

    def _as_it_is(self, path: Path, threads: int) -> Starts:
        return {
            ONNX_RUNTIME: partial(peers.onnxruntime, path, threads),
            "OpenVINO": partial(peers.openvino, path, threads),
        }

    def _samples(self) -> list[Feed]:
        return [MODELS[self.name].feed(sample) for sample in range(1, _SAMPLES + 1)]

    def _calibrated_file(self) -> Path:
        return peers.calibrated_file(self.name, self.path, self._samples)

    def _race(self, starts: Starts, threads: int, judged_by: Path | None = None) -> Row:
        """Errors are against ONNX Runtime on that file, by default the float one."""
        expected = peers.onnxruntime(judged_by or self.path, threads)(self.feed)

        def prepare(who: str) -> Callable[[], Any]:
            call = partial(starts[who](), self.feed)
            call()  # a peer that fails only now is absent too
            return call

        def judge(answer: Any) -> dict[str, float]:
            return {self.name: relative_error(answer, expected) if np.shape(answer) == expected.shape else np.inf}

        contenders = [Contender(who, partial(prepare, who), unscored=_UNSCORED.get(who, "")) for who in starts]
        pace = Pace(rounds=3 if self.settings.quick else 7, turn=self.settings.pace.turn)
        return contest(self.name, 1, contenders, self.settings, threads=threads, judge=judge, pace=pace)
