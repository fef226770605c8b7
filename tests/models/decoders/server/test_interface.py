"""The server's requests and replies, through OpenAI's own client and LangChain's."""

import copy
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from tilewright.serve import limits
from tilewright.serve.tools import CallReader

openai = pytest.importorskip("openai")
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client says so of /v1/completions

HELLO = [{"role": "user", "content": "Hello"}]
CALL = '{"name": "weather", "arguments": {"city": "Oslo"}}'
CITY = {
    "type": "object",
    "properties": {"city": {"$ref": "#/$defs/city"}},
    "$defs": {"city": {"enum": ["Oslo", "Rome"]}},
}
CITY |= {"required": ["city"], "additionalProperties": False}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": CITY}}]
WITH_TOOLS = """{{ tools | tojson }}{% for m in messages %}{{ m.content }}
{%- for call in m.tool_calls %}<tool_call>{{ call.function.arguments.city }}{% endfor %}{% endfor %}:"""


def test_models_and_health(post, client):
    assert [model.id for model in client.models.list()] == ["our/model"]
    assert client.models.retrieve("our/model").id == "our/model"
    assert post(client, "/health", None, method="GET") == (200, {"status": "ok"})
    with pytest.raises(openai.NotFoundError, match="there is no model 'gpt2'"):
        client.completions.create(model="gpt2", prompt="Go")


def test_chat_is_the_librarys_whole_and_streamed(client, decoder):
    options = {"max_tokens": 12, "temperature": 0.8, "seed": 5, "presence_penalty": 0.5}
    expected = decoder.chat(HELLO, logprobs=2, logit_bias={9: 3}, min_p=0.01, **options)
    options |= {"logprobs": True, "top_logprobs": 2, "logit_bias": {"9": 3}, "extra_body": {"min_p": 0.01}}
    reply = client.chat.completions.create(model="our/model", messages=HELLO, **options)
    [choice] = reply.choices
    assert (choice.message.content, choice.finish_reason) == (expected, "length")
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (expected.prompt_tokens, 12)
    assert [each.logprob for each in choice.logprobs.content] == [each.logprob for each in expected.logprobs]
    assert [rival.logprob for rival in choice.logprobs.content[3].top_logprobs] == list(
        expected.logprobs[3].top.values()
    )

    usage = {"include_usage": True}
    with client.chat.completions.stream(model="our/model", messages=HELLO, stream_options=usage, **options) as stream:
        streamed = stream.until_done().current_completion_snapshot
    assert (streamed.choices[0].message.content, streamed.usage) == (expected, reply.usage)
    assert streamed.choices[0].logprobs == choice.logprobs


def test_completions_of_several_prompts(client, decoder):
    prompts = ["Go", [5, 6]]
    options = {"model": "our/model", "prompt": prompts, "n": 2, "seed": 1, "max_tokens": 5, "logprobs": 1}
    expected = [
        decoder.generate(prompt, max_tokens=5, temperature=1, seed=seed) for prompt in prompts for seed in (1, 2)
    ]
    reply = client.completions.create(**options)
    assert [choice.text for choice in reply.choices] == expected
    assert (reply.usage.prompt_tokens, len(reply.choices[3].logprobs.tokens)) == (6, 5)
    parts = [chunk.choices[0] for chunk in client.completions.create(stream=True, **options)]
    assert ["".join(part.text for part in parts if part.index == index) for index in range(4)] == expected


def test_fields_that_must_be_there_even_when_null(client):
    options = {"model": "our/model", "messages": HELLO, "max_tokens": 2, "logprobs": True}
    [choice] = client.chat.completions.create(**options).to_dict()["choices"]
    assert choice["message"]["refusal"] is choice["logprobs"]["refusal"] is None
    *chunks, last = client.chat.completions.create(stream=True, stream_options={"include_usage": True}, **options)
    assert {chunk.to_dict()["usage"] for chunk in chunks} == {None}
    assert (last.choices, last.usage.completion_tokens) == ([], 2)


