"""Chat templates: the Jinja programs that lay a conversation out as the text that a model was trained on."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

from tilewright.forks import cached_property
from tilewright.models.config import Config
from tilewright.models.extra import needed
from tilewright.models.files import Files
from tilewright.models.tokenizer import BREAK, Tokenizer

Messages: TypeAlias = Sequence[Mapping[str, Any]]

_PROBE = "probe of content"
_NO_SIGN = "\ud800"  # a surrogate, which no text holds
_TELLING = 32  # the characters of a token that are looked for


class ChatTemplate:
    """What a caller gives it stays text: `BREAK` goes inside each spelling of a token that lays a conversation out."""

    def __init__(self, files: Files, tokenizer: Tokenizer | None) -> None:
        settings = files.config("tokenizer_config.json")
        templates = _templates(files, settings)
        self.source = templates.get("default")
        self.source_for_tools = templates.get("tool_use", self.source)
        self._model_name = files.name
        self._roles = tokenizer.roles if tokenizer else {}

        self._special = list(tokenizer.special if tokenizer else ())
        sources = "".join(templates.values())
        written = [token for token in (tokenizer.added if tokenizer else ()) if token in sources and token.strip()]
        self._control = [*self._special, *map(str, settings.get("chat_control_tokens", list, written))]
        self._kept = set(self._control) - set(self._special)
        self._signs = {token[0] for token in self._control if re.match(r"[^\w\s].", token)}

    def render(self, messages: Messages, tools: Any = None, options: Any = None) -> str:
        """The conversation, up to where the assistant's next answer begins."""
        messages = _plain_messages(messages)
        source = self.source_for_tools if tools else self.source
        if not source:
            raise ValueError(f"{self._model_name} has no chat template, so give it a prompt as plain text")
        if tools and not re.search(r"\btools\b", source):
            raise ValueError(f"the chat template of {self._model_name} has no place for tools")
        if not (tools is None or _is_list_of_dicts(tools)):
            raise TypeError("tools must be a list of dicts, each of which describes a function")
        if not (options is None or isinstance(options, Mapping)):
            raise TypeError(f"template_options must be a dict, not {type(options).__name__}")
        if taken := {"messages", "tools"} & set(options or ()):
            raise ValueError(f"template_options cannot hold {min(taken)}, which is an argument of its own")
        given = _broken(_plain({"tools": tools or None, **(options or {})}), self._control_spellings)
        names = {**given, "messages": [self._prepared(message) for message in messages]}
        text = self._run(source, names)
        self._check_assembly(source, names, text)
        return text

    def _check_assembly(self, source: str, names: dict[str, Any], text: str) -> None:
        """A template that cuts or joins what it is given may put a token's spelling together, as from `<|/thinkend|>`.

        So it runs again without the signs that could begin one, and must then write as many.
        """
        if (blunted := _changed(names, self._blunted)) != names:
            tokens_in = self._control_spellings.findall
            if len(tokens_in(text)) > len(tokens_in(self._run(source, blunted))):
                raise ValueError("the model's chat template would put a special token together from a message's text")

    def _blunted(self, text: str) -> str:
        """Tokens that the assistant wrote whole keep their signs."""
        for sign in self._signs:
            if sign in text:
                text = text.replace(sign, _NO_SIGN)
                for token in self._kept:
                    text = text.replace(token.replace(sign, _NO_SIGN), token)
        return text

    def _prepared(self, message: Mapping[str, Any]) -> Any:
        """The model's own answers keep the tokens that it writes as text, such as `<think>`."""
        if self._wants_parts and isinstance(message.get("content"), str):
            message = {**message, "content": [{"type": "text", "text": message["content"]}]}
        return _broken(message, self._special_spellings if message["role"] == "assistant" else self._control_spellings)

    def _run(self, source: str, names: Mapping[str, Any]) -> str:
        usual = {"add_generation_prompt": True, "tools": None, "documents": None}
        text: str = needed("tilewright.models.sandbox").run_template(source, {**self._roles, **usual, **names})
        return text

    @cached_property
    def _wants_parts(self) -> bool:
        """Whether the template shows a message's content only if that is a list of parts."""

        def shows(content: Any) -> bool:
            try:
                return _PROBE in self._run(self.source or "", {"messages": [{"role": "user", "content": content}]})
            except ValueError as error:
                if isinstance(error.__cause__, TimeoutError):  # so that it takes its time only once
                    raise
                return False

        return not shows(_PROBE) and shows([{"type": "text", "text": _PROBE}])

    @cached_property
    def _special_spellings(self) -> re.Pattern[str]:
        return _spellings(self._special)

    @cached_property
    def _control_spellings(self) -> re.Pattern[str]:
        return _spellings(self._control)


