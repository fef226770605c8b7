"""Code that was written for sentence-transformers gets the same from us."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw

TEXTS = ["the moon?", "a", "stale bread, the tide", "the moon, the tide and stale bread. " * 9]


def assert_close(found, expected):
    assert type(found) is type(expected)
    assert_allclose(np.asarray(found), np.asarray(expected), rtol=1e-4, atol=1e-4, strict=True)


@pytest.fixture
def both(sentence_transformers, checkpoint, edit):
    def load(**settings):
        folder = checkpoint()
        prompts = {"query": "query, ", "document": "passage, "}
        sentence_transformers.SentenceTransformer(str(folder), prompts=prompts, **settings).save(
            str(folder), create_model_card=False
        )
        edit(folder / "sentence_bert_config.json", query_length=9)
        return tw.models.load(folder, bits=32), sentence_transformers.SentenceTransformer(str(folder))

    return load


def test_encode(both):
    ours, theirs = both(truncate_dim=50)
    for options in [
        {"batch_size": 2, "show_progress_bar": False, "normalize_embeddings": True, "truncate_dim": 60},
        {"convert_to_tensor": True, "prompt_name": "query"},
        {"convert_to_numpy": False},
        {"precision": "binary"},
        {"precision": "ubinary", "convert_to_tensor": True},
    ]:
        for texts in (TEXTS, TEXTS[0]):
            assert_close(ours.encode(texts, **options), theirs.encode(texts, **options))
    for call in ("encode_query", "encode_document"):
        assert_close(getattr(ours, call)(TEXTS), getattr(theirs, call)(TEXTS))
    assert (ours.prompts, ours.get_embedding_dimension()) == (theirs.prompts, theirs.get_embedding_dimension())

    for precision in ("int8", "uint8"):
        expected = pytest.importorskip("sentence_transformers").quantize_embeddings(ours.encode(TEXTS), precision)
        assert_array_equal(ours.encode(TEXTS, precision=precision), expected, strict=True)


def test_the_limit_can_be_set_and_is_saved(both):
    ours, theirs = both()
    ours.max_seq_length = theirs.max_seq_length = 70
    for encoder in (ours, pickle.loads(pickle.dumps(ours))):
        assert encoder.max_seq_length == encoder.max_length == 70
        assert_close(encoder.encode(TEXTS), theirs.encode(TEXTS))
    with pytest.raises(ValueError, match="max_seq_length is 131, and the model has positions for 130"):
        ours.max_seq_length = 131


@pytest.mark.parametrize("kind", ["cosine", "dot", "euclidean", "manhattan"])
def test_similarity(both, kind):
    ours, theirs = both(similarity_fn_name=kind)
    tensors = theirs.encode(TEXTS, convert_to_tensor=True)
    assert_close(ours.similarity(tensors[0], tensors[1:]), theirs.similarity(tensors[0], tensors[1:]))
    assert_close(
        ours.similarity(tensors[:2].numpy(), tensors.tolist()), theirs.similarity(tensors[:2], tensors).numpy()
    )


def test_predict_and_rank(sentence_transformers, checkpoint):
    import torch

    folder = checkpoint("bert", "ForSequenceClassification", num_labels=1)
    ours, theirs = tw.models.load(folder, bits=32), sentence_transformers.CrossEncoder(str(folder))
    for options in ({}, {"top_k": 2, "return_documents": True, "activation_fn": torch.nn.Identity(), "prompt": "a "}):
        expected = theirs.rank("the tide", TEXTS, **options)
        assert ours.rank("the tide", TEXTS, **options) == [pytest.approx(entry, abs=1e-4) for entry in expected]
    assert ours.rank("the tide", []) == []

    folder = checkpoint("distilbert", "ForSequenceClassification", num_labels=3)
    ours, theirs = tw.models.load(folder, bits=32), sentence_transformers.CrossEncoder(str(folder))
    options = {"apply_softmax": True, "convert_to_tensor": True, "batch_size": 1}
    assert_close(ours.predict([TEXTS[:2]], **options), theirs.predict([TEXTS[:2]], **options))
    with pytest.raises(ValueError, match="rank needs one score for each document"):
        ours.rank("the tide", TEXTS)


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda model: model.encode("a", precision="int4"), ValueError, "precision is 'int4'"),
        (lambda model: model.encode("a", truncate_dim=0), ValueError, "truncate_dim must be at least 1"),
        (lambda model: model.encode("a", batch_size=0), ValueError, "batch_size must be at least 1"),
        (lambda model: model.predict("a", activation_fn=abs), TypeError, "it must be a module of torch.nn"),
        (lambda model: model.similarity([1.0], [1.0, 2.0]), ValueError, "of 1 values cannot be compared"),
    ],
)
def test_bad_arguments_are_named(tiny_bert, call, error, cause):
    with pytest.raises(error, match=cause):
        call(tw.models.load(tiny_bert))