def test_offsets_count_text_that_is_held_back(serving, reciting):
    options = {"model": "model", "prompt": "Go", "max_tokens": 3, "temperature": 0, "logprobs": 0, "stop": "e!"}
    with serving({"model": reciting("▁one", "▁two", "▁four").load()}) as client:
        parts = [chunk.choices[0].logprobs for chunk in client.completions.create(stream=True, **options)]
        whole = client.completions.create(**options).choices[0].logprobs
    assert [offset for part in parts for offset in part.text_offset] == whole.text_offset == [0, 4, 8]


def test_eight_clients_get_what_each_would_alone(client, decoder):
    def ask(seed):
        return client.completions.create(model="our/model", prompt="Go", seed=seed, max_tokens=30).choices[0].text

    with ThreadPoolExecutor(8) as threads:
        found = list(threads.map(ask, range(8)))
    assert found == [decoder.generate("Go", temperature=1, seed=seed, max_tokens=30) for seed in range(8)]


def test_a_completions_top_logprobs_hold_the_chosen_token(client):
    found = client.completions.create(model="our/model", prompt="Go", logprobs=0, seed=0).choices[0].logprobs
    assert found.top_logprobs == [dict([pair]) for pair in zip(found.tokens, found.token_logprobs, strict=True)]


@pytest.mark.parametrize(
    ("messages", "status", "cause"),
    [
        ([{"role": "user"}], 400, "content is missing"),
        ([{"role": "assistant", "function_call": {"name": "weather"}}], 400, "function_call is"),
        (HELLO * (limits.MESSAGES + 1), 413, "messages, and a request may have"),
    ],
)
def test_bad_messages(post, client, messages, status, cause):
    found, body = post(client, "/v1/chat/completions", {"model": "our/model", "messages": messages})
    assert found == status
    assert cause in body["error"]["message"]


def test_a_top_p_of_0_is_greedy(client, decoder):
    reply = client.completions.create(model="our/model", prompt="Go", top_p=0)
    assert reply.choices[0].text == decoder.generate("Go", max_tokens=16)


def test_a_response_format(client):
    layout = {"type": "json_schema", "json_schema": {"name": "city", "strict": True, "schema": CITY}}
    reply = client.chat.completions.create(model="our/model", messages=HELLO, response_format=layout)
    assert json.loads(reply.choices[0].message.content)["city"] in ("Oslo", "Rome")


def test_tool_calls(serving, reciting):
    written = ["<tool_call>", CALL, "</tool_call>"]
    folder = reciting("▁one", 269, 270, 271, "</s>")
    added = {str(269 + index): {"content": text} for index, text in enumerate(written)}
    decoder = folder.edit("tokenizer_config.json", chat_template=WITH_TOOLS, added_tokens_decoder=added).load()
    with serving({"model": decoder}) as client:
        options = {"model": "model", "tools": TOOLS, "temperature": 0}
        [choice] = client.chat.completions.create(messages=HELLO, **options).choices
        with client.chat.completions.stream(messages=HELLO, **options) as stream:
            [streamed] = stream.get_final_completion().choices
        for each in (choice, streamed):
            [call] = each.message.tool_calls
            assert (each.message.content, each.finish_reason) == (" one", "tool_calls")
            assert (call.function.name, json.loads(call.function.arguments)) == ("weather", {"city": "Oslo"})

        result = {"role": "tool", "tool_call_id": call.id, "content": "rain"}
        again = client.chat.completions.create(messages=[*HELLO, choice.message, result], max_tokens=0, **options)
        turn = {"role": "assistant", "content": " one", "tool_calls": [{"function": json.loads(CALL)}]}
        assert (
            again.usage.prompt_tokens == decoder.chat([*HELLO, turn, result], tools=TOOLS, max_tokens=0).prompt_tokens
        )

        with pytest.raises(openai.BadRequestError, match="response_format can go with tools only"):
            client.chat.completions.create(messages=HELLO, response_format={"type": "json_object"}, **options)

        [demanded] = client.chat.completions.create(messages=HELLO, tool_choice="required", **options).choices
        assert json.loads(demanded.message.tool_calls[0].function.arguments)["city"] in ("Oslo", "Rome")

        options |= {"tools": [{"type": "function", "function": {"name": "now"}}], "logit_bias": {4 + ord('"'): 9}}
        [bare] = client.chat.completions.create(messages=HELLO, tool_choice="required", **options).choices
        assert bare.message.tool_calls[0].function.arguments == "{}"


