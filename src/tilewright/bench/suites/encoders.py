"""Whole encoders through `tw.models`, against ONNX Runtime, OpenVINO and CTranslate2. It downloads the models."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from timeit import repeat
from typing import Any, TypeAlias

import numpy as np

from tilewright.bench import OURS, TIME, Call, Contender, Figure, Pace, Row, Settings, Table, contest
from tilewright.bench import encoder_peers as peers
from tilewright.bench.contests import prepare_all
from tilewright.bench.encoder_quality import (
    SENTENCES,
    accuracy_table,
    expected_embeddings,
    load_encoder,
    startup_table,
    worst_cosine,
)
from tilewright.bench.prose import paragraphs, sentences
from tilewright.bench.results import speed_over
from tilewright.dtypes import Array

Sequences: TypeAlias = Sequence[list[int]]

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
# The number of sequences and their length, in each case.
CASES = {
    MINILM: [(1, 16), (1, 128), (16, 128)],
    "google-bert/bert-base-uncased": [(1, 16), (1, 128), (1, 512), (16, 128)],
    "answerdotai/ModernBERT-base": [(1, 128), (1, 2048)],
}
OTHER_FAMILIES = [
    "distilbert/distilbert-base-uncased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "sentence-transformers/all-mpnet-base-v2",
]
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
CALIBRATED = "OpenVINO calibrated"

_BATCH_TOKENS = (1, 256, 1024)  # the sizes that a peer's batches may have, padding included
_TRIAL_SENTENCES = 32
_NOTE = (
    "From ids to hidden states. For the mixed sentences, a peer gets them sorted and padded beforehand, alone or in "
    f"batches of {' or '.join(map(str, _BATCH_TOKENS[1:]))} tokens, whichever it runs fastest. The cosine is of "
    "their means, against sentence-transformers in float32."
)


def run(settings: Settings) -> Iterator[Table]:
    if "speed" in settings.parts:
        for name in settings.models or CASES:
            yield from speed_tables(name, CASES.get(name, CASES[MINILM]), settings)
    if "accuracy" in settings.parts:
        yield accuracy_table(
            settings.models or [*CASES, *OTHER_FAMILIES], None if settings.models else RERANKER, settings
        )
    if "start" in settings.parts:
        for name in settings.models or [MINILM]:
            yield startup_table(name, settings)


def speed_tables(name: str, cases: Sequence[tuple[int, int]], settings: Settings) -> Iterator[Table]:
    settings.announce(f"{name}: loading")
    encoder = load_encoder(name)
    prose = encoder.tokenize(" ".join(paragraphs()))
    mixed = [encoder.tokenize(text)[: encoder.max_length] for text in sentences(SENTENCES)]
    chosen = sorted(range(len(mixed)), key=lambda index: len(mixed[index]))[:: 4 if settings.quick else 1]
    expected = expected_embeddings(name)[chosen]

    for threads in settings.thread_counts:
        settings.announce(f"{name}: starting the peers")
        field = _Field(name, encoder, settings, threads)
        rows = [field.equal(np.resize(prose, case).tolist()) for case in cases]
        row, cosines = field.mixed([mixed[index] for index in chosen], expected)
        rows.append(row)
        yield Table(
            name, TIME, threads, rows, [_NOTE], speed_over(rows, [CALIBRATED]), footer={"worst cosine": cosines}
        )


class _Field:
    """Our encoder and its peers, started once for all the cases at one number of threads."""

    def __init__(self, name: str, encoder: Any, settings: Settings, threads: int) -> None:
        self.encoder = encoder
        self.settings = settings
        self.threads = threads
        calibration = [peers.padded([encoder.tokenize(text)[:128]]) for text in paragraphs()[-32:]]
        starts: dict[str, Callable[..., Any]] = {
            "ONNX Runtime": peers.onnxruntime_encoder,
            "OpenVINO": peers.openvino_encoder,
            "OpenVINO bfloat16": peers.bfloat16_openvino_encoder,
            "CTranslate2": peers.ctranslate2_encoder,
            CALIBRATED: partial(peers.calibrated_openvino_encoder, calibration=calibration),
        }
        contenders = [Contender(who, partial(start, name, threads)) for who, start in starts.items()]
        started, self.absent = prepare_all([Contender(OURS, lambda: encoder), *contenders])
        self.peers: dict[str, Any] = {who: peer for who, peer in started.items() if who != OURS}

    def equal(self, sequences: Sequences) -> Row:
        """Sequences of one length, which a peer takes as one batch."""
        calls = {who: partial(peer, *peers.padded(sequences)) for who, peer in self.peers.items()}
        pace = Pace(rounds=3 if len(sequences) > 1 or self.settings.quick else 7, turn=self.settings.pace.turn)
        return self._race(f"{len(sequences)}x{len(sequences[0])}", sequences, calls, pace)

    def mixed(self, sequences: Sequences, expected: Array) -> tuple[Row, dict[str, Figure]]:
        """Sequences from the shortest to the longest, and the worst cosine of each contender on them."""
        cosines = []

        def judge(states: list[Array]) -> dict[str, float]:
            cosines.append(worst_cosine(np.array([rows.mean(0) for rows in states]), expected))
            return {}

        calls = {who: _in_batches(peer, sequences, _best_size(peer, sequences)) for who, peer in self.peers.items()}
        row = self._race(f"{len(sequences)} mixed", sequences, calls, Pace(rounds=2, turn=0), judge=judge)
        return row, dict(zip(row.results, cosines, strict=True))

    def _race(self, label: str, sequences: Sequences, calls: dict[str, Any], pace: Pace, **options: Any) -> Row:
        calls = {OURS: partial(self.encoder.hidden_states, sequences)} | calls
        contenders = [
            Contender(who, partial(calls.__getitem__, who), unscored="it needs sample texts" * (who == CALIBRATED))
            for who in calls
        ]
        tokens = sum(map(len, sequences))
        row = contest(label, tokens, contenders, self.settings, threads=self.threads, pace=pace, **options)
        return replace(row, absent=self.absent)


def _in_batches(peer: peers.Peer, sequences: Sequences, tokens: int) -> Call:
    """A call that gives each sequence's states. The sequences are sorted, so a batch's last is its longest."""
    groups: list[list[list[int]]] = []
    for sequence in sequences:
        if not groups or (len(groups[-1]) + 1) * len(sequence) > tokens:
            groups.append([])
        groups[-1].append(sequence)
    batches = [(peers.padded(group), [len(sequence) for sequence in group]) for group in groups]

    def call() -> list[Array]:
        states = []
        for inputs, lengths in batches:
            states += [rows[:length].copy() for rows, length in zip(peer(*inputs), lengths, strict=True)]
        return states

    return call


def _best_size(peer: peers.Peer, sequences: Sequences) -> int:
    """By a trial on the sequences of middling length."""
    trial = sequences[max(len(sequences) - _TRIAL_SENTENCES, 0) // 2 :][:_TRIAL_SENTENCES]
    return min(_BATCH_TOKENS, key=lambda size: min(repeat(_in_batches(peer, trial, size), number=1, repeat=2)))
