"""Where each token lies in its text, for tokenizers 1.x, which does not say.

Whatever a tokenizer does to case, accents and spaces, a text and its tokens have the same *letters*: what is left once
all those are folded away. So the tokens are laid along the text's letters.
"""

import codecs
import unicodedata
from collections.abc import Callable, Iterator, Sequence

_LONGEST_UNKNOWN = 256  # characters that are tried one by one. A longer word is taken whole.


def aligned(text: str, tokens: Sequence[bytes | None], is_unknown: Callable[[str], bool]) -> Iterator[tuple[int, int]]:
    """A token is its UTF-8, or None for the unknown one. `is_unknown` tells whether a text is just that token.

    A span has no space at its ends. A mark goes with the letter before it, so a token of marks alone gets no text.
    """
    owners = [index for index, character in enumerate(text) for _ in _letters(character)]
    owners.append(len(text))
    last = len(owners) - 1
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    done = stop = 0
    for token in tokens:
        start = owners[done]
        if token is None:
            stop = _end_of_unknown(text, start, is_unknown)
            done += len(_letters(text[start:stop]))
        else:
            count = len(_letters(decoder.decode(token)))
            is_partial = bool(decoder.getstate()[0])  # it has only the first bytes of a character
            done = min(done + count, last)
            if is_partial:
                stop = min(owners[done] + 1, len(text))
            elif count:
                stop = _past_marks(text, owners[done - 1] + 1)
            else:
                start = stop
        done = min(done, last)
        yield min(start, stop), stop


def _letters(text: str) -> str:
    folded = unicodedata.normalize("NFKD", text).lower()
    return "".join(letter for letter in folded if unicodedata.category(letter)[0] not in "MZC" and letter != "\ufffd")


def _past_marks(text: str, index: int) -> int:
    while index < len(text) and unicodedata.category(text[index])[0] == "M":
        index += 1
    return index


def _end_of_unknown(text: str, start: int, is_unknown: Callable[[str], bool]) -> int:
    """It stands for as much of its word as makes one token."""
    end = next((index for index in range(start, len(text)) if text[index].isspace()), len(text))
    tried = (end, *range(min(end, start + _LONGEST_UNKNOWN), start, -1))
    return next((stop for stop in tried if is_unknown(text[start:stop])), min(start + 1, end))