@pytest.mark.parametrize(
    ("written", "text", "count"),
    [
        (f"Let me see.\n<tool_call>\n{CALL}\n</tool_call>\n<tool_call>{CALL}</tool_call>\n", "Let me see.", 2),
        (f"<tool_call>{CALL}", "", 1),
        ("a <tool_call>{oops</tool_call> b <tool_c ", None, 0),
        ('<tool_call>{"name": "cut sh', None, 0),
        ('<tool_call>{"name": "f", "arguments": "{}"}', "", 1),
        *((f'<tool_call>{{"name": "f", "arguments": {bad}}}', None, 0) for bad in ('"Oslo"', "[1]", '{"a": NaN}')),
    ],
)
def test_calls_are_read_alike_however_they_are_cut(written, text, count):
    for fragments in ([written], written):
        reader = CallReader(is_bare=False, is_single=False)
        parts = [reader.add(fragment, is_last=not fragment) for fragment in (*fragments, "")]
        assert "".join(part for part, _ in parts) == (written if text is None else text)
        assert [call["index"] for _, calls in parts for call in calls] == list(range(count))


def test_embeddings_and_ranks(serving, post, tiny_bert):
    encoder = tw.models.load(tiny_bert)
    texts = ["the moon", "stale bread", ""] * 30
    with serving({"bert": encoder}) as client:
        for options in ({}, {"encoding_format": "float"}):
            reply = client.embeddings.create(model="bert", input=texts, **options)
            assert_array_equal(np.float32([each.embedding for each in reply.data]), encoder.encode(texts))
        assert reply.usage.total_tokens == sum(len(encoder.tokenize(text)) for text in texts)
        [short] = client.embeddings.create(model="bert", input="the moon", dimensions=4).data
        assert (len(short.embedding), np.linalg.norm(short.embedding)) == (4, pytest.approx(1))

        body = {"model": "bert", "query": "moon", "documents": texts[:3], "top_n": 2, "return_documents": True}
        scores = encoder.predict([("moon", text) for text in texts[:3]])
        assert post(client, "/v1/rerank", body)[1]["results"] == [
            {"index": index, "relevance_score": scores[index], "document": {"text": texts[index]}}
            for index in np.argsort(-scores)[:2]
        ]
        with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
            client.embeddings.create(model="bert", input=[[5, 6]])
        assert post(client, "/v1/embeddings", {"model": "bert", "input": ["a"] * 2049})[0] == 413


def test_requests_for_one_text_are_batched_and_a_bad_one_harms_no_other(serving, post, until, tiny_bert, monkeypatch):
    from tilewright.serve.batching import Batcher

    encoder = tw.models.load(tiny_bert)
    texts = ["the", "moon", "stale", "refused", "bread"]
    arrived, batches, embedded, results = [], [], encoder._embedded, Batcher.results
    monkeypatch.setattr(Batcher, "results", lambda *args: arrived.append(None) or results(*args))

    def held(batch):
        batches.append(len(batch))
        until(lambda: len(arrived) == len(texts))
        if "refused" in batch:
            raise ValueError("a text has a token that the model lacks")
        return embedded(batch)

    monkeypatch.setattr(encoder, "_embedded", held)
    with serving({"bert": encoder}) as client, ThreadPoolExecutor(len(texts)) as threads:
        replies = list(
            threads.map(lambda text: post(client, "/v1/embeddings", {"model": "bert", "input": text}), texts)
        )
        assert post(client, "/v1/embeddings", {"model": "bert", "input": "\ud800"})[0] == 400
    assert max(batches) > 2
    assert [status for status, _ in replies] == [200, 200, 200, 400, 200]
    assert_array_equal(np.float32(replies[4][1]["data"][0]["embedding"]), embedded(["bread"])[0][0])


