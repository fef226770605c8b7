"""Callers share steps, pages and a budget, and guess ahead. None of it changes an answer."""

import copy
import os
import signal
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import numpy as np
import pytest

import tilewright as tw
from tilewright.models.context import CHUNK
from tilewright.models.generation import Answer
from tilewright.models.guessing import Guesser
from tilewright.models.scheduler import Job

COUNTING = ("▁one", "▁two", "▁three", "▁four", "▁five")
SAMPLING = {"temperature": 0.7, "seed": 3, "repetition_penalty": 1.1, "logprobs": 1}
LETTERS = dict.fromkeys(range(70, 90), 50)  # so that each token is a fragment
LONG = np.random.default_rng(0).integers(4, 300, 2 * CHUNK).tolist()


@pytest.fixture
def fresh(decoder):
    """A decoder whose scheduler a test may change."""
    return copy.copy(decoder)


def test_threads_share_steps_and_get_what_they_would_alone(decoder, runs, monkeypatch):
    def answer(index):
        options = {"max_tokens": 20, **(SAMPLING if index % 2 else {})}
        return (
            "".join(decoder.stream([5 + index], **options)) if index < 4 else decoder.generate([5 + index], **options)
        )

    alone = [answer(index) for index in range(8)]
    everyone = threading.Event()
    plan = decoder._scheduler._plan
    monkeypatch.setattr(
        decoder._scheduler, "_plan", lambda jobs: plan(jobs) if everyone.is_set() or len(jobs) == 8 else {}
    )
    advance = decoder._scheduler._advance
    monkeypatch.setattr(decoder._scheduler, "_advance", lambda found: (found and everyone.set(), advance(found)))
    runs.clear()
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(answer, range(8))) == alone
    assert runs[0] == 8
    assert len(runs) == 20


def test_a_long_prompt_is_read_between_anothers_tokens(fresh, runs):
    fresh._scheduler.guesses = False
    stream = fresh.stream([5], max_tokens=9, logit_bias=LETTERS)
    first = next(stream)
    runs.clear()
    answer = fresh.generate(LONG, max_tokens=1)
    assert runs == [CHUNK, CHUNK, 3]
    assert first + "".join(stream) == fresh.generate([5], max_tokens=9, logit_bias=LETTERS)
    assert answer.ids == [fresh.context().feed(LONG).argmax()]


def test_a_short_prompt_does_not_wait_for_all_of_a_long_one(reciting, runs):
    decoder = reciting("EN", max_position_embeddings=2000).load()
    long, short = (Job(decoder.stream(ids, max_tokens=1)._answer, SimpleQueue()) for ids in ([5] * 1500, [6, 7]))
    decoder._scheduler.wait([long, short], lambda: short.is_over)
    assert len(runs) <= 2
    assert not long.is_over


def test_prompts_that_begin_alike_read_that_once(decoder, runs):
    prompts = [[*LONG[:300], 7 + index, 9] for index in range(4)]
    alone = [decoder.generate(prompt, max_tokens=3).ids for prompt in prompts]
    runs.clear()
    assert [answer.ids for answer in decoder.generate(prompts, max_tokens=3)] == alone
    assert sum(runs) < 330


def test_kept_caches_serve_later_prompts_within_the_budget(fresh, runs):
    expected = fresh.generate([*LONG[:200], 9], max_tokens=1).ids
    fresh._scheduler.keeps_caches = True
    for budget, unread in [(2**30, 1), (0, 201)]:
        fresh.cache_budget = budget
        fresh.generate(LONG[:250], max_tokens=1)
        assert fresh.generate([*LONG[:200], 9], max_tokens=1).ids == expected
        assert runs[-1] == unread


def test_a_small_budget_makes_answers_wait_and_changes_none(fresh, monkeypatch):
    prompts = [LONG[index : index + 120] for index in range(4)]
    expected = [answer.ids for answer in fresh.generate(prompts, max_tokens=20, **SAMPLING)]
    fresh.cache_budget = 3 * fresh._scheduler._page_bytes  # three may begin, and only one may grow to two pages
    sizes = []
    logits = fresh._runner.logits

    def measured(requests):
        found = logits(requests)
        sizes.append(sum(request.prefix.cache.nbytes for request in requests))
        return found

    monkeypatch.setattr(fresh._runner, "logits", measured)
    assert [answer.ids for answer in fresh.generate(prompts, max_tokens=20, **SAMPLING)] == expected
    assert max(sizes) == fresh.cache_budget


@pytest.mark.parametrize("where", ["network", "choice"])
def test_an_error_touches_no_other_answer(decoder, monkeypatch, where):
    expected = decoder.generate([5], max_tokens=9, logit_bias=LETTERS)
    stream = decoder.stream([5], max_tokens=9, logit_bias=LETTERS)
    first = next(stream)
    logits = decoder._runner.logits

    def failing(requests):
        if where == "network" and any(request.ids[0] == 6 for request in requests):
            raise MemoryError
        return logits(requests)

    monkeypatch.setattr(decoder._runner, "logits", failing)
    with pytest.raises(MemoryError if where == "network" else ValueError):
        decoder.generate([6], logit_bias=dict.fromkeys(range(300), -np.inf))
    assert first + "".join(stream) == expected


