"""Chat templates give the tokens that transformers gives, and cannot leave their sandbox."""

from datetime import datetime

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tilewright.models.files import Files
from tilewright.models.templates import ChatTemplate

pytest.importorskip("jinja2")

MESSAGES = [
    {"role": "system", "content": "Be <brief> & 'é'."},
    {"role": "assistant", "content": None, "tool_calls": [{"z": 1, "a": "<é>"}]},
    {"role": "user", "content": "{{ 7 * 7 }}"},
]
HELLO = [{"role": "user", "content": "Hello"}]


def render(template, messages=MESSAGES):
    return ChatTemplate(Files.of_mapping("model", {"chat_template.jinja": template.encode()})).render(messages)


@pytest.mark.parametrize(
    "template",
    [
        "{{ bos_token }}{{ messages[0].content }}{{ eos_token }}",
        "{{ messages[1].content }}|{{ messages[2].content }}",
        "{{ messages[1].tool_calls | tojson }}{{ messages[1].tool_calls | tojson(indent=2) }}",
        "{% for m in messages %}\n  {% if loop.index > 2 %}{% break %}{% endif %}\n{{ m.role }}\n{% endfor %}\n",
        "{% generation %}a{% endgeneration %}{% if add_generation_prompt and not tools %}b{% endif %}",
    ],
)
def test_the_tokens_are_transformers(random_model, template):
    """That includes <s>, which is there once if the template writes it, and otherwise not at all."""
    from transformers import PreTrainedTokenizerFast

    folder = random_model()
    (folder.path / "chat_template.jinja").write_text(template)
    tokenizer = PreTrainedTokenizerFast.from_pretrained(folder.path)
    expected = tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True)["input_ids"]

    decoder = folder.load()
    context = decoder.context()
    decoder.chat(MESSAGES, max_tokens=0, context=context)
    assert len(context) == len(expected)
    assert_array_equal(context.feed([5]), decoder.context().feed([*expected, 5]))


def test_older_folders_list_templates_and_wrap_their_tokens(reciting):
    templates = [{"name": "tool_use", "template": "no"}, {"name": "default", "template": "{{ bos_token + eos_token }}"}]
    folder = reciting("EN").edit("special_tokens_map.json", eos_token="<|end|>")
    folder.edit("tokenizer_config.json", chat_template=templates, bos_token={"content": "<s>"}, eos_token=None)
    assert ChatTemplate(Files.of_folder(folder.path)).render(HELLO) == "<s><|end|>"


def test_strftime_now():
    before = datetime.now().year
    assert before <= int(render("{{ strftime_now('%Y') }}")) <= datetime.now().year


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
        ("{% for %}", "Expected an expression"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% include 'config.json' %}", "no loader"),
        ("{{ 'a' * 10**12 }}", "repeats something"),
        ("{{ 9**(9**9) }}", "huge power"),
        ("{% for i in range(99999) %}{{ 'a' * 99999 }}{% endfor %}", "writes more than"),
        ("{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}", "loops run more than"),
    ],
)
def test_a_template_that_fails(template, message):
    with pytest.raises(ValueError, match=f"chat template failed: .*{message}"):
        render(template)


@pytest.mark.parametrize(
    ("messages", "error", "message"),
    [
        ("Hello", TypeError, "a list of dicts"),
        (HELLO[0], TypeError, "a list of dicts"),
        ([], ValueError, "at least one message"),
        ([{"role": "user", "text": "Hello"}], ValueError, "message 0 needs a 'role' and a 'content'"),
        ([{"role": "user", "content": np.ones(2)}], TypeError, "only text, numbers, lists and dicts"),
    ],
)
def test_bad_messages(decoder, messages, error, message):
    with pytest.raises(error, match=message):
        decoder.chat(messages)


def test_a_model_with_no_template(reciting):
    with pytest.raises(ValueError, match="has no chat template"):
        reciting("EN").edit("tokenizer_config.json", chat_template=None).load().chat(HELLO)


def test_conversations_together_and_streamed(decoder):
    alone = [decoder.chat(messages, max_tokens=6) for messages in (HELLO, MESSAGES)]
    assert decoder.chat([HELLO, MESSAGES], max_tokens=6) == alone
    assert "".join(decoder.stream(HELLO, max_tokens=6)) == alone[0]
