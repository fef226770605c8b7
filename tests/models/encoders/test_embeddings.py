"""`encode` and `predict`, against sentence-transformers in float32."""

import json
import pickle

import numpy as np
import pytest

import tilewright as tw

LONG = "the moon, the tide and Stale bread. " * 9
TEXTS = ["The moon?", "", " stale  café\tbread \n", LONG, "a", "月 🌙 [SEP] </s> <pad>"]
CLASSIFIER = "ForSequenceClassification"


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=3e-5, strict=True)


@pytest.fixture
def compare(sentence_transformers):
    def run(folder, texts=TEXTS, *, normalize=False, **options):
        theirs = sentence_transformers.SentenceTransformer(str(folder), local_files_only=True)
        ours = tw.models.load(folder, bits=32)
        found = ours.encode(texts, normalize=normalize, **options)
        assert_close(found, theirs.encode(texts, normalize_embeddings=normalize, **options))
        assert (ours.dimension, ours.max_length) == (found.shape[-1], theirs.max_seq_length)
        return ours

    return run


@pytest.fixture
def compare_scores(sentence_transformers):
    def run(folder, pairs):
        theirs = sentence_transformers.CrossEncoder(str(folder), local_files_only=True)
        ours = tw.models.load(folder, bits=32)
        assert_close(ours.predict(pairs), theirs.predict(pairs))
        return ours

    return run


@pytest.fixture
def with_modules(sentence_transformers, checkpoint, tmp_path):
    """Saves a BERT with the modules that a function makes, given their package."""
    import torch
    from sentence_transformers.sentence_transformer import modules

    def save(make, **options):
        torch.manual_seed(0)
        steps = [modules.Transformer(str(checkpoint())), *make(modules)]
        model = sentence_transformers.SentenceTransformer(modules=steps, **options)
        model.save(str(tmp_path / "modules"), create_model_card=False)
        return tmp_path / "modules"

    return save


def test_a_folder_with_no_modules_gets_the_mean(checkpoint, compare, family):
    compare(checkpoint(family))


@pytest.mark.parametrize("mode", ["cls", "max", "mean_sqrt_len_tokens", "lasttoken", ("weightedmean", "cls")], ids=str)
def test_pooling_is_read_from_the_folder(with_modules, compare, mode):
    compare(with_modules(lambda modules: [modules.Pooling(80, mode)]))


def test_pooling_as_older_releases_wrote_it(checkpoint, compare, edit):
    folder = checkpoint()
    kinds = {"": "Transformer", "1_Pooling": "Pooling", "2_Normalize": "Normalize"}  # the last folder does not exist
    listed = [
        {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for index, (path, kind) in enumerate(kinds.items())
    ]
    (folder / "modules.json").write_text(json.dumps(listed))
    (folder / "1_Pooling").mkdir()
    flags = {"pooling_mode_mean_tokens": False, "pooling_mode_max_tokens": True, "pooling_mode_cls_token": True}
    edit(folder / "1_Pooling/config.json", word_embedding_dimension=80, **flags)
    edit(folder / "sentence_bert_config.json", max_seq_length=20, do_lower_case=False)
    assert compare(folder).dimension == 160


def test_the_transformer_in_a_folder_of_its_own_as_the_first_releases_saved_it(with_modules, compare, edit):
    folder = with_modules(lambda modules: [modules.Pooling(80, "cls"), modules.Dense(80, 24)])
    modules = json.loads((folder / "modules.json").read_text())
    modules[0]["path"] = "0_Transformer"
    modules[2]["path"] = (folder / "2_Dense").rename(folder / "projection").name
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "sentence_bert_config.json").unlink()
    (inner := folder / "0_Transformer").mkdir()
    for file in ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"):
        (folder / file).rename(inner / file)
    edit(inner / "sentence_roberta_config.json", max_seq_length=9)
    encoder = compare(folder)
    assert encoder.max_length == 9
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(encoder)).encode(TEXTS), encoder.encode(TEXTS))


