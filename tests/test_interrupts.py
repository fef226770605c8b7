"""Ctrl-C at every step of a call whose kernels are compiled. tools/first_call.py does the same for a first call."""

import gc
import inspect
import sys
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw

SAVED_DECODER = Path(__file__).parent / "data" / "decoder-version1"


@pytest.fixture(autouse=True)
def _without_the_collector():
    """It would run other tests' finalizers in the middle of ours."""
    gc.disable()
    yield
    gc.enable()


def interrupts(call):
    """Calls it again and again, and interrupts it at a new step each time, until none is left.

    A step is the start of a function, or the return of a built-in one. Each exception is held while it is yielded, as
    a notebook holds it, so the frames in its traceback get no chance to tidy up.
    """
    tried, places = set(), []

    def step(frame, event, _):
        code = frame.f_code
        # A generator is also "called" to be closed, and Python does not look for signals then.
        is_step = event == "c_return" or (event == "call" and not code.co_flags & inspect.CO_GENERATOR)
        place = (code, frame.f_lasti, frame.f_back.f_code)
        if is_step and code.co_filename != __file__ and place not in tried:
            tried.add(place)
            places.append(f"{code.co_filename}:{frame.f_lineno}")
            raise KeyboardInterrupt  # which also removes this hook

    while True:
        places.clear()
        try:
            sys.setprofile(step)
            call()
        except KeyboardInterrupt:
            yield places[0]
        else:
            sys.setprofile(None)
            assert not places, "the interrupt was lost"
            assert len(tried) > 10
            return


def test_packing_and_freeing_a_large_matrix():
    q = tw.Quantized(np.ones((512, 512), np.int8), 1.0)
    x = np.ones(512, np.float32)
    want = x @ tw.pack(q)
    for place in interrupts(lambda: x @ tw.pack(q)):
        assert np.array_equal(x @ tw.pack(q), want), place


def test_recording_a_program():
    def twice(x):
        return tw.square_abs(x), tw.square_abs(x)

    x = np.int16([[3, 4]])
    tw.program(twice)(x)
    for place in interrupts(lambda: tw.program(twice)(x)):
        assert tw.square_abs(x).tolist() == [25], place


def test_feeding_a_context():
    context = tw.models.load(SAVED_DECODER).context()

    def logits():
        context.truncate(0)
        return context.feed([1, 2, 3])

    want = logits()
    logits()
    for place in interrupts(logits):
        assert np.array_equal(logits(), want), place


def test_encoding(tiny_bert):
    (tiny_bert / "vocab.txt").unlink()
    encoder = tw.models.load(tiny_bert)
    (want,) = encoder.hidden_states([[1, 2, 3]])
    for place in interrupts(lambda: encoder.hidden_states([[1, 2, 3]])):
        assert np.array_equal(encoder.hidden_states([[1, 2, 3]])[0], want), place
