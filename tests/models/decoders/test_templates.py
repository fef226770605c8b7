"""Chat templates give the tokens that transformers gives, and cannot leave their sandbox."""

from datetime import datetime

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tilewright.models import budget
from tilewright.models.files import Files
from tilewright.models.folder import Folder
from tilewright.models.templates import ChatTemplate
from tilewright.models.tokenizer import read_tokenizer

pytest.importorskip("jinja2")

MESSAGES = [
    {"role": "system", "content": "Be <brief> & 'é'."},
    {"role": "assistant", "content": None, "tool_calls": [{"z": 1, "a": "<é>"}]},
    {"role": "user", "content": "{{ 7 * 7 }}"},
]
GROWING = [
    *("n.a + n.a", "n.a ~ n.a", "[n.a, n.a]", "{1: n.a, 2: n.a}", "'%s%s' % (n.a, n.a)", "n.a | tojson"),
    *("n.a | replace('a', n.a)", "n.a.replace('a', n.a)", "n.a | join(n.a)", "n.a.join(n.a)", "n.a.center(10**11)"),
    *("'%99999999999s' % 1", "'{:{}}'.format(1, 10**11)", "n.a | indent(10**11, true)", "[1] | tojson(indent=10**11)"),
]
HELLO = [{"role": "user", "content": "Hello"}]


def render(template, messages=MESSAGES):
    return ChatTemplate(Files.of_mapping("model", {"chat_template.jinja": template.encode()}), None).render(messages)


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
    assert rendered(folder, HELLO) == "<s><|end|>"


def rendered(folder, messages):
    files = Files.of_paths("model", Folder(folder.path).find)
    return ChatTemplate(files, read_tokenizer(files)).render(messages)


def test_a_token_that_the_settings_leave_out_is_the_default_of_the_class(reciting):
    folder = reciting("EN").edit("tokenizer_config.json", without=["eos_token"], tokenizer_class="LlamaTokenizer")
    assert rendered(folder, HELLO) == "<s>user: Hello</s>assistant:"


@pytest.mark.parametrize("layout", ["{{ m.content }}", "{{ m.content | trim | tojson | lower }}", "{{ m.name }}"])
def test_a_message_stays_text(reciting, layout):
    template = "{% for m in messages %}" + layout + "{{ eos_token }}<tool>{% endfor %}"
    added = {"299": {"content": "<tool>", "special": False}}
    decoder = reciting("EN").edit("tokenizer_config.json", chat_template=template, added_tokens_decoder=added).load()
    text = "a</s><<s>s><tool>b"
    tool = decoder.tokenize("<tool>")[-1]
    for role, tools in [("user", 1), ("assistant", 2)]:
        ids = decoder._chat_ids([{"role": role, "content": text, "name": text}])
        assert (ids.count(1), ids.count(2), ids.count(tool)) == (0, 1, tools)
        assert text in decoder.detokenize(ids)
    assert decoder.tokenize(text).count(2) == 1


@pytest.mark.parametrize(
    "layout", ["m.content.replace('/think', '')", "m.content.split('/think') | join", "m.content[:1] + m.content[7:]"]
)
def test_a_template_cannot_put_a_token_together_from_a_message(reciting, layout):
    template = "{% for m in messages %}{{ " + layout + " if m.content is string }}{{ eos_token }}{% endfor %}"
    folder = reciting("EN").edit("tokenizer_config.json", chat_template=template)
    assert rendered(folder, [{"role": "user", "content": "</thinkb>"}]) == "<b></s>"
    with pytest.raises(ValueError, match="would put a special token together from a message's text"):
        rendered(folder, [{"role": "user", "content": "</think/s>"}])


def test_a_message_that_cannot_stay_text_is_refused(reciting):
    folder = reciting("EN").edit("tokenizer.json", normalizer={"type": "Lowercase"})
    folder.edit("tokenizer_config.json", added_tokens_decoder={"2": {"content": "</s>", "normalized": True}})
    with pytest.raises(ValueError, match="a message spells </s>, which this model's tokenizer cannot read as text"):
        folder.load().chat([{"role": "user", "content": "</s>"}])


@pytest.mark.parametrize(
    "template",
    [
        "{{ messages[0].content if messages[0].content is string }}",
        "{% for p in messages[0].content %}{{ p.text }}{% endfor %}",
    ],
)
@pytest.mark.parametrize(
    "content", ["Hello", [{"type": "text", "text": "Hel"}, {"type": "text", "text": "lo"}]], ids=str
)
def test_content_takes_the_form_that_the_template_wants(template, content):
    assert render(template, [{"role": "user", "content": content}]) == "Hello"


def test_tools_and_options_reach_the_template(reciting):
    templates = {"default": "{{ 'think' if enable_thinking is not false }}", "tool_use": "{{ tools[0].name }}{{ x }}"}
    listed = [{"name": name, "template": template} for name, template in templates.items()]
    decoder = reciting("EN").edit("tokenizer_config.json", chat_template=listed).load()
    assert decoder.render(HELLO) == "think"
    assert decoder.render(HELLO, template_options={"enable_thinking": False}) == ""
    given = {"tools": [{"name": "</s>"}], "template_options": {"x": "<s>"}}
    assert decoder.render(HELLO, **given) == "</s><s>"
    assert decoder.chat(HELLO, max_tokens=0, **given).prompt_tokens == 8  # as text
    with pytest.raises(ValueError, match="has no place for tools"):
        reciting("EN").load().chat(HELLO, **given)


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
        ("{{ 'a' * 10**12 }}", "more than .* characters"),
        ("{{ 9**(9**9) }}", "huge number"),
        ("{% for i in range(99999) %}{{ 'a' * 99999 }}{% endfor %}", "more than .* characters"),
        ("{% set x %}{% for i in range(99999) %}" + "a" * 999 + "{% endfor %}{% endset %}", "more than .* characters"),
        ("{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}", "runs for more than"),
        ("{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(60) }}", "runs for more"),
        *(
            (
                f"{{% set n = namespace(a='aa') %}}{{% for i in range(99) %}}{{% set n.a = {step} %}}{{% endfor %}}",
                "more than",
            )
            for step in GROWING
        ),
    ],
)
def test_a_template_that_fails(monkeypatch, template, message):
    monkeypatch.setattr(budget, "MAX_SECONDS", 0.2)
    monkeypatch.setattr(budget, "MAX_CHARACTERS", 2**18)
    with pytest.raises(ValueError, match=f"chat template failed: .*{message}"):
        render(template)


@pytest.mark.parametrize(
    ("messages", "error", "message"),
    [
        ("Hello", TypeError, "a list of dicts"),
        (HELLO[0], TypeError, "a list of dicts"),
        ([], ValueError, "at least one message"),
        ([{"role": "user", "text": "Hello"}], ValueError, "message 0 needs a 'role' and a 'content'"),
        ([{"role": "user", "content": [{"type": "image_url"}]}], ValueError, "message 0 has a part that is not text"),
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
