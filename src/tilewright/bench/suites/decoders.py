"""Whole decoders through `tw.models`, against llama.cpp and CTranslate2. It downloads the models."""

import copy
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import tilewright as tw
from tilewright.bench import OURS, Call, Contender, Figure, Pace, Result, Row, Settings, Table, Unit, contest
from tilewright.bench.contests import thread_limit
from tilewright.bench.decoder_peers import CALIBRATED, KINDS, LLAMA_CPP, LlamaCppContext, ctranslate2_generator
from tilewright.bench.decoder_quality import calibrated, quality_table
from tilewright.bench.machine import reading_loops
from tilewright.bench.prose import paragraphs

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LARGE_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
PERPLEXITY_MODEL = "distilbert/distilgpt2"
CTRANSLATE2 = "CTranslate2"

_WITHOUT_FLASH = "llama.cpp without flash attention"
_ALONE = "one alone"
_TOKENS = Unit("tokens/s")
_TOGETHER = 8
_NOTES = [
    "llama.cpp has Q8_0 against 8 bits, Q4_0 against 4, and Q4_K_M against 4 calibrated. It is timed with and without "
    "flash attention, and the faster is shown. CTranslate2 has int8, and keeps no cache between calls.",
    "Bandwidth is the speed of a loop that only reads, in one stream or in eight, as many bytes as a token does: the "
    "weights and the cache.",
]
_GUESSING_NOTES = [
    "Both sides write the same answer, by turns of a token, after a prompt that a context holds already.",
    "Quoted is the share of its runs of three tokens that are in the request: a small model may not do as it is asked.",
]
_CODE = """def weighted_mean(values, weights):
    if len(values) != len(weights):
        raise ValueError("each value needs a weight")
    total = sum(value * weight for value, weight in zip(values, weights))
    return total / sum(weights)
"""


@dataclass(frozen=True)
class Lengths:
    """In tokens, but for the rounds of a race."""

    prompts: tuple[int, ...] = (128, 512)
    cached: int = 2000
    decoded: int = 16  # in one timed call
    answer: int = 32  # to each of the prompts that are decoded together
    guessed: int = 128  # in an answer, with guessing and without
    judged: int = 512  # for accuracy
    rounds: int = 5


_BRIEF = Lengths(
    prompts=(128,), decoded=4, answer=8, guessed=48, judged=256, rounds=2
)  # for a large model, or a quick run
_LARGE_BYTES = 500e6
_SLOW_PARTS = ("cache", "quality")  # each takes llama.cpp minutes with the large model


def run(settings: Settings) -> Iterator[Table]:
    for name in settings.models or [SMALL_MODEL]:
        yield from model_tables(name, settings)
    if settings.models or settings.quick:
        return
    if parts := [part for part in settings.parts if part not in _SLOW_PARTS]:
        yield from model_tables(LARGE_MODEL, replace(settings, parts=parts))
    if "quality" in settings.parts:
        decoders = {"8 bits": tw.models.load(PERPLEXITY_MODEL)}
        yield quality_table(PERPLEXITY_MODEL, decoders, decoders["8 bits"].max_length, settings, with_llama_cpp=False)


def model_tables(name: str, settings: Settings, lengths: Lengths | None = None) -> Iterator[Table]:
    settings.announce(f"{name}: loading")
    decoders = {f"{bits} bits": tw.models.load(name, bits=bits) for bits in (8, 4)}
    if not isinstance(decoders["8 bits"], tw.models.Decoder):
        raise ValueError(f"{name} is an encoder; `tilewright bench encoders` times those")
    # Calibrating a large model takes an hour, so it is done only where accuracy is asked for.
    if "quality" in settings.parts or decoders["8 bits"].nbytes <= _LARGE_BYTES:
        settings.announce(f"{name}: calibrating")
        decoders[CALIBRATED] = tw.models.load(calibrated(name))
    lengths = lengths or (_BRIEF if settings.quick or decoders["8 bits"].nbytes > _LARGE_BYTES else Lengths())
    contests = [_Contests(name, label, decoder, lengths, settings) for label, decoder in decoders.items()]
    for threads in settings.thread_counts:
        if rows := [row for each in contests for row in each.against_peers(threads)]:
            yield Table(name, _TOKENS, threads, rows, _NOTES, scored=False)
        if "together" in settings.parts:
            rows = [each.together(threads) for each in contests]
            yield Table(f"{name}, several prompts", _TOKENS, threads, rows, scored=False)
        if "guessing" in settings.parts and decoders["8 bits"].chat_template:
            rows = [row for each in contests for row in each.guessing(threads)]
            yield Table(f"{name}, guessing ahead", _TOKENS, threads, rows, _GUESSING_NOTES, scored=False)
    del contests  # with the peers' memory
    if "quality" in settings.parts:
        yield quality_table(name, decoders, lengths.judged, settings, with_llama_cpp=True)