def _templates(files: Files, settings: Config) -> dict[str, str]:
    """By name. A model may list several, and files overrule its settings."""
    listed = settings.get("chat_template", (str, list), [])
    if default := files.text("chat_template.jinja"):
        for_tools = files.text("additional_chat_templates/tool_use.jinja")
        return {"default": default} | ({"tool_use": for_tools} if for_tools else {})
    if isinstance(listed, str):
        return {"default": listed}
    named = [Config(settings.name, entry) for entry in listed if isinstance(entry, dict)]
    return {entry.get("name", str): entry.get("template", str) for entry in named}


def _spellings(tokens: Iterable[str]) -> re.Pattern[str]:
    """Matches the first character of each, so that spellings which overlap are all found."""
    spelled = [token[:_TELLING] for token in tokens if len(token) > 1]  # one character has no other way to be text
    branches = (f"{re.escape(first)}(?={_any_of(rests)})" for first, rests in _by_first(spelled).items())
    return re.compile("|".join(branches) or "(?!)")


def _any_of(texts: list[str]) -> str:
    """A pattern in the form of a tree, so that a text of brackets is not held against each of a thousand tokens."""
    if "" in texts:
        return ""
    return f"(?:{'|'.join(re.escape(first) + _any_of(rests) for first, rests in _by_first(texts).items())})"


def _by_first(texts: list[str]) -> dict[str, list[str]]:
    rests: dict[str, list[str]] = {}
    for text in texts:
        rests.setdefault(text[0], []).append(text[1:])
    return rests


def _broken(value: Any, spellings: re.Pattern[str]) -> Any:
    return _changed(value, partial(spellings.sub, lambda first: first[0] + BREAK))


def _changed(value: Any, change: Callable[[str], str]) -> Any:
    match value:
        case str():
            return change(value)
        case list():
            return [_changed(item, change) for item in value]
        case dict():
            return {_changed(key, change): _changed(item, change) for key, item in value.items()}
    return value


def _is_list_of_dicts(value: object) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, Mapping) for item in value)


def _plain_messages(messages: Messages) -> Messages:
    if not _is_list_of_dicts(messages):
        raise TypeError("messages must be a list of dicts, such as [{'role': 'user', 'content': 'Hello'}]")
    if not messages:
        raise ValueError("a conversation needs at least one message")
    # A template would write "None" for a field that is null.
    plain = _plain([{key: value for key, value in message.items() if value is not None} for message in messages])
    for index, message in enumerate(plain):
        if not isinstance(message.get("role"), str) or not ("content" in message or "tool_calls" in message):
            raise ValueError(f"message {index} needs a 'role' and a 'content', and has {list(messages[index])}")
        if isinstance(message.get("content"), list):
            message["content"] = "".join(_text_of_part(part, index) for part in message["content"])
    return list(plain)


def _text_of_part(part: Any, index: int) -> str:
    match part:
        case str(text) | {"type": "text", "text": str(text)}:
            return text
    raise ValueError(f"message {index} has a part that is not text, which a decoder cannot read: {str(part)[:60]}")


def _plain(value: Any) -> Any:
    """As JSON's types, so that a template cannot reach the methods of the caller's objects."""
    try:
        return json.loads(json.dumps(value))
    except (TypeError, RecursionError) as error:
        raise TypeError(f"a conversation may hold only text, numbers, lists and dicts: {error}") from None
