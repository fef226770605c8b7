"""What an `Encoder` promises whatever its family: its arguments, its bits, threads, pickles and saved folders."""

import json
import multiprocessing
import pickle
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw

pytest.importorskip("tokenizers")

DATA = Path(__file__).parents[2] / "data"
WORDS = ["bread", "stale", "moon", "tides", "café", "."]
TEXTS = [" ".join(np.random.default_rng(count).choice(WORDS, count % 45)) for count in range(60)]


class Table(list):
    """Like a data frame, it iterates over the names of its columns."""

    columns = property(list.copy)


@pytest.fixture
def encoder(tiny_bert):
    return tw.models.load(tiny_bert)


def test_shapes(encoder):
    for texts, shape in [("moon", (80,)), ("", (80,)), ([], (0, 80)), (["moon"], (1, 80)), (iter("ab"), (2, 80))]:
        vectors = encoder.encode(texts, normalize=True)
        assert (vectors.shape, vectors.dtype) == (shape, np.float32)
        np.testing.assert_allclose(np.linalg.norm(vectors, axis=-1), 1, rtol=1e-6)
    assert_array_equal(encoder.encode(np.array(TEXTS[:3])), encoder.encode(tuple(TEXTS[:3])))
    assert (encoder.predict([]).shape, encoder.predict("moon").shape, encoder.labels) == ((0,), (), ["relevance"])
    assert encoder.hidden_states([]) == []
    assert [states.shape for states in encoder.hidden_states([[], [1, 2]])] == [(0, 80), (2, 80)]
    assert [states.shape for states in encoder.hidden_states([[]])] == [(0, 80)]


def test_tokens(encoder):
    assert encoder.tokenize("Stale cafés") == [2, 6, 9, 10, 3]
    assert encoder.detokenize([2, 6, 9, 10, 3]) == "stale cafes"


def test_a_text_of_a_megabyte_is_cut(encoder):
    assert_array_equal(encoder.encode("moon tide " * 100_000), encoder.encode("moon tide " * 19))
    assert not np.array_equal(encoder.encode("moon tide " * 19), encoder.encode("moon tide " * 18))


@pytest.mark.parametrize("bits", [8, 4])
def test_bits_depend_on_no_batch_order_or_thread_count(tiny_bert, bits):
    encoder = tw.models.load(tiny_bert, bits=bits)
    pairs = list(zip(TEXTS, TEXTS[::-1], strict=True))
    tw.set_num_threads(1)
    vectors = np.array([encoder.encode(text) for text in TEXTS])
    scores = np.array([encoder.predict(pair) for pair in pairs])
    assert len(np.unique(vectors, axis=0)) == len(set(TEXTS))
    for threads in (1, 2, 5):
        tw.set_num_threads(threads)
        order = np.random.default_rng(threads).permutation(len(TEXTS))
        assert_array_equal(encoder.encode([TEXTS[index] for index in order]), vectors[order])
        assert_array_equal(encoder.predict([pairs[index] for index in order]), scores[order])


def test_many_threads_share_a_model(tiny_bert):
    expected = tw.models.load(tiny_bert).encode(TEXTS)
    encoder = tw.models.load(tiny_bert)  # so that they race to record its program too
    with ThreadPoolExecutor(8) as pool:
        for start, found in enumerate(pool.map(encoder.encode, (TEXTS[start:] for start in range(60)))):
            assert_array_equal(found, expected[start:])


def test_a_model_pickles_to_a_worker_process(encoder, tiny_bert):
    expected = encoder.encode(TEXTS)
    (tiny_bert / "model.safetensors").unlink()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert_array_equal(pool.submit(encoder.encode, TEXTS).result(), expected)


@pytest.mark.parametrize("bits", [4, 8, 16, 32])
def test_a_saved_model_has_the_same_bits(tiny_bert, tmp_path, bits):
    encoder = tw.models.load(tiny_bert, bits=bits)
    encoder.save(tmp_path / "new" / "saved")
    for again in (tw.models.load(tmp_path / "new" / "saved"), pickle.loads(pickle.dumps(encoder))):
        assert_array_equal(again.encode(TEXTS), encoder.encode(TEXTS))
        assert_array_equal(again.predict(TEXTS), encoder.predict(TEXTS))
    with pytest.raises(ValueError, match=f"was saved with {bits} bits; for"):
        tw.models.load(tmp_path / "new" / "saved", bits=8 if bits == 4 else 4)


