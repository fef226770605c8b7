"""Generating text: where it stops, how it streams, and what does not change it."""

import pickle

import numpy as np
import pytest

from tilewright.models.scheduler import MAX_BATCH

COUNTING = ("▁one", "▁two", "▁three", "▁four")
SAMPLING = {"temperature": 0.9, "top_k": 40, "top_p": 0.9, "seed": 7}


def spelled(text):
    return [f"<0x{byte:02X}>" for byte in text.encode()]


def outcome(completion):
    return completion, completion.finish_reason, completion.ids


def test_greedy_tokens_are_transformers(random_model):
    import torch

    folder = random_model()
    decoder = folder.load(bits=32)
    prompt = decoder.tokenize("Hello")
    expected = folder.network.generate(torch.tensor([prompt]), max_new_tokens=20, do_sample=False)[0, len(prompt) :]
    assert decoder.generate("Hello", max_tokens=20).ids == expected.tolist()


@pytest.mark.parametrize(
    ("config", "generation_config", "text"),
    [(2, None, " one two"), ([3, 2], None, " one"), (None, 3, " one"), (3, [2, 299], " one two")],
)
def test_end_tokens(reciting, config, generation_config, text):
    folder = reciting("▁one", "<|end|>", "▁two", "</s>", eos_token_id=config)
    answer = folder.edit("generation_config.json", eos_token_id=generation_config).load().generate("Go")
    assert (answer, answer.finish_reason) == (text, "stop")


def test_the_call_says_how_long_and_how_random_an_answer_is(reciting):
    folder = reciting(*COUNTING).edit("generation_config.json", do_sample=True, temperature=50, max_new_tokens=1)
    assert folder.load().generate("Go", max_tokens=3) == " one two three"


@pytest.mark.parametrize("file", ["generation_config.json", "config.json"])
def test_the_models_own_penalties_are_those_of_transformers(random_model, file):
    import torch

    folder = random_model()
    plain = folder.load(bits=32).generate("Hello", max_tokens=30).ids
    settings = {"repetition_penalty": 1.3, "suppress_tokens": plain[1:3], "begin_suppress_tokens": plain[:1]}
    (folder.path / "generation_config.json").unlink()
    decoder = folder.edit(file, **settings).load(bits=32)
    prompt = decoder.tokenize("Hello")
    expected = folder.network.generate(torch.tensor([prompt]), max_new_tokens=30, **settings)[0, len(prompt) :]
    for same in (decoder, pickle.loads(pickle.dumps(decoder))):
        assert same.generate("Hello", max_tokens=30).ids == expected.tolist()
    assert decoder.generate("Hello", max_tokens=30, repetition_penalty=1).ids != expected.tolist()


def test_the_models_own_filters_and_stop_strings_are_defaults(reciting):
    decoder = reciting(*COUNTING).edit("generation_config.json", top_k=1, stop_strings=["four"]).load()
    assert decoder.generate("Go", temperature=99) == " one two three "
    assert decoder.generate("Go", temperature=99, top_k=300, max_tokens=3, seed=0) != " one two three"


@pytest.mark.parametrize("settings", [{"num_beams": 4}, {"forced_eos_token_id": 2}, {"top_p": 7}], ids=str)
def test_a_setting_of_generation_that_we_lack_stops_only_generation(reciting, settings):
    decoder = reciting("EN").edit("generation_config.json", **settings).load()
    assert decoder.context().feed([1]).shape == (300,)
    for same in (decoder, pickle.loads(pickle.dumps(decoder))):
        for call, prompt in ((same.generate, "Go"), (same.generate, ["Go"]), (same.stream, "Go")):
            with pytest.raises(ValueError, match=rf"because of generation_config\.json: {next(iter(settings))} "):
                call(prompt)


def test_biases_and_penalties_follow_their_formula(decoder):
    options = {"presence_penalty": 0.5, "frequency_penalty": -0.75, "logit_bias": {7: 2.5, 9: -np.inf}}
    answer = decoder.generate("Go", max_tokens=30, **options).ids
    rows = decoder.context().feed(decoder.tokenize("Go") + answer, all_logits=True)[-31:-1]
    rows[:, [7, 9]] += [2.5, -np.inf]
    counts = np.array([np.bincount(answer[:index], minlength=300) for index in range(30)])
    assert answer == (rows + 0.75 * counts - 0.5 * (counts > 0)).argmax(1).tolist()
    assert answer != decoder.generate("Go", max_tokens=30).ids


def test_a_huge_prompt_is_refused_from_its_start(decoder):
    for prompt in ("word " * 2_000_000, [{"role": "user", "content": "word " * 2_000_000}]):
        with pytest.raises(ValueError, match="the prompt has more than 600 tokens"):
            decoder.stream(prompt)


