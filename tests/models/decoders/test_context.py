"""A context's logits depend on its tokens and on nothing else."""

import copy
import os
import pickle
import signal
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from tilewright.models.context import CHUNK

IDS = np.random.default_rng(2).integers(300, size=CHUNK + 50)


@pytest.fixture(scope="module")
def logits(decoder):
    return decoder.context().feed(IDS, all_logits=True)


@pytest.mark.parametrize(("family", "settings"), [("mistral", {"sliding_window": 70}), ("gpt2", {})])
@pytest.mark.parametrize("bits", [4, 8])
def test_the_cuts_of_a_prompt_and_the_threads_change_no_bit(random_model, family, settings, bits):
    decoder = random_model(family, **settings).load(bits=bits)
    whole = decoder.context().feed(IDS, all_logits=True)
    for threads, cuts in [(1, [1, 2, 3, 20, 127, 128, 129, 130]), (3, [5, 300, 301]), (16, range(250, 260))]:
        tw.set_num_threads(threads)
        context = decoder.context()
        chunks = [context.feed(IDS[a:b], all_logits=True) for a, b in pairwise([0, *cuts, len(IDS)])]
        assert_array_equal(np.concatenate(chunks), whole)
    assert_array_equal(decoder.context().feed(IDS), whole[-1])


def test_several_tokens_join_a_warm_cache_of_several_chunks(random_model):
    folder = random_model()
    context = folder.load(bits=32).context()
    context.feed(IDS[:-9])
    np.testing.assert_allclose(context.feed(IDS[-9:], all_logits=True), folder.expected(IDS)[-9:], atol=0.01)


def test_truncate(decoder, logits):
    context = decoder.context()
    context.feed([*IDS[:10], *[7] * 200])
    two_pages = context.nbytes
    context.truncate(10)
    assert (len(context), context.nbytes) == (10, two_pages // 2)
    assert_array_equal(context.feed(IDS[10:15]), logits[14])
    context.truncate(0)
    assert context.nbytes == 0  # or the benchmark, which reads one prompt again and again, would time one token
    assert_array_equal(context.feed(IDS[:1]), logits[0])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda context: context.feed([1, 300]), ValueError, "the id 300, and the model's ids are 0 to 299"),
        (lambda context: context.feed([300]), ValueError, "the id 300"),
        (lambda context: context.feed([True]), TypeError, "integers"),
        (lambda context: context.feed([-1]), ValueError, "the id -1"),
        (lambda context: context.feed([2**70]), TypeError, "integers"),
        (lambda context: context.feed([1.0]), TypeError, "integers"),
        (lambda context: context.feed("text"), TypeError, "integers"),
        (lambda context: context.feed([[1]]), TypeError, "integers"),
        (lambda context: context.feed([]), ValueError, "no ids"),
        (lambda context: context.feed([1] * 591), ValueError, "591 more tokens would make 601, .* holds 600"),
        (lambda context: context.truncate(11), ValueError, "11 tokens of a context that has 10"),
        (lambda context: context.truncate(-1), ValueError, "at least 0"),
        (lambda context: context.truncate(1.0), TypeError, "an integer"),
    ],
)
def test_an_error_leaves_it_as_it_was(decoder, logits, call, error, message):
    context = decoder.context()
    context.feed(IDS[:10])
    with pytest.raises(error, match=message):
        call(context)
    assert len(context) == 10
    assert_array_equal(context.feed(IDS[10:12]), logits[11])


@pytest.mark.parametrize(
    "call",
    [
        lambda decoder, context: context.feed([5] * (2 * CHUNK)),
        lambda decoder, context: decoder.generate("It shares no token.", context=context),
    ],
)
def test_ctrl_c_leaves_it_as_it_was(decoder, logits, interrupt, call):
    context = decoder.context()
    context.feed(IDS[:10])
    interrupt(2)
    with pytest.raises(KeyboardInterrupt):
        call(decoder, context)
    assert len(context) == 10
    assert_array_equal(context.feed(IDS[10:12]), logits[11])


def test_memory_follows_the_tokens_and_not_the_limit(reciting):
    decoder = reciting("EN", max_position_embeddings=2**31 - 1).load()
    decoder.context().feed([1, 2])
    tracemalloc.start()
    try:
        peaks = {}
        for length in (2 * CHUNK, 20 * CHUNK):
            tracemalloc.reset_peak()
            context = decoder.context()
            context.feed(np.ones(length, int))
            peaks[length] = tracemalloc.get_traced_memory()[1]
            assert context.nbytes == length * 2 * 2 * (16 * 2 + 1)  # keys and values, in two heads of 16
    finally:
        tracemalloc.stop()
    assert peaks[2 * CHUNK] < 2**21
    assert peaks[20 * CHUNK] < 10 * peaks[2 * CHUNK]


def test_many_threads_share_a_decoder(decoder, logits):
    def read(length):
        context = decoder.context()
        context.feed(IDS[:length])
        return [context.feed([token]) for token in IDS[length : length + 20]]

    lengths = range(10, 130, 10)
    with ThreadPoolExecutor(6) as threads:
        for length, found in zip(lengths, threads.map(read, lengths), strict=True):
            assert_array_equal(found, logits[length : length + 20])


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_is_a_branch(decoder, logits, duplicate):
    context = decoder.context()
    context.feed(IDS[:10])
    branch = duplicate(context)
    context.truncate(3)
    context.feed([7] * 200)
    assert (len(branch), 2 * branch.nbytes) == (10, context.nbytes)
    assert_array_equal(branch.feed(IDS[10:12]), logits[11])
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(branch)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
@pytest.mark.parametrize(
    ("use", "held_in"),
    [(copy.copy, "_require_idle"), (lambda context: context.feed([7]), "_make_room")],
    ids=["copy", "feed"],
)
def test_a_fork_while_another_thread_has_the_context(decoder, logits, monkeypatch, use, held_in):
    context = decoder.context()
    context.feed(IDS[:10])
    inside, forked = threading.Event(), threading.Event()
    monkeypatch.setattr(tw.nn.Cache, held_in, lambda *args: (monkeypatch.undo(), inside.set(), forked.wait()))
    thread = threading.Thread(target=use, args=(context,))
    thread.start()
    inside.wait()
    if not (child := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(20)
        try:
            twins = copy.copy(context), context
            os._exit(sum(not np.array_equal(twin.feed(IDS[10:12]), logits[11]) for twin in twins))
        finally:
            os._exit(3)
    forked.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


def test_the_limit_cannot_be_changed(decoder):
    with pytest.raises(AttributeError):
        decoder.max_length = 100


def test_a_pickled_decoder_has_the_same_bits(decoder, logits):
    assert b"models.decoder" not in pickle.dumps(decoder)  # that module may move
    assert_array_equal(pickle.loads(pickle.dumps(decoder)).context().feed(IDS[:9]), logits[8])


@pytest.mark.parametrize("family", ["qwen3", "gpt2"])
@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("bits", [4, 8, 16])
def test_a_saved_decoder_is_the_same(random_model, tmp_path, family, tied, bits):
    decoder = random_model(family, tie_word_embeddings=tied).load(bits=bits)
    decoder.save(tmp_path / "saved")
    loaded = tw.models.load(tmp_path / "saved")
    assert_array_equal(loaded.context().feed(IDS[:9]), decoder.context().feed(IDS[:9]))
    messages = [{"role": "user", "content": "Hi"}]
    assert loaded.chat(messages, max_tokens=5).ids == decoder.chat(messages, max_tokens=5).ids
    assert loaded.nbytes == decoder.nbytes
