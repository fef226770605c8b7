"""Turning tokens into text as they come, without ever taking any back."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce

_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"
_MARKS = [chr(code) for code in range(0xD800, 0xE000)]  # surrogates, which no text holds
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
    """Passes text on up to the first stop string, and holds back an ending that may turn out to begin one.

    A special token has no text. If a stop string spells one, it is matched as a *mark*, which is then left out.
    """

    def __init__(self, stops: Sequence[str], special: Mapping[str, int]) -> None:
        spelled = sorted((token for token in special if any(token in stop for stop in stops)), key=len, reverse=True)
        marks = dict(zip(spelled, _MARKS, strict=False))
        self.marks = {special[token]: mark for token, mark in marks.items()}
        self._unmarking = dict.fromkeys(map(ord, marks.values()))
        self._stops = {*stops, *(reduce(lambda text, pair: text.replace(*pair), marks.items(), stop) for stop in stops)}
        self._longest = max(map(len, self._stops), default=0)
        self._held = ""
        self.found = False

    def add(self, fragment: str, *, is_last: bool = False) -> str:
        text = self._held + fragment
        if matches := [text.index(stop) for stop in self._stops if stop in text]:
            self.found, safe = True, min(matches)
        else:
            starts = () if is_last else range(max(0, len(text) - self._longest), len(text))
            safe = next((start for start in starts if self._may_begin_a_stop(text[start:])), len(text))
        self._held = text[safe:]
        return text[:safe].translate(self._unmarking)

    def _may_begin_a_stop(self, ending: str) -> bool:
        return any(stop.startswith(ending) for stop in self._stops)