def test_modules_after_the_pooling_survive_saving(with_modules, compare, tmp_path):
    import torch

    def make(modules):
        norm = modules.LayerNorm(24)
        norm.norm.bias.data.normal_()
        plain = modules.Dense(24, 20, bias=False, activation_function=torch.nn.Identity())
        return [modules.Pooling(80), modules.Dense(80, 24), modules.Dropout(), norm, plain, modules.Normalize()]

    encoder = compare(with_modules(make))
    encoder.save(tmp_path / "saved")
    np.testing.assert_array_equal(tw.models.load(tmp_path / "saved").encode(TEXTS), encoder.encode(TEXTS))


def test_an_embedding_is_cut_before_it_is_normalized(with_modules, compare, edit):
    folder = with_modules(lambda modules: [modules.Pooling(80), modules.Normalize()])
    edit(folder / "config_sentence_transformers.json", truncate_dim=30)
    assert compare(folder, normalize=True).dimension == 30


@pytest.mark.parametrize(("mode", "include_prompt"), [("mean", True), ("mean", False), ("cls", False)])
def test_prompts(with_modules, compare, mode, include_prompt):
    prompts = {"query": "query, ", "passage": "the passage. "}
    folder = with_modules(
        lambda modules: [modules.Pooling(80, mode, include_prompt)], prompts=prompts, default_prompt_name="passage"
    )
    for options in ({}, {"prompt_name": "query"}, {"prompt": "stale "}, {"prompt": ""}):
        encoder = compare(folder, **options)
    with pytest.raises(ValueError, match=r"prompt_name is 'question', and the model's prompts are .*'passage'"):
        encoder.encode(TEXTS, prompt_name="question")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda modules: [modules.Pooling(80, "weightedmean", False)], "not supported without include_prompt"),
        (lambda modules: [modules.CNN(80), modules.Pooling(768)], "module 1 is 'CNN', which is not supported"),
    ],
)
def test_a_module_that_we_lack_is_refused_by_name(with_modules, make, cause):
    with pytest.raises(ValueError, match=cause):
        tw.models.load(with_modules(make))


@pytest.mark.parametrize(("own", "of_tokenizer", "limit"), [(10, 20, 10), (20, 10, 20), (None, 10**30, 130)])
def test_files_that_disagree_on_the_limit(with_modules, compare, edit, own, of_tokenizer, limit):
    folder = with_modules(lambda modules: [modules.Pooling(80)])
    edit(folder / "sentence_bert_config.json", max_seq_length=own)
    edit(folder / "tokenizer_config.json", model_max_length=of_tokenizer)
    assert compare(folder, [LONG * 3, "a"]).max_length == limit


def test_no_limit_exceeds_the_positions(checkpoint, edit):
    """sentence-transformers fails here, since it forgets that RoBERTa's positions start at 2."""
    edit((folder := checkpoint("roberta")) / "sentence_bert_config.json", max_seq_length=512)
    encoder = tw.models.load(folder, bits=32)
    assert (encoder.max_length, encoder.encode(LONG * 3).shape) == (128, (80,))


def test_the_tokenizers_own_padding_and_cut_are_ignored(checkpoint, compare):
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(file := str((folder := checkpoint()) / "tokenizer.json"))
    tokenizer.enable_padding(length=16)
    tokenizer.enable_truncation(16)
    tokenizer.save(file)
    assert len(compare(folder).tokenize(LONG)) > 100


@pytest.mark.parametrize(
    ("family", "file", "setting"),
    [
        ("roberta", "sentence_bert_config.json", {"do_lower_case": True}),
        ("bert", "tokenizer_config.json", {"do_lower_case": False}),
        ("bert", "tokenizer_config.json", {"strip_accents": False}),
        ("bert", "tokenizer_config.json", {"truncation_side": "left"}),
    ],
)
def test_the_tokenizers_settings(sentence_transformers, checkpoint, compare, edit, family, file, setting):
    folder = checkpoint(family)
    sentence_transformers.SentenceTransformer(str(folder)).save(str(folder), create_model_card=False)
    before = tw.models.load(folder, bits=32).encode(TEXTS)
    edit(folder / file, **setting)
    assert not np.allclose(compare(folder).encode(TEXTS), before, atol=1e-3)


