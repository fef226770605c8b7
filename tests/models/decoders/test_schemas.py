"""An answer obeys its schema, even from a model with random weights."""

import json

import pytest

pytest.importorskip("llguidance")

PERSON = {
    "type": "object",
    "properties": {
        "name": {"enum": ["Zoë 🙂", "one two"]},
        "age": {"type": "integer", "minimum": 0, "maximum": 99},
        "tags": {"type": "array", "items": {"type": "string", "maxLength": 3}, "maxItems": 2},
    },
    "required": ["name", "age", "tags"],
    "additionalProperties": False,
}


@pytest.mark.parametrize("seed", range(4))
def test_an_answer_obeys(decoder, seed):
    answer = decoder.generate("Go", schema=PERSON, temperature=1, seed=seed)
    person = json.loads(answer)
    assert answer.finish_reason == "stop"
    assert person["name"] in ("Zoë 🙂", "one two")
    assert 0 <= person["age"] <= 99
    assert all(len(tag) <= 3 for tag in person["tags"])
    assert decoder.generate(["Other", "Go"], schema=PERSON, temperature=1, seed=seed)[1] == answer


def test_an_end_token_may_come_only_where_the_answer_is_whole(reciting):
    answer = reciting("</s>").load().generate("Go", schema={"type": "integer"}, logit_bias={4 + ord("7"): 1})
    assert (answer, answer.finish_reason) == ("7", "stop")


@pytest.mark.parametrize(
    "schema", [{"type": "color"}, {"type": "array", "uniqueItems": True}, {"$ref": "#/none"}], ids=str
)
def test_a_schema_that_cannot_be_held_is_refused(decoder, schema):
    with pytest.raises(ValueError, match="the schema is not supported: "):
        decoder.stream("Go", schema=schema)
