"""Whole models through `tw.torch.quantize`, against float32 and `quantize_dynamic`. It downloads them."""

import copy
import math
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import transformers

from tilewright.bench import OURS, Call, Contender, Figure, Pace, Row, Settings, Table, Unit, contest
from tilewright.bench.prose import paragraphs, sentences
from tilewright.torch import quantize

ENCODERS = ("sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-uncased")
DECODERS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2")
GROUPS, FOUR_BITS, FLOAT, DYNAMIC = 'inputs="group"', "bits=4", "float32", "quantize_dynamic"

_OPTIONS: dict[str, dict[str, Any]] = {OURS: {}, GROUPS: {"inputs": "group"}, FOUR_BITS: {"bits": 4}}
_SENTENCES, _TIMED_SENTENCES = 256, 8
_WINDOWS, _WINDOW = 4, 512  # of text, for perplexity
_PROMPT, _NEW_TOKENS = 32, 16
_PACE = Pace(rounds=5, turn=0.03)  # a call takes up to a second, and has nothing to set up anew


def run(settings: Settings) -> Iterator[Table]:
    for name in ENCODERS:
        yield from encoder_tables(name, settings)
    for name in DECODERS:
        yield from decoder_tables(name, settings)


def encoder_tables(name: str, settings: Settings) -> Iterator[Table]:
    models, tokenizer = _load(name, transformers.AutoModel, [OURS, GROUPS], settings)
    texts = sentences(32 if settings.quick else _SENTENCES)
    tokenize = partial(tokenizer, padding=True, return_tensors="pt")
    settings.announce(f"{name}: cosines")
    singles = [tokenize([text]) for text in texts]  # quantize_dynamic's error grows with the batch
    vectors = {who: _embed(model, singles) for who, model in models.items()}
    cosines = {who: (vectors[who] * vectors[FLOAT]).sum(-1) for who in models}
    footer = {
        "worst cosine": {who: Figure(float(each.min()), "{:.4f}") for who, each in cosines.items()},
        "mean cosine": {who: Figure(float(each.mean()), "{:.4f}") for who, each in cosines.items()},
    }

    batches = {1: singles[:_TIMED_SENTENCES], _TIMED_SENTENCES: [tokenize(texts[:_TIMED_SENTENCES])]}
    jobs = {f"batches of {size}": partial(_embedding, batches=inputs) for size, inputs in batches.items()}
    for threads in settings.thread_counts:
        rows = [_race(label, _TIMED_SENTENCES, models, job, settings, threads) for label, job in jobs.items()]
        yield Table(name, Unit("sentences/s"), threads, rows, scored=False, footer=footer)


def decoder_tables(name: str, settings: Settings) -> Iterator[Table]:
    models, tokenizer = _load(name, transformers.AutoModelForCausalLM, [OURS, GROUPS, FOUR_BITS], settings)
    tokens = tokenizer("\n\n".join(paragraphs()), return_tensors="pt", verbose=False).input_ids
    settings.announce(f"{name}: perplexity")
    windows = tokens.split(_WINDOW, 1)[: 1 if settings.quick else _WINDOWS]
    scores = {who: _perplexity(model, windows) for who, model in models.items()}
    footer = {
        "perplexity": {who: Figure(score, "{:.2f}") for who, score in scores.items()},
        f"against {FLOAT}": {who: Figure(score / scores[FLOAT] - 1, "{:+.2%}") for who, score in scores.items()},
    }
    for threads in settings.thread_counts:
        decoding, reading = (partial(job, prompt=tokens[:, :_PROMPT]) for job in (_decoding, _reading))
        rows = [
            _race("decoding", _NEW_TOKENS, models, decoding, settings, threads),
            _race(f"a prompt of {_PROMPT}", _PROMPT, models, reading, settings, threads),
        ]
        yield Table(name, Unit("tokens/s"), threads, rows, scored=False, footer=footer)


def _load(name: str, auto: Any, ours: list[str], settings: Settings) -> tuple[dict[str, Any], Any]:
    settings.announce(f"{name}: loading")
    model = auto.from_pretrained(name, dtype=torch.float32).eval()
    models = {who: quantize(copy.deepcopy(model), **_OPTIONS[who]) for who in ours} | {FLOAT: model}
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
            contenders = [
                Contender(who, partial(prepare, model), unscored="ours too" if who in (GROUPS, FOUR_BITS) else "")
                for who, model in models.items()
            ]
            row = contest(label, work, contenders, settings, threads=threads, pace=None if settings.quick else _PACE)
    finally:
        torch.set_num_threads(before)
    row.figures = {f"over {who}": Figure(row.speed(OURS) / row.speed(who)) for who in (FLOAT, DYNAMIC)}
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