@pytest.mark.parametrize(("count", "text"), [(0, ""), (1, " one"), (5, " one two three four one")])
def test_max_tokens(reciting, count, text):
    answer = reciting(*COUNTING).load().generate("Go", max_tokens=count)
    assert (answer, answer.finish_reason, len(answer.ids)) == (text, "length", count)


def test_an_answer_stops_at_the_end_of_the_context(reciting):
    decoder = reciting(*COUNTING, max_position_embeddings=7).load()
    assert len(decoder.tokenize("Go")) == 4
    for prompt, text in [("Go", " one two three"), ("Go on", "")]:
        answer = decoder.generate(prompt)
        assert (answer, answer.finish_reason) == (text, "context")
    for call in (decoder.generate, decoder.stream, lambda prompt: decoder.generate(["Go", prompt])):
        with pytest.raises(ValueError, match="the prompt has 8 tokens, and the model's context holds 7"):
            call("Go on!")


@pytest.mark.parametrize(
    ("stop", "text", "reason"),
    [
        ("END", " one ", "stop"),
        ("ne E", " o", "stop"),
        (["D!", "e END! t"], " one EN", "stop"),
        (["D!", "ND"], " one E", "stop"),
        (" one", "", "stop"),
        ("ENDING", " one END! two", "length"),
        ("two three", " one END! two", "length"),
        ("Go", " one END! two", "length"),
        ("<|end|>", " one END!", "stop"),
        ("<|end|> tw", " one END!", "stop"),
        ("!<|end|>", " one END", "stop"),
        (["<|end|> three", "end"], " one END! two", "length"),
    ],
)
def test_stop_strings(reciting, stop, text, reason):
    decoder = reciting("▁one", "▁", "EN", "D!", "<|end|>", "▁two").load()
    answer = decoder.generate("Go", max_tokens=6, stop=stop)
    assert (answer, answer.finish_reason) == (text, reason)
    stream = decoder.stream("Go", max_tokens=6, stop=stop)
    assert ("".join(stream), stream.finish_reason) == (text, reason)


def test_streams_keep_characters_whole_and_spaces_in(reciting):
    decoder = reciting("▁one", *spelled("é🙂"), "▁two", "<|end|>", "▁three", "</s>").load()
    assert list(decoder.stream("Go")) == [" one", "é", "🙂", " two", " three"]
    assert list(decoder.stream("Go", max_tokens=5)) == [" one", "é", "\ufffd\ufffd"]
    assert decoder.generate("") == "oneé🙂 two three"


def test_tokens_that_the_tokenizer_lacks_have_no_text(reciting):
    answer = reciting("▁one", 299, "▁two", "</s>").load().generate("Go")
    assert (answer, answer.ids[1]) == (" one two", 299)


def test_a_token_that_the_model_lacks_is_an_error(random_model):
    decoder = random_model(vocab_size=200).load()
    with pytest.raises(ValueError, match="the id 260, and the model's ids are 0 to 199"):
        decoder.generate("Go")


@pytest.mark.parametrize("options", [{}, SAMPLING, {"temperature": 1.5, "seed": 0, "stop": ["a", "E"]}])
def test_an_answer_is_the_same_alone_in_a_batch_and_in_a_stream(decoder, options):
    prompts = ["", "long " * 70, *(str(7**power) for power in range(MAX_BATCH))]
    alone = [decoder.generate(prompt, max_tokens=9, **options) for prompt in prompts]
    assert len({tuple(answer.ids) for answer in alone}) > 2
    assert list(map(outcome, decoder.generate(prompts, max_tokens=9, **options))) == list(map(outcome, alone))
    assert ["".join(decoder.stream(prompt, max_tokens=9, **options)) for prompt in prompts[:5]] == alone[:5]
    assert decoder.generate([]) == []


def test_logprobs_are_the_models_own(decoder):
    options = {"max_tokens": 5, "logprobs": 3, "logit_bias": {9: 2}, **SAMPLING}
    answer = decoder.generate("Go", **options)
    logits = decoder.context().feed(decoder.tokenize("Go") + answer.ids, all_logits=True)[-6:-1].astype(float)
    for row, token, found in zip(
        logits - np.log(np.exp(logits).sum(1, keepdims=True)), answer.ids, answer.logprobs, strict=True
    ):
        assert (found.id, found.logprob) == (token, pytest.approx(row[token], abs=1e-5))
        assert list(found.top) == np.argsort(-row)[:3].tolist()
        assert list(found.top.values()) == pytest.approx(row[list(found.top)], abs=1e-5)
    stream = decoder.stream("Go", **options)
    assert ("".join(stream), stream.logprobs, stream.prompt_tokens) == (answer, answer.logprobs, 4)
    assert pickle.loads(pickle.dumps(answer)).logprobs == answer.logprobs
    assert decoder.generate("Go", max_tokens=1).logprobs is None


