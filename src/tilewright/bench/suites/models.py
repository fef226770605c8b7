"""Whole models through `tw.torch.quantize`, against float32 and `quantize_dynamic`. It downloads them."""

import copy
import math
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import transformers

from tilewright.bench import OURS, Call, Contender, Figure, Row, Settings, Table, Unit, contest
from tilewright.bench.prose import paragraphs
from tilewright.torch import quantize

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
DECODERS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2")
FLOAT, DYNAMIC = "float32", "quantize_dynamic"

_SENTENCES = 256
_WINDOWS, _WINDOW = 8, 512  # of text, for perplexity
_PROMPT, _NEW_TOKENS = 32, 16


def run(settings: Settings) -> Iterator[Table]:
    yield from encoder_tables(ENCODER, settings)
    for name in DECODERS:
        yield from decoder_tables(name, settings)


def encoder_tables(name: str, settings: Settings) -> Iterator[Table]:
    models, tokenizer = _load(name, transformers.AutoModel, settings)
    sentences = [paragraph.partition(". ")[0] for paragraph in paragraphs()][:_SENTENCES]
    batches, cosines = {}, {}
    for size in (1, 16):
        settings.announce(f"{name}: cosines")
        batches[size] = [
            tokenizer(sentences[i : i + size], padding=True, return_tensors="pt")
            for i in range(0, 32 if settings.quick else len(sentences), size)
        ]
        vectors = {who: _embed(model, batches[size]) for who, model in models.items()}
        cosines[size] = {
            f"least cosine, {who}": Figure(float((vectors[who] * vectors[FLOAT]).sum(-1).min()), "{:.4f}")
            for who in models
            if who != FLOAT
        }
    for threads in settings.thread_counts:
        rows = []
        for size, inputs in batches.items():  # the same 16 sentences, one by one or all at once
            prepare = partial(_embedding, batches=inputs[: 16 // size])
            rows.append(_race(f"batches of {size}", 16, models, prepare, settings, threads))
            rows[-1].figures |= cosines[size]
        yield Table(name, Unit("sentences/s"), threads, rows, scored=False)


def decoder_tables(name: str, settings: Settings) -> Iterator[Table]:
    models, tokenizer = _load(name, transformers.AutoModelForCausalLM, settings)
    tokens = tokenizer("\n\n".join(paragraphs()), return_tensors="pt", verbose=False).input_ids
    settings.announce(f"{name}: perplexity")
    windows = tokens.split(_WINDOW, 1)[: 1 if settings.quick else _WINDOWS]
    scores = {who: _perplexity(model, windows) for who, model in models.items()}
    figures = {f"perplexity of {FLOAT}": Figure(scores[FLOAT], "{:.2f}")} | {
        f"of {who}": Figure(scores[who] / scores[FLOAT] - 1, "{:+.2%}") for who in models if who != FLOAT
    }
    for threads in settings.thread_counts:
        decoding, reading = (partial(job, prompt=tokens[:, :_PROMPT]) for job in (_decoding, _reading))
        rows = [
            _race("decoding", _NEW_TOKENS, models, decoding, settings, threads),
            _race(f"a prompt of {_PROMPT}", _PROMPT, models, reading, settings, threads),
        ]
        yield Table(name, Unit("tokens/s"), threads, rows, figures=figures, scored=False)


def _load(name: str, auto: Any, settings: Settings) -> tuple[dict[str, Any], Any]:
    settings.announce(f"{name}: loading")
    model = auto.from_pretrained(name, dtype=torch.float32).eval()
    models = {OURS: quantize(copy.deepcopy(model)), FLOAT: model}
    with warnings.catch_warnings(action="ignore"):  # that it is deprecated
        quantization: Any = torch.ao.quantization
        models[DYNAMIC] = quantization.quantize_dynamic(model, {torch.nn.Linear})
    return models, transformers.AutoTokenizer.from_pretrained(name)


def _race(
    label: str,
    work: int,
    models: dict[str, Any],
    prepare: Callable[[Any], Call],
    settings: Settings,
    threads: int,
) -> Row:
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with torch.inference_mode():
            contenders = [Contender(who, partial(prepare, model)) for who, model in models.items()]
            row = contest(label, work, contenders, settings, threads=threads)
    finally:
        torch.set_num_threads(before)
    row.figures = {f"over {who}": Figure(row.speed(OURS) / row.speed(who)) for who in row.results if who != OURS}
    return row


@torch.inference_mode()
def _embed(model: Any, batches: list[Any]) -> torch.Tensor:
    """Unit vectors, from the mean over each sentence's tokens."""
    sums = [(model(**batch).last_hidden_state * batch.attention_mask[..., None]).sum(1) for batch in batches]
    return torch.nn.functional.normalize(torch.cat(sums))


def _embedding(model: Any, batches: list[Any]) -> Call:
    return partial(_embed, model, batches)


def _reading(model: Any, prompt: torch.Tensor) -> Call:
    return partial(model, prompt, logits_to_keep=1)


def _decoding(model: Any, prompt: torch.Tensor) -> Call:
    """Greedy `generate` from the prompt's first token alone, so that every step is of one token."""
    first, lengths = prompt[:, :1], {"min_new_tokens": _NEW_TOKENS, "max_new_tokens": _NEW_TOKENS}
    mask = torch.ones_like(first)
    return partial(model.generate, first, attention_mask=mask, do_sample=False, pad_token_id=0, **lengths)


@torch.inference_mode()
def _perplexity(model: Any, windows: list[torch.Tensor]) -> float:
    return math.exp(sum(float(model(window, labels=window).loss) for window in windows) / len(windows))
