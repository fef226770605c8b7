"""What a quantized decoder costs beside its speed: its error against float32, and its memory."""

import math
import re
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.bench import OURS, TIME, Contender, Figure, Result, Row, Settings, Table
from tilewright.bench.contests import prepare_all
from tilewright.bench.decoder_peers import LLAMA_CPP, LlamaCppContext
from tilewright.bench.prose import paragraphs
from tilewright.dtypes import Array

_FLOAT = "float32"
_MIB = 2**20
_FIRST_ANSWER = """
import pathlib, sys, tilewright as tw
tw.models.load(sys.argv[1], bits=int(sys.argv[2])).generate(sys.argv[3], max_tokens=16)
status = pathlib.Path("/proc/self/status")
print(status.read_text() if status.exists() else "")
"""


def quality_table(
    name: str, decoders: Mapping[int, Any], length: int, settings: Settings, *, with_llama_cpp: bool
) -> Table:
    ids = next(iter(decoders.values())).tokenize("\n\n".join(paragraphs()))[:length]
    expected = log_softmax(_float32_logits(name, ids))
    rows = []
    for bits, decoder in decoders.items():
        settings.announce(f"{name}: accuracy and memory with {bits} bits")
        contexts: dict[str, Callable[[], Any]] = {OURS: decoder.context}
        if with_llama_cpp:
            contexts[LLAMA_CPP] = partial(LlamaCppContext, name, bits, length, logits_all=True)
        prepared, absent = prepare_all(
            [Contender(who, partial(_all_logits, new, ids)) for who, new in contexts.items()]
        )
        found = {who: log_softmax(logits()) for who, logits in prepared.items()}

        seconds, memory = _first_answer(name, bits)
        figures = {"weights": Figure(decoder.nbytes / _MIB, "{:.0f} MiB"), **memory}
        figures |= {f"KL of {who}": Figure(divergence(expected, found[who]), "{:.4f}") for who in found}
        figures["perplexity"] = Figure(perplexity(found[OURS], ids) / perplexity(expected, ids) - 1, "{:+.2%}")
        rows.append(Row(f"{bits} bits", 1, {OURS: Result(seconds)}, absent=absent, figures=figures))
    note = (
        "A new process loads the model and writes 16 tokens. KL is the mean divergence from the predictions of "
        f"transformers in {_FLOAT}, over {len(ids)} tokens of prose, and perplexity is compared with theirs."
    )
    return Table(f"{name}, to a first answer", TIME, tw.get_num_threads(), rows, [note], scored=False)


def _float32_logits(name: str, ids: list[int]) -> Array:
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    with torch.inference_mode():
        logits: Array = model(torch.tensor([ids])).logits[0].numpy()
    return logits


def _all_logits(new_context: Callable[[], Any], ids: list[int]) -> Callable[[], Array]:
    return partial(new_context().feed, ids, all_logits=True)


def log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(-1, keepdims=True).astype(np.float64)
    result: Array = shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
    return result


def divergence(expected: Array, found: Array) -> float:
    return float((np.exp(expected) * (expected - found)).sum(-1).mean())


def perplexity(log_probabilities: Array, ids: list[int]) -> float:
    return math.exp(-log_probabilities[np.arange(len(ids) - 1), ids[1:]].mean())


def _first_answer(name: str, bits: int) -> tuple[float, dict[str, Figure]]:
    """The seconds that it takes, and on Linux the peak of resident memory."""
    command = [sys.executable, "-c", _FIRST_ANSWER, name, str(bits), paragraphs()[0]]
    start = time.perf_counter()
    status = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    seconds = time.perf_counter() - start
    peak = re.search(r"VmHWM:\s*(\d+) kB", status)
    return seconds, {"peak memory": Figure(int(peak[1]) * 1024 / _MIB, "{:.0f} MiB")} if peak else {}