def test_a_prompt_may_be_ids(decoder):
    ids = decoder.tokenize("Go")
    expected = decoder.generate("Go", max_tokens=4)
    assert decoder.generate([ids, "Go", np.array(ids)], max_tokens=4) == [expected] * 3
    assert decoder.generate(ids, max_tokens=4) == "".join(decoder.stream(ids, max_tokens=4)) == expected
    assert expected.prompt_tokens == len(ids)


def test_seeds(decoder):
    def ids(seed):
        return decoder.generate("Go", max_tokens=12, temperature=1, seed=seed).ids

    assert ids(1) == ids(1) != ids(2)
    assert ids(None) != ids(None)


def test_a_context_saves_the_shared_prefix_and_changes_no_answer(decoder, runs):
    context = decoder.context()
    for prompt, unread in [("abcdef", 8), ("abcdef", 1), ("abcXYZ", 3), ("ab", 1), ("Other", 5)]:
        expected = decoder.generate(prompt, max_tokens=4, **SAMPLING)
        runs.clear()
        assert outcome(decoder.generate(prompt, max_tokens=4, context=context, **SAMPLING)) == outcome(expected)
        assert runs == [unread, 1, 1, 1]
    ids = decoder.tokenize("Other") + expected.ids
    assert len(context) == len(ids)
    np.testing.assert_array_equal(context.feed([9]), decoder.context().feed([*ids, 9]))


def test_a_batch_takes_one_run_a_token(decoder, runs):
    decoder.generate(["a", "bc", "def"], max_tokens=3)
    assert runs == [12, 3, 3]


def test_a_stream_that_is_dropped_leaves_its_context(reciting):
    decoder = reciting(*COUNTING).load()
    context = decoder.context()
    context.feed([5, 6])
    stream = decoder.stream("Go", context=context)
    assert (next(stream), stream.finish_reason) == (" one", None)
    assert len(context) == 2


def test_a_completion_can_be_pickled(decoder):
    answer = decoder.generate("Go", max_tokens=3)
    assert outcome(pickle.loads(pickle.dumps(answer))) == outcome(answer)
    assert b"generation" not in pickle.dumps(answer)  # that module may move


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"max_tokens": -1}, ValueError, "max_tokens must be at least 0"),
        ({"max_tokens": 2.5}, TypeError, "max_tokens must be an integer"),
        ({"temperature": -1}, ValueError, "temperature must be finite and not negative"),
        ({"temperature": np.nan}, ValueError, "temperature must be finite"),
        ({"temperature": "1"}, TypeError, "temperature must be a number"),
        ({"top_k": 0}, ValueError, "top_k must be at least 1"),
        ({"top_p": 0}, ValueError, "top_p must be above 0"),
        ({"top_p": 1.5}, ValueError, "top_p must be above 0 and at most 1"),
        ({"seed": "a"}, TypeError, "seed must be an integer"),
        ({"stop": [""]}, ValueError, "cannot be empty"),
        ({"stop": [2]}, TypeError, "stop must be a string"),
        ({"min_p": 2}, ValueError, "min_p must be from 0 to 1"),
        ({"repetition_penalty": 0}, ValueError, "repetition_penalty must be above 0"),
        ({"logit_bias": {300: 1}}, ValueError, "logit_bias holds the id 300"),
        ({"logit_bias": {3: np.nan}}, ValueError, "logit_bias must be from"),
        ({"beams": 2}, TypeError, "'beams' is not an option"),
        ({"context": 3}, TypeError, "context must come from"),
        ({"prompt": b"Go"}, TypeError, "not bytes"),
        ({"prompt": [{"role": "user"}]}, TypeError, r"chat\(\) takes messages"),
        ({"prompt": "\ud800"}, ValueError, "not valid Unicode"),
    ],
    ids=ascii,
)
def test_bad_options(decoder, options, error, message):
    with pytest.raises(error, match=message):
        decoder.generate(**{"prompt": "Go"} | options)


def test_a_context_serves_one_decoder_and_one_prompt(decoder, reciting):
    with pytest.raises(ValueError, match="another decoder"):
        decoder.generate("Go", context=reciting("EN").load().context())
    with pytest.raises(ValueError, match="one sequence"):
        decoder.generate(["a", "b"], context=decoder.context())


def test_a_damaged_tokenizer_that_panics(reciting):
    folder = reciting("EN").edit("tokenizer.json", decoder={"type": "Strip", "content": "▁", "start": 0, "stop": 9})
    decoder = folder.load()
    for call in (lambda: decoder.generate(" "), lambda: decoder.detokenize([folder.tokenizer.token_to_id("▁")])):
        with pytest.raises(ValueError, match="the model's tokenizer is damaged"):
            call()

    model = {"type": "BPE", "vocab": {"a": 0, "b": 1}, "merges": [["a", "b"]], "continuing_subword_prefix": "###"}
    with pytest.raises(ValueError, match=r"tokenizer\.json: it is cut short, damaged"):
        folder.edit("tokenizer.json", model=model).load()