def test_a_folder_of_version_1_keeps_its_bits():
    folder = DATA / "version1-encoder"
    expected = json.loads((folder / "expected.json").read_text("utf-8"))
    encoder = tw.models.load(folder)
    assert encoder.encode(expected["text"]).tobytes().hex() == expected["embedding"]
    assert encoder.predict(expected["text"]).tobytes().hex() == expected["score"]


def test_saving_never_touches_a_checkpoint(encoder, tiny_bert):
    before = sorted(tiny_bert.iterdir())
    with pytest.raises(ValueError, match="it holds a checkpoint already"):
        encoder.save(tiny_bert)
    with pytest.raises(ValueError, match="it is a file"):
        encoder.save(tiny_bert / "vocab.txt")
    assert sorted(tiny_bert.iterdir()) == before


def test_ten_times_the_texts_take_no_more_memory_than_their_embeddings(encoder):
    def peak(texts):
        tracemalloc.start()
        try:
            return -encoder.encode(texts).nbytes + tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    row_bytes = encoder.encode(TEXTS * 20)[0].nbytes  # which prepares the calls for full batches
    allowance = 32  # for a text's place in a list and its length, and for the allocator's moods
    assert peak(TEXTS * 200) < peak(TEXTS * 20) + allowance * len(TEXTS) * 200
    assert 2 * allowance <= row_bytes


def test_progress_goes_to_standard_error(encoder, capsys):
    assert_array_equal(encoder.encode(TEXTS, progress=True), encoder.encode(TEXTS))
    out, err = capsys.readouterr()
    assert (out, "100%" in err) == ("", True)


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda model: model.encode(["a", None]), TypeError, "text 1 has type NoneType; it must be a str"),
        (lambda model: model.encode(b"moon"), TypeError, "texts has type bytes"),
        (lambda model: model.encode({"a", "b"}), TypeError, "texts has type set"),
        (lambda model: model.encode({"text": ["a"]}), TypeError, "texts has type dict"),
        (lambda model: model.encode(Table(["text"])), TypeError, "texts has type Table"),
        (lambda model: model.predict(Table(["query", "passage"])), TypeError, "texts_or_pairs has type Table"),
        (lambda model: model.encode("a", prompt="moon " * 38), ValueError, "the prompt fills all 40 tokens"),
        (lambda model: model.encode("a\ud800"), ValueError, "text 0 is not valid Unicode: character 1"),
        (lambda model: model.encode("a", prompt="b", prompt_name="query"), ValueError, "not both"),
        (lambda model: model.predict([("a", "b", "c")]), ValueError, "item 0 has 3 parts"),
        (lambda model: model.predict([("a", 1)]), TypeError, "a text of item 0 has type int"),
        (lambda model: model.hidden_states([[1], [3, 12]]), ValueError, "sequence 1 holds the id 12, and .* 0 to 11"),
        (lambda model: model.hidden_states([[-1]]), ValueError, "sequence 0 holds the id -1"),
        (lambda model: model.hidden_states([[2**32]]), ValueError, "sequence 0 holds the id 4294967296"),
        (lambda model: model.hidden_states([[1] * 41]), ValueError, "has 41 ids, and the model has positions for 40"),
        (lambda model: model.hidden_states([1, 2]), TypeError, "sequence 0 must be a sequence of integers"),
        (lambda model: model.hidden_states([[1.0]]), TypeError, "sequence 0 must be a sequence of integers"),
    ],
)
def test_bad_arguments_are_named(encoder, call, error, cause):
    with pytest.raises(error, match=cause):
        call(encoder)


def test_what_a_model_lacks_is_named(tiny_bert, edit):
    edit(tiny_bert / "config.json", architectures=["BertModel"])
    (tiny_bert / "vocab.txt").unlink()
    encoder = tw.models.load(tiny_bert)
    with pytest.raises(ValueError, match="has no head for sequence classification"):
        encoder.predict("moon")
    with pytest.raises(ValueError, match=r"has no tokenizer\.json or vocab\.txt, so it takes only ids"):
        encoder.encode("moon")


def test_nothing_slow_is_imported(python, tiny_bert, tmp_path):
    tw.models.load(tiny_bert).save(tmp_path / "saved")
    script = f"""
        import sys
        tw.models.load({str(tiny_bert)!r}).encode("moon")
        tw.models.load({str(tmp_path / "saved")!r}).encode("moon")
        slow = {{"torch", "transformers", "huggingface_hub", "ml_dtypes", "rich", "tilewright.kernels.conv"}}
        print(sorted(slow & sys.modules.keys()))
    """
    assert python(script).stdout == "[]\n"
