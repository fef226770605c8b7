"""Heads for tokens, and decoders as embedders and rerankers, against transformers and sentence-transformers."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw
from tilewright.models.saved import SAVED_FILE

LONG = "the moon, the tide and stale bread. " * 9
TEXTS = ["the moon?", "a", "stale bread, the tide", LONG]
PAIRS = [("the moon?", "the tide"), ("bread", LONG), ("a", "b")]
CLOSE = {"rtol": 1e-4, "atol": 1e-4, "strict": True}
TEMPLATE = "{% for m in messages %}{{ m.role[0] }} , {{ m.content }} [SEP] {% endfor %}"
TEMPLATE += "{{ 'query ?' if add_generation_prompt else 'tide .' }}"


@pytest.mark.parametrize("family", ["bert", "distilbert", "roberta", "electra", "modernbert", "qwen3", "gpt2"])
@pytest.mark.parametrize(
    ("head", "texts"), [("ForTokenClassification", TEXTS), ("ForQuestionAnswering", PAIRS)], ids=["labels", "answers"]
)
def test_a_head_for_tokens(transformers, checkpoint, family, head, texts):
    folder = checkpoint(family, head, **({"num_labels": 3} if texts is TEXTS else {}))
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = getattr(transformers, f"AutoModel{head}").from_pretrained(folder)
    encoder = tw.models.load(folder, bits=32)
    assert encoder.labels == (["LABEL_0", "LABEL_1", "LABEL_2"] if texts is TEXTS else ["start", "end"])

    for text, found in zip(texts, encoder.predict_tokens(texts), strict=True):
        inputs = tokenizer([text], truncation=True, return_offsets_mapping=True, return_tensors="pt")
        assert_array_equal(found.offsets, inputs.pop("offset_mapping")[0])
        assert found.parts.tolist() == [-1 if part is None else part for part in inputs.sequence_ids()]
        outputs = [tensor[0].detach().numpy() for name, tensor in model(**inputs).items() if "logits" in name]
        assert_allclose(found.logits, np.column_stack(outputs), **CLOSE)
    assert_array_equal(pickle.loads(pickle.dumps(encoder)).predict_tokens(texts[-1]).logits, found.logits)
    with pytest.raises(ValueError, match="use predict_tokens"):
        encoder.predict(texts)


def test_a_model_that_was_saved_without_its_head_still_loads(checkpoint, tmp_path):
    """The first releases dropped a head for tokens."""
    encoder = tw.models.load(checkpoint("bert", "ForTokenClassification"), bits=32)
    encoder.save(tmp_path / "saved")
    contents = tw.load(file := tmp_path / "saved" / SAVED_FILE)
    tw.save(file, {name: part for name, part in contents.items() if "classifier" not in name and "head_" not in name})
    assert_array_equal((old := tw.models.load(file)).encode(TEXTS), encoder.encode(TEXTS))
    with pytest.raises(ValueError, match="has no head that labels tokens"):
        old.predict_tokens(TEXTS)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("qwen3", {}),
        ("gpt2", {}),
        ("qwen3", {"pad_token_id": 3}),  # which ends each text, and is passed over
        ("modernbert", {"classifier_pooling": "mean", "classifier_bias": True, "classifier_activation": "silu"}),
    ],
    ids=str,
)
def test_a_head_for_sequences(transformers, checkpoint, family, settings):
    folder = checkpoint(family, "ForSequenceClassification", num_labels=3, **settings)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    expected = [model(**tokenizer(text, truncation=True, return_tensors="pt")).logits[0].detach() for text in TEXTS]
    assert_allclose(tw.models.load(folder, bits=32).predict(TEXTS), np.array(expected), **CLOSE)


@pytest.mark.parametrize(
    ("family", "head", "settings", "pooling"),
    [
        ("qwen3", "ForCausalLM", {}, "lasttoken"),
        (
            "qwen3",
            "",
            {"is_causal": False, "use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1},
            "mean",
        ),
        ("gemma3_text", "", {"use_bidirectional_attention": True}, "mean"),
        ("gpt2", "", {}, "weightedmean"),
    ],
    ids=str,
)
def test_a_decoder_as_an_embedder(sentence_transformers, checkpoint, tmp_path, family, head, settings, pooling):
    modules = sentence_transformers.sentence_transformer.modules
    first = modules.Transformer(str(checkpoint(family, head, **settings)))
    steps = [first, modules.Pooling(80, pooling), modules.Dense(80, 24), modules.Normalize()]
    theirs = sentence_transformers.SentenceTransformer(modules=steps, prompts={"query": "query, "})
    theirs.save(str(folder := tmp_path / "embedder"), create_model_card=False)
    assert_allclose(tw.models.load(folder, bits=32).encode_query(TEXTS), theirs.encode_query(TEXTS), **CLOSE)

    assert np.isfinite(tw.models.load(folder, bits=32).encode("")).all()  # which has no tokens, for GPT-2

    (encoder := tw.models.load(folder)).save(tmp_path / "saved")
    assert_array_equal(tw.models.load(tmp_path / "saved").encode(TEXTS), [encoder.encode(text) for text in TEXTS])


@pytest.mark.parametrize("template", [None, TEMPLATE])
def test_a_decoder_as_a_reranker(sentence_transformers, checkpoint, tmp_path, template):
    folder = checkpoint("qwen3", "ForCausalLM")
    if template:
        (folder / "chat_template.jinja").write_text(template)
    options = {"processing_kwargs": {"chat_template": {"add_generation_prompt": True}}} if template else {}
    first = sentence_transformers.base.modules.Transformer(str(folder), transformer_task="text-generation", **options)
    last = sentence_transformers.cross_encoder.modules.LogitScore(5, 6)
    theirs = sentence_transformers.CrossEncoder(modules=[first, last], prompts={"a": "tide "}, default_prompt_name="a")
    theirs.save(str(tmp_path / "reranker"), create_model_card=False)
    reranker = tw.models.load(tmp_path / "reranker", bits=32)
    expected = np.array([theirs.predict(pair) for pair in PAIRS])
    assert_allclose(reranker.predict(PAIRS), expected, **CLOSE)
    assert_array_equal(pickle.loads(pickle.dumps(reranker)).predict(PAIRS), reranker.predict(PAIRS))
    with pytest.raises(ValueError, match="all 32 tokens that the model reads"):
        reranker.predict(PAIRS, prompt=LONG)


def test_a_classifier_follows_only_a_template_for_pairs(sentence_transformers, checkpoint):
    folder = checkpoint("qwen3", "ForSequenceClassification", num_labels=1)
    plain = tw.models.load(folder, bits=32).predict(PAIRS)
    (folder / "chat_template.jinja").write_text("{{ messages[0].content if messages[0].role == 'user' }}")
    assert_array_equal(tw.models.load(folder, bits=32).predict(PAIRS), plain)
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    expected = sentence_transformers.CrossEncoder(str(folder)).predict(PAIRS)
    assert_allclose(tw.models.load(folder, bits=32).predict(PAIRS), expected, **CLOSE)


def test_a_reranker_whose_head_is_modules(sentence_transformers, checkpoint, tmp_path):
    modules = sentence_transformers.sentence_transformer.modules
    steps = [modules.Transformer(str(checkpoint("modernbert"))), modules.Pooling(80, "cls"), modules.LayerNorm(80)]
    theirs = sentence_transformers.CrossEncoder(modules=[*steps, modules.Dense(80, 1, module_output_name="scores")])
    theirs.save(str(tmp_path / "reranker"), create_model_card=False)
    assert_allclose(tw.models.load(tmp_path / "reranker", bits=32).predict(PAIRS), theirs.predict(PAIRS), **CLOSE)