def test_a_vocabulary_with_no_tokenizer_file(checkpoint, compare):
    vocabulary = json.loads((file := (folder := checkpoint()) / "tokenizer.json").read_text("utf-8"))["model"]["vocab"]
    file.unlink()
    (folder / "vocab.txt").write_text("".join(f"{token}\n" for token in vocabulary), "utf-8", newline="\r\n")
    compare(folder)


@pytest.mark.parametrize("family", ["bert", "roberta", "xlm-roberta"])
def test_long_texts_are_cut_at_the_same_token(checkpoint, compare, family):
    """Only their starts are tokenized. Some of these have few tokens there, or split a long word."""
    texts = [
        LONG * 30,
        " " * 3000 + LONG,
        "tide" * 1000 + LONG,
        *("the " * 9 + " " * n + "a" * 2000 for n in (380, 1930)),
    ]
    compare(checkpoint(family), texts)


def test_a_vocabulary_of_another_size_than_the_tokenizers(checkpoint, compare):
    compare(checkpoint(vocab_size=200))
    encoder = tw.models.load(checkpoint("distilbert", vocab_size=12), bits=32)
    assert encoder.encode("the moon").shape == (80,)
    with pytest.raises(ValueError, match="the token 'z', which is in the tokenizer but not in the model"):
        encoder.encode("the z")


def test_pairs_have_their_types_and_separators_and_the_longer_side_is_cut(checkpoint, compare_scores, family):
    counts = [(0, 0), (2, 3), (3, 40), (40, 3), (20, 20), (20, 21), (21, 20), (14, 15), (15, 15), (5, 0)]
    pairs = [(" ".join(["the"] * first), " ".join(["a"] * second)) for first, second in counts]
    encoder = compare_scores(checkpoint(family, CLASSIFIER, num_labels=1), [*pairs, (LONG, TEXTS[2])])
    assert encoder.predict(pairs[1]) == encoder.predict([list(pairs[1])])[0]


@pytest.mark.parametrize(
    "setting",
    [
        {"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"},
        {"sentence_transformers": {"activation_fn": "torch.nn.modules.activation.Tanh"}},
    ],
)
def test_a_rerankers_activation_is_read_from_its_config(checkpoint, compare_scores, edit, setting):
    edit((folder := checkpoint("bert", CLASSIFIER, num_labels=1)) / "config.json", **setting)
    compare_scores(folder, [TEXTS[:2], TEXTS[2:4]])


def test_a_reranker_as_sentence_transformers_saves_it(sentence_transformers, checkpoint, compare_scores, tmp_path):
    import torch

    original = str(checkpoint("bert", CLASSIFIER, num_labels=1))
    reranker = sentence_transformers.CrossEncoder(original, max_length=12, activation_fn=torch.nn.Identity())
    reranker.save(str(tmp_path / "saved"), create_model_card=False)
    assert compare_scores(tmp_path / "saved", [TEXTS[:2], TEXTS[2:4]]).max_length == 12
    for pair in (["the moon", "stale bread"], np.array(["the moon", "stale bread"])):
        compare_scores(tmp_path / "saved", pair)


def test_a_classifiers_logits_and_labels(transformers, checkpoint, family):
    folder = checkpoint(family, CLASSIFIER, id2label={2: "good", 0: "bad", 1: "fair"})
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(TEXTS[:5], padding=True, truncation=True)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    expected = model(**inputs.convert_to_tensors("pt")).logits.detach().numpy()
    encoder = tw.models.load(folder, bits=32)
    assert encoder.labels == ["bad", "fair", "good"]
    assert_close(encoder.predict(TEXTS[:5]), expected)
    assert_close(encoder.predict(TEXTS[0]), expected[0])
