"""Tool calls, which a model writes as JSON between `<tool_call>` tags."""

import json
import secrets
from collections.abc import Mapping
from typing import Any

OPENING, _CLOSING = "<tool_call>", "</tool_call>"


def schema_of_call(functions: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    """Each function's schema gets an `$id`, so that its references are to its own parts."""
    calls = [
        {
            "type": "object",
            "properties": {"name": {"const": name}, "arguments": {"$id": f"urn:function:{index}"} | arguments},
            "required": ["name", "arguments"],
            "additionalProperties": False,
        }
        for index, (name, arguments) in enumerate(functions.items())
    ]
    return {"anyOf": calls}


class CallReader:
    """Takes the calls out of an answer as it comes. What is no call stays text, with its tags.

    If it `is_bare`, the whole answer is one call with no tags. If it `is_single`, calls after the first are dropped.
    """

    def __init__(self, *, is_bare: bool, is_single: bool) -> None:
        self.count = 0
        self._is_single = is_single
        self._is_bare = is_bare
        self._held = ""

    def add(self, fragment: str, *, is_last: bool) -> tuple[str, list[dict[str, Any]]]:
        """The text and the calls that are certain from now on."""
        self._held += fragment
        if self._is_bare:
            calls = self._calls(self._held) if is_last else []
            return self._held if is_last and not calls else "", calls

        text, calls = "", []
        while OPENING in self._held:
            before, _, rest = self._held.partition(OPENING)
            inside, closing, after = rest.partition(_CLOSING)
            if not (closing or is_last):
                break
            count = self.count
            calls += self._calls(inside)
            text += before.rstrip() if self.count > count else before + OPENING + inside + closing
            self._held = after
        certain = len(self._held) if is_last and not self.count else self._certain(is_last)
        text += self._held[:certain]
        self._held = self._held[certain:]
        return text, calls

    def _certain(self, is_last: bool) -> int:
        """The spaces next to a call are no text, so they wait too."""
        before, opening, _ = self._held.partition(OPENING)
        if not (opening or is_last):
            started = next((size for size in range(len(OPENING), 0, -1) if before.endswith(OPENING[:size])), 0)
            before = before[: len(before) - started]
        return len(before.rstrip())

    def _calls(self, written: str) -> list[dict[str, Any]]:
        """The call, as OpenAI has it, or none."""
        try:
            function = _function_in(written)
        except (ValueError, RecursionError):
            return []
        found = {"index": self.count, "id": f"call_{secrets.token_hex(12)}", "type": "function", "function": function}
        self.count += 1
        return [] if self._is_single and self.count > 1 else [found]


def _function_in(written: str) -> dict[str, str]:
    """Clients take the arguments for a JSON object, and send them back with the next turn."""
    call = json.loads(written)
    if not (isinstance(call, dict) and isinstance(call.get("name"), str)):
        raise ValueError("the call has no name")
    given = call.get("arguments") or {}
    arguments = json.loads(given) if isinstance(given, str) else given
    if not isinstance(arguments, dict):
        raise ValueError("the arguments are not an object")
    return {"name": call["name"], "arguments": json.dumps(arguments, ensure_ascii=False, allow_nan=False)}
