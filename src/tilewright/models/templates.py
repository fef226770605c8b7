"""Chat templates: the Jinja programs that lay a conversation out as the text that a model was trained on."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from tilewright.models.config import Config
from tilewright.models.extra import needed
from tilewright.models.files import Files
from tilewright.models.tokenizer import special_token

Messages: TypeAlias = Sequence[Mapping[str, Any]]

_TOKEN_ROLES = ("bos", "eos", "unk", "pad", "sep", "cls", "mask")


class ChatTemplate:
    def __init__(self, files: Files) -> None:
        settings = files.config("tokenizer_config.json")
        older_settings = files.config("special_tokens_map.json")
        self.source = files.text("chat_template.jinja") or _default_template(settings)
        self._model_name = files.name
        self._special_tokens = {
            f"{role}_token": token
            for role in _TOKEN_ROLES
            if (token := special_token(settings, role) or special_token(older_settings, role))
        }

    def render(self, messages: Messages) -> str:
        """The conversation, up to where the assistant's next answer begins."""
        messages = _plain(messages)
        if not self.source:
            raise ValueError(f"{self._model_name} has no chat template, so give it a prompt as plain text")
        names = {"messages": messages, "add_generation_prompt": True, "tools": None, "documents": None}
        text: str = needed("tilewright.models.sandbox").run_template(self.source, self._special_tokens | names)
        return text


def _default_template(settings: Config) -> str | None:
    """A model may list several templates, by name."""
    templates = settings.get("chat_template", (str, list), None)
    if not isinstance(templates, list):
        return None if templates is None else str(templates)
    named = [Config(settings.name, entry) for entry in templates if isinstance(entry, dict)]
    return next((entry.get("template", str) for entry in named if entry.get("name", str) == "default"), None)


def _plain(messages: Messages) -> Messages:
    """The messages as JSON's types, so that a template cannot reach the methods of the caller's objects."""
    if not isinstance(messages, list | tuple) or not all(isinstance(message, Mapping) for message in messages):
        raise TypeError("messages must be a list of dicts, such as [{'role': 'user', 'content': 'Hello'}]")
    if not messages:
        raise ValueError("a conversation needs at least one message")
    for index, message in enumerate(messages):
        if "role" not in message or not ("content" in message or "tool_calls" in message):
            raise ValueError(f"message {index} needs a 'role' and a 'content', and has only {list(message)}")
    # A template would write "None" for a field that is null.
    fields = [{key: value for key, value in message.items() if value is not None} for message in messages]
    try:
        plain: Messages = json.loads(json.dumps(fields))
    except TypeError as error:
        raise TypeError(f"a message may hold only text, numbers, lists and dicts: {error}") from None
    return plain