class _Contests:
    """The rows of one model at one size of weight. Its contexts are filled once, for all thread counts."""

    def __init__(self, name: str, weights: str, decoder: Any, lengths: Lengths, settings: Settings) -> None:
        self.name = name
        self.weights = weights
        self.decoder = decoder
        self.lengths = lengths
        self.settings = settings
        self.pace = Pace(lengths.rounds, settings.pace.turn)
        self.ids = decoder.tokenize("\n\n".join(paragraphs()))
        decoder._scheduler.guesses = False  # what that gains is shown apart
        self.contexts: dict[tuple[str, int], Any] = {}

    def against_peers(self, threads: int) -> Iterator[Row]:
        parts, cached = self.settings.parts, self.lengths.cached
        if "decoding" in parts:
            yield self._decoding("decoding", 0, threads)
        if "cache" in parts:
            yield self._decoding(f"decoding after {cached}", cached, threads)
        if "prompts" in parts:
            yield from (self._prompt(self.ids[:length], threads) for length in self.lengths.prompts)

    def together(self, threads: int) -> Row:
        """Both sides read short prompts and answer them, and each counts the tokens that it wrote."""
        prompts = [" ".join(paragraph.split()[:2]) for paragraph in paragraphs()[:_TOGETHER]]
        generate = partial(self.decoder.generate, max_tokens=self.lengths.answer)
        contenders = [
            Contender(f"{_TOGETHER} together", lambda: partial(generate, prompts)),
            Contender(_ALONE, lambda: partial(generate, prompts[0])),
        ]
        tokens = [len(answer.ids) for answer in generate(prompts)]
        row = contest(self.weights, sum(tokens), contenders, self.settings, threads=threads, pace=self.pace)
        row.results[_ALONE].seconds *= sum(tokens) / max(tokens[0], 1)
        return row

    def guessing(self, threads: int) -> Iterator[Row]:
        decoders = {"guessing": copy.copy(self.decoder), "plain": self.decoder}
        decoders["guessing"].context().feed(self.ids[:2], all_logits=True)  # which prepares the call that a guess takes
        for kind, request in _requests().items():
            self.settings.announce(label := f"{self.weights}, {kind}")
            messages = [{"role": "user", "content": request}]
            starts = {
                name: partial(decoder.stream, messages, max_tokens=self.lengths.guessed, context=decoder.context())
                for name, decoder in decoders.items()
            }
            with thread_limit(threads):
                for start in starts.values():
                    list(start(max_tokens=3))  # which reads the prompt, and prepares the other calls
                answer, seconds = _by_turns(starts)
            quoted = Figure(_share_quoted(answer, self.decoder.tokenize(request)), "{:.0%}")
            yield Row(label, len(answer), {name: Result(seconds[name]) for name in starts}, figures={"quoted": quoted})

    def _prompt(self, prompt: list[int], threads: int) -> Row:
        contenders = self._contenders(partial(_read, prompt=prompt), 0, threads)
        contenders += self._ctranslate2(prompt, 1, threads)
        pace = replace(self.pace, rounds=max(self.pace.rounds // 2, 1))  # a call takes llama.cpp seconds
        return self._race(f"a prompt of {len(prompt)}", len(prompt), contenders, threads=threads, pace=pace)

    def _decoding(self, label: str, cached: int, threads: int) -> Row:
        count = self.lengths.decoded
        job = partial(_decode, cached=cached, token=self.ids[cached], count=count)
        contenders = self._contenders(job, cached, threads)
        if not cached:
            contenders += self._ctranslate2(self.ids[:1], count, threads)
        token_bytes = self.decoder.nbytes + self._context(OURS, cached).nbytes * bool(cached)
        loops = reading_loops(token_bytes)
        row = self._race(label, count, contenders, threads=threads, pace=self.pace, peak_loops=loops)
        rate = row.speed(OURS) * token_bytes
        row.figures["GB/s"] = Figure(rate / 1e9, "{:.1f}")
        row.figures["of bandwidth"] = Figure(rate / max(row.peaks.values()), "{:.0%}")
        row.peaks.clear()
        return row

    def _race(self, label: str, tokens: int, contenders: list[Contender], **options: Any) -> Row:
        label = f"{self.weights}, {label}"
        row = contest(label, tokens, contenders, self.settings, **options)
        row.absent.pop(_WITHOUT_FLASH, None)
        if other := row.results.pop(_WITHOUT_FLASH, None):
            row.results[LLAMA_CPP] = min(other, row.results.get(LLAMA_CPP, other), key=lambda result: result.seconds)
        peers = [who for who in row.results if who != OURS]
        row.figures = {f"over {who}": Figure(row.speed(OURS) / row.speed(who)) for who in peers}
        return row

    def _contenders(self, job: Callable[[Any], None], cached: int, threads: int) -> list[Contender]:
        """Those that have contexts. The same loop in Python drives them all."""

        def prepare(who: str) -> Call:
            context = self._context(who, cached)
            if isinstance(context, LlamaCppContext):
                context.set_threads(threads)
            return partial(job, context)

        return [Contender(who, partial(prepare, who)) for who in (OURS, LLAMA_CPP, _WITHOUT_FLASH)]

    def _context(self, who: str, cached: int) -> Any:
        if (who, cached) not in self.contexts:
            if who == OURS:
                context = self.decoder.context()
            else:
                length = cached + self.lengths.decoded if cached else max(self.lengths.prompts)
                context = LlamaCppContext(self.name, KINDS[self.weights], length, flash_attn=who == LLAMA_CPP)
            if cached:
                context.feed(self.ids[:cached])
            self.contexts[who, cached] = context
        return self.contexts[who, cached]

    def _ctranslate2(self, prompt: list[int], count: int, threads: int) -> list[Contender]:
        def prepare() -> Call:
            return partial(ctranslate2_generator(self.name, threads), prompt, count)

        return [Contender(CTRANSLATE2, prepare)] if self.weights == "8 bits" else []


def _requests() -> dict[str, str]:
    first, second = paragraphs()[:2]
    return {
        "quoting": f"Copy this paragraph word for word:\n\n{first}",
        "editing code": f"Rename the parameter `weights` to `shares` in this function:\n\n{_CODE}",
        "editing prose": f"Correct the spelling in this paragraph:\n\n{second.replace(' the ', ' teh ')}",
        "free prose": "Describe a morning in a fishing village.",
    }


def _by_turns(starts: Mapping[str, Callable[[], Any]]) -> tuple[list[int], dict[str, float]]:
    """The answer of some streams, and the time of each. The memory's speed drifts too fast for longer turns."""
    streams, seconds = {name: start() for name, start in starts.items()}, dict.fromkeys(starts, 0.0)
    while not all(stream.finish_reason for stream in streams.values()):
        for name, stream in streams.items():
            before = time.perf_counter()
            next(stream, None)
            seconds[name] += time.perf_counter() - before
    answer, *others = (stream.ids for stream in streams.values())
    if any(other != answer for other in others):
        raise RuntimeError("guessing changed an answer")
    return answer, seconds


def _share_quoted(answer: list[int], request: list[int]) -> float:
    written, given = (list(zip(ids, ids[1:], ids[2:], strict=False)) for ids in (answer, request))
    return sum(run in given for run in written) / max(len(written), 1)


def _read(context: Any, prompt: list[int]) -> None:
    context.truncate(0)
    context.feed(prompt)


def _decode(context: Any, cached: int, token: int, count: int) -> None:
    context.truncate(cached)
    for _ in range(count):
        token = int(context.feed([token]).argmax())