def test_langchain(serving, decoder, tiny_bert):
    langchain = pytest.importorskip("langchain_openai")
    encoder = tw.models.load(tiny_bert)
    with serving({"decoder": copy.copy(decoder), "bert": encoder}, api_key="secret") as client:
        where = {"base_url": str(client.base_url), "api_key": "secret"}
        options = {"model": "decoder", "temperature": 0, **where}
        chat = langchain.ChatOpenAI(max_tokens=6, **options)
        expected = decoder.chat(HELLO, max_tokens=6)
        assert chat.invoke("Hello").content == "".join(part.content for part in chat.stream("Hello")) == expected
        structured = langchain.ChatOpenAI(**options).with_structured_output(CITY | {"title": "city"})
        assert structured.invoke("Hello")["city"] in ("Oslo", "Rome")
        assert langchain.OpenAI(max_tokens=6, **options).batch(["a", "b"]) == decoder.generate(["a", "b"], max_tokens=6)
        embeddings = langchain.OpenAIEmbeddings(model="bert", check_embedding_ctx_length=False, **where)
        assert_array_equal(np.float32(embeddings.embed_documents(["the", "moon"])), encoder.encode(["the", "moon"]))


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        (b"{", 400, "not JSON"),
        (b"[" * 100_000, 400, "not JSON"),
        (b"[]", 400, "a JSON object"),
        ({"model": None}, 400, "model is missing"),
        ({"reasoning_effort": "high"}, 400, "reasoning_effort is"),
        ({"web_search_options": {}}, 400, "web_search_options is not"),
        ({"stream": True, "temperature": -1}, 400, "temperature is -1"),
        ({"top_p": 10**400}, 400, "top_p must be"),
        ({"logit_bias": {"a": 1}}, 400, "each key must be a token's id"),
        ({"messages": [{"role": "end", "content": "a"}]}, 400, 'role is "end"'),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, 400, "not text"),
        ({"messages": [{"role": "user", "content": "\ud800"}]}, 400, "not valid Unicode"),
        ({"response_format": {"type": "json_object", "schema": CITY}}, 400, "response_format: schema is"),
        ({"tools": TOOLS}, 400, "tools is not supported for this model"),
        ({"response_format": {"type": "json_schema", "json_schema": {"schema": {"type": 1}}}}, 400, "schema is not"),
        ({"n": 33}, 413, "33 answers"),
        ({"stop": ["a" * 600] * 2}, 413, "stop may have"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_requests(post, client, body, status, message):
    body = {"model": "our/model", "messages": HELLO} | body if isinstance(body, dict) else body
    found, reply = post(client, "/v1/chat/completions", body)
    assert (found, message in reply["error"]["message"]) == (status, True), reply


def test_a_prompt_that_is_too_long_has_its_own_code(client):
    with pytest.raises(openai.BadRequestError, match="context holds 600") as refusal:
        client.chat.completions.create(
            model="our/model", messages=[{"role": "user", "content": "a" * 600}], stream=True
        )
    assert refusal.value.code == "context_length_exceeded"


def test_wrong_paths_and_methods(post, client):
    _, reply = post(client, "/v1/embeddings", {"model": "our/model"})
    assert "is for /v1/chat/completions" in reply["error"]["message"]
    assert post(client, "/v1/responses", {})[0] == 404
    with pytest.raises(openai.APIStatusError) as refusal:
        client.get("/completions", cast_to=object)
    assert (refusal.value.status_code, refusal.value.response.headers["allow"]) == (405, "POST")