def test_ctrl_c_in_anothers_answer_waits_until_that_is_whole(decoder, monkeypatch):
    expected = decoder.generate([5], max_tokens=9, logit_bias=LETTERS, **SAMPLING)
    stream = decoder.stream([5], max_tokens=9, logit_bias=LETTERS, **SAMPLING)
    first = next(stream)
    append = Answer._append
    monkeypatch.setattr(
        Answer, "_append", lambda *args: (monkeypatch.undo(), signal.raise_signal(signal.SIGINT), append(*args))
    )
    with pytest.raises(KeyboardInterrupt):
        decoder.generate([6])
    assert first + "".join(stream) == expected


@pytest.mark.parametrize("ending", ["close", "drop", "neglect"])
def test_a_stream_that_nobody_reads_stops_costing(reciting, runs, ending):
    decoder = reciting(*COUNTING).load()
    decoder._scheduler.guesses = False
    stream = decoder.stream("Go", max_tokens=500)
    next(stream)
    cache = weakref.ref(stream._job.prefix.cache)
    if ending == "close":
        stream.close()
        assert list(stream) == []
    elif ending == "drop":
        del stream
    assert (cache() is None) == (ending != "neglect")
    runs.clear()
    decoder.generate([5], max_tokens=100)
    assert sum(runs) == (131 if ending == "neglect" else 100)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_fork_while_another_thread_takes_a_step(decoder, monkeypatch):
    expected = decoder.generate([5], max_tokens=3).ids
    inside, forked = threading.Event(), threading.Event()
    monkeypatch.setattr(
        decoder._scheduler, "_plan", lambda jobs: (monkeypatch.undo(), inside.set(), forked.wait(), {})[3]
    )
    thread = threading.Thread(target=decoder.generate, args=([6],), kwargs={"max_tokens": 2})
    thread.start()
    inside.wait()
    if not (child := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(20)
        try:
            os._exit(decoder.generate([5], max_tokens=3).ids != expected)
        finally:
            os._exit(3)
    forked.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


def test_an_answer_that_repeats_takes_few_steps(reciting, runs):
    assert reciting(*COUNTING).load().generate("Go", max_tokens=100) == " one two three four five" * 20
    assert len(runs) < 35


def test_an_answer_may_end_among_guesses_that_are_right(reciting, runs):
    decoder = reciting(*COUNTING).load()
    prompt = decoder.generate("Go", max_tokens=20).ids
    runs.clear()
    answer = decoder.generate(prompt, stop=" three")
    assert (answer, len(answer.ids), len(runs)) == (" one two", 3, 2)


def test_a_guess_is_no_longer_than_is_asked():
    assert Guesser([1, 2, 3, 4] * 5).guess(2) == [1, 2]


@pytest.mark.parametrize("options", [{}, SAMPLING, {"temperature": 2, "seed": 1}], ids=str)
@pytest.mark.parametrize("bits", [8, 32])
def test_guessing_changes_no_bit(random_model, monkeypatch, options, bits):
    """With few tokens to choose from, some guesses are right and some are wrong."""
    decoder = random_model(eos_token_id=None).load(bits=bits)
    options = {**options, "max_tokens": 150, "logit_bias": dict.fromkeys([70, 71, 72], 50)}
    prompt = np.random.default_rng(0).integers(70, 73, 40).tolist()
    kept = []
    learn = Guesser.learn
    monkeypatch.setattr(Guesser, "learn", lambda self, count: (kept.append(count), learn(self, count)))
    guessed = decoder.generate(prompt, **options)
    assert min(kept) == 0 < max(kept)
    decoder._scheduler.guesses = False
    plain = decoder.generate(prompt, **options)
    assert (guessed, guessed.ids, guessed.logprobs) == (plain, plain.ids, plain.logprobs)


def test_copies_of_a_cache_share_pages_until_one_writes():
    def extend(cache, count, value):
        x = np.full((count, 1, 16), value, np.float32)
        with tw.nn.extending([cache], [count]) as step:
            return tw.nn.cached_attention(0 * x, x, x, step, 0)[-1, 0, 0]

    extend(cache := tw.nn.Cache(1, 1, 16), 200, 1)
    twin = copy.copy(cache)
    twin.truncate(150)
    assert extend(twin, 50, 5) == pytest.approx(2)
    assert extend(cache, 200, 0) == pytest.approx(0.5)
    assert [ours is theirs for ours, theirs in zip(cache._pages, twin._pages, strict=False)] == [True, False]
