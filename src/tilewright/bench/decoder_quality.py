"""What a quantized decoder costs beside its speed: its error against float32, and its memory."""

import math
import time
from collections.abc import Callable, Mapping
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.bench import OURS, TIME, Contender, Figure, Result, Row, Settings, Table
from tilewright.bench.contests import prepare_all
from tilewright.bench.conversions import converted
from tilewright.bench.decoder_peers import CALIBRATED, KINDS, LLAMA_CPP, LlamaCppContext, gguf_file
from tilewright.bench.prose import code, paragraphs
from tilewright.bench.starting import in_new_process
from tilewright.dtypes import Array

_FLOAT = "float32"
_MIB = 2**20
_FIRST_ANSWER = "tw.models.load(sys.argv[1], bits=int(sys.argv[2])).generate(sys.argv[3], max_tokens=16)"


def calibrated(name: str) -> Path:
    """The folder of the model with `calibrate=True`. It is made once, and the time that took is kept beside it."""

    def make(folder: Path) -> None:
        start = time.perf_counter()
        tw.models.load(name, bits=4, calibrate=True).save(folder)
        folder.with_suffix(".seconds").write_text(str(time.perf_counter() - start))

    return converted(name, "calibrated", make)


def quality_table(
    name: str, decoders: Mapping[str, Any], length: int, settings: Settings, *, with_llama_cpp: bool
) -> Table:
    tokenize = next(iter(decoders.values())).tokenize
    texts = {"prose": tokenize("\n\n".join(paragraphs()))[:length], "code": tokenize(code())[:length]}
    expected = {kind: log_softmax(_float32_logits(name, ids)) for kind, ids in texts.items()}
    rows = []
    for label, decoder in decoders.items():
        settings.announce(f"{name}: accuracy and memory with {label}")
        contexts: dict[str, Callable[[], Any]] = {OURS: decoder.context}
        if with_llama_cpp:
            contexts[LLAMA_CPP] = partial(LlamaCppContext, name, KINDS[label], length, logits_all=True)
        prepared, absent = prepare_all([Contender(who, partial(_all_logits, new)) for who, new in contexts.items()])

        source = calibrated(name) if label == CALIBRATED else name
        seconds, memory = in_new_process(_FIRST_ANSWER, source, label[0], paragraphs()[0])
        figures = {"weights": Figure(decoder.nbytes / _MIB, "{:.0f} MiB"), **memory}
        if LLAMA_CPP in prepared:
            figures[f"file of {LLAMA_CPP}"] = Figure(gguf_file(name, KINDS[label]).stat().st_size / _MIB, "{:.0f} MiB")
        for (kind, ids), (who, logits) in product(texts.items(), prepared.items()):
            found = log_softmax(logits(ids))
            figures[f"KL of {who}, {kind}"] = Figure(divergence(expected[kind], found), "{:.4f}")
            if (kind, who) == ("prose", OURS):
                figures["perplexity"] = Figure(perplexity(found, ids) / perplexity(expected[kind], ids) - 1, "{:+.2%}")
        if label == CALIBRATED:
            figures["calibrating"] = Figure(float(calibrated(name).with_suffix(".seconds").read_text()), "{:.0f} s")
        rows.append(Row(label, 1, {OURS: Result(seconds)}, absent=absent, figures=figures))
    note = (
        "A new process loads the model and writes 16 tokens. KL is the mean divergence from the predictions of "
        f"transformers in {_FLOAT}, over {length} tokens of prose or of Python, and perplexity is compared with theirs "
        f"on the prose. Row by row, {LLAMA_CPP} has {', '.join(KINDS[label] for label in decoders)}."
    )
    return Table(f"{name}, to a first answer", TIME, tw.get_num_threads(), rows, [note], scored=False)


def _float32_logits(name: str, ids: list[int]) -> Array:
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    with torch.inference_mode():
        logits: Array = model(torch.tensor([ids])).logits[0].numpy()
    return logits


def _all_logits(new_context: Callable[[], Any]) -> Callable[..., Array]:
    context = new_context()

    def logits(ids: list[int]) -> Array:
        context.truncate(0)
        return context.feed(ids, all_logits=True)  # type: ignore[no-any-return]

    return logits


def log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(-1, keepdims=True).astype(np.float64)
    result: Array = shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
    return result


def divergence(expected: Array, found: Array) -> float:
    return float((np.exp(expected) * (expected - found)).sum(-1).mean())


def perplexity(log_probabilities: Array, ids: list[int]) -> float:
    return math.exp(-log_probabilities[np.arange(len(ids) - 1), ids[1:]].mean())
