"""Guessing an answer's next tokens from what followed the same tokens before (prompt lookup, Saxena 2023).

A guess is fed with the last token, which costs little, since the weights are read once for all. It is kept as far as
the model would have chosen it, so it changes no text.
"""

import sys
from collections.abc import Sequence

_LEAST_MATCH = 2  # tokens. After one, prose goes on the same way too seldom to pay for a row.
_LONGEST_MATCH = 16  # that is looked for


class Guesser:
    """It keeps the tokens as characters, so that the search is `str`'s."""

    def __init__(self, prompt: Sequence[int]) -> None:
        self._ids = prompt  # which grows with the answer
        self._text = ""
        self._doubt = 0  # grows as guesses fail at their first token, and then a longer match is asked for

    def guess(self, most: int) -> list[int]:
        """The longer the match, the longer the guess."""
        text = self._text = self._text + "".join(chr(token % sys.maxunicode) for token in self._ids[len(self._text) :])
        least = min(_LEAST_MATCH + self._doubt, _LONGEST_MATCH)
        match = follower = 0
        for length in range(least, min(_LONGEST_MATCH, len(text) - 1) + 1):
            start = text.rfind(text[-length:], 0, follower or -1)
            if start < 0:
                break
            match, follower = length, start + length
        count = min(most, match - least + 1)
        return list(self._ids[follower : follower + count]) if count > 0 else []

    def learn(self, kept: int) -> None:
        """How many tokens of the last guess were right."""
        self._doubt = 0 if kept else self._doubt + 1
