"""Turning tokens into text as they come, without ever taking any back."""

from collections.abc import Callable, Sequence

_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"
_MAX_LEAD = 8  # tokens. A character takes four at most, and a few special tokens may follow it.


class TextStream:
    """A token has no text of its own: it may hold part of a character, and the first of a text loses its space.

    So each new token is decoded after the last fragment's tokens, and what it adds to their text is the next fragment.
    """

    def __init__(self, detokenize: Callable[[list[int]], str], preceding: Sequence[int]) -> None:
        self._detokenize = detokenize
        self._waiting: list[int] = []
        self._lead: list[int] = []
        self._lead_text = ""
        for length in range(1, min(len(preceding), _MAX_LEAD) + 1):
            self._follow(list(preceding[-length:]))
            if self._lead_text and not self._lead_text.startswith(_INCOMPLETE):
                break

    def add(self, token: int) -> str:
        self._waiting.append(token)
        fragment = self.rest()
        if not fragment or fragment.endswith(_INCOMPLETE):
            return ""
        self._follow(self._waiting)
        self._waiting = []
        return fragment

    def rest(self) -> str:
        """What is held back, in the hope that its last character will be completed."""
        text = self._detokenize(self._lead + self._waiting)
        if text.startswith(self._lead_text):
            return text[len(self._lead_text) :]
        return self._detokenize(self._waiting)  # SentencePiece spoils a whole run of bytes for one that is invalid

    def _follow(self, tokens: list[int]) -> None:
        self._lead, self._lead_text = tokens, self._detokenize(tokens)


class StopStrings:
    """Passes text on up to the first stop string, and holds back an ending that may turn out to begin one."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = stops
        self.held = ""
        self.found = False

    def add(self, fragment: str) -> str:
        text = self.held + fragment
        if matches := [text.index(stop) for stop in self._stops if stop in text]:
            self.found, self.held = True, ""
            return text[: min(matches)]
        beginnings = (start for start in range(len(text)) if self._may_begin_a_stop(text[start:]))
        safe = next(beginnings, len(text))
        self.held = text[safe:]
        return text[:safe]

    def _may_begin_a_stop(self, ending: str) -> bool:
        return any(stop.startswith(ending) for stop in self._stops)
