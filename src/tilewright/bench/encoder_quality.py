"""An encoder beside its speed: its error against sentence-transformers, whether its bits ever change, and its start."""

import hashlib
import statistics
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.bench import OURS, TIME, Figure, Result, Row, Settings, Table
from tilewright.bench.contests import thread_limit
from tilewright.bench.conversions import converted
from tilewright.bench.prose import sentences
from tilewright.bench.starting import in_new_process
from tilewright.dtypes import Array

SENTENCES = 256
DEGENERATE = ["", " ", ".", "the", "the " * 20, "buffalo " * 200, "a" * 300, "1 " * 100, "!?" * 50]

_FIRST_EMBEDDING = 'tw.models.load(sys.argv[1]).encode("How do I keep bread from going stale?")'


def load_encoder(name: str) -> Any:
    model = tw.models.load(name)
    if not isinstance(model, tw.models.Encoder):
        raise ValueError(f"{name} is a decoder; `tilewright bench decoders` times those")
    return model


def expected_embeddings(name: str) -> Array:
    """Of the prose, and then of the degenerate texts."""
    return _expected(name, [*sentences(SENTENCES), *DEGENERATE], "SentenceTransformer", "encode")


def worst_cosine(found: Array, expected: Array) -> Figure:
    x, y = found.astype(np.float64), expected.astype(np.float64)
    return Figure(float((np.vecdot(x, y) / np.sqrt(np.vecdot(x, x) * np.vecdot(y, y))).min()), "{:.5f}")


def accuracy_table(names: Sequence[str], reranker: str | None, settings: Settings) -> Table:
    texts = np.array([*sentences(SENTENCES), *DEGENERATE])
    degenerate = np.arange(len(texts) - len(DEGENERATE), len(texts))
    prose = np.arange(0, degenerate[0], 8 if settings.quick else 1)
    both = np.append(prose, degenerate)
    rows = []
    for name in names:
        settings.announce(f"{name}: accuracy")
        encoder = load_encoder(name)
        expected = expected_embeddings(name)
        of_degenerate = worst_cosine(encoder.encode(texts[degenerate]), expected[degenerate])
        start = time.perf_counter()
        vectors = encoder.encode(texts[prose])
        seconds = time.perf_counter() - start
        figures = {
            "prose": worst_cosine(vectors, expected[prose]),
            "degenerate": of_degenerate,
            "both, with 32 bits": worst_cosine(tw.models.load(name, bits=32).encode(texts[both]), expected[both]),
            "runs that differ": _differing_runs(encoder, texts[prose[:4]], vectors[:4]),
        }
        rows.append(Row(name, len(prose), {OURS: Result(seconds)}, figures=figures))
    notes = [
        f"The time is for {len(prose)} sentences, and the other figures are the worst cosines with the embeddings of "
        "sentence-transformers in float32. Degenerate texts are empty, or repeat one word or character. A run differs "
        f"if any bit does: texts are run alone and in reverse, on 1, 2 and 5 threads, and with {', '.join(tw.isas())}.",
        *([_reranker_note(reranker, settings)] if reranker else []),
    ]
    return Table("Accuracy", TIME, tw.get_num_threads(), rows, notes, scored=False)


def startup_table(name: str, settings: Settings) -> Table:
    settings.announce(f"{name}: starting")
    with tempfile.TemporaryDirectory() as scratch:
        load_encoder(name).save(folder := Path(scratch, "model"))
        # An untimed run compiles Python's bytecode, as pip does when it installs a package.
        run = partial(in_new_process, _FIRST_EMBEDDING, folder, PYTHONPYCACHEPREFIX=scratch, PYTHONDONTWRITEBYTECODE="")
        run()
        kernels = str(Path(scratch, "kernels"))
        cold, *warm = (run(TILEWRIGHT_CACHE_DIR=kernels) for _ in range(3 if settings.quick else 6))
    rows = []
    for label, runs in {"cold kernel cache": [cold], "warm kernel cache": warm}.items():
        seconds = statistics.median(seconds for seconds, _ in runs)
        rows.append(Row(label, 1, {OURS: Result(seconds)}, figures=runs[-1][1]))
    note = "The whole life of a process that loads a saved folder and embeds one sentence."
    return Table(f"{name}, to a first embedding", TIME, tw.get_num_threads(), rows, [note], scored=False)


def _expected(name: str, inputs: list[Any], kind: str, method: str) -> Array:
    """What a class of sentence-transformers gives. That is slow, so it is kept on disk."""

    def compute(path: Path) -> None:
        import sentence_transformers

        model = getattr(sentence_transformers, kind)(name, device="cpu").float()
        np.save(path, getattr(model, method)(inputs, batch_size=8))

    file = f"{method}-{hashlib.sha256(ascii(inputs).encode()).hexdigest()[:16]}.npy"
    expected: Array = np.load(converted(name, file, compute))
    return expected


def _reranker_note(name: str, settings: Settings) -> str:
    settings.announce(f"{name}: accuracy")
    texts = sentences(SENTENCES // 4)
    pairs = [(" ".join(text.split()[:6]), other) for index, text in enumerate(texts) for other in texts[index:][:2]]
    expected = _expected(name, pairs, "CrossEncoder", "predict")
    errors = [abs(tw.models.load(name, bits=bits).predict(pairs) - expected).max() for bits in (8, 32)]
    return (
        f"{name} scores {len(pairs)} pairs from {expected.min():.1f} to {expected.max():.1f}. "
        f"Our worst error is {errors[0]:.2g}, and {errors[1]:.2g} with 32 bits."
    )


def _differing_runs(encoder: Any, texts: Array, expected: Array) -> Figure:
    runs = [np.array([encoder.encode(text) for text in texts]), encoder.encode(texts[::-1])[::-1]]
    for threads in (1, 2, 5):
        with thread_limit(threads):
            runs.append(encoder.encode(texts))
    for isa in tw.isas():
        with tw.use_isa(isa):
            runs.append(encoder.encode(texts))
    return Figure(sum(run.tobytes() != expected.tobytes() for run in runs), f"{{}} of {len(runs)}")
